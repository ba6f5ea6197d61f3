package provision

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// patience is how long a ready node holds room for pods that do not come.
func (p *Provisioner) patience() time.Duration { return max(p.ledger.Wait, 2*idleTime) }

// refusalsOf returns the refusals that plans must obey. A filter's refusal of a new node is not yet
// among them: it often lasts only until an agent has started there, and so would on the next node.
func (p *Provisioner) refusalsOf(s *site) map[nodeless.Key]slot.Refusal {
	if s.node == nil {
		return nil
	}
	refusals := p.ledger.Refusals.By(s.node.Name)
	if s.sinceReady < p.patience() {
		maps.DeleteFunc(refusals, func(_ nodeless.Key, r slot.Refusal) bool { return r.Certainty == slot.Tentative })
	}
	return refusals
}

// closeRefusedSlots frees the pods that the site refuses to be planned elsewhere.
func (p *Provisioner) closeRefusedSlots(ctx context.Context, s *site, all balances, now time.Time) {
	for key, refusal := range p.refusalsOf(s) {
		pl := s.find(key)
		if pl == nil || s.open(pl) == 0 {
			continue
		}
		klog.FromContext(ctx).Info("A node refuses the pods planned for it", "holder", s.holder, "group", key, "pods", s.open(pl), "reason", refusal.Reason)
		p.countAgainstPool(s, pl, refusal.Reason, now)
		s.shrink(pl, s.open(pl), broken)
		all[key].count()
	}
}

// countAgainstPool notes a refusal by a node that was bought for the pods, and has taken none of them.
func (p *Provisioner) countAgainstPool(s *site, pl *place, reason string, now time.Time) {
	if s.boughtFor(pl, now) && s.present.Groups[pl.Group] == 0 {
		p.poolRefusals.add(pl.Group, s.claim, reason, now)
	}
}

// boughtFor reports whether the slot was planned before its node was ready. The claim gives that time in whole seconds.
func (s *site) boughtFor(pl *place, now time.Time) bool {
	return s.purchase != nil && now.Sub(pl.Since) > s.sinceReady-time.Second
}

// inferRefusal records that a group's pods stayed pending beside a ready slot. Their scheduler was free
// to use any other node as well, so each would otherwise be found out in turn, at the cost of a wait.
func (p *Provisioner) inferRefusal(s *site, pl *place, now time.Time) {
	const reason = "the pod stayed pending although the node had room for it"
	key := pl.Group
	refusal, known := p.ledger.Refusals.By(s.node.Name)[key]
	if !known {
		refusal.Reason = reason
		nodes, _ := p.env.Cache.Nodes.List(labels.Everything())
		for _, node := range nodes {
			if provisioner.NodeReady(node) {
				p.ledger.Refusals.Add(key, node.Name, slot.Refusal{Reason: reason})
			}
		}
	}
	p.ledger.Refusals.Add(key, s.node.Name, slot.Refusal{Reason: refusal.Reason, Certainty: slot.Confirmed})
	p.countAgainstPool(s, pl, refusal.Reason, now)
}

// showsRefusal reports whether a slot that has gone unused for long can only have been refused.
func (all balances) showsRefusal(s *site, pl *place) bool {
	b := all[pl.Group]
	if s.open(pl) == 0 || b.pending.Count == 0 || b.inFlight > 0 || pl.Move && b.promised > 0 {
		return false
	}
	// The pods that this one must follow, or keep step with, may be waiting for their own nodes.
	if spec := &b.pending.Pod.Spec; len(spec.TopologySpreadConstraints) > 0 || spec.Affinity != nil && spec.Affinity.PodAffinity != nil {
		for _, other := range all {
			if other.inFlight > 0 && other.pending.Count > 0 && other.pending.Pod.Namespace == b.pending.Pod.Namespace {
				return false
			}
		}
	}
	return true
}

// forgetRefusalsOfChangedNode is told of each change to a node. Policies and extenders mostly go by labels.
func (p *Provisioner) forgetRefusalsOfChangedNode(old, node *corev1.Node) {
	if old != nil && (node == nil || old.UID != node.UID || !maps.Equal(old.Labels, node.Labels)) {
		p.ledger.ForgetRefusalsBy(old.Name)
	}
}
