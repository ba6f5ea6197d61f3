package provisioning

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// describePurchases returns the value of spend.AnnotationBoughtFor for each of the plan's new nodes, whose claims will
// have these annotations.
func describePurchases(workloads *kube.Workloads, request *state.Request, plan *planner.Plan, annotations map[string]string) map[*planner.Node]string {
	move, _, _ := strings.Cut(annotations[cluster.AnnotationMove], "/")
	described := make(map[*planner.Node]string, len(plan.Nodes))
	for i := range plan.Nodes {
		node := &plan.Nodes[i]
		var demands []spend.Demand
		if node.Pool.Spec.Replicas != nil {
			demands = append(demands, spend.Demand{Workload: spend.Workload{Kind: karpv1.KindNodePool, Name: node.Pool.Name, Purpose: spend.ForReplicas}})
		}
		for _, share := range node.Pods {
			demands = append(demands, demandsOf(workloads, request, share)...)
		}
		described[node] = spend.NewBoughtFor(node.InstanceType.Allocatable, demands, move).Encode()
	}
	return described
}

// demandsOf looks at each pod, since those of one group may have several owners.
func demandsOf(workloads *kube.Workloads, request *state.Request, share planner.Share) []spend.Demand {
	requests := cluster.Requests(share.Group.Pod).List()
	if buffer, spare := headroom.BufferOf(share.Group.Key); spare {
		namespace, name, _ := strings.Cut(buffer, "/")
		return []spend.Demand{{Requests: requests,
			Workload: spend.Workload{Kind: "CapacityBuffer", Namespace: namespace, Name: name, Purpose: spend.ForHeadroom, Pods: len(share.Names)}}}
	}
	demands := make([]spend.Demand, len(share.Names))
	for i, name := range share.Names {
		demands[i] = spend.Demand{Requests: requests, Workload: workloadOf(workloads, request.Pods[share.Group.Key][name], request.Gang())}
	}
	return demands
}

// workloadOf takes the gang that the pod is planned with, if any.
func workloadOf(workloads *kube.Workloads, pod *corev1.Pod, with cluster.GangID) spend.Workload {
	w := spend.Workload{Namespace: pod.Namespace, Purpose: spend.ForPending, Pods: 1}
	w.Kind, w.Name = workloads.TopOwner(pod)
	if !with.IsZero() {
		if w.Purpose = spend.ForGang; w.Kind == "" || gang.IsStandIn(pod) {
			w.Kind, _, _ = strings.Cut(string(with.Kind), ".")
			w.Name = with.Name
		}
	} else if pod.Spec.NodeName != "" {
		w.Purpose = spend.ForMove
	}
	if w.Kind == "" {
		// Pods that one program creates, such as a CI system's, mostly have a prefix in common.
		if w.Kind, w.Name = "Pod", cmp.Or(pod.GenerateName, pod.Name); pod.GenerateName != "" {
			w.Name += "*"
		}
	}
	return w
}
