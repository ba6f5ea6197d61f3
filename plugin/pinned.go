package plugin

import (
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// pinnedPods are the pods whose binding failed when their volumes may have been made already, which pins them to
// the zone of that node. If such a pod has a required spread and another replica takes its place in the zone, it can
// never run, whatever nodes are bought. So the replicas keep out of the zone until it has a node again.
type pinnedPods struct {
	mu    sync.Mutex
	byUID map[types.UID]pinnedPod
}

type pinnedPod struct {
	pod   *corev1.Pod
	node  *corev1.Node
	until time.Time
}

// domain is the nodes that have one value for a topology key.
type domain struct{ key, value string }

func (d domain) has(node *corev1.Node) bool {
	value, labelled := node.Labels[d.key]
	return labelled && value == d.value
}

// add takes note of a failed binding to a node. It ignores a pod that can go to any zone as before.
func (all *pinnedPods) add(pod *corev1.Pod, node *corev1.Node, until time.Time) {
	if !cluster.MayBePinnedAgainstSpread(pod) {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byUID == nil {
		all.byUID = map[types.UID]pinnedPod{}
	}
	all.byUID[pod.UID] = pinnedPod{pod, node, until}
}

func (all *pinnedPods) remove(pod *corev1.Pod) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byUID, pod.UID)
}

// keptFrom returns the domains in which the pod would take the place of a pinned one that still exists.
func (all *pinnedPods) keptFrom(pod *corev1.Pod, exists func(*corev1.Pod) bool, now time.Time) (kept []domain) {
	all.mu.Lock()
	defer all.mu.Unlock()
	maps.DeleteFunc(all.byUID, func(_ types.UID, pinned pinnedPod) bool { return now.After(pinned.until) || !exists(pinned.pod) })
	if _, isPinned := all.byUID[pod.UID]; isPinned {
		return nil
	}
	for _, pinned := range all.byUID {
		for _, spread := range pinned.pod.Spec.TopologySpreadConstraints {
			if cluster.SpreadsBeyondHosts(spread) && pod.Namespace == pinned.pod.Namespace && cluster.SpreadSelector(pinned.pod, &spread).Labels.Matches(labels.Set(pod.Labels)) {
				kept = append(kept, domain{spread.TopologyKey, pinned.node.Labels[spread.TopologyKey]})
			}
		}
	}
	return kept
}
