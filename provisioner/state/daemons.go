package state

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	appslisters "k8s.io/client-go/listers/apps/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// A DaemonSet's controller numbers its templates in this annotation, and its pods in this label.
const (
	annotationTemplateGeneration = appsv1.DeprecatedTemplateGeneration
	labelTemplateGeneration      = "pod-template-generation"
)

// daemonSets are the cluster's DaemonSets, and a pod for each. The value is never changed.
type daemonSets struct {
	sets []*appsv1.DaemonSet
	pods []slot.Daemon
}

// daemonTracker knows the DaemonSets at the size of their real pods.
type daemonTracker struct {
	lister appslisters.DaemonSetLister
	// samples maps a DaemonSet's cluster.Owner to its newest pod.
	samples sync.Map
	// stale is set when cached must be built again.
	stale atomic.Bool
	// cached is guarded by the state lock.
	cached *daemonSets
}

func (t *daemonTracker) current() *daemonSets {
	if t.stale.Swap(false) || t.cached == nil {
		sets, _ := t.lister.List(labels.Everything()) // Listers return no errors.
		sets = slices.DeleteFunc(sets, func(set *appsv1.DaemonSet) bool { return set.DeletionTimestamp != nil })
		slices.SortFunc(sets, compare.Objects)
		t.cached = &daemonSets{sets: sets}
		for i, set := range sets {
			sets[i] = t.asAdmitted(set)
			pod := cluster.DaemonPod(sets[i])
			t.cached.pods = append(t.cached.pods, slot.Daemon{Owner: ownerOf(set), Pod: pod, Requests: cluster.Requests(pod)})
		}
	}
	return t.cached
}

func ownerOf(set *appsv1.DaemonSet) cluster.Owner {
	return cluster.Owner{Namespace: set.Namespace, UID: set.UID}
}

// onPod keeps each DaemonSet's newest pod as its sample.
func (t *daemonTracker) onPod(old, pod *corev1.Pod) {
	either := cmp.Or(pod, old)
	owner := metav1.GetControllerOfNoCopy(either)
	if old != nil && pod != nil || owner == nil || owner.Kind != "DaemonSet" {
		return
	}
	id := cluster.Owner{Namespace: either.Namespace, UID: owner.UID}
	if pod == nil {
		// A pod can name a DaemonSet that never existed. No deletion of one would remove that sample.
		if set, err := t.lister.DaemonSets(id.Namespace).Get(owner.Name); err != nil || set.UID != id.UID {
			t.samples.Delete(id)
		}
		return
	}
	if known, ok := t.samples.Load(id); ok {
		last := known.(*corev1.Pod)
		alike := last.Labels[labelTemplateGeneration] == pod.Labels[labelTemplateGeneration] && maps.Equal(cluster.Requests(last), cluster.Requests(pod))
		if alike || pod.CreationTimestamp.Before(&last.CreationTimestamp) {
			return
		}
	}
	t.samples.Store(id, pod)
	t.stale.Store(true)
}

// asAdmitted gives a DaemonSet the size of its real pods, to which admission may have added default
// requests or a sidecar.
func (t *daemonTracker) asAdmitted(set *appsv1.DaemonSet) *appsv1.DaemonSet {
	known, ok := t.samples.Load(ownerOf(set))
	if !ok {
		return set
	}
	sample := known.(*corev1.Pod)
	if sample.Labels[labelTemplateGeneration] != set.Annotations[annotationTemplateGeneration] {
		return set
	}
	admitted := *set
	spec, actual := &admitted.Spec.Template.Spec, &sample.Spec
	spec.InitContainers, spec.Containers, spec.Overhead, spec.Resources = actual.InitContainers, actual.Containers, actual.Overhead, actual.Resources
	return &admitted
}
