package kubelet

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	resourcehelpers "k8s.io/component-helpers/resource"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// sizing is what a kubelet has made of a pod's spec.
type sizing struct {
	// observed is the last generation that it looked at, and applied the one whose resources the pod has.
	observed, applied int64
	// pending is Deferred or Infeasible while the two differ in their resources, and "" otherwise.
	pending, message string
	pendingSince     time.Time
}

func newRun(pod *corev1.Pod) *run {
	size := sizing{observed: pod.Generation, applied: pod.Generation}
	return &run{pod: pod, allocated: withoutStatus(pod), size: size, reportedSize: size}
}

// withoutStatus makes the scheduler's predicates count a pod by its spec alone.
func withoutStatus(pod *corev1.Pod) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
}

func (r *run) holdsRoom() bool { return !r.state.ended() && !hasEnded(r.pod.Status.Phase) }

// admitted returns the pods that hold room, but for one, each at the size that it was allocated.
func (all runs) admitted(except *run) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, run := range all {
		if run != except && run.holdsRoom() {
			pods = append(pods, run.allocated)
		}
	}
	return pods
}

// resize tries the resizes that are new or deferred. As on a real node, those that ask for no more go
// first, then those of the highest priority, of Guaranteed pods, and those that have waited longest.
func (all runs) resize(node *corev1.Node, now time.Time) {
	var due []*run
	for _, run := range all {
		asks := run.pod.Generation != run.size.observed || run.size.pending == corev1.PodReasonDeferred
		if asks && run.holdsRoom() && run.pod.DeletionTimestamp == nil {
			due = append(due, run)
		}
	}
	slices.SortFunc(due, func(a, b *run) int {
		return cmp.Or(
			trueFirst(!a.grows(), !b.grows()),
			cmp.Compare(schedulinghelpers.PodPriority(b.pod), schedulinghelpers.PodPriority(a.pod)),
			trueFirst(a.pod.Status.QOSClass == corev1.PodQOSGuaranteed, b.pod.Status.QOSClass == corev1.PodQOSGuaranteed),
			cmp.Or(a.size.pendingSince, now).Compare(cmp.Or(b.size.pendingSince, now)),
			cmp.Compare(a.pod.Name, b.pod.Name),
		)
	})
	for _, run := range due {
		run.resize(all.admitted(run), node, now)
	}
}

func (r *run) resize(others []*corev1.Pod, node *corev1.Node, now time.Time) {
	wanted := withoutStatus(r.pod)
	var reason, message string
	if !sameResources(wanted, r.allocated) {
		if lack := shortage(wanted, nil, node); lack != "" {
			reason, message = corev1.PodReasonInfeasible, "Node didn't have enough capacity: "+lack
		} else if lack := shortage(wanted, others, node); lack != "" {
			reason, message = corev1.PodReasonDeferred, "Node didn't have enough resource: "+lack
		}
	}
	if reason == "" {
		r.allocated, r.size = wanted, sizing{observed: wanted.Generation, applied: wanted.Generation}
		return
	}
	r.size.observed, r.size.pending, r.size.message = wanted.Generation, reason, message
	r.size.pendingSince = cmp.Or(r.size.pendingSince, now)
}

func (r *run) grows() bool {
	has := resourcehelpers.PodRequests(r.allocated, resourcehelpers.PodResourcesOptions{})
	wants := resourcehelpers.PodRequests(r.pod, resourcehelpers.PodResourcesOptions{})
	return wants.Cpu().Cmp(*has.Cpu()) > 0 || wants.Memory().Cmp(*has.Memory()) > 0
}

func sameResources(a, b *corev1.Pod) bool {
	same := func(a, b corev1.Container) bool { return equality.Semantic.DeepEqual(a.Resources, b.Resources) }
	return slices.EqualFunc(a.Spec.Containers, b.Spec.Containers, same) && slices.EqualFunc(a.Spec.InitContainers, b.Spec.InitContainers, same) &&
		equality.Semantic.DeepEqual(a.Spec.Resources, b.Spec.Resources)
}

// shortage describes a resource that the node lacks for a pod beside the others, or returns "".
func shortage(pod *corev1.Pod, others []*corev1.Pod, node *corev1.Node) string {
	info := framework.NewNodeInfo(others...)
	info.SetNode(node)
	for _, failure := range scheduler.AdmissionCheck(pod, info, false) {
		if lack := failure.InsufficientResource; lack != nil {
			return fmt.Sprintf("%s, requested: %d, used: %d, capacity: %d", lack.ResourceName, lack.Requested, lack.Used, lack.Capacity)
		}
	}
	return ""
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
