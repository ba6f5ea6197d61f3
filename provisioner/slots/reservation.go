package slots

import (
	"context"
	"fmt"
	"sync"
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

// reservations looks after the taint that keeps other schedulers off a new node while our pods bind, and off
// any node that holds room for a gang.
type reservations struct {
	kube    *kube.Cluster
	pending *slot.PendingPods
	timeout time.Duration
	loop    *reconcile.Loop

	mu sync.Mutex
	// wanted says, by the node's name, whether the loop is to add the taint or to lift it.
	wanted map[string]bool
}

func newReservations(connection *kube.Cluster, pending *slot.PendingPods, timeout time.Duration) *reservations {
	r := &reservations{kube: connection, pending: pending, timeout: timeout, wanted: map[string]bool{}}
	r.loop = reconcile.NewLoop("reservations", r.write)
	return r
}

// review has the node's taint added or lifted, if that is due.
func (r *reservations) review(n *state.Node, groups state.Groups, now time.Time) {
	need, tainted := r.gangsNeed(n, groups), n.HasReservedTaint()
	lift := tainted && (need == needNoTaint || need == needNothing && r.isOver(n, now)) && !r.pending.Nominations.Preempting(n.Name())
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case lift:
		r.wanted[n.Name()] = false
		r.loop.AddAfter(n.Name(), liftDelay)
	case need == needTaint && !tainted:
		r.wanted[n.Name()] = true
		r.loop.Add(n.Name())
	default:
		delete(r.wanted, n.Name())
	}
}

// isOver goes by the times that the API server holds, so that a new leader comes to the same answer.
func (r *reservations) isOver(n *state.Node, now time.Time) bool {
	return n.Claim != nil && !n.AwaitsOurPods() || now.After(r.endOf(n.Node))
}

// endOf is when a node's reservation times out.
func (r *reservations) endOf(node *corev1.Node) time.Time {
	registered := node.CreationTimestamp.Time
	end := registered.Add(notReadyReservation)
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue && c.LastTransitionTime.Time.Before(end) {
			end = c.LastTransitionTime.Add(r.timeout)
			if c.LastTransitionTime.Time.Before(registered) {
				end = registered.Add(r.timeout)
			}
		}
	}
	return end
}

// write does what the last review has asked for.
func (r *reservations) write(ctx context.Context, name string) (time.Duration, error) {
	r.mu.Lock()
	add, due := r.wanted[name]
	delete(r.wanted, name)
	r.mu.Unlock()
	node, err := r.kube.Cache.Nodes.Get(name)
	if err != nil || !due {
		return 0, kube.IgnoreNotFound(err)
	}
	if !add && r.pending.Nominations.Preempting(name) {
		// The taint keeps the room that a pod has made by preemption.
		return 0, nil
	}
	if !add && r.pending.BindingTo(name) && time.Now().Before(r.endOf(node)) {
		// Lifting the taint wakes other schedulers' pods, which would be given the same room. The next pass asks again.
		return 0, nil
	}
	edited := node.DeepCopy()
	if edited.Spec.Taints = state.WithoutReservedTaint(node.Spec.Taints); add {
		edited.Spec.Taints = append(edited.Spec.Taints, slot.TaintReserved)
	}
	// After a failure the next pass asks again, since the node is as it was.
	if _, err := patch.Object(ctx, r.kube.Kube.CoreV1().Nodes(), node, edited, patch.OptimisticLock); err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return 0, fmt.Errorf("changing the taint %s of node %s: %w", slot.TaintReserved.Key, name, err)
	}
	return 0, nil
}
