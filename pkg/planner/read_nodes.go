package planner

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// readNodes adds the snapshot's nodes and their templates to the problem. The fullest nodes come first, so that
// pods fill gaps and leave the emptiest nodes to be consolidated.
//
// Nodes that refuse different groups get different templates. It returns the indexes of the groups that each refuses.
func readNodes(snapshot cluster.Objects, problem *model.Problem, groups []*groupReading) map[*model.Template][]int {
	problem.Nodes = measureNodes(snapshot, problem)
	cpu := max(slices.Index(problem.Dimensions, corev1.ResourceCPU), 0)
	slices.SortFunc(problem.Nodes, func(a, b *model.Node) int {
		return cmp.Or(cmp.Compare(a.Room[cpu], b.Room[cpu]), cmp.Compare(a.Node.Node.Name, b.Node.Node.Name))
	})

	templates, refusedOn, index := map[string]*model.Template{}, map[*model.Template][]int{}, newRefusalIndex(snapshot, groups)
	for i, node := range problem.Nodes {
		if problem.Stopped() {
			break
		}
		signature, refused := cluster.NodeSignature(node.Node.Node, problem.LabelKeys), index.refusedBy(&node.Node)
		if isWindows(node.Node.Node.Labels) {
			signature += string(corev1.Windows)
		}
		if len(refused) > 0 {
			signature += fmt.Sprint(refused)
		}
		t := templates[signature]
		if t == nil {
			t = addTemplate(problem, &model.Template{Node: node.Node.Node})
			templates[signature], refusedOn[t] = t, refused
		}
		node.Index, node.Template, t.Nodes = i, t, append(t.Nodes, node)
	}
	return refusedOn
}

// measureNodes works out the room on each node. One that still waits for DaemonSets' pods is given them.
func measureNodes(snapshot cluster.Objects, problem *model.Problem) (nodes []*model.Node) {
	dims := problem.Dimensions
	daemons := make([]*corev1.Pod, len(problem.Daemons))
	for i, daemon := range problem.Daemons {
		daemons[i] = daemon.Pod
	}
	requests := map[*corev1.Pod]cluster.Resources{}
	subtract := func(room pack.Vector, pods []*corev1.Pod) {
		for _, pod := range pods {
			if requests[pod] == nil {
				requests[pod] = cluster.Requests(pod)
			}
			room.Add(dims.Size(requests[pod]), -1)
		}
	}
	for _, in := range snapshot.Nodes {
		node := &model.Node{Node: in, Room: dims.Room(in.Node.Status.Allocatable, in.VolumeLimits)}
		if in.Requested == nil {
			subtract(node.Room, in.Pods)
		} else {
			requested := dims.Size(in.Requested)
			requested[0] = int64(len(in.Pods))
			node.Room.Add(requested, -1)
		}
		if in.AwaitsDaemons {
			missing := in.MissingDaemons(daemons)
			subtract(node.Room, missing)
			node.Pods = slices.Concat(node.Pods, missing)
		}
		if dims.CountsAttachments() {
			node.Room.Add(dims.Size(countAttachments(node.Pods, snapshot.Listers)), -1)
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// refusalIndex finds the groups that a node refuses for a cause that its labels and taints do not show.
type refusalIndex struct {
	// byKey has the indexes of the groups by their key. It is nil if no node has refused any group.
	byKey map[string][]int
	// byDriver has those of the groups that need a CSI driver to be on their node.
	byDriver map[string][]int
	// byFeature has those of the groups that need their node to declare a feature.
	byFeature map[string][]int
}

func newRefusalIndex(snapshot cluster.Objects, groups []*groupReading) refusalIndex {
	index := refusalIndex{byDriver: map[string][]int{}, byFeature: map[string][]int{}}
	if slices.ContainsFunc(snapshot.Nodes, func(node cluster.Node) bool { return len(node.Refuses) > 0 }) {
		index.byKey = map[string][]int{}
	}
	for _, g := range groups {
		if key := string(g.Source.Key); index.byKey != nil {
			index.byKey[key] = append(index.byKey[key], g.Index)
		}
		for _, driver := range g.requiredDrivers {
			index.byDriver[driver] = append(index.byDriver[driver], g.Index)
		}
		for _, feature := range g.requiredFeatures {
			index.byFeature[feature] = append(index.byFeature[feature], g.Index)
		}
	}
	return index
}

// refusedBy returns the indexes of the groups, in order.
func (x refusalIndex) refusedBy(node *cluster.Node) []int {
	var refused []int
	for key := range node.Refuses {
		refused = append(refused, x.byKey[key]...)
	}
	for driver, groups := range x.byDriver {
		if node.LacksDriver(driver) {
			refused = append(refused, groups...)
		}
	}
	for feature, groups := range x.byFeature {
		if !slices.Contains(node.Node.Status.DeclaredFeatures, feature) {
			refused = append(refused, groups...)
		}
	}
	slices.Sort(refused)
	return slices.Compact(refused)
}

// excludeRefusing keeps each group off the nodes, and out of the pools, that refuse it. Those still count as
// domains of its topology spreads, as they do for the filters.
func excludeRefusing(snapshot cluster.Objects, problem *model.Problem, refusedOn map[*model.Template][]int, restrictions []assign.Restriction) {
	for t, groups := range refusedOn {
		for _, i := range groups {
			restrictions[i].Exclude(problem, t)
		}
	}
	if snapshot.PoolRefusals == nil {
		return
	}
	for _, g := range problem.Groups {
		if g.RefusingPools = snapshot.PoolRefusals.Of(string(g.Source.Key), g.Source.Pod); len(g.RefusingPools) == 0 {
			continue
		}
		for _, p := range problem.Pools {
			if g.RefusingPools[p.Name()] != "" {
				restrictions[g.Index].Exclude(problem, p.Templates...)
			}
		}
	}
}
