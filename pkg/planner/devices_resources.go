package planner

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// maxScales bounds the resources that stand for one driver's devices. On nodes that would need more, only the
// filters keep different demands from taking the same device.
const maxScales = 8

// deviceResources is a measurement as requests and room, in two kinds of resource.
//
// Each demand has a resource of which a pod takes one, and a node has as many as the allocator found room for. That is
// exact for the pods of one demand, on every fallback type too, and is zero where a selector rules a node out.
//
// Each driver has a resource that counts its devices, which keeps different demands from taking the same ones. What a
// pod takes may depend on the node, as when it claims all GPUs, or 10Gi of one. The driver then has one such resource
// for each scale, and a node is limited only in that of its own.
type deviceResources struct {
	// requests is indexed by demand, and rooms by supply.
	requests []cluster.Resources
	rooms    []corev1.ResourceList
}

func newDeviceResources(demands demandSet, measured *device.Measurement) deviceResources {
	r := deviceResources{make([]cluster.Resources, len(demands.list)), make([]corev1.ResourceList, len(measured.Supplies))}
	drivers := map[string]bool{}
	for s, supply := range measured.Supplies {
		for _, fit := range supply.Fits {
			if fit.Copies > 0 && r.rooms[s] == nil {
				r.rooms[s] = corev1.ResourceList{}
			}
			// The device resources take the place of an extended resource that DRA serves.
			for _, name := range fit.Served {
				r.setRoom(s, name, device.Unlimited)
			}
			for driver := range supply.Free {
				drivers[driver] = drivers[driver] || fit.Each[driver].Amount+fit.Once[driver].Amount > 0
			}
		}
	}
	r.addDemands(measured)
	for _, driver := range slices.Sorted(maps.Keys(drivers)) {
		if drivers[driver] {
			r.addDriver(driver, demands, measured)
		}
	}
	return r
}

// setRoom leaves out the supplies on which no demand fits. Their nodes are then used as they are.
func (r deviceResources) setRoom(supply int, name corev1.ResourceName, amount int64) {
	if r.rooms[supply] != nil {
		r.rooms[supply][name] = cluster.Quantity(name, amount)
	}
}

// addDemands adds each demand's own resource. Demands that never use theirs up share one if the same nodes suit them,
// so that a thousand pods which each name a claim do not make a thousand resources.
func (r deviceResources) addDemands(measured *device.Measurement) {
	ids := numbering{}
	for demand := range r.requests {
		copies, accelerated := make([]int64, len(measured.Supplies)), false
		for s, supply := range measured.Supplies {
			copies[s] = supply.Fits[demand].Copies
			accelerated = accelerated || slices.ContainsFunc(supply.Fits[demand].Drivers, func(driver string) bool { return driver != device.DriverEFA })
		}
		id := fmt.Sprint(accelerated, copies)
		if slices.ContainsFunc(copies, func(n int64) bool { return n != 0 && n != device.Unlimited }) {
			id = fmt.Sprint(demand)
		}
		name := model.DeviceSets(ids.of(id), accelerated)
		r.requests[demand] = cluster.Resources{name: 1}
		for s, room := range copies {
			r.setRoom(s, name, room)
		}
	}
}

// scale has what a pod of each demand takes of a driver's devices on some nodes, or unfit.
type scale []int64

const unfit = -1

// merge adds what the other scale knows, unless the two disagree.
func (s scale) merge(other scale) bool {
	for demand, amount := range other {
		if amount != unfit && s[demand] != unfit && amount != s[demand] {
			return false
		}
	}
	for demand, amount := range other {
		s[demand] = max(s[demand], amount)
	}
	return true
}

func (r deviceResources) addDriver(driver string, demands demandSet, measured *device.Measurement) {
	var scales []scale
	scaleOf := slices.Repeat([]int{-1}, len(measured.Supplies))
	for s, supply := range measured.Supplies {
		if _, has := supply.Free[driver]; !has {
			continue
		}
		own := slices.Repeat(scale{unfit}, len(demands.list))
		for demand, fit := range supply.Fits {
			if fit.Copies > 0 {
				own[demand] = fit.Each[driver].Amount + fit.Once[driver].Amount/demands.maxSharers(demand)
			}
		}
		if scaleOf[s] = slices.IndexFunc(scales, func(known scale) bool { return known.merge(own) }); scaleOf[s] < 0 && len(scales) < maxScales {
			scaleOf[s], scales = len(scales), append(scales, own)
		}
	}
	for n, amounts := range scales {
		name := model.DeviceShares(driver, n)
		for demand, amount := range amounts {
			if amount > 0 {
				r.requests[demand][name] = amount
			}
		}
		for s, supply := range measured.Supplies {
			if r.setRoom(s, name, device.Unlimited); scaleOf[s] == n {
				r.setRoom(s, name, supply.Free[driver]*device.Whole)
			}
		}
	}
}

// maxSharers is the number of pods among which the devices of a demand's shared claims are divided.
func (s demandSet) maxSharers(demand int) int64 {
	sharers := int64(1)
	for _, claim := range s.list[demand].Claims {
		if claim.Shared != nil {
			sharers = max(sharers, s.sharers[claim.Key()])
		}
	}
	return sharers
}

// keptTogether returns the pod with an affinity, by hostname, to the other pods that name the same claims.
func keptTogether(pod *corev1.Pod, claims []string) *corev1.Pod {
	tied := *pod
	if tied.Spec.Affinity = pod.Spec.Affinity.DeepCopy(); tied.Spec.Affinity == nil {
		tied.Spec.Affinity = &corev1.Affinity{}
	}
	if tied.Spec.Affinity.PodAffinity == nil {
		tied.Spec.Affinity.PodAffinity = &corev1.PodAffinity{}
	}
	required := &tied.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	for _, claim := range claims {
		// A claim's name is valid as the prefix of a label's key, and may be too long for any other part.
		label := labels.Set{claim + "/shared-resource-claim": "true"}
		tied.Labels = labels.Merge(tied.Labels, label)
		*required = append(*required, corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: label}})
	}
	return &tied
}
