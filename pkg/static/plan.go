package static

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// MaxAtOnce bounds the nodes of one plan, whatever a pool's replicas say.
const MaxAtOnce = 10000

// Plan returns up to count nodes for a static pool, each the cheapest that holds its DaemonSets and
// one pod more. If they are fewer, the error says why. The input's groups, pools and nodes are not read.
func Plan(ctx context.Context, in planner.Input, pool planner.Pool, count int) ([]planner.Node, error) {
	if count <= 0 {
		return nil, nil
	}
	in.Groups, in.Cluster.Nodes = []nodeless.Group{loners(min(count, MaxAtOnce))}, nil
	plan, err := solveWithin(ctx, in, pool, nil)
	if err != nil {
		return nil, err
	}
	for i := range plan.Nodes {
		node := &plan.Nodes[i]
		node.Pods = nil
		node.Requests[corev1.ResourcePods] = *resource.NewQuantity(max(node.Requests.Pods().Value()-1, 0), resource.DecimalSI)
	}
	switch {
	case len(plan.Unplaced) > 0 && len(plan.Unplaced[0].Pools) > 0:
		err = errors.New(plan.Unplaced[0].Pools[0].Reason)
	case len(plan.Unplaced) > 0:
		err = errors.New(plan.Unplaced[0].Reason)
	case count > MaxAtOnce:
		err = fmt.Errorf("no more than %d nodes are planned at once", MaxAtOnce)
	}
	return plan.Nodes, err
}

// loners are pods that ask for nothing but a node each.
func loners(count int) nodeless.Group {
	own := map[string]string{"karpenter-scheduler/static": "true"}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "0", Labels: own},
		Spec: corev1.PodSpec{
			Containers:  []corev1.Container{{}},
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: own}},
			}}},
		},
	}
	names := make([]string, count)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return nodeless.Group{Key: nodeless.KeyOf(pod), Pod: pod, Names: names}
}

// solveWithin plans as though the pool were the only one, and grew for pods up to these limits.
func solveWithin(ctx context.Context, in planner.Input, pool planner.Pool, limits corev1.ResourceList) (*planner.Plan, error) {
	original, growing := pool.NodePool, *pool.NodePool
	growing.Spec.Replicas, growing.Spec.Limits = nil, limits
	pool.NodePool, pool.Used = &growing, nil
	in.Pools = []planner.Pool{pool}
	plan, err := planner.Solve(ctx, in)
	if err != nil {
		return nil, err
	}
	for i := range plan.Nodes {
		plan.Nodes[i].Pool = original
	}
	return plan, nil
}

// Replace plans for the pods of a static pool's node, which are the input's groups. The plan has
// exactly one node of the pool, the cheapest that holds them; those that it cannot hold go where any pod would.
func Replace(ctx context.Context, in planner.Input, pool planner.Pool) (*planner.Plan, error) {
	alone := in
	alone.Cluster.Nodes = slices.Clone(in.Cluster.Nodes)
	for i := range alone.Cluster.Nodes {
		alone.Cluster.Nodes[i].Closed = true
	}
	plan, err := solveWithin(ctx, alone, pool, corev1.ResourceList{karpv1.ResourceNodes: *resource.NewQuantity(1, resource.DecimalSI)})
	if err != nil {
		return nil, err
	}
	if len(plan.Nodes) == 0 {
		if plan.Nodes, err = Plan(ctx, in, pool, 1); err != nil {
			return nil, fmt.Errorf("static NodePool %s can launch no replacement: %w", pool.NodePool.Name, err)
		}
	}
	if len(plan.Unplaced) == 0 {
		return plan, nil
	}

	// The new node is there only so that its pods count for the others' affinities and spread.
	filled := cluster.Node{Node: plan.Nodes[0].Expected("replacement." + pool.NodePool.Name), Closed: true}
	for _, share := range plan.Nodes[0].Pods {
		filled.Pods = append(filled.Pods, slices.Repeat([]*corev1.Pod{share.Group.Pod}, len(share.Names))...)
	}
	in.Groups, in.Cluster.Nodes = nil, append(slices.Clip(in.Cluster.Nodes), filled)
	for _, left := range plan.Unplaced {
		in.Groups = append(in.Groups, nodeless.Group{Key: left.Group.Key, Pod: left.Group.Pod, Names: left.Names})
	}
	rest, err := planner.Solve(ctx, in)
	if err != nil {
		return nil, err
	}
	rest.Nodes = append(plan.Nodes, rest.Nodes...)
	return rest, nil
}
