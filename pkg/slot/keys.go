package slot

import (
	"iter"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

// groupKeys remembers the group of every pod, bound or not. Reading it takes no lock, and it is
// written under PendingPods.mu.
type groupKeys struct {
	// byPod maps a types.UID to its podKeys.
	byPod   sync.Map
	context nodeless.Context
}

// podKeys are a pod's nodeless.KeyOf at one generation, and its group when it was last observed without a node.
type podKeys struct {
	own, refined nodeless.Key
	generation   int64
}

// ReadVolumesFrom lets the claims of generic ephemeral volumes set pods apart. Call it before the first Observe.
func (k *groupKeys) ReadVolumesFrom(listers cluster.Listers, nodeExists func(name string) bool) {
	k.context.Listers, k.context.NodeExists = listers, nodeExists
}

// observe records the pod's group, and returns it. A bound pod stays in the group that it was bound in,
// or an edit of its labels would open its slot again.
func (k *groupKeys) observe(pod *corev1.Pod) nodeless.Key {
	if pod.Spec.NodeName != "" {
		stored, known := k.byPod.Load(pod.UID)
		if known && stored.(podKeys).generation == pod.Generation {
			return stored.(podKeys).refined
		}
		// A surge may have taken the pod out of its ReplicaSet since it was bound.
		if pod = surge.Restored(pod); known {
			// The pod has been resized, say. Room for its successor is planned at its new size, so under another key.
			k.byPod.Store(pod.UID, podKeys{nodeless.KeyOf(pod), stored.(podKeys).refined, pod.Generation})
			return stored.(podKeys).refined
		}
	}
	k.context.AddTerms(pod)
	own := nodeless.KeyOf(pod)
	keys := podKeys{own, k.context.Refine(own, pod), pod.Generation}
	k.byPod.Store(pod.UID, keys)
	return keys.refined
}

func (k *groupKeys) forgetKey(uid types.UID) {
	k.byPod.Delete(uid)
	k.context.RemoveTerms(uid)
}

// Key returns the pod's group, without hashing a pod that has been observed.
func (k *groupKeys) Key(pod *corev1.Pod) nodeless.Key {
	if pod.Spec.NodeName != "" {
		if keys, known := k.byPod.Load(pod.UID); known {
			return keys.(podKeys).refined
		}
	}
	return k.SuccessorKey(pod)
}

// SuccessorKey returns the group that a pod would be in if it were created again now. That is its own if it has no node.
func (k *groupKeys) SuccessorKey(pod *corev1.Pod) nodeless.Key {
	if keys, known := k.byPod.Load(pod.UID); known {
		return k.context.Refine(keys.(podKeys).own, pod)
	}
	return k.KeyOfEdited(pod)
}

// KeyOfEdited is SuccessorKey for a pod that may differ from the one that was observed under its UID.
func (k *groupKeys) KeyOfEdited(pod *corev1.Pod) nodeless.Key {
	return k.context.Refine(nodeless.KeyOf(pod), pod)
}

// PodCounts is how many pods of each group are on a node, and which DaemonSets have their pod there.
// Subtracting it from the node's slots gives those that are still open.
type PodCounts struct {
	Groups  map[nodeless.Key]int
	Daemons sets.Set[cluster.Owner]
}

// CountPods counts a node's pods, which are to include those that are being bound.
func (k *groupKeys) CountPods(pods iter.Seq[*corev1.Pod]) PodCounts {
	counts := PodCounts{map[nodeless.Key]int{}, sets.New[cluster.Owner]()}
	for pod := range pods {
		counts.Groups[k.Key(pod)]++
		counts.Daemons.Insert(cluster.OwnerOf(pod, "DaemonSet"))
	}
	return counts
}
