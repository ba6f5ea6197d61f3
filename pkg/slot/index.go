package slot

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// podIndex finds the pending pods by UID, by group and by volume claim. Only its methods write the maps, none of which
// keeps an empty entry. PendingPods.mu guards it, and the pods and groups in it.
type podIndex struct {
	byUID   map[types.UID]*pendingPod
	groups  map[nodeless.Key]*pendingGroup
	byClaim map[types.NamespacedName]sets.Set[*pendingPod]
	// lastSequence is that of the pod that was inserted last.
	lastSequence uint64
}

func newPodIndex() *podIndex {
	return &podIndex{
		byUID:   map[types.UID]*pendingPod{},
		groups:  map[nodeless.Key]*pendingGroup{},
		byClaim: map[types.NamespacedName]sets.Set[*pendingPod]{},
	}
}

// insert puts a pod that is not in the index into a group.
func (x *podIndex) insert(p *pendingPod, key nodeless.Key) {
	x.lastSequence++
	p.sequence = x.lastSequence
	if x.groups[key] == nil {
		x.groups[key] = &pendingGroup{key: key, priority: corehelpers.PodPriority(p.pod)}
	}
	x.byUID[p.pod.UID] = p
	x.groups[key].insert(p)
	x.addClaims(p)
}

// update records a newer version of a pod that stays in its group.
func (x *podIndex) update(p *pendingPod, pod *corev1.Pod) {
	x.deleteClaims(p)
	p.pod = pod
	x.addClaims(p)
}

func (x *podIndex) delete(p *pendingPod) {
	delete(x.byUID, p.pod.UID)
	if p.group.delete(p); len(p.group.pods) == 0 {
		delete(x.groups, p.group.key)
	}
	x.deleteClaims(p)
}

// onlyUserOf returns the pending pod that mounts the claim, or nil if none or several do.
func (x *podIndex) onlyUserOf(claim *corev1.PersistentVolumeClaim) *corev1.Pod {
	users := x.byClaim[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}]
	if len(users) != 1 {
		return nil
	}
	return users.UnsortedList()[0].pod
}

func (x *podIndex) addClaims(p *pendingPod) {
	for claim := range volumeClaimsOf(p.pod) {
		if x.byClaim[claim] == nil {
			x.byClaim[claim] = sets.New[*pendingPod]()
		}
		x.byClaim[claim].Insert(p)
	}
}

func (x *podIndex) deleteClaims(p *pendingPod) {
	for claim := range volumeClaimsOf(p.pod) {
		if delete(x.byClaim[claim], p); len(x.byClaim[claim]) == 0 {
			delete(x.byClaim, claim)
		}
	}
}

func volumeClaimsOf(pod *corev1.Pod) iter.Seq[types.NamespacedName] {
	return func(yield func(types.NamespacedName) bool) {
		for i := range pod.Spec.Volumes {
			name := cluster.VolumeClaimName(pod, &pod.Spec.Volumes[i])
			if name != "" && !yield(types.NamespacedName{Namespace: pod.Namespace, Name: name}) {
				return
			}
		}
	}
}
