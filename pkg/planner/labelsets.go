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
)

const (
	// mostLabelSets bounds the combinations of custom labels that one pool is planned with.
	mostLabelSets = 256
	// Each multiplies the pool's sites, so pods may add none of their own beyond mostSites.
	mostSites = 50_000
	// The values that a pool lists may make up to mostListedSites.
	mostListedSites = 4 * mostSites
	// fewestLabelSets is how many a pool has room for, and a group may put forward, in any case.
	fewestLabelSets = 8
)

// setting is a value for a custom label, or its absence.
type setting struct {
	value   string
	present bool
}

// labelSets returns the ways to give a node its pool's own labels. A custom label that nothing
// reads takes one value; one that is read takes each value that could matter.
func (s *solver) labelSets(p *pool, sitesEach func() int) []map[string]string {
	sets := p.combine(mostLabelSets+1, func(key string) []setting { return p.settings(key, s.mentioned[key]) })
	if len(sets) <= fewestLabelSets {
		return sets
	}
	each := sitesEach()
	listed := min(s.listedSets(p), mostListedSites/each)
	if most := min(max(mostSites/each, fewestLabelSets, listed), mostLabelSets); len(sets) > most {
		return s.labelSetsInTurn(p, most)
	}
	return sets
}

// listedSets counts the combinations that the pool itself lists and that something reads. A spread over them needs them all.
func (s *solver) listedSets(p *pool) int {
	count := 1
	for _, r := range p.custom {
		if r.Operator == corev1.NodeSelectorOpIn && len(s.mentioned[r.Key]) > 0 {
			count = min(count*len(r.Values), mostLabelSets)
		}
	}
	return count
}

// labelSetsInTurn chooses among too many. Namespaces take turns to name a set that suits one of their
// groups, so that the pods of one cannot crowd out the values that another needs.
func (s *solver) labelSetsInTurn(p *pool, most int) []map[string]string {
	byNamespace := map[string][][]map[string]string{}
	heard := map[[2]string]bool{}
	for _, d := range s.demands {
		namespace := d.Pod.Namespace
		asked := slices.Clone(d.mentioned)
		for _, t := range d.terms {
			asked = append(asked, anyValue(t.counter.key))
		}
		asked = slices.DeleteFunc(asked, func(r karpv1.Requirement) bool {
			return !slices.ContainsFunc(p.custom, func(own karpv1.Requirement) bool { return own.Key == r.Key })
		})
		id := [2]string{namespace, identify(asked...)}
		if heard[id] || len(byNamespace[namespace]) == most {
			continue
		}
		heard[id] = true
		suitable := p.combine(max(most/len(s.demands), fewestLabelSets), func(key string) []setting { return p.settingsFor(key, asked) })
		byNamespace[namespace] = append(byNamespace[namespace], suitable)
	}
	var queues [][]map[string]string
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		queues = append(queues, inTurn(byNamespace[namespace]))
	}
	known := numbering{}
	var sets []map[string]string
	for _, set := range inTurn(queues) {
		if len(sets) < most && known.of(labels.Set(set).String()) == len(sets) {
			sets = append(sets, set)
		}
	}
	return sets
}

// inTurn returns the first of each list, then the second of each, and so on.
func inTurn[T any](lists [][]T) []T {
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

// combine returns the first so many combinations of the custom labels' settings.
func (p *pool) combine(most int, settingsOf func(key string) []setting) []map[string]string {
	ref := p.NodePool.Spec.Template.Spec.NodeClassRef
	sets := []map[string]string{{karpv1.LabelNodePool: p.name(), karpv1.NodeClassLabel(ref): ref.Name}}
	for _, key := range requirement.Keys(p.custom) {
		settings := settingsOf(key)
		var grown []map[string]string
		for _, set := range sets {
			for _, choice := range settings[:min(len(settings), most-len(grown))] {
				with := maps.Clone(set)
				if choice.present {
					with[key] = choice.value
				}
				grown = append(grown, with)
			}
		}
		sets = grown
	}
	return sets
}

// settings returns what the pool allows for a key: its absence, and the values that the pool or a pod names.
func (p *pool) settings(key string, mentioned []karpv1.Requirement) []setting {
	own := slices.DeleteFunc(slices.Clone(p.custom), func(r karpv1.Requirement) bool { return r.Key != key })
	var values []string
	for _, r := range mentioned {
		values = append(values, examples(r)...)
	}
	// The API server lets a preferred term hold any text, and the value goes into the claim and the user data.
	values = slices.DeleteFunc(values, func(value string) bool { return len(validation.IsValidLabelValue(value)) > 0 })
	for _, r := range own {
		values = append(values, examples(r)...)
	}
	slices.Sort(values)
	settings := []setting{{}}
	for _, value := range slices.Compact(values) {
		settings = append(settings, setting{value, true})
	}
	settings = slices.DeleteFunc(settings, func(s setting) bool { return s.meets(own) < len(own) })
	if len(mentioned) == 0 {
		return settings[:min(len(settings), 1)]
	}
	return settings
}

// settingsFor returns the settings that meet any of one pod's requirements on the key, the best first.
func (p *pool) settingsFor(key string, asked []karpv1.Requirement) []setting {
	asked = slices.DeleteFunc(slices.Clone(asked), func(r karpv1.Requirement) bool { return r.Key != key })
	settings := p.settings(key, asked)
	met := make(map[setting]int, len(settings))
	for _, s := range settings {
		met[s] = s.meets(asked)
	}
	slices.SortStableFunc(settings, func(a, b setting) int { return met[b] - met[a] })
	if useless := slices.IndexFunc(settings, func(s setting) bool { return met[s] == 0 }); useless >= 0 {
		return settings[:max(useless, 1)]
	}
	return settings
}

// meets counts the requirements that the setting meets.
func (s setting) meets(requirements []karpv1.Requirement) (met int) {
	for _, r := range requirements {
		if requirement.Allows(r, s.value, s.present) {
			met++
		}
	}
	return met
}

// examples returns values that meet the requirement.
func examples(r karpv1.Requirement) []string {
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
		var near []string
		for _, value := range r.Values {
			if n, err := strconv.Atoi(value); err == nil && n < math.MaxInt {
				near = append(near, strconv.Itoa(max(n-1, 0)), value, strconv.Itoa(n+1))
			}
		}
		return near
	}
}
