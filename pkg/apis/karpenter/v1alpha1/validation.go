package v1alpha1

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// largestFigure keeps sums of prices finite and exact to well below a cent.
const largestFigure = 1e9

// fixedResources follow from the instance type and the node class alone.
var fixedResources = []corev1.ResourceName{
	corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage, corev1.ResourcePods,
	awsv1.ResourcePodENI, awsv1.ResourceNeuron, awsv1.ResourceNeuronCore, awsv1.ResourceHabanaGaudi, awsv1.ResourceEFA,
}

// Validate finds the faults that the CRD's schema lets through. An overlay that has one is not applied.
func (o *NodeOverlay) Validate() field.ErrorList {
	errs := o.Unread.Errors()
	spec := field.NewPath("spec")
	for i, r := range o.Spec.NodeRequirements() {
		path := spec.Child("requirements").Index(i)
		if r.Key != karpv1.LabelNodePool && r.Key != awsv1.LabelEC2NodeClass {
			errs = append(errs, karpv1.ValidateLabelKey(r.Key, path.Child("key"))...)
		}
		errs = append(errs, r.ValidateValues(path)...)
	}
	if _, _, err := o.Spec.Pricing(); err != nil {
		errs = append(errs, err)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Spec.Capacity)) {
		path, quantity := spec.Child("capacity").Key(string(name)), o.Spec.Capacity[name]
		errs = append(errs, metavalidation.ValidateLabelName(string(name), path)...)
		switch {
		case slices.Contains(fixedResources, name) || name == karpv1.ResourceNodes:
			errs = append(errs, field.Forbidden(path, "this resource cannot be overlaid"))
		case quantity.Sign() < 0:
			errs = append(errs, field.Invalid(path, quantity.String(), "must not be negative"))
		}
	}
	return errs
}

// NodeRequirements returns the requirements in the form that pools and claims have them.
func (s *NodeOverlaySpec) NodeRequirements() []karpv1.Requirement {
	requirements := make([]karpv1.Requirement, len(s.Requirements))
	for i, r := range s.Requirements {
		requirements[i] = karpv1.Requirement{Key: r.Key, Operator: r.Operator, Values: r.Values}
	}
	return requirements
}

// SetsPrice reports whether the overlay has a price or a price adjustment.
func (s *NodeOverlaySpec) SetsPrice() bool { return s.Price != nil || s.PriceAdjustment != nil }

// Pricing reads price and priceAdjustment as one formula: the new price is factor times the old, plus amount.
func (s *NodeOverlaySpec) Pricing() (factor, amount float64, fault *field.Error) {
	switch {
	case s.Price != nil && s.PriceAdjustment != nil:
		return 1, 0, field.Forbidden(field.NewPath("spec", "priceAdjustment"), "cannot be set together with price")
	case s.Price != nil:
		price, err := parseFigure(*s.Price)
		if err != nil {
			return 1, 0, field.Invalid(field.NewPath("spec", "price"), *s.Price, err.Error())
		}
		return 0, price, nil
	case s.PriceAdjustment != nil:
		text, relative := strings.CutSuffix(*s.PriceAdjustment, "%")
		change, err := parseFigure(text)
		if err != nil {
			return 1, 0, field.Invalid(field.NewPath("spec", "priceAdjustment"), *s.PriceAdjustment, err.Error())
		}
		if relative {
			return 1 + change/100, 0, nil
		}
		return 1, change, nil
	}
	return 1, 0, nil
}

func parseFigure(text string) (float64, error) {
	figure, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(figure) || math.Abs(figure) > largestFigure {
		return 0, errors.New("must be a decimal number of at most a billion")
	}
	return figure, nil
}
