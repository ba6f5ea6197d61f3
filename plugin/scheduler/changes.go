package scheduler

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// maxChangedNodes bounds the names that are kept for a reader that has stopped reading.
const maxChangedNodes = 20_000

// changeTrackingCache records which nodes of the scheduler's cache have changed, or have gained or lost
// a pod. It must wrap every method that does that, and every caller must go through it.
//
// The cache has such a record of its own, but gives it out only through UpdateSnapshot. A second caller
// of that would consume changes to the use of volume claims that the scheduler's own snapshot needs.
type changeTrackingCache struct {
	schedulercache.Cache

	// mu is held across each write and each takeChanges, so that the reader sees all nodes at one moment.
	mu sync.Mutex
	// changed is nil while all nodes count as changed. A standby, which never reads, thus records nothing.
	changed sets.Set[string]
}

// nodeChanges has a copy of each node that has changed. That of a removed node is nil, or has no Node.
type nodeChanges struct {
	infos map[string]*framework.NodeInfo
	// complete is set if infos has all the nodes that there are.
	complete bool
}

// takeChanges returns what has changed since the last call.
func (c *changeTrackingCache) takeChanges() nodeChanges {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := c.changed
	if changed != nil && len(changed) == 0 {
		return nodeChanges{}
	}
	c.changed = sets.New[string]()
	if changed == nil {
		return allNodes(c.Cache)
	}
	infos := make(map[string]*framework.NodeInfo, len(changed))
	for name := range changed {
		infos[name], _ = c.GetNode(name) // It fails only for a node that is gone.
	}
	return nodeChanges{infos: infos}
}

func allNodes(cache schedulercache.Cache) nodeChanges {
	return nodeChanges{infos: cache.Dump().Nodes, complete: true}
}

// beginNodeWrite records a change to the node. Call the result once the change is made.
func (c *changeTrackingCache) beginNodeWrite(node *corev1.Node) (end func()) {
	c.mu.Lock()
	c.record(node.Name)
	return c.mu.Unlock
}

// beginPodWrite records a change to the pod's node. Call the result once the change is made.
func (c *changeTrackingCache) beginPodWrite(pod *corev1.Pod) (end func()) {
	c.mu.Lock()
	c.record(pod.Spec.NodeName)
	// The pod may have been assumed on another node, and the last known state of a deleted pod may name none.
	if cached, err := c.GetPod(pod); err == nil {
		c.record(cached.Spec.NodeName)
	}
	return c.mu.Unlock
}

func (c *changeTrackingCache) record(node string) {
	if len(c.changed) >= maxChangedNodes {
		c.changed = nil
	}
	if c.changed != nil {
		c.changed.Insert(node)
	}
}

func (c *changeTrackingCache) AssumePod(logger klog.Logger, pod *corev1.Pod) error {
	defer c.beginPodWrite(pod)()
	return c.Cache.AssumePod(logger, pod)
}

func (c *changeTrackingCache) ForgetPod(logger klog.Logger, pod *corev1.Pod) error {
	defer c.beginPodWrite(pod)()
	return c.Cache.ForgetPod(logger, pod)
}

func (c *changeTrackingCache) RemoveAssumedPod(logger klog.Logger, pod *corev1.Pod) error {
	defer c.beginPodWrite(pod)()
	return c.Cache.RemoveAssumedPod(logger, pod)
}

func (c *changeTrackingCache) AddPod(logger klog.Logger, pod *corev1.Pod) error {
	defer c.beginPodWrite(pod)()
	return c.Cache.AddPod(logger, pod)
}

func (c *changeTrackingCache) UpdatePod(logger klog.Logger, old, pod *corev1.Pod) error {
	defer c.beginPodWrite(pod)()
	return c.Cache.UpdatePod(logger, old, pod)
}

func (c *changeTrackingCache) RemovePod(logger klog.Logger, pod *corev1.Pod) error {
	defer c.beginPodWrite(pod)()
	return c.Cache.RemovePod(logger, pod)
}

func (c *changeTrackingCache) AddNode(logger klog.Logger, node *corev1.Node) {
	defer c.beginNodeWrite(node)()
	c.Cache.AddNode(logger, node)
}

func (c *changeTrackingCache) UpdateNode(logger klog.Logger, old, node *corev1.Node) {
	defer c.beginNodeWrite(node)()
	c.Cache.UpdateNode(logger, old, node)
}

func (c *changeTrackingCache) RemoveNode(logger klog.Logger, node *corev1.Node) error {
	defer c.beginNodeWrite(node)()
	return c.Cache.RemoveNode(logger, node)
}
