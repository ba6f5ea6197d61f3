package v1

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/robfig/cron/v3"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// closedLabels are the labels whose every value is known.
var closedLabels = map[string][]string{
	LabelCapacityType:          {CapacityTypeReserved, CapacityTypeSpot, CapacityTypeOnDemand},
	awsv1.LabelInstanceTenancy: {awsv1.TenancyDefault, awsv1.TenancyDedicated},
}

var operators = []string{"In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"}

// Validate finds the faults that the CRD's schema lets through and that would stop the pool's nodes
// from launching or registering. A bad budget is not among them: see ValidateBudgets.
func (p *NodePool) Validate() field.ErrorList {
	if errs := p.Unrecognized(); len(errs) > 0 {
		return errs
	}
	template := field.NewPath("spec", "template")
	spec := p.Spec.Template.Spec

	// The name becomes the value of LabelNodePool.
	errs := validateLabelValue(p.Name, field.NewPath("metadata", "name"))
	errs = append(errs, validateLabels(p.Spec.Template.Labels, template.Child("metadata", "labels"))...)
	errs = append(errs, apivalidation.ValidateAnnotations(p.Spec.Template.Annotations, template.Child("metadata", "annotations"))...)
	errs = append(errs, validateTaints(spec, template.Child("spec"))...)
	for i, requirement := range spec.Requirements {
		errs = append(errs, requirement.validate(template.Child("spec", "requirements").Index(i))...)
	}
	return errs
}

// Unrecognized finds what a later version of the API may allow, and what the pool cannot be understood without.
// Such a pool launches nothing, and none of its nodes drifts or is disrupted by choice.
func (p *NodePool) Unrecognized() field.ErrorList {
	errs := p.Unread.Errors()
	unknown := func(path *field.Path, value, what string) {
		errs = append(errs, field.Invalid(path, value, "this release does not know the "+what))
	}
	const label = "label, and its domain is restricted"
	template := field.NewPath("spec", "template")
	for _, key := range slices.Sorted(maps.Keys(p.Spec.Template.Labels)) {
		if isUnknownLabel(key) {
			unknown(template.Child("metadata", "labels").Key(key), key, label)
		}
	}
	for i, r := range p.Spec.Template.Spec.Requirements {
		if isUnknownLabel(r.Key) {
			unknown(template.Child("spec", "requirements").Index(i).Child("key"), r.Key, label)
		}
		if !slices.Contains(operators, string(r.Operator)) {
			unknown(template.Child("spec", "requirements").Index(i).Child("operator"), string(r.Operator), "operator")
		}
	}
	switch policy := p.Spec.Disruption.ConsolidationPolicy; policy {
	case "", ConsolidationPolicyWhenEmpty, ConsolidationPolicyWhenEmptyOrUnderutilized, ConsolidationPolicyBalanced:
	default:
		unknown(field.NewPath("spec", "disruption", "consolidationPolicy"), string(policy), "policy")
	}
	return errs
}

// isUnknownLabel reports whether the key is in one of Karpenter's domains, and is no label that we know of.
func isUnknownLabel(key string) bool {
	return IsRestrictedLabel(key) && key != corev1.LabelHostname && key != awsv1.LabelEC2NodeClass
}

// AnnotationKubeletConversion holds the kubelet settings of a pool that was written as v1beta1. Karpenter 1.0 uses them
// in place of the class's.
const AnnotationKubeletConversion = "compatibility.karpenter.sh/v1beta1-kubelet-conversion"

// ValidateKubeletConversion finds kubelet settings in AnnotationKubeletConversion, which are ignored. They do not stop
// the pool, whose nodes get the class's settings.
func (p *NodePool) ValidateKubeletConversion() field.ErrorList {
	switch strings.Join(strings.Fields(p.Annotations[AnnotationKubeletConversion]), "") {
	case "", "null", "{}":
		return nil
	}
	path := field.NewPath("metadata", "annotations").Key(AnnotationKubeletConversion)
	return field.ErrorList{field.Forbidden(path, "kubelet settings belong in the EC2NodeClass's spec.kubelet")}
}

// ValidateBudgets finds schedules that cannot be read. One stops the pool's disruption, not its launches.
func (p *NodePool) ValidateBudgets() field.ErrorList {
	var errs field.ErrorList
	for i, budget := range p.Spec.Disruption.Budgets {
		if budget.Schedule == "" {
			continue
		}
		if _, err := budget.ParseSchedule(); err != nil {
			path := field.NewPath("spec", "disruption", "budgets").Index(i).Child("schedule")
			errs = append(errs, field.Invalid(path, budget.Schedule, err.Error()))
		}
	}
	return errs
}

// ParseSchedule reads the budget's schedule, which is in UTC.
func (b Budget) ParseSchedule() (cron.Schedule, error) {
	return cron.ParseStandard("TZ=UTC " + strings.TrimSpace(b.Schedule))
}

func validateLabels(labels map[string]string, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		errs = append(errs, ValidateLabelKey(key, path.Key(key))...)
		errs = append(errs, validateLabelValue(labels[key], path.Key(key))...)
		if known, closed := closedLabels[key]; closed && !slices.Contains(known, labels[key]) {
			errs = append(errs, field.NotSupported(path.Key(key), labels[key], known))
		}
	}
	return errs
}

// ValidateLabelKey checks the key of a label that a pool sets or requires.
func ValidateLabelKey(key string, path *field.Path) field.ErrorList {
	if key == LabelNodePool || IsRestrictedLabel(key) {
		return field.ErrorList{field.Invalid(path, key, "this label is restricted")}
	}
	return metavalidation.ValidateLabelName(key, path)
}

func validateLabelValue(value string, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for _, message := range validation.IsValidLabelValue(value) {
		errs = append(errs, field.Invalid(path, value, message))
	}
	return errs
}

func validateTaints(spec NodeClaimTemplateSpec, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	seen := sets.New[string]()
	check := func(taints []corev1.Taint, path *field.Path) {
		for i, taint := range taints {
			errs = append(errs, metavalidation.ValidateLabelName(taint.Key, path.Index(i).Child("key"))...)
			errs = append(errs, validateLabelValue(taint.Value, path.Index(i).Child("value"))...)
			identity := taint.Key + ":" + string(taint.Effect)
			if seen.Has(identity) {
				errs = append(errs, field.Duplicate(path.Index(i), identity))
			}
			seen.Insert(identity)
		}
	}
	check(spec.Taints, path.Child("taints"))
	check(spec.StartupTaints, path.Child("startupTaints"))
	return errs
}

func (r Requirement) validate(path *field.Path) field.ErrorList {
	return append(ValidateLabelKey(r.Key, path.Child("key")), r.ValidateValues(path)...)
}

// ValidateValues checks all of a requirement but its key.
func (r Requirement) ValidateValues(path *field.Path) field.ErrorList {
	var errs field.ErrorList
	values := path.Child("values")
	for i, value := range r.Values {
		errs = append(errs, validateLabelValue(value, values.Index(i))...)
	}
	switch r.Operator {
	case corev1.NodeSelectorOpIn:
		errs = append(errs, r.validateChoice(values)...)
	case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt, NodeSelectorOpGte, NodeSelectorOpLte:
		if _, err := strconv.ParseUint(strings.Join(r.Values, ","), 10, 63); err != nil {
			errs = append(errs, field.Invalid(values, r.Values, "must be one whole number of 0 or more that fits in 64 bits"))
		}
	case corev1.NodeSelectorOpNotIn, corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
	default:
		errs = append(errs, field.NotSupported(path.Child("operator"), r.Operator, operators))
	}
	return errs
}

// validateChoice checks that an In requirement leaves enough values that a node could have.
func (r Requirement) validateChoice(path *field.Path) field.ErrorList {
	needed := 1
	if r.MinValues != nil {
		needed = *r.MinValues
	}
	usable, wanted := sets.New(r.Values...), "different values"
	if known, closed := closedLabels[r.Key]; closed {
		usable, wanted = usable.Intersection(sets.New(known...)), "of "+strings.Join(known, ", ")
	}
	if usable.Len() < needed {
		return field.ErrorList{field.Invalid(path, r.Values, fmt.Sprintf("must hold at least %d %s", needed, wanted))}
	}
	return nil
}
