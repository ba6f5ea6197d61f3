package provision

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

const (
	// unreadyReservation frees a node that cannot turn Ready without a DaemonSet that the taint keeps off.
	unreadyReservation = time.Minute
	// liftLag lets other schedulers see our pods on the node before they see it untainted.
	liftLag = 250 * time.Millisecond
)

// needsReserving reports whether another scheduler could take the room of our pods on a new node.
func (p *Provisioner) needsReserving(claim *karpv1.NodeClaim, e *entry) bool {
	kept := func(t corev1.Taint) bool { return t.MatchTaint(&slot.TaintExclusive) || slot.IsReserved(t) }
	return p.Reservation > 0 && !p.ledger.Serves(corev1.DefaultSchedulerName) &&
		!slices.ContainsFunc(claim.Spec.Taints, kept) && p.awaitsOurPods(e)
}

func (p *Provisioner) awaitsOurPods(e *entry) bool {
	return slices.ContainsFunc(e.slots, func(pl *place) bool { return pl.pod != nil && p.ledger.Serves(pl.pod.Spec.SchedulerName) })
}

// reservationIsOver goes by what the API server holds, so that a successor judges alike.
func (p *Provisioner) reservationIsOver(s *site, now time.Time) bool {
	if s.claim != nil && !p.awaitsOurPods(s.entry) {
		return true
	}
	registered := s.node.CreationTimestamp.Time
	end := registered.Add(unreadyReservation)
	for _, c := range s.node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue && c.LastTransitionTime.Time.Before(end) {
			end = c.LastTransitionTime.Add(p.Reservation)
			if c.LastTransitionTime.Time.Before(registered) {
				end = registered.Add(p.Reservation)
			}
		}
	}
	return now.After(end)
}

func (p *Provisioner) liftReservation(ctx context.Context, name string) (time.Duration, error) {
	node, err := p.env.Cache.Nodes.Get(name)
	if apierrors.IsNotFound(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	if p.ledger.Preempting(name) {
		// The taint keeps the room that the pod has made by preemption.
		return 0, nil
	}
	lifted := node.DeepCopy()
	lifted.Spec.Taints = lasting(node.Spec.Taints)
	// After a conflict the keeper asks again, since the taint is still there.
	if _, err := patch.Object(ctx, p.env.Kube.CoreV1().Nodes(), node, lifted, patch.Locked); err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return 0, fmt.Errorf("lifting the taint %s from node %s: %w", slot.TaintReserved.Key, name, err)
	}
	return 0, nil
}
