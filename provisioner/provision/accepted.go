package provision

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// arrival is some pods of one group that are to move to one node.
type arrival struct {
	heldPlaces
	// pod is one of them, where it still runs.
	pod *corev1.Pod
	// node is the real one, with the pods that it has now.
	node cluster.Node
	// bought is the node's claim, if it was bought for these pods.
	bought *karpv1.NodeClaim
	// isNew is set while such a node may still be starting the agents that a filter looks for.
	isNew bool
}

// Accepted implements provisioner.Replacement. While a filter refuses a node that has only just been
// bought, it asks again for as long as the context allows.
func (r *Replacement) Accepted(ctx context.Context) error {
	p := r.provisioner
	for _, a := range r.arrivals(r.held) {
		refusal, err := p.askNode(ctx, a)
		for refusal != nil && refusal.Certainty == slot.Tentative && a.isNew && reconcile.Sleep(ctx, retryAfter) {
			current := r.arrivals([]heldPlaces{a.heldPlaces})
			if len(current) == 0 {
				return fmt.Errorf("the room held on %s is gone", a.entry.holder)
			}
			a = current[0]
			if again, failure := p.askNode(ctx, a); ctx.Err() == nil {
				refusal, err = again, failure
			}
		}
		if err != nil || refusal != nil {
			return p.learnFrom(a, refusal, err)
		}
	}
	return r.Holds()
}

// arrivals reads the held places as they are now, but for those that have no pod or no room left.
func (r *Replacement) arrivals(held []heldPlaces) []arrival {
	p := r.provisioner
	p.mu.Lock()
	defer p.mu.Unlock()
	now, sites, running := time.Now(), map[*entry]*site{}, map[nodeless.Key]*corev1.Pod{}
	for _, s := range p.surveyBusy(now) {
		if sites[s.entry] = s; r.sources[s.holder] {
			for _, l := range s.leavers {
				running[l.key] = l.pod
			}
		}
	}
	var arrivals []arrival
	for _, h := range held {
		s, pl := sites[h.entry], h.entry.find(h.group)
		if s == nil || s.node == nil || pl == nil || s.open(pl) == 0 || running[h.group] == nil {
			continue
		}
		node := *s.node
		node.Spec.Taints = lasting(node.Spec.Taints)
		h.places = min(h.places, s.open(pl))
		a := arrival{heldPlaces: h, pod: running[h.group], node: cluster.Node{Node: &node, Pods: s.pods, PodIndex: s.roster, CSINode: p.csiNodeOf(s)}}
		if s.boughtFor(pl, now) {
			a.bought, a.isNew = s.claim, s.sinceReady < p.patience()
		}
		arrivals = append(arrivals, a)
	}
	return arrivals
}

// askNode asks what plans leave out or assume, in the order in which a scheduler would.
func (p *Provisioner) askNode(ctx context.Context, a arrival) (*slot.Refusal, error) {
	successor := p.AsJudged(a.pod)
	refusals, err := p.filters.Verify(ctx, []cluster.Node{a.node}, []planner.Assignment{{Pod: withoutPeers(successor), Count: a.places}})
	if err != nil {
		return nil, err
	} else if len(refusals) > 0 {
		return &slot.Refusal{Reason: refusals[0].Reason}, nil
	}
	ours := p.ledger.Serves(a.pod.Spec.SchedulerName)
	if extenders, exist := p.filters.(planner.Extenders); exist && ours {
		if objection, err := extenders.AskExtenders(renamed(successor), a.node.Node); err != nil {
			return nil, err
		} else if objection != "" {
			return &slot.Refusal{Reason: objection}, nil
		}
	}
	denial, err := p.tryBinding(ctx, a.pod, a.node.Node.Name)
	if denial == "" {
		return nil, err
	}
	if !ours {
		// A policy that denies us even the node that the pod is on goes by who asks, and another scheduler will.
		if denial, err := p.tryBinding(ctx, a.pod, a.pod.Spec.NodeName); denial != "" || err != nil {
			return nil, err
		}
	}
	return &slot.Refusal{Reason: denial, Certainty: slot.Denied}, nil
}

// withoutPeers returns the pod without the constraints that depend on pods of other nodes and on the
// order of the evictions. Those are the plan's to verify, and say nothing of one node.
func withoutPeers(pod *corev1.Pod) *corev1.Pod {
	alone := *pod
	alone.Spec.TopologySpreadConstraints = nil
	if affinity := pod.Spec.Affinity; affinity != nil {
		alone.Spec.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity, PodAntiAffinity: affinity.PodAntiAffinity}
	}
	return &alone
}

// renamed gives a successor an identity of its own, so that an extender which keeps state for a pod
// does not change that of the running one. A StatefulSet's successor does have the same name.
func renamed(successor *corev1.Pod) *corev1.Pod {
	pod := *successor
	pod.UID, pod.ResourceVersion = uuid.NewUUID(), ""
	if _, keepsName := pod.Labels[appsv1.StatefulSetPodNameLabel]; !keepsName {
		pod.Name += "-next"
	}
	return &pod
}

// learnFrom records an answer other than yes, so that the next plan differs, and returns why the move must end.
func (p *Provisioner) learnFrom(a arrival, refusal *slot.Refusal, unanswered error) error {
	node, pod := a.node.Node.Name, a.pod.Namespace+"/"+a.pod.Name
	if unanswered != nil {
		if a.bought != nil {
			p.poolRefusals.addUnanswered(a.group, a.bought, unanswered.Error(), time.Now())
		}
		return fmt.Errorf("asking whether node %s takes pod %s: %w", node, pod, unanswered)
	}
	if a.bought != nil {
		p.poolRefusals.add(a.group, a.bought, refusal.Reason, time.Now())
	}
	p.ledger.Refusals.Add(a.group, node, slot.Refusal{Reason: refusal.Reason, Certainty: max(refusal.Certainty, slot.Confirmed)})
	return fmt.Errorf("node %s refuses pod %s: %s", node, pod, refusal.Reason)
}
