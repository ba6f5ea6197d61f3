package plugin

import (
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// pinnedPods are the pods that a volume pins to a zone, and that the spread filter does not count there just now: those
// whose binding failed when their volumes may have been made already, and a StatefulSet's that have left their node.
// If such a pod has a required spread and a new replica takes its place in the zone, it can never run, whatever nodes are
// bought. So new replicas keep out of the zone until a pod of that name has a node again.
type pinnedPods struct {
	mu     sync.Mutex
	byName map[cache.ObjectName]pinnedPod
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

// PodLeaves is told of a bound pod that is terminating or gone, before the scheduler's cache shows that.
func (p *Plugin) PodLeaves(pod *corev1.Pod) {
	if workload.Stateful(pod) {
		p.pin(pod, pod.Spec.NodeName)
	}
}

// pin keeps the pod's place in the node's zone. It ignores a pod that could run in any zone.
func (p *Plugin) pin(pod *corev1.Pod, nodeName string) {
	if node, err := p.nodes.Get(nodeName); err == nil && p.volumes.MayBePinnedAgainstSpread(pod) {
		p.pinned.add(pinnedPod{pod, node, time.Now().Add(p.pending.Wait)})
	}
}

// keptDomains returns the domains in which the pod would take the place of a pinned one. A pod that has its volume
// already has no other zone to go to, and is kept from none.
func (p *Plugin) keptDomains(pod *corev1.Pod) []domain {
	kept := p.pinned.keptFrom(pod, p.mayReturn)
	if len(kept) == 0 || p.volumes.OwnVolume(pod) != nil {
		return nil
	}
	return kept
}

// mayReturn reports whether a pod of this name will still need a node.
func (p *Plugin) mayReturn(pod *corev1.Pod) bool {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == workload.KindStatefulSet {
		set, err := p.statefulSets.StatefulSets(pod.Namespace).Get(owner.Name)
		return err == nil && workload.Recreates(set, pod)
	}
	current, err := p.pods.Pods(pod.Namespace).Get(pod.Name)
	return err == nil && current.UID == pod.UID
}

func (all *pinnedPods) add(pinned pinnedPod) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byName == nil {
		all.byName = map[cache.ObjectName]pinnedPod{}
	}
	all.expire()
	all.byName[cache.MetaObjectToName(pinned.pod)] = pinned
}

func (all *pinnedPods) remove(pod *corev1.Pod) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byName, cache.MetaObjectToName(pod))
}

func (all *pinnedPods) expire() {
	now := time.Now()
	maps.DeleteFunc(all.byName, func(_ cache.ObjectName, pinned pinnedPod) bool { return now.After(pinned.until) })
}

func (all *pinnedPods) keptFrom(pod *corev1.Pod, mayReturn func(*corev1.Pod) bool) (kept []domain) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.expire()
	if _, isPinned := all.byName[cache.MetaObjectToName(pod)]; isPinned {
		return nil
	}
	for _, pinned := range all.byName {
		if pinned.pod.Namespace != pod.Namespace || !mayReturn(pinned.pod) {
			continue
		}
		for _, spread := range pinned.pod.Spec.TopologySpreadConstraints {
			if cluster.SpreadsBeyondHosts(spread) && cluster.SpreadSelector(pinned.pod, &spread).Labels.Matches(labels.Set(pod.Labels)) {
				kept = append(kept, domain{spread.TopologyKey, pinned.node.Labels[spread.TopologyKey]})
			}
		}
	}
	return kept
}
