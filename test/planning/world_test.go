package planning

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
)

var catalogue = sync.OnceValue(builtin.Catalog)

// tester is what testing and rapid have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Context() context.Context
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// world is a cluster and the pods that wait in it.
type world struct {
	pools   []planner.Pool
	pods    [][]*corev1.Pod
	nodes   []cluster.Node
	daemons []*appsv1.DaemonSet
	objects simulator.Objects
	options planner.Options
	// leaving are nodes that some of the pods are moving off.
	leaving []cluster.Node
}

func pools(all ...planner.Pool) []planner.Pool             { return all }
func pods(all ...[]*corev1.Pod) [][]*corev1.Pod            { return all }
func nodes(all ...cluster.Node) []cluster.Node             { return all }
func daemons(all ...*appsv1.DaemonSet) []*appsv1.DaemonSet { return all }

func typeNamed(types []offering.InstanceType, name string) *offering.InstanceType {
	return &types[slices.IndexFunc(types, func(t offering.InstanceType) bool { return t.Name == name })]
}

// node is an on-demand node that exists.
func node(name, typeName, zone string, running ...[]*corev1.Pod) cluster.Node {
	n := cluster.Node{Node: planner.ExpectedNode(name, nil, nil, typeNamed(catalogue().InstanceTypes, typeName),
		offering.Offering{Zone: zone, CapacityType: offering.OnDemand})}
	for _, pod := range slices.Concat(running...) {
		n.Pods = append(n.Pods, boundTo(name, pod))
	}
	return n
}

func boundTo(node string, pod *corev1.Pod) *corev1.Pod {
	bound := *pod
	bound.Spec.NodeName = node
	return &bound
}

// editing gives a pool a catalogue of its own, with each type changed.
func editing(edit func(*offering.InstanceType)) poolOption {
	return func(p *planner.Pool) {
		p.InstanceTypes = slices.Clone(p.InstanceTypes)
		for i := range p.InstanceTypes {
			t := &p.InstanceTypes[i]
			t.Offerings, t.Allocatable = slices.Clone(t.Offerings), maps.Clone(t.Allocatable)
			edit(t)
		}
	}
}

func offerings(edit func(typeName string, o *offering.Offering)) poolOption {
	return editing(func(t *offering.InstanceType) {
		for i := range t.Offerings {
			edit(t.Name, &t.Offerings[i])
		}
	})
}

// recordingFilters notes what the planner asks of the filters.
type recordingFilters struct {
	planner.Filters
	nodes       []cluster.Node
	assignments []planner.Assignment
	refusals    []planner.Refusal
	// accepted are the proposals that met no refusal.
	accepted []proposal
}

type proposal struct {
	nodes       []cluster.Node
	assignments []planner.Assignment
}

func (w *recordingFilters) Verify(ctx context.Context, nodes []cluster.Node, assignments []planner.Assignment) ([]planner.Refusal, error) {
	refusals, err := w.Filters.Verify(ctx, nodes, assignments)
	w.nodes, w.assignments, w.refusals = nodes, assignments, append(w.refusals, refusals...)
	if len(refusals) == 0 {
		w.accepted = append(w.accepted, proposal{nodes, assignments})
	}
	return refusals, err
}

// keepProposalOf goes back to the proposal that became the plan. After a second try, that is the first with as many pods.
func (w *recordingFilters) keepProposalOf(plan *planner.Plan, pods int) {
	for _, u := range plan.Unplaced {
		pods -= len(u.Names)
	}
	for _, p := range w.accepted {
		placed := 0
		for _, assignment := range p.assignments {
			placed += assignment.Count
		}
		if placed == pods {
			w.nodes, w.assignments = p.nodes, p.assignments
			return
		}
	}
}

// result is a plan, and how the filters took its proposals.
type result struct {
	*planner.Plan
	*recordingFilters
}

type record struct{ pod *corev1.Pod }

func (r record) GetPod() *corev1.Pod { return r.pod }

func (w world) input(t tester) planner.Input {
	filters, listers, err := simulator.Offline(t.Context(), w.objects)
	must(t, err)
	// With the PodIndex that a live snapshot has.
	nodes := slices.Clone(w.nodes)
	for i := range nodes {
		records := make([]record, len(nodes[i].Pods))
		for n, pod := range nodes[i].Pods {
			records[n].pod = pod
		}
		nodes[i].Pods, nodes[i].PodIndex = cluster.NewPodIndex(records, cluster.PodIndex{})
	}
	objects := cluster.Objects{Nodes: nodes, DaemonSets: w.daemons, Listers: listers}
	return planner.Input{Groups: nodeless.GroupsIn(objects, slices.Values(slices.Concat(w.pods...))), Pools: w.pools, Filters: filters,
		Cluster: objects, Options: w.options, Leaving: w.leaving}
}

func (w world) solve(t tester) result {
	t.Helper()
	in := w.input(t)
	seen := &recordingFilters{Filters: in.Filters}
	in.Filters = seen
	plan, err := planner.Solve(t.Context(), in)
	must(t, err)
	seen.keepProposalOf(plan, len(slices.Concat(w.pods...)))
	return result{plan, seen}
}

// describe writes a plan a line to a node, in order of text. New nodes show the labels asked for.
func describe(plan *planner.Plan, labels ...string) []string {
	var lines []string
	for _, n := range plan.Nodes {
		expected := planner.ExpectedNode("", n.Labels, nil, n.InstanceType, n.Offering)
		var values []string
		for _, key := range labels {
			values = append(values, expected.Labels[key])
		}
		lines = append(lines, strings.Join(values, " ")+": "+describeShares(n.Pods...))
	}
	for _, p := range plan.Existing {
		lines = append(lines, p.NodeName+": "+describeShares(p.Pods...))
	}
	for _, u := range plan.Unplaced {
		lines = append(lines, "unplaced: "+describeShares(u.Share))
	}
	slices.Sort(lines)
	return lines
}

func describeShares(shares ...planner.Share) string {
	counts := map[string]int{}
	for _, share := range shares {
		counts[share.Group.Pod.Labels["app"]] += len(share.Names)
	}
	var parts []string
	for _, app := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[app], " ", app))
	}
	return strings.Join(parts, ", ")
}
