package slot

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// Headcount is how many of each group are on a node, and which DaemonSets. What is held there and
// not counted here is still open.
type Headcount struct {
	Groups  map[nodeless.Key]int
	Daemons sets.Set[cluster.Owner]
}

// CountHeads counts a node's pods, which are to include those that are being bound.
func (l *Ledger) CountHeads(pods iter.Seq[*corev1.Pod]) Headcount {
	count := Headcount{map[nodeless.Key]int{}, sets.New[cluster.Owner]()}
	for pod := range pods {
		count.Groups[l.Key(pod)]++
		count.Daemons.Insert(cluster.OwnerOf(pod, "DaemonSet"))
	}
	return count
}
