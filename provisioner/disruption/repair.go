package disruption

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// fault is a node condition that calls for repair.
type fault struct {
	condition corev1.NodeCondition
	due       time.Time
}

// faultOf returns the node's fault that is tolerated least long, or nil if it is healthy.
func faultOf(node *corev1.Node, policies []cloud.RepairPolicy) *fault {
	var first *fault
	for _, found := range node.Status.Conditions {
		for _, policy := range policies {
			if found.Type != policy.Condition || found.Status != policy.Status {
				continue
			}
			due := latest(found.LastTransitionTime.Time, node.CreationTimestamp.Time).Add(policy.Toleration)
			if first == nil || due.Before(first.due) {
				first = &fault{found, due}
			}
		}
	}
	return first
}

// repair replaces the nodes that stay unhealthy, except in pools where the breaker has tripped.
type repair struct{ env *provisioner.Env }

func (repair) reason() karpv1.DisruptionReason { return karpv1.DisruptionReasonUnhealthy }

func (r repair) propose(candidates []candidate, now time.Time) (proposals []proposal, next time.Duration) {
	policies, breaker := r.env.Cloud.RepairPolicies(), NewBreaker(r.env)
	for _, candidate := range candidates {
		fault := faultOf(candidate.node, policies)
		if fault == nil || now.Before(fault.due) || !breaker.Allows(candidate.claim) {
			continue
		}
		proposals = append(proposals, proposal{candidate, fmt.Sprintf("its condition %s has been %s since %s",
			fault.condition.Type, fault.condition.Status, fault.condition.LastTransitionTime.UTC().Format(time.RFC3339)), fault.due})
	}
	return proposals, 0
}

func (r repair) recheck(claim *karpv1.NodeClaim) error {
	if node := r.env.Cache.NodeOf(claim); node != nil && faultOf(node, r.env.Cloud.RepairPolicies()) == nil {
		return errors.New("the node has recovered")
	}
	return nil
}
