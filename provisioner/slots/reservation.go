package slots

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	// notReadyReservation frees a node that cannot turn Ready without a DaemonSet that the taint keeps off.
	notReadyReservation = time.Minute
	// liftDelay lets other schedulers see our pods on the node before they see it untainted. Nothing
	// tells us what their caches hold, so it has to be a timer.
	liftDelay = 250 * time.Millisecond
)

// reservations lifts the taint that keeps other schedulers off a new node while our pods bind.
type reservations struct {
	kube    *kube.Cluster
	pending *slot.PendingPods
	timeout time.Duration
	loop    *reconcile.Loop
}

func newReservations(connection *kube.Cluster, pending *slot.PendingPods, timeout time.Duration) *reservations {
	r := &reservations{kube: connection, pending: pending, timeout: timeout}
	r.loop = reconcile.NewLoop("reservations", r.lift)
	return r
}

func (r *reservations) liftIfOver(n *state.Node, now time.Time) {
	if n.HasReservedTaint() && r.isOver(n, now) && !r.pending.Preempting(n.Name()) {
		r.loop.AddAfter(n.Name(), liftDelay)
	}
}

// isOver goes by the times that the API server holds, so that a new leader comes to the same answer.
func (r *reservations) isOver(n *state.Node, now time.Time) bool {
	if n.Claim != nil && !n.AwaitsOurPods() {
		return true
	}
	registered := n.Node.CreationTimestamp.Time
	end := registered.Add(notReadyReservation)
	for _, c := range n.Node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue && c.LastTransitionTime.Time.Before(end) {
			end = c.LastTransitionTime.Add(r.timeout)
			if c.LastTransitionTime.Time.Before(registered) {
				end = registered.Add(r.timeout)
			}
		}
	}
	return now.After(end)
}

func (r *reservations) lift(ctx context.Context, name string) (time.Duration, error) {
	node, err := r.kube.Cache.Nodes.Get(name)
	if err != nil {
		return 0, kube.IgnoreNotFound(err)
	}
	if r.pending.Preempting(name) {
		// The taint keeps the room that a pod has made by preemption.
		return 0, nil
	}
	lifted := node.DeepCopy()
	lifted.Spec.Taints = state.WithoutReservedTaint(node.Spec.Taints)
	// After a conflict the next pass asks again, since the taint is still there.
	if _, err := patch.Object(ctx, r.kube.Kube.CoreV1().Nodes(), node, lifted, patch.OptimisticLock); err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return 0, fmt.Errorf("lifting the taint %s from node %s: %w", slot.TaintReserved.Key, name, err)
	}
	return 0, nil
}
