package slot

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// PodCounts is how many of each group are on a node, and which DaemonSets. What is held there and
// not counted here is still open.
type PodCounts struct {
	Groups  map[nodeless.Key]int
	Daemons sets.Set[cluster.Owner]
}

// CountPods counts a node's pods, which are to include those that are being bound.
func (l *PendingPods) CountPods(pods iter.Seq[*corev1.Pod]) PodCounts {
	count := PodCounts{map[nodeless.Key]int{}, sets.New[cluster.Owner]()}
	for pod := range pods {
		count.Groups[l.Key(pod)]++
		count.Daemons.Insert(cluster.OwnerOf(pod, "DaemonSet"))
	}
	return count
}
