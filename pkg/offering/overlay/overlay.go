// Package overlay applies NodeOverlays to instance types. It does no I/O.
//
//	overlays, pools -> Resolve -> Set -> Layer, for one pool's labels -> Apply, to its class's types
package overlay

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// State is what became of an overlay. The values appear in output.
type State string

// The states of an overlay.
const (
	Applied State = "applied"
	// Unused is a sound overlay that selects nothing.
	Unused   State = "unused"
	Conflict State = "conflict"
	Invalid  State = "invalid"
)

// Status is the state of one overlay.
type Status struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Message says why it is not applied.
	Message string `json:"message,omitempty"`
	// Generation is that of the overlay that was resolved.
	Generation int64 `json:"-"`
}

// PoolTypes is a pool and the instance types of its node class.
type PoolTypes struct {
	Pool  *karpv1.NodePool
	Types []offering.InstanceType
}

// Set is the overlays that are in force. It is safe for concurrent use.
type Set struct {
	// Statuses has one for each overlay, sorted by name.
	Statuses []Status
	// rules are in order of precedence.
	rules []*rule

	mu sync.Mutex
	// layers are keyed by the names of their rules.
	layers map[string]*Layer
}

// Resolve orders overlays by weight and then by descending name. It drops, whole, each that is
// invalid or that in any pool sets what an earlier one of the same weight does.
func Resolve(overlays []*v1alpha1.NodeOverlay, pools []PoolTypes) *Set {
	s := &Set{layers: map[string]*Layer{}}
	var rules []*rule
	generations := map[string]int64{}
	for _, o := range overlays {
		if errs := o.Validate(); len(errs) > 0 {
			s.Statuses = append(s.Statuses, Status{o.Name, Invalid, errs.ToAggregate().Error(), o.Generation})
		} else {
			rules, generations[o.Name] = append(rules, newRule(o)), o.Generation
		}
	}
	slices.SortFunc(rules, func(a, b *rule) int { return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(b.name, a.name)) })
	distinct, taken := distinctPools(pools, rules), map[setting]string{}
	for i, r := range rules {
		if i > 0 && rules[i-1].weight != r.weight {
			clear(taken)
		}
		status := r.reserveSettings(distinct, taken)
		status.Name, status.Generation = r.name, generations[r.name]
		if s.Statuses = append(s.Statuses, status); status.State != Conflict {
			s.rules = append(s.rules, r)
		}
	}
	slices.SortFunc(s.Statuses, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
	return s
}

// distinctPool stands for all pools that have the same types and that the same rules apply to.
type distinctPool struct {
	PoolTypes
	labels map[string]string
}

func distinctPools(pools []PoolTypes, rules []*rule) []distinctPool {
	type signature struct {
		types *offering.InstanceType
		rules string
	}
	var distinct []distinctPool
	seen := map[signature]bool{}
	for _, m := range slices.SortedFunc(slices.Values(pools), func(a, b PoolTypes) int { return cmp.Compare(a.Pool.Name, b.Pool.Name) }) {
		if len(m.Types) == 0 {
			continue
		}
		own := m.Pool.OwnLabels()
		if key := (signature{&m.Types[0], names(applyingTo(own, rules))}); !seen[key] {
			seen[key], distinct = true, append(distinct, distinctPool{m, own})
		}
	}
	return distinct
}

// setting is one thing that an overlay can set: the price of an offering, or a resource of a type.
type setting struct {
	pool, instanceType, offering int
	resource                     corev1.ResourceName
}

// reserveSettings enters the rule's settings in taken, unless one of them is there already.
func (r *rule) reserveSettings(distinct []distinctPool, taken map[setting]string) Status {
	var wanted []setting
	var selected []int
	status := Status{State: Unused, Message: "it selects no instance type of any NodePool"}
	resources := slices.Sorted(maps.Keys(r.capacity))
	for n, at := range distinct {
		if !requirement.Matches(r.ofPool, at.labels) {
			continue
		}
		for i := range at.Types {
			if selected = r.selects(&at.Types[i], selected[:0]); len(selected) == 0 {
				continue
			}
			status = Status{State: Applied}
			for _, name := range resources {
				wanted = append(wanted, setting{pool: n, instanceType: i, resource: name})
			}
			for _, j := range selected {
				if r.reprices(&at.Types[i].Offerings[j]) {
					wanted = append(wanted, setting{pool: n, instanceType: i, offering: j})
				}
			}
		}
	}
	if status.State == Applied && r.setsPrice && len(wanted) == 0 {
		return Status{State: Unused, Message: "it selects only reserved offerings, whose price it sets only if it requires " + karpv1.LabelCapacityType + " In reserved"}
	}
	for _, each := range wanted {
		if other, clash := taken[each]; clash {
			at := distinct[each.pool]
			return Status{State: Conflict, Message: fmt.Sprintf("NodeOverlay %s has the same weight, and also sets the %s of %s in NodePool %s",
				other, cmp.Or(each.resource, "price"), at.Types[each.instanceType].Name, at.Pool.Name)}
		}
	}
	for _, each := range wanted {
		taken[each] = r.name
	}
	return status
}

// Layer returns the overlays that apply to a pool with these labels, or nil if none does. Pools that
// the same overlays apply to share a layer, and so the planner digests their types once.
func (s *Set) Layer(poolLabels map[string]string) *Layer {
	rules := applyingTo(poolLabels, s.rules)
	if len(rules) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	key := names(rules)
	if s.layers[key] == nil {
		s.layers[key] = &Layer{rules: rules, byClass: map[string]application{}}
	}
	return s.layers[key]
}

func applyingTo(poolLabels map[string]string, rules []*rule) (applying []*rule) {
	for _, r := range rules {
		if requirement.Matches(r.ofPool, poolLabels) {
			applying = append(applying, r)
		}
	}
	return applying
}

func names(rules []*rule) string {
	var text strings.Builder
	for _, r := range rules {
		text.WriteString(r.name + " ")
	}
	return text.String()
}
