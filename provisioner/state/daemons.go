package state

import (
	"cmp"
	"maps"
	"reflect"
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
	// sets, and their pods in expected, also select the nodes that are still to get a late label. See latelabels.go.
	sets     []*appsv1.DaemonSet
	expected []*corev1.Pod
	// pods select nodes as the real ones do.
	pods []slot.Daemon
}

// daemonTracker knows the DaemonSets at the size of their real pods, and the nodes that they will run on.
type daemonTracker struct {
	lister appslisters.DaemonSetLister
	// samples maps a DaemonSet's cluster.Owner to its newest pod.
	samples sync.Map
	// stale is set when cached must be built again.
	stale atomic.Bool
	// cached and beforeLabels are guarded by the state lock.
	cached *daemonSets
	// beforeLabels has, for each DaemonSet that needs late labels, the terms that select the nodes which will get them.
	beforeLabels map[cluster.Owner][]corev1.NodeSelectorTerm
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
			if terms := t.beforeLabels[ownerOf(set)]; len(terms) > 0 {
				sets[i] = alsoSelecting(sets[i], terms)
				pod = cluster.DaemonPod(sets[i])
			}
			t.cached.expected = append(t.cached.expected, pod)
		}
	}
	return t.cached
}

// learnLateLabels works out beforeLabels from all of the cluster's nodes, and reports whether it has changed.
func (t *daemonTracker) learnLateLabels(nodes []*Node) (changed bool) {
	kinds := sync.OnceValue(func() nodesByKind { return groupByKind(nodes) })
	learnt := map[cluster.Owner][]corev1.NodeSelectorTerm{}
	for _, daemon := range t.current().pods {
		for _, term := range nodeTerms(&daemon.Pod.Spec) {
			if terms := termsBeforeLabels(term, kinds); len(terms) > 0 {
				learnt[daemon.Owner] = append(learnt[daemon.Owner], terms...)
			}
		}
	}
	if maps.EqualFunc(learnt, t.beforeLabels, func(a, b []corev1.NodeSelectorTerm) bool { return reflect.DeepEqual(a, b) }) {
		return false
	}
	t.beforeLabels, t.cached = learnt, nil
	return true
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
