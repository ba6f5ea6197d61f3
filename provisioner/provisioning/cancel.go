package provisioning

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// cancelDelay is how long a starting node that has lost all of its slots is kept for other pods. Nothing
// says whether any will come, so it has to be a timer.
const cancelDelay = 10 * time.Second

// isUnneeded reports whether a claim was bought for pods that have gone or found other room, and no
// other pod has come for it since. Once its node takes pods, it is left to the removal of empty nodes.
func isUnneeded(cache *kube.Cache, n *state.Node, now time.Time) bool {
	switch {
	case n.Phase != state.Starting && n.Phase != state.Stalled, n.Purchase == nil, n.Assumed():
		return false
	case n.HasSlots(), n.ReleasedAt.IsZero(), now.Sub(n.ReleasedAt) < cancelDelay:
		return false
	case n.IsReplacement():
		// The rollback of its move decides.
		return false
	}
	if pool := cache.PoolOf(n.Claim); pool == nil || pool.Spec.Replicas != nil {
		return false
	}
	if n.Node == nil {
		return true
	}
	// Another scheduler may bind a pod to a node that is not initialised, unless a start-up taint keeps it off.
	isWorkload := func(pod *corev1.Pod) bool { return !workload.PerNode(pod) && !workload.Static(pod) }
	keepsPodsOff := func(t corev1.Taint) bool {
		return t.Effect == corev1.TaintEffectNoSchedule && !state.DeclaresTaint(n.Claim, t)
	}
	return !slices.ContainsFunc(n.Pods, isWorkload) && slices.ContainsFunc(n.Node.Spec.Taints, keepsPodsOff)
}

// cancelUnneeded deletes the claims that no pod needs any more.
func (p *Provisioner) cancelUnneeded(ctx context.Context) error {
	if !p.queue.hasUnneeded.Swap(false) {
		return nil
	}
	var errs []error
	for _, n := range p.markCancelled(time.Now()) {
		if err := p.kube.Writer.DeleteClaim(ctx, n.Claim, "not_needed"); err != nil {
			locked := p.state.Lock()
			n.Cancelled = false
			locked.Unlock()
			errs = append(errs, err)
			continue
		}
		p.kube.Events.Normal(n.Claim, "LaunchCancelled", "The pods that the node was bought for no longer need it")
	}
	return errors.Join(errs...)
}

// markCancelled returns the unneeded nodes. No plan counts on them afterwards.
func (p *Provisioner) markCancelled(now time.Time) (unneeded []*state.Node) {
	defer p.state.LockPlanning()()
	locked := p.state.Lock()
	defer locked.Unlock()
	for _, n := range locked.ActiveNodes(now) {
		if isUnneeded(p.kube.Cache, n, now) {
			n.Cancelled = true
			unneeded = append(unneeded, n)
		}
	}
	return unneeded
}
