package disruption

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// sourcesClosed reports whether no more pods can come to the nodes. It also finds, without waiting
// for the replacements, whatever makes the move pointless.
func (m *move) sourcesClosed(claims []*karpv1.NodeClaim) (bool, error) {
	env := m.executor.env
	closed, view := time.Since(m.tainted) >= taintPropagation, env.Workloads.View()
	for _, claim := range claims {
		if m.Recheck != nil {
			if err := m.Recheck(claim); err != nil {
				return false, err
			}
		}
		node := env.Cache.NodeOf(claim)
		if node == nil {
			return false, fmt.Errorf("the node of NodeClaim %s is gone", claim.Name)
		}
		// Our scheduler reads this cache too, so from when it shows the taint it chooses the node no more.
		if !m.closed.Has(claim.UID) && !cluster.MarkedForRemoval(node) {
			closed, m.awaited = false, fmt.Sprintf("node %s is not tainted", node.Name)
			continue
		}
		m.closed.Insert(claim.UID)
		if err := m.inspect(view, claim, node, onlyThese(env.Cache.PodsOn(node.Name), m.Only)); err != nil {
			return false, err
		}
	}
	return closed, nil
}

// destinationsOpen reports whether all the nodes that the pods move to can take them now.
func (m *move) destinationsOpen(ctx context.Context, claims []*karpv1.NodeClaim) (bool, error) {
	env := m.executor.env
	open := true
	for _, name := range m.destinations {
		claim := env.Cache.Claim(name)
		if claim == nil {
			// It is either too new for the cache or already gone.
			if _, err := env.Karpenter.KarpenterV1().NodeClaims().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
				return false, fmt.Errorf("the replacement %s failed", name)
			}
		} else if provisioner.Leaving(claim) || m.executor.isInMove(claim) {
			return false, fmt.Errorf("the replacement %s failed", name)
		}
		var node *corev1.Node
		if claim != nil && provisioner.Initialized(claim) {
			node = env.Cache.NodeOf(claim)
		}
		if !provisioner.NodeReady(node) {
			open, m.awaited = false, fmt.Sprintf("the replacement %s is not ready", name)
		} else if slices.ContainsFunc(node.Spec.Taints, slot.IsReserved) && m.hasOtherSchedulersPods(claims) {
			// Their successors would find no room, and might preempt other pods for it.
			open, m.awaited = false, fmt.Sprintf("the replacement %s is still kept from other schedulers", name)
		}
		if claim != nil && provisioner.MayStillInitialize(claim, time.Now()) {
			// A node that is slow to come is not the move's to give up, or a slow pool would have one bought after
			// another. The lifecycle loop deletes one that takes too long and has the pool back off, unless pods run on it.
			m.deadline = latest(m.deadline, time.Now().Add(moveTimeout))
		}
	}
	if m.Replacement != nil {
		if lost := m.Replacement.Holds(); lost != nil {
			return false, m.replanAfterSurge(ctx, lost)
		}
	}
	if !open {
		m.recordEvent("DisruptionWaitingReadiness", "No pod is evicted until the replacements are ready")
	}
	return open, nil
}

// hasOtherSchedulersPods reports whether another scheduler will bind the successor of any of the move's pods.
func (m *move) hasOtherSchedulersPods(claims []*karpv1.NodeClaim) bool {
	return slices.ContainsFunc(claims, func(claim *karpv1.NodeClaim) bool {
		return slices.ContainsFunc(m.podsOf(claim), func(pod *corev1.Pod) bool { return workload.Movable(pod) && !m.executor.room.Schedules(pod) })
	})
}

// lastCheck repeats the executor's checks now that no more pods can come, first on the caches, which is
// cheap to repeat, and then on what the API server says.
func (m *move) lastCheck(ctx context.Context, claims []*karpv1.NodeClaim) error {
	view := m.executor.env.Workloads.View()
	for _, claim := range claims {
		if m.executor.awaitsPods(m.Reason, claim) {
			return fmt.Errorf("pods are on their way to node %s", claim.Status.NodeName)
		}
		if err := m.executor.checkAvailability(view, m.Reason, claim, m.podsOf(claim)); err != nil {
			return err
		}
	}
	if m.Replacement != nil && !m.accepted {
		if err := m.Replacement.Accepted(ctx); err != nil {
			return err
		}
		m.accepted = true
	}
	if err := m.surge(ctx, claims); err != nil {
		m.nextCheck = time.Now().Add(surgePoll)
		return err
	}
	if err := m.executor.spendBudget(m.Reason, claims); err != nil {
		m.nextCheck = time.Now().Add(budgetPoll)
		return err
	}
	err := m.checkLive(ctx, claims)
	if err != nil {
		m.executor.returnBudget(claims)
	}
	return err
}

func (m *move) checkLive(ctx context.Context, claims []*karpv1.NodeClaim) error {
	env, view := m.executor.env, m.executor.env.Workloads.View()
	for _, claim := range claims {
		node, err := env.Kube.CoreV1().Nodes().Get(ctx, claim.Status.NodeName, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading Node %s: %w", claim.Status.NodeName, err)
		}
		pods, err := env.LivePodsOn(ctx, node.Name)
		if err != nil {
			return err
		}
		pods = onlyThese(pods, m.Only)
		if err := m.inspect(view, claim, node, pods); err != nil {
			return err
		}
		if err := m.executor.checkAvailability(view, m.Reason, claim, pods); err != nil {
			return err
		}
		if err := m.executor.checkStranded(view, m.Reason, claim, pods, m.stranded()); err != nil {
			return err
		}
	}
	return nil
}

func (m *move) inspect(view *workload.View, claim *karpv1.NodeClaim, node *corev1.Node, pods []*corev1.Pod) error {
	if !cluster.MarkedForRemoval(node) {
		return fmt.Errorf("node %s has lost its taint", node.Name)
	}
	if i := slices.IndexFunc(pods, m.unplanned); i >= 0 {
		return fmt.Errorf("pod %s/%s has arrived on node %s", pods[i].Namespace, pods[i].Name, node.Name)
	}
	return m.executor.checkProtection(view, m.Reason, claim, node, pods)
}

// unplanned reports whether a pod came too late to be planned for, and so ends the move.
func (m *move) unplanned(pod *corev1.Pod) bool {
	if !workload.Movable(pod) || m.expected.Has(pod.UID) || m.Reason == karpv1.DisruptionReasonUnhealthy {
		return false
	}
	// Pods that tolerate the taint can keep coming, and must not keep a drifted node for ever.
	return workload.MotiveOf(m.Reason).Optional() || !cluster.ToleratesDisruption(pod)
}
