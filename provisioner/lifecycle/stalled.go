package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	// unneededTimeout is how long a registered node has to initialise in if nothing waits for it.
	unneededTimeout = 15 * time.Minute
	// inUsePoll is how often a node that is out of time is checked for the pods that keep it.
	inUsePoll = time.Minute
	// Every node keeps the taint not-ready for a moment after it has turned Ready. Its claim tells of such taints only
	// after taintRemovalTime, which saves a write.
	taintRemovalTime = 15 * time.Second
)

// awaitInitialization says what a starting node waits for, and gives it up once it is out of time.
func (c *Controller) awaitInitialization(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) (time.Duration, error) {
	limit := initializationTimeout(claim, c.env.Cache.PoolOf(claim))
	again := time.Until(condition.Get(claim, karpv1.ConditionRegistered).LastTransitionTime.Add(limit))
	if again <= 0 {
		switch removable, err := c.removable(ctx, claim, node); {
		case err != nil:
			return 0, err
		case removable:
			_, cause := c.awaited(ctx, claim, node)
			return 0, c.giveUp(ctx, claim, karpv1.ConditionInitialized, "initialization_timeout",
				fmt.Sprintf("Node %s did not initialise within %s of registering: %s", node.Name, limit, cause))
		}
		again = inUsePoll
	}
	if reason, _ := c.awaited(ctx, claim, node); reason == reasonEphemeralTaints {
		if wait := time.Until(readySince(node).Add(taintRemovalTime)); wait > 0 {
			return min(again, wait), nil
		}
	}
	_, err := c.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) { c.noteAwaited(ctx, claim, node) })
	return again, err
}

// readySince is when the node's condition Ready last changed.
func readySince(node *corev1.Node) time.Time {
	_, ready := nodeutil.GetNodeCondition(&node.Status, corev1.NodeReady)
	return ready.LastTransitionTime.Time
}

// initializationTimeout depends on whether anything waits for the node. A static pool waits for each
// of its nodes, and so does whoever wrote a claim that has no pool. An annotation that cannot be read
// may hold room.
func initializationTimeout(claim *karpv1.NodeClaim, pool *karpv1.NodePool) time.Duration {
	slots, err := slot.Decode(claim.Annotations)
	holdsRoom := len(slots) > 0 || err != nil
	if holdsRoom || claim.Annotations[cluster.AnnotationMove] != "" || pool == nil || pool.Spec.Replicas != nil {
		return provisioner.MaxInitializationTime
	}
	return unneededTimeout
}

// removable asks the caches first and then the API server, because a deletion cannot be undone.
func (c *Controller) removable(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) (bool, error) {
	if inUse(node, c.env.Cache.PodsOn(node.Name)) {
		return false, nil
	}
	live, err := c.env.Kube.CoreV1().Nodes().Get(ctx, node.Name, metav1.GetOptions{})
	if err != nil {
		return false, fmt.Errorf("reading Node %s: %w", node.Name, err)
	}
	pods, err := c.env.LivePodsOn(ctx, node.Name)
	return err == nil && c.starting(ctx, claim, live) && !inUse(live, pods), err
}

// inUse reports whether a node runs work although it is not initialised, or is protected.
func inUse(node *corev1.Node, pods []*corev1.Pod) bool {
	return node.Annotations[karpv1.AnnotationDoNotDisrupt] == "true" || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return workload.Movable(pod) || workload.ProtectionOf(pod, time.Now()).Active
	})
}
