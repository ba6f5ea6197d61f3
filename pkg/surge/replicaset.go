package surge

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// ReplicaSetPods is a ReplicaSet and its pods, released or not, at one moment.
type ReplicaSetPods struct {
	replicas, owned, ready, available int
	// released are the released pods that are Ready, in the order of their release.
	released []*corev1.Pod
}

// CountPods counts the pods of which the ReplicaSet is the Owner.
func CountPods(set *appsv1.ReplicaSet, pods []*corev1.Pod, now time.Time) ReplicaSetPods {
	p := ReplicaSetPods{replicas: int(ptr.Deref(set.Spec.Replicas, 1))}
	for _, pod := range pods {
		if pod.Namespace != set.Namespace {
			continue // It has only named the ReplicaSet's UID.
		}
		if !Released(pod) && pod.DeletionTimestamp == nil {
			p.owned++
		}
		since, ready := readySince(pod)
		switch {
		case !ready:
		case Released(pod):
			p.released = append(p.released, pod)
		default:
			p.ready++
			if set.Spec.MinReadySeconds == 0 || !since.Add(time.Duration(set.Spec.MinReadySeconds)*time.Second).After(now) {
				p.available++
			}
		}
	}
	slices.SortFunc(p.released, byRelease)
	return p
}

// Shrinking reports whether the ReplicaSet is about to delete a pod, which must not be taken for a successor.
func (p ReplicaSetPods) Shrinking() bool { return p.owned > p.replicas }

// CanEvict reports whether a released pod's successor is available. Successors cannot be told apart, so they count for
// the earliest released first, while the later ones still serve.
func (p ReplicaSetPods) CanEvict(pod *corev1.Pod) bool {
	record, intact := RecordOf(pod)
	earlier, found := slices.BinarySearchFunc(p.released, pod, byRelease)
	later := len(p.released) - earlier
	if found {
		later--
	}
	return intact && p.available+later >= min(record.Serving, p.replicas)
}

// Serving is what to record for the next release: the Ready pods, without the released ones that can be evicted.
func (p ReplicaSetPods) Serving() int {
	serving := p.ready
	for _, pod := range p.released {
		if !p.CanEvict(pod) {
			serving++
		}
	}
	return max(serving, 1)
}

func byRelease(a, b *corev1.Pod) int {
	first, _ := RecordOf(a)
	second, _ := RecordOf(b)
	return cmp.Or(first.Since.Compare(second.Since), cmp.Compare(a.Name, b.Name))
}

// Ready reports whether a pod serves. One that does not has nothing to gain from a surge.
func Ready(pod *corev1.Pod) bool {
	_, ready := readySince(pod)
	return ready
}

func readySince(pod *corev1.Pod) (since time.Time, ready bool) {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c.LastTransitionTime.Time, c.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return time.Time{}, false
}
