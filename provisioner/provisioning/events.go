package provisioning

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// report tells the log and each pod what was decided.
func (l *Launcher) report(ctx context.Context, committed *state.CommittedPlan) {
	logger, request := klog.FromContext(ctx), committed.Request
	for _, n := range committed.NewNodes {
		if !n.Created {
			continue
		}
		node := n.Planned
		pods := l.nominate(request, node.Pods, fmt.Sprintf("Planned onto %s, a new node of pool %s: %s, %s, in %s, at $%.4f an hour",
			n.ID, node.Pool.Name, node.InstanceType.Name, node.Offering.CapacityType, node.Offering.Zone, node.Offering.Price))
		logger.Info("Created a NodeClaim", "nodeClaim", n.Claim.Name, "nodePool", node.Pool.Name, "boughtFor", spend.BoughtForOf(n.Claim).String(),
			"pods", pods, "sparePods", n.SparePods, "instanceType", node.InstanceType.Name,
			"capacityType", node.Offering.CapacityType, "zone", node.Offering.Zone, "price", node.Offering.Price, "alternatives", len(node.InstanceTypes)-1)
	}
	for _, placement := range committed.Plan.Existing {
		id := request.Nodes[placement.NodeName].ID
		pods := l.nominate(request, placement.Pods, fmt.Sprintf("Planned onto %s, which has room", id))
		logger.Info("Held room on a node", "node", id, "pods", pods)
	}
	for _, unplaced := range committed.Plan.Unplaced {
		pods := l.queue.takeUnnotified(request, unplaced)
		for _, pod := range pods {
			l.kube.Events.Warning(pod, "FailedScheduling", kube.NoNodeCanBeBought+"%s", unplaced.Reason)
		}
		if len(pods) > 0 {
			logger.Info("No node can be bought", "workload", unplaced.Group.Workload(), "pod", klog.KObj(pods[0]), "pods", len(unplaced.Names), "reason", unplaced.Reason)
		}
	}
}

// nominate gives each real pod among the shares an event, and returns how many there are.
func (l *Launcher) nominate(request *state.Request, shares []planner.Share, message string) (pods int) {
	for _, share := range shares {
		if headroom.IsSpare(share.Group.Pod) || gang.IsStandIn(share.Group.Pod) {
			continue
		}
		for _, name := range share.Names {
			l.kube.Events.Event(request.Pods[share.Group.Key][name], corev1.EventTypeNormal, "Nominated", message)
		}
		pods += len(share.Names)
	}
	return pods
}
