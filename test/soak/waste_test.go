package main

import (
	"cmp"
	"math"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// maxCostFactor is how many times a fresh plan's cost the nodes may cost at rest.
const maxCostFactor = 1.3

// size is millicores and bytes.
type size [2]int64

func sizeOf(resources corev1.ResourceList) size {
	return size{resources.Cpu().MilliValue(), resources.Memory().Value()}
}

func (s size) minus(other size) size { return size{s[0] - other[0], s[1] - other[1]} }

// item is a pod to be planned. No two with the same non-empty apart may share a node.
type item struct {
	size  size
	apart string
}

// shape is a node that can be bought, with the room that DaemonSets leave on it.
type shape struct {
	room  size
	price float64
}

// firstFit is the price of the items on nodes of one shape, the largest item first.
func firstFit(items []item, s shape) float64 {
	type bin struct {
		free  size
		apart []string
	}
	var bins []*bin
	for _, it := range slices.SortedFunc(slices.Values(items), func(a, b item) int { return slices.Compare(b.size[:], a.size[:]) }) {
		holds := func(b *bin) bool {
			left := b.free.minus(it.size)
			return slices.Min(left[:]) >= 0 && (it.apart == "" || !slices.Contains(b.apart, it.apart))
		}
		at := slices.IndexFunc(bins, holds)
		if at < 0 {
			if at, bins = len(bins), append(bins, &bin{free: s.room}); !holds(bins[at]) {
				return math.Inf(1)
			}
		}
		bins[at].free, bins[at].apart = bins[at].free.minus(it.size), append(bins[at].apart, it.apart)
	}
	return float64(len(bins)) * s.price
}

// costs returns what the on-demand nodes that consolidation may touch cost, and what a fresh plan for their pods would.
// The plan shares nothing with the product's: pods stay in their zone, and each zone gets nodes of the one type that is cheapest.
func (s state) costs(catalog *offering.Catalog) (actual, fresh float64) {
	byZone, daemons := map[string][]item{}, size{}
	for _, instance := range s.instances {
		items, daemonSize, movable := s.itemsOn(instance.NodeName)
		if movable && instance.CapacityType == offering.OnDemand && slices.ContainsFunc(pools, func(p pool) bool { return p.Name == instance.Pool }) {
			actual, byZone[instance.Zone] = actual+instance.Price, append(byZone[instance.Zone], items...)
			daemons = size{max(daemons[0], daemonSize[0]), max(daemons[1], daemonSize[1])}
		}
	}
	for zone, items := range byZone {
		cheapest := math.Inf(1)
		for _, t := range catalog.InstanceTypes {
			if sold, is := t.Sold(zone, offering.OnDemand); is && s.poolsAllow(t) {
				cheapest = min(cheapest, firstFit(items, shape{sizeOf(t.Allocatable).minus(daemons), sold.Price}))
			}
		}
		fresh += cheapest
	}
	return actual, fresh
}

// poolsAllow goes by the families and sizes of pool.yaml.tmpl.
func (s state) poolsAllow(t offering.InstanceType) bool {
	steady := s.pools[slices.IndexFunc(s.pools, func(p karpv1.NodePool) bool { return p.Name == pools[0].Name })]
	for _, requirement := range steady.Spec.Template.Spec.Requirements {
		if value, known := t.Labels[requirement.Key]; known && !slices.Contains(requirement.Values, value) {
			return false
		}
	}
	return true
}

// itemsOn returns a node's pods, the size of its DaemonSets' pods, and whether all of the former may be moved to save money.
func (s state) itemsOn(node string) (items []item, daemons size, movable bool) {
	for i := range s.pods {
		pod := &s.pods[i]
		if pod.Spec.NodeName != node || finished(pod) {
			continue
		}
		requests := sizeOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}))
		switch owner := metav1.GetControllerOf(pod); {
		case owner == nil || pod.Labels[labelApp] == "together":
			return nil, size{}, false
		case owner.Kind == "DaemonSet":
			daemons = size{daemons[0] + requests[0], daemons[1] + requests[1]}
		case cmp.Or(pod.Spec.Affinity, &corev1.Affinity{}).PodAntiAffinity != nil:
			items = append(items, item{requests, pod.Labels[labelApp]})
		default:
			items = append(items, item{size: requests})
		}
	}
	return items, daemons, true
}

func TestFreshPlan(t *testing.T) {
	cpus := func(n int64) size {
		return sizeOf(corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(n, resource.DecimalSI)})
	}
	for name, c := range map[string]struct {
		items []item
		want  float64
	}{
		"largest first": {[]item{{size: cpus(1)}, {size: cpus(1)}, {size: cpus(3)}, {size: cpus(3)}}, 2},
		"apart":         {[]item{{cpus(1), "a"}, {cpus(1), "a"}, {cpus(1), "b"}}, 2},
		"too large":     {[]item{{size: cpus(5)}}, math.Inf(1)},
	} {
		if got := firstFit(c.items, shape{cpus(4), 1}); got != c.want {
			t.Errorf("%s: the plan costs %v, want %v", name, got, c.want)
		}
	}
}
