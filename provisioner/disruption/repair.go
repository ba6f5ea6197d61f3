package disruption

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

// brakePercent is the share of a pool above which the fault is unlikely to lie with the machines.
const brakePercent = 20

// fault is a node condition that calls for repair.
type fault struct {
	condition corev1.NodeCondition
	due       time.Time
}

// faultOf returns the node's fault that is tolerated least long, or nil if it is healthy.
func faultOf(node *corev1.Node, policies []cloud.RepairPolicy) *fault {
	var first *fault
	for _, condition := range node.Status.Conditions {
		for _, policy := range policies {
			if condition.Type != policy.Condition || condition.Status != policy.Status {
				continue
			}
			due := latest(condition.LastTransitionTime.Time, node.CreationTimestamp.Time).Add(policy.Toleration)
			if first == nil || due.Before(first.due) {
				first = &fault{condition, due}
			}
		}
	}
	return first
}

// unhealthy returns the nodes that are due for repair, except in pools where the brake is on.
func (c *Controller) unhealthy(candidates []candidate) []proposal {
	var proposals []proposal
	policies, brakes := c.env.Cloud.RepairPolicies(), map[string]error{}
	for _, candidate := range candidates {
		fault := faultOf(candidate.node, policies)
		if fault == nil || time.Now().Before(fault.due) {
			continue
		}
		pool := candidate.pool
		if _, known := brakes[pool.Name]; !known {
			brakes[pool.Name] = c.brake(pool.Name)
		}
		if err := brakes[pool.Name]; err != nil {
			c.env.Events.Remind(pool, corev1.EventTypeWarning, "NodeRepairBlocked", "No node is repaired: %v", err)
			c.env.Events.Remind(candidate.node, corev1.EventTypeWarning, "NodeRepairBlocked", "The node is not repaired: %v", err)
			continue
		}
		proposals = append(proposals, proposal{candidate, fmt.Sprintf("its condition %s has been %s since %s",
			fault.condition.Type, fault.condition.Status, fault.condition.LastTransitionTime.UTC().Format(time.RFC3339)), fault.due})
	}
	return proposals
}

// brake returns an error while too much of a pool is unhealthy for repair to be the cure.
func (c *Controller) brake(poolName string) error {
	policies := c.env.Cloud.RepairPolicies()
	var nodes, unhealthy int
	for _, claim := range c.env.ClaimsOf(poolName) {
		if node := c.env.NodeOf(claim); node != nil {
			nodes++
			if faultOf(node, policies) != nil {
				unhealthy++
			}
		}
	}
	if unhealthy > percentOf(nodes, brakePercent) {
		return fmt.Errorf("%d of the %d nodes of NodePool %s are unhealthy, which is more than %d%%", unhealthy, nodes, poolName, brakePercent)
	}
	return nil
}

func (c *Controller) stillUnhealthy(claim *karpv1.NodeClaim) error {
	if node := c.env.NodeOf(claim); node != nil && faultOf(node, c.env.Cloud.RepairPolicies()) == nil {
		return errors.New("the node has recovered")
	}
	return nil
}
