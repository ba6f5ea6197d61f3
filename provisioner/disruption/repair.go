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
	// rebootable is set if a reboot may clear it, and all of the node's other faults.
	rebootable bool
}

func (f *fault) String() string {
	return fmt.Sprintf("its condition %s has been %s since %s", f.condition.Type, f.condition.Status, f.condition.LastTransitionTime.UTC().Format(time.RFC3339))
}

// faultOf returns the node's fault that is tolerated least long, or nil if it is healthy.
func faultOf(node *corev1.Node, policies []cloud.RepairPolicy) *fault {
	var first *fault
	rebootable := true
	for _, found := range node.Status.Conditions {
		for _, policy := range policies {
			if found.Type != policy.Condition || found.Status != policy.Status {
				continue
			}
			due := latest(found.LastTransitionTime.Time, node.CreationTimestamp.Time).Add(policy.Toleration)
			rebootable = rebootable && policy.Rebootable != nil && policy.Rebootable.MatchString(found.Reason)
			if first == nil || due.Before(first.due) {
				first = &fault{condition: found, due: due}
			}
		}
	}
	if first != nil {
		first.rebootable = rebootable
	}
	return first
}

// repair replaces or reboots the nodes that stay unhealthy, except in pools where the breaker has tripped.
type repair struct{ env *provisioner.Env }

func (repair) reason() karpv1.DisruptionReason { return karpv1.DisruptionReasonUnhealthy }

func (r repair) propose(candidates []candidate, now time.Time) (proposals []proposal, next time.Duration) {
	policies, breaker := r.env.Cloud.RepairPolicies(), NewBreaker(r.env)
	for _, candidate := range candidates {
		fault := faultOf(candidate.node, policies)
		if fault == nil || now.Before(fault.due) || !breaker.Allows(candidate.claim) {
			continue
		}
		proposals = append(proposals, proposal{candidate, fault.String(), fault.due})
	}
	return proposals, 0
}

// repairsByReboot reports whether a node that is due for repair is to be rebooted rather than replaced.
func (c *Controller) repairsByReboot(of candidate) bool {
	fault := faultOf(of.node, c.env.Cloud.RepairPolicies())
	return c.options.RebootForRepair && fault != nil && fault.rebootable && mayReboot(c.env.Writer.NewestClaim(of.claim), time.Now())
}

func (r repair) recheck(claim *karpv1.NodeClaim) error {
	if node := r.env.Cache.NodeOf(claim); node != nil && faultOf(node, r.env.Cloud.RepairPolicies()) == nil {
		return errors.New("the node has recovered")
	}
	return nil
}
