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

// groupKeys remembers the group of every pod, bound or not. Reading it takes no lock.
type groupKeys struct {
	// byPod maps a types.UID to a nodeless.Key.
	byPod sync.Map
}

// observe records the pod's group, and returns it. A bound pod stays in the group that it was bound in,
// or an edit of its labels would open its slot again.
func (k *groupKeys) observe(pod *corev1.Pod) nodeless.Key {
	if pod.Spec.NodeName != "" {
		if key, known := k.byPod.Load(pod.UID); known {
			return key.(nodeless.Key)
		}
		// A surge may have taken the pod out of its ReplicaSet since it was bound.
		pod = surge.Restored(pod)
	}
	key := nodeless.KeyOf(pod)
	k.byPod.Store(pod.UID, key)
	return key
}

func (k *groupKeys) forgetKey(uid types.UID) { k.byPod.Delete(uid) }

// Key returns the pod's group, without hashing a pod that has been observed.
func (k *groupKeys) Key(pod *corev1.Pod) nodeless.Key {
	if key, known := k.byPod.Load(pod.UID); known {
		return key.(nodeless.Key)
	}
	return nodeless.KeyOf(pod)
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
