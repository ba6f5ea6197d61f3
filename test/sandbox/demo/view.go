package demo

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// view is the cluster and the account at one moment.
type view struct {
	catalog   *offering.Catalog
	pools     []*karpv1.NodePool
	claims    []*karpv1.NodeClaim
	nodes     []*corev1.Node
	pods      []*corev1.Pod
	instances []sandbox.Instance
	// consolidations are the events in which the product explains a move, one for each claim that goes.
	consolidations []*corev1.Event
}

func look(s *sandbox.Sandbox) view {
	core, karpenter, all := s.Informers.Core().V1(), s.KarpenterInformers.Karpenter().V1(), labels.Everything()
	return view{
		catalog:   s.Catalog,
		instances: s.Launches(),
		pools:     sorted(karpenter.NodePools().Lister().List(all)),
		claims:    sorted(karpenter.NodeClaims().Lister().List(all)),
		nodes:     sorted(core.Nodes().Lister().List(all)),
		pods:      sorted(core.Pods().Lister().List(all)),
		consolidations: slices.DeleteFunc(sorted(core.Events().Lister().List(all)), func(event *corev1.Event) bool {
			return event.Reason != "ConsolidationApproved" || event.InvolvedObject.Kind != "NodeClaim"
		}),
	}
}

// sorted takes a lister's results. Listing a cache cannot fail.
func sorted[T metav1.Object](objects []T, _ error) []T {
	slices.SortFunc(objects, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return objects
}

func (v view) podsWhere(match func(*corev1.Pod) bool) int {
	count := 0
	for _, pod := range v.pods {
		if match(pod) {
			count++
		}
	}
	return count
}

func (v view) running() int { return v.podsWhere(isRunning) }

func (v view) pending() int {
	return v.podsWhere(func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
}

func isRunning(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
}

// live lists the instances that are not terminated.
func (v view) live() []sandbox.Instance {
	return slices.DeleteFunc(slices.Clone(v.instances), func(i sandbox.Instance) bool { return i.State == awssim.Terminated })
}

func (v view) hourlyCost() (dollars float64) {
	for _, instance := range v.live() {
		dollars += instance.Price
	}
	return dollars
}

func (v view) atRest() bool {
	return len(v.claims) == len(v.live()) && len(v.nodes) == len(v.live()) && !slices.ContainsFunc(v.nodes, isDisrupted)
}

func isDisrupted(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == karpv1.TaintKeyDisrupted })
}

// slotsOf returns the groups for which claims hold room, and for how many pods.
func slotsOf(claims ...*karpv1.NodeClaim) (groups sets.Set[nodeless.Key], pods int) {
	groups = sets.New[nodeless.Key]()
	for _, claim := range claims {
		slots, _ := slot.Decode(claim.Annotations) // What cannot be read holds nothing.
		for _, s := range slots {
			if s.Purpose != slot.ForBuffer {
				groups.Insert(s.Group)
				pods += s.Count
			}
		}
	}
	return groups, pods
}

// choices is what a claim lets Fleet choose from.
type choices struct {
	types, zones []string
	cheapestType string
	cheapest     offering.Offering
}

func (v view) choicesOf(claim *karpv1.NodeClaim) choices {
	allows := func(key, value string) bool {
		return !slices.ContainsFunc(claim.Spec.Requirements, func(r karpv1.Requirement) bool {
			return r.Key == key && r.Operator == corev1.NodeSelectorOpIn && !slices.Contains(r.Values, value)
		})
	}
	var c choices
	for _, t := range v.catalog.InstanceTypes {
		if !allows(corev1.LabelInstanceTypeStable, t.Name) {
			continue
		}
		c.types = append(c.types, t.Name)
		for _, o := range t.Offerings {
			if !allows(corev1.LabelTopologyZone, o.Zone) || !allows(karpv1.LabelCapacityType, string(o.CapacityType)) {
				continue
			}
			c.zones = append(c.zones, o.Zone)
			if c.cheapestType == "" || o.Price < c.cheapest.Price {
				c.cheapestType, c.cheapest = t.Name, o
			}
		}
	}
	slices.Sort(c.zones)
	c.zones = slices.Compact(c.zones)
	return c
}
