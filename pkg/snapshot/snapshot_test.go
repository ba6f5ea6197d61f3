package snapshot

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

func podNamed(name string) *corev1.Pod { return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}} }

// twoNodes has the nodes a and b, with one pod each, in a pool that is limited to ten nodes.
func twoNodes() planner.Input {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	pool.Spec.Limits = cluster.Resources{karpv1.ResourceNodes: 10}.List()
	in := planner.Input{Pools: []planner.Pool{{NodePool: pool, Used: cluster.Resources{karpv1.ResourceNodes: 2}.List()}}}
	for _, name := range []string{"a", "b"} {
		// The spare capacity would let an append write to a list that is shared.
		pods := append(make([]*corev1.Pod, 0, 8), podNamed("on-"+name))
		in.Cluster.Nodes = append(in.Cluster.Nodes, cluster.Node{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, Pods: pods})
	}
	return in
}

// planFor puts one pod on node b and two on a new node.
func planFor(in planner.Input, pod string) *planner.Plan {
	group := &nodeless.Group{Pod: podNamed(pod)}
	return &planner.Plan{
		Existing: []planner.Placement{{NodeName: "b", Pods: []planner.Share{{Group: group, Names: []string{"0"}}}}},
		Nodes:    []planner.Node{{Pool: in.Pools[0].NodePool, InstanceType: &offering.InstanceType{}, Pods: []planner.Share{{Group: group, Names: []string{"1", "2"}}}}},
	}
}

func check(t *testing.T, in planner.Input, want string) {
	t.Helper()
	var got strings.Builder
	for _, node := range in.Cluster.Nodes {
		var pods []string
		for _, pod := range node.Pods {
			pods = append(pods, pod.Name)
		}
		if node.Closed {
			got.WriteString("closed ")
		}
		fmt.Fprintf(&got, "%s%v, ", node.Node.Name, pods)
	}
	fmt.Fprintf(&got, "%d charged", cluster.Amount(karpv1.ResourceNodes, in.Pools[0].Used[karpv1.ResourceNodes]))
	if got.String() != want {
		t.Errorf("got  %s\nwant %s", &got, want)
	}
}

func TestForksDoNotSeeEachOthersChanges(t *testing.T) {
	in := twoNodes()
	s := New(in)
	drained, grown := s.Fork(), s.Fork()
	drained.Drain("a", func(*corev1.Pod) bool { return true })
	drained.Release("default", nil)
	drained.Hold("b", podNamed("moved"), 1)
	names := grown.Apply(planFor(in, "new"), "Planned")

	check(t, drained.Input, "closed a[], b[on-b moved], 1 charged")
	check(t, grown.Input, "a[on-a], b[on-b new], Planned-0[new new], 3 charged")
	check(t, s.Input, "a[on-a], b[on-b], 2 charged")
	check(t, in, "a[on-a], b[on-b], 2 charged")
	if !grown.IsOpen(names[0]) || s.IsOpen(names[0]) || drained.IsOpen(names[0]) {
		t.Errorf("node %s should be in one fork only", names[0])
	}
}

func TestNodesAreFoundByNameAfterOthersAreRemoved(t *testing.T) {
	in := twoNodes()
	s := New(in)
	s.Apply(planFor(in, "first"), "Planned")
	fork := s.Fork()
	fork.Remove("a")
	fork.Apply(planFor(in, "second"), "Planned")

	check(t, fork.Input, "b[on-b first second], Planned-0[first first], Planned-1[second second], 4 charged")
	if fork.Index("a") != -1 || fork.Index("Planned-0") != 1 || s.Index("a") != 0 || s.Index("Planned-0") != 2 {
		t.Error("the indexes do not follow the removal, or follow it in the wrong snapshot")
	}
}

func TestAPlanUsesUpItsReservationInEveryPool(t *testing.T) {
	in := twoNodes()
	reserved := offering.Offering{Stock: &offering.Stock{Name: "cr-1", Left: 2}}
	in.Pools[0].InstanceTypes = []offering.InstanceType{{Offerings: []offering.Offering{reserved, {Stock: &offering.Stock{Name: "cr-2", Left: 5}}, {}}}}
	in.Pools = append(in.Pools, planner.Pool{NodePool: &karpv1.NodePool{}, InstanceTypes: in.Pools[0].InstanceTypes})
	plan, s := planFor(in, "new"), New(in)
	plan.Nodes[0].Offering = reserved
	s.Apply(plan, "Planned")

	left := func(pool planner.Pool) [2]int {
		offerings := pool.InstanceTypes[0].Offerings
		return [2]int{offerings[0].Stock.Left, offerings[1].Stock.Left}
	}
	if left(s.Pools[0]) != [2]int{1, 5} || left(s.Pools[1]) != [2]int{1, 5} || left(in.Pools[0]) != [2]int{2, 5} {
		t.Errorf("the pools have %v and %v left, and the input %v", left(s.Pools[0]), left(s.Pools[1]), left(in.Pools[0]))
	}
	if &s.Pools[0].InstanceTypes[0] != &s.Pools[1].InstanceTypes[0] {
		t.Error("the pools no longer share their instance types")
	}
}
