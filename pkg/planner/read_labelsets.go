package planner

import (
	"maps"
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// A pool may allow several values for a label of its own, such as "team In (a, b)" or "team Exists". The
// planner then chooses one for each node. It does so by making templates for every combination of values
// that could matter, each of which is a label set.
const (
	// A pool is planned with at most maxLabelSets, and always has room for minLabelSets.
	minLabelSets, maxLabelSets = 8, 256
	// Each label set multiplies a pool's templates. Values that only pods name may bring those to
	// maxTemplates, and values that the pool lists to maxListedTemplates.
	maxTemplates       = 50_000
	maxListedTemplates = 4 * maxTemplates
)

// labelValue is a value for a label, or the label's absence.
type labelValue struct {
	value   string
	present bool
}

// labelSets returns the label sets to plan a pool with. A label that nothing reads takes one value, and one
// that is read takes each value that could matter.
func labelSets(p *model.Pool, groups []*model.Group, used labelUse, templatesPerSet func() int) []map[string]string {
	sets := combineValues(p, maxLabelSets+1, func(key string) []labelValue { return labelValues(p, key, used.byKey[key]) })
	if len(sets) <= minLabelSets {
		return sets
	}
	perSet := templatesPerSet()
	listed := min(listedLabelSets(p, used), maxListedTemplates/perSet)
	if limit := min(max(maxTemplates/perSet, minLabelSets, listed), maxLabelSets); len(sets) > limit {
		p.LabelSetLimit = limit
		return fairLabelSets(p, groups, limit)
	}
	return sets
}

// listedLabelSets counts the combinations of values that the pool itself lists, for labels that something
// reads. A topology spread over such a label needs them all.
func listedLabelSets(p *model.Pool, used labelUse) int {
	count := 1
	for _, r := range p.CustomRequirements {
		if r.Operator == corev1.NodeSelectorOpIn && len(used.byKey[r.Key]) > 0 {
			count = min(count*len(r.Values), maxLabelSets)
		}
	}
	return count
}

// fairLabelSets chooses up to limit label sets when there are too many. Namespaces take turns to name one that
// suits one of their groups, so that the pods of one cannot crowd out the values that another needs.
func fairLabelSets(p *model.Pool, groups []*model.Group, limit int) []map[string]string {
	byNamespace := map[string][][]map[string]string{}
	seen := map[[2]string]bool{}
	for _, g := range groups {
		namespace := g.Pod.Namespace
		asked := slices.Clone(g.LabelRequirements)
		for _, t := range g.Terms {
			asked = append(asked, anyValue(t.Counter.Key))
		}
		asked = slices.DeleteFunc(asked, func(r karpv1.Requirement) bool {
			return !slices.ContainsFunc(p.CustomRequirements, func(own karpv1.Requirement) bool { return own.Key == r.Key })
		})
		id := [2]string{namespace, requirementsID(asked...)}
		if seen[id] || len(byNamespace[namespace]) == limit {
			continue
		}
		seen[id] = true
		suitable := combineValues(p, max(limit/len(groups), minLabelSets), func(key string) []labelValue { return bestLabelValues(p, key, asked) })
		byNamespace[namespace] = append(byNamespace[namespace], suitable)
	}
	var queues [][]map[string]string
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		queues = append(queues, interleave(byNamespace[namespace]))
	}
	known := numbering{}
	var sets []map[string]string
	for _, set := range interleave(queues) {
		if len(sets) < limit && known.of(labels.Set(set).String()) == len(sets) {
			sets = append(sets, set)
		}
	}
	return sets
}

// interleave returns the first of each list, then the second of each, and so on.
func interleave[T any](lists [][]T) []T {
	var all []T
	for n, more := 0, true; more; n++ {
		more = false
		for _, list := range lists {
			if n < len(list) {
				all, more = append(all, list[n]), true
			}
		}
	}
	return all
}

// combineValues returns the first combinations, up to limit, of the values for the pool's custom labels. Each
// also has the labels that name the pool and its node class.
func combineValues(p *model.Pool, limit int, valuesOf func(key string) []labelValue) []map[string]string {
	ref := p.NodePool.Spec.Template.Spec.NodeClassRef
	sets := []map[string]string{{karpv1.LabelNodePool: p.Name(), karpv1.NodeClassLabel(ref): ref.Name}}
	for _, key := range requirement.Keys(p.CustomRequirements) {
		values := valuesOf(key)
		var grown []map[string]string
		for _, set := range sets {
			for _, v := range values[:min(len(values), limit-len(grown))] {
				with := maps.Clone(set)
				if v.present {
					with[key] = v.value
				}
				grown = append(grown, with)
			}
		}
		sets = grown
	}
	return sets
}

// labelValues returns what the pool allows for a custom label, out of the label's absence and the values that
// the pool or the asked requirements name. If nothing is asked, it returns only the first.
func labelValues(p *model.Pool, key string, asked []karpv1.Requirement) []labelValue {
	own := slices.DeleteFunc(slices.Clone(p.CustomRequirements), func(r karpv1.Requirement) bool { return r.Key != key })
	var texts []string
	for _, r := range asked {
		texts = append(texts, exampleValues(r)...)
	}
	// The API server lets a preferred term hold any text, and the value goes into the claim and the user data.
	texts = slices.DeleteFunc(texts, func(text string) bool { return len(validation.IsValidLabelValue(text)) > 0 })
	for _, r := range own {
		texts = append(texts, exampleValues(r)...)
	}
	slices.Sort(texts)
	values := []labelValue{{present: false}}
	for _, text := range slices.Compact(texts) {
		values = append(values, labelValue{text, true})
	}
	values = slices.DeleteFunc(values, func(v labelValue) bool { return v.countMet(own) < len(own) })
	if len(asked) == 0 {
		return values[:min(len(values), 1)]
	}
	return values
}

// bestLabelValues returns the allowed values that meet any of one pod's requirements on the key, those that meet
// the most first. If none meets any, it returns one.
func bestLabelValues(p *model.Pool, key string, asked []karpv1.Requirement) []labelValue {
	asked = slices.DeleteFunc(slices.Clone(asked), func(r karpv1.Requirement) bool { return r.Key != key })
	values := labelValues(p, key, asked)
	met := make(map[labelValue]int, len(values))
	for _, v := range values {
		met[v] = v.countMet(asked)
	}
	slices.SortStableFunc(values, func(a, b labelValue) int { return met[b] - met[a] })
	if useless := slices.IndexFunc(values, func(v labelValue) bool { return met[v] == 0 }); useless >= 0 {
		return values[:max(useless, 1)]
	}
	return values
}

// countMet counts the requirements that the value meets.
func (v labelValue) countMet(requirements []karpv1.Requirement) (met int) {
	for _, r := range requirements {
		if requirement.Allows(r, v.value, v.present) {
			met++
		}
	}
	return met
}

// exampleValues returns values among which some meet the requirement. For a numeric comparison they are the
// bound and its neighbours.
func exampleValues(r karpv1.Requirement) []string {
	switch r.Operator {
	case corev1.NodeSelectorOpIn:
		return r.Values
	case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpNotIn:
		for n := 0; ; n++ {
			if value := strconv.Itoa(n); !slices.Contains(r.Values, value) {
				return []string{value}
			}
		}
	default:
		var values []string
		for _, value := range r.Values {
			if n, err := strconv.Atoi(value); err == nil && n < math.MaxInt {
				values = append(values, strconv.Itoa(max(n-1, 0)), value, strconv.Itoa(n+1))
			}
		}
		return values
	}
}
