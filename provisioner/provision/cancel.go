package provision

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// isUnneeded reports whether a claim was bought for pods that have gone or found other room, and no
// other pod has come for it since. Once its node takes pods, it is left to the removal of empty nodes.
func (p *Provisioner) isUnneeded(s *site, now time.Time) bool {
	if s.purchase == nil || s.unseen != nil || s.ready || s.leaving || len(s.slots)+len(s.spare) > 0 || s.releasedAt.IsZero() || now.Sub(s.releasedAt) < surplusGrace {
		return false
	}
	if _, replaces := s.claim.Annotations[provisioner.AnnotationMove]; replaces {
		// The rollback of its move decides.
		return false
	}
	if pool := p.env.Cache.PoolOf(s.claim); pool == nil || pool.Spec.Replicas != nil {
		return false
	}
	// Another scheduler may bind a pod to a node that is not initialised, unless a taint keeps it off.
	return s.node == nil || !slices.ContainsFunc(s.pods, func(pod *corev1.Pod) bool { return !workload.Daemon(pod) && !workload.Static(pod) }) &&
		slices.ContainsFunc(s.node.Spec.Taints, func(t corev1.Taint) bool {
			return t.Effect == corev1.TaintEffectNoSchedule && !declares(s.claim.Spec.Taints, t)
		})
}

func declares(taints []corev1.Taint, taint corev1.Taint) bool {
	return slices.ContainsFunc(lasting(taints), func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
}

// cancelUnneeded deletes the claims that no pod needs any more. It is not called while a batch is open, whose pods may.
func (p *Provisioner) cancelUnneeded(ctx context.Context) error {
	if !p.someUnneeded.Swap(false) {
		return nil
	}
	var errs []error
	for _, s := range p.markUnneeded(time.Now()) {
		if err := p.env.Writer.DeleteClaim(ctx, s.claim, "not_needed"); err != nil {
			p.mu.Lock()
			s.cancelled = false
			p.mu.Unlock()
			errs = append(errs, err)
			continue
		}
		p.env.Events.Normal(s.claim, "LaunchCancelled", "The pods that the node was bought for no longer need it")
	}
	return errors.Join(errs...)
}

func (p *Provisioner) markUnneeded(now time.Time) (unneeded []*site) {
	p.planning.Lock()
	defer p.planning.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.surveyBusy(now) {
		if p.isUnneeded(s, now) {
			s.cancelled = true
			unneeded = append(unneeded, s)
		}
	}
	return unneeded
}
