package gang

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// standInPrefix starts a stand-in's UID. The API server assigns UIDs, so no real pod can pass for one.
const standInPrefix = "announced/"

// PodSet is pods of one shape that a request announces.
type PodSet struct {
	// Pod stands in for each of them until it comes. It is shared: never modify it.
	Pod   *corev1.Pod
	Count int
}

// IsStandIn reports whether the pod stands for one that a request has announced.
func IsStandIn(pod *corev1.Pod) bool { return strings.HasPrefix(string(pod.UID), standInPrefix) }

// standInFor makes the stand-in of a request's set. Its owner's name gives each set a group of its own.
func standInFor(request *autoscalingv1.ProvisioningRequest, set int, template *corev1.Pod) *corev1.Pod {
	// Like the successor of a bound pod, an announced pod has no volume claims yet.
	predecessor := *template
	predecessor.Spec.NodeName = "none"
	pod, name := cluster.Recreated(&predecessor), fmt.Sprintf("%s-set%d", request.Name, set)
	pod.ObjectMeta = metav1.ObjectMeta{
		Namespace: request.Namespace, Name: name, UID: types.UID(standInPrefix + request.Namespace + "/" + name), Labels: template.Labels,
		Annotations: map[string]string{autoscalingv1.AnnotationConsume: request.Name},
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: autoscalingv1.SchemeGroupVersion.String(), Kind: autoscalingv1.KindProvisioningRequest, Name: name, UID: request.UID, Controller: new(true),
		}},
	}
	pod.Spec.SchedulerName, pod.Spec.SchedulingGates = cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName), nil
	return pod
}

// Booking follows which of a request's announced pods have come. A real pod is never in its stand-in's group: it has
// another owner and more labels, and admission may have made it larger. So each is matched with the set that it is most like.
type Booking struct {
	sets []PodSet
	// setOf has the set of each pod that has been seen, and ran those that have been bound. A pod that has
	// finished has used its part of the booking.
	setOf map[types.UID]int
	ran   sets.Set[types.UID]
}

// NewBooking returns one for which no pod has come.
func NewBooking(podSets []PodSet) *Booking {
	return &Booking{sets: slices.Clone(podSets), setOf: map[types.UID]int{}, ran: sets.New[types.UID]()}
}

// Used reports whether any pod has been bound.
func (b *Booking) Used() bool { return b.ran.Len() > 0 }

// Consumed reports whether all of the announced pods have been bound.
func (b *Booking) Consumed() bool {
	return !slices.ContainsFunc(b.left(), func(n int) bool { return n > 0 })
}

// left is how many pods of each set have not been bound.
func (b *Booking) left() []int {
	left := make([]int, len(b.sets))
	for i, set := range b.sets {
		left[i] = set.Count
	}
	for uid := range b.ran {
		left[b.setOf[uid]]--
	}
	return left
}

// Need takes note of the members, and returns the pending ones with a stand-in for each pod that is still to come.
// It leaves out the pods beyond a set's count.
func (b *Booking) Need(members Members, keyOf KeyFunc) Need {
	left := b.left()
	for _, pod := range members.Bound {
		if !b.ran.Has(pod.UID) {
			left[b.match(pod, left)]--
			b.ran.Insert(pod.UID)
		}
	}
	for _, pod := range members.Binding {
		left[b.match(pod, left)]--
	}
	var need Need
	setOfGroup := map[nodeless.Key]int{}
	for _, pod := range members.Pending {
		if set := b.match(pod, left); left[set] > 0 {
			left[set]--
			setOfGroup[keyOf(pod)] = set
			need.add(keyOf(pod), pod)
		}
	}
	keys := make([]nodeless.Key, len(b.sets))
	for i, set := range b.sets {
		keys[i] = nodeless.KeyOf(set.Pod)
		for n := range left[i] {
			pod, suffix := *set.Pod, "-"+strconv.Itoa(n)
			pod.Name, pod.UID = pod.Name+suffix, pod.UID+types.UID(suffix)
			need.add(keys[i], &pod)
		}
	}
	need.Required, need.standIns = need.Pods(), map[nodeless.Key]nodeless.Key{}
	for key, set := range setOfGroup {
		need.standIns[key] = keys[set]
	}
	return need
}

// match returns the pod's set. If the pod is larger than its stand-in, the set's other pods will be too, so the
// stand-in takes its size.
func (b *Booking) match(pod *corev1.Pod, left []int) int {
	if set, known := b.setOf[pod.UID]; known {
		return set
	}
	best, requests := 0, cluster.Requests(pod)
	var bestLikeness []bool
	for i, set := range b.sets {
		likeness := []bool{
			labels.SelectorFromValidatedSet(set.Pod.Labels).Matches(labels.Set(pod.Labels)),
			hasContainersOf(pod, set.Pod), maps.Equal(requests, cluster.Requests(set.Pod)), left[i] > 0,
		}
		if slices.CompareFunc(likeness, bestLikeness, compare.Bools) > 0 {
			best, bestLikeness = i, likeness
		}
	}
	b.setOf[pod.UID] = best
	announced := cluster.Requests(b.sets[best].Pod)
	for name, amount := range requests {
		if amount > announced[name] {
			larger := *b.sets[best].Pod
			larger.Spec.InitContainers, larger.Spec.Containers = pod.Spec.InitContainers, pod.Spec.Containers
			larger.Spec.Overhead, larger.Spec.Resources = pod.Spec.Overhead, pod.Spec.Resources
			b.sets[best].Pod = &larger
			break
		}
	}
	return best
}

func hasContainersOf(pod, template *corev1.Pod) bool {
	return !slices.ContainsFunc(template.Spec.Containers, func(wanted corev1.Container) bool {
		return !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == wanted.Name })
	})
}
