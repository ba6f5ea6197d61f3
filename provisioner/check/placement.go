package check

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	// maxCandidates bounds the nodes whose pods are read.
	maxCandidates = 20
	// criticalPriority is that of system-cluster-critical.
	criticalPriority = 2_000_000_000
	labelComputeType = "eks.amazonaws.com/compute-type"
)

// Candidates returns the largest few of the nodes that our pods could run on, given room.
func (f *Facts) Candidates() (nodes []*corev1.Node) {
	_, variant := f.Controller.replica()
	for i := range f.Nodes.Value {
		if node := &f.Nodes.Value[i]; provisioner.NodeReady(node) && !node.Spec.Unschedulable && node.Labels[labelComputeType] != "fargate" && cluster.RunsOn(variant, node) {
			nodes = append(nodes, node)
		}
	}
	slices.SortStableFunc(nodes, func(a, b *corev1.Node) int { return b.Status.Allocatable.Cpu().Cmp(*a.Status.Allocatable.Cpu()) })
	return nodes[:min(len(nodes), maxCandidates)]
}

// hasRoom leaves out our own pods, and those that a critical replica would preempt.
func hasRoom(f *Facts, replica *corev1.Pod, node *corev1.Node) bool {
	used, ours := cluster.Requests(replica), labels.SelectorFromSet(replica.Labels)
	critical := replica.Spec.PriorityClassName == "system-cluster-critical" || replica.Spec.PriorityClassName == "system-node-critical"
	for i := range f.Pods.Value {
		pod := &f.Pods.Value[i]
		if pod.Spec.NodeName == node.Name && !ours.Matches(labels.Set(pod.Labels)) && (!critical || ptr.Deref(pod.Spec.Priority, 0) >= criticalPriority) {
			used.Add(cluster.Requests(pod), 1)
		}
	}
	for name, amount := range used {
		if amount > cluster.Amount(name, node.Status.Allocatable[name]) {
			return false
		}
	}
	return true
}

func judgePlacement(f *Facts) Line {
	t, deployment := Topic{Check: Placement}, f.Controller.deployment()
	wanted := int(max(ptr.Deref(deployment.Spec.Replicas, 1), 1))
	pod, variant := f.Controller.replica()
	var fitting, tolerable []string
	for _, node := range f.Candidates() {
		if hasRoom(f, variant, node) {
			if tolerable = append(tolerable, node.Name); cluster.RunsOn(pod, node) {
				fitting = append(fitting, node.Name)
			}
		}
	}
	requests := cluster.Requests(pod).List()
	found := fmt.Sprintf("%d replicas need a node each, Ready, without %s, whose taints they tolerate and with room for %s CPU and %s; %d found",
		wanted, karpv1.LabelNodePool, requests.Cpu(), requests.Memory(), len(fitting))
	const remedy = "add nodes that no NodePool owns, such as a managed node group, or set the chart's tolerations, nodeSelector or replicas. " +
		"To check your values: helm template ... | karpenter-scheduler check -f -"
	switch err := cmp.Or(f.Nodes.Err, f.Pods.Err); {
	case f.Controller.runsOutside():
		return t.Pass("the controller runs outside the cluster, and needs no node")
	case f.Controller.Installed.Value.Ours != nil && int(deployment.Status.AvailableReplicas) >= wanted:
		return t.Pass(fmt.Sprintf("all %d replicas of %s are available", wanted, deployment.subject()))
	case err != nil:
		return t.Skip(err)
	case len(fitting) >= wanted:
		return t.Pass(fmt.Sprintf("%d replicas fit on %s", wanted, listed(fitting)))
	case len(tolerable) >= wanted:
		return t.Warn(found+", and enough with Karpenter's tolerations", "copy Karpenter's tolerations into the chart's values")
	case len(fitting) > 0:
		return t.Warn(found, remedy)
	case f.Controller.Installed.Err != nil:
		return t.Skip(f.Controller.Installed.Err)
	case slices.ContainsFunc(f.Nodes.Value, func(node corev1.Node) bool { return node.Labels[labelComputeType] == "fargate" }):
		return t.Skip(UnknownError{found + ", and Fargate profiles are not read", "see that one selects our pods, and use IRSA, since Fargate has no Pod Identity; or " + remedy})
	default:
		return t.Fail(found, remedy)
	}
}
