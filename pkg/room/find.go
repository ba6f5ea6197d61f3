package room

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// maxTiedNodes is how many nodes are tried for a group whose pods could run on any of several.
const maxTiedNodes = 8

// Search has the needs that were found in one snapshot, and decides on moves for them. It is not safe for concurrent use.
type Search struct {
	// Needs has the most urgent first. A pod that could run on any of several nodes is in the need of each.
	Needs []Need

	in Input
	// snapshot has the input's nodes in order of name. It is never changed: moves are tried on forks.
	snapshot *snapshot.Snapshot
	// lowestPriority is by the pool's index in the input. See lowestPriorities.
	lowestPriority []int32
	// replicas counts each controller's pods, once isOnlyReplica has been called.
	replicas map[workload.ID]int
}

// Find returns the pods for which room has to be made. It leaves out those that have a slot, that a node can be bought
// for, that will fit once terminating pods have ended, or that a filter refuses for some other reason than room.
func Find(ctx context.Context, in Input) (*Search, error) {
	in.Cluster.Nodes = slices.SortedFunc(slices.Values(in.Cluster.Nodes), func(a, b cluster.Node) int { return cmp.Compare(a.Node.Name, b.Node.Name) })
	s := &Search{in: in, snapshot: snapshot.New(in.Input)}
	s.lowestPriority = s.lowestPriorities()
	waiting := slices.SortedFunc(slices.Values(in.Waiting), byUrgency)
	byNode, err := s.waitingOnOwnNodes(ctx, waiting)
	if err != nil {
		return nil, err
	}
	groups, err := s.unplaceable(ctx, filter(waiting, func(pod *corev1.Pod) bool { return !resizing(pod) && !workload.Daemon(pod) }))
	if err != nil {
		return nil, err
	}
	for _, pods := range groups {
		byTiedNode, err := s.podsByTiedNode(ctx, pods)
		if err != nil {
			return nil, err
		}
		for name, accepted := range byTiedNode {
			byNode[name] = append(byNode[name], accepted...)
		}
		if len(byTiedNode) > 0 {
			continue
		}
		if err := s.findAtLimits(ctx, pods); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byNode)) {
		pods := slices.SortedFunc(slices.Values(byNode[name]), byUrgency)
		if lacks := s.shortage(name, pods, nil); len(lacks) > 0 {
			s.Needs = append(s.Needs, Need{Node: name, Pool: s.poolOf(name), Pods: pods, Lacks: lacks.List()})
		}
	}
	slices.SortStableFunc(s.Needs, func(a, b Need) int { return byUrgency(a.Pods[0], b.Pods[0]) })
	return s, nil
}

func (s *Search) poolOf(node string) string { return s.in.Claims[node].Labels[karpv1.LabelNodePool] }

// open reports whether the node belongs to a pool and is not leaving.
func (s *Search) open(name string) bool {
	return s.snapshot.IsOpen(name) && s.in.Claims[name] != nil
}

// waitingOnOwnNodes returns, by node, the pods that wait to be resized, and the DaemonSet pods that lack only room.
func (s *Search) waitingOnOwnNodes(ctx context.Context, waiting []*corev1.Pod) (map[string][]*corev1.Pod, error) {
	byNode := map[string][]*corev1.Pod{}
	fork := s.snapshot.Fork()
	var daemons []*corev1.Pod
	var assignments []planner.Assignment
	for _, pod := range waiting {
		switch name := OwnNode(pod); {
		case !s.open(name):
		case resizing(pod):
			byNode[name] = append(byNode[name], pod)
		default:
			enlarge(fork.Node(name), pod)
			daemons, assignments = append(daemons, pod), append(assignments, planner.Assignment{Pod: s.in.Rules.AsJudged(pod), Node: fork.Index(name), Count: 1})
		}
	}
	if len(assignments) == 0 {
		return byNode, nil
	}
	refusals, err := s.in.Filters.Verify(ctx, fork.Cluster.Nodes, assignments)
	for _, refusal := range refusals {
		daemons[refusal.Assignment] = nil
	}
	for _, pod := range daemons {
		if pod != nil {
			byNode[OwnNode(pod)] = append(byNode[OwnNode(pod)], pod)
		}
	}
	return byNode, err
}

// enlarge gives a node of a fork plenty of whatever the pod asks for, so that the filters judge all but its room.
// A resource that the node does not have at all stays missing, since moving pods would not bring it.
func enlarge(info *cluster.Node, pod *corev1.Pod) {
	const plenty = 1 << 50
	node := *info.Node
	node.Status.Allocatable = maps.Clone(node.Status.Allocatable)
	for name := range cluster.Requests(pod) {
		if have := node.Status.Allocatable[name]; !have.IsZero() {
			node.Status.Allocatable[name] = cluster.Quantity(name, plenty)
		}
	}
	info.Node = &node
}

// unplaceable returns, group by group, the pending pods that have no slot and that provisioning cannot place.
func (s *Search) unplaceable(ctx context.Context, pending []*corev1.Pod) ([][]*corev1.Pod, error) {
	slots := map[nodeless.Key]int{}
	for i := range s.in.Cluster.Nodes {
		for _, pod := range s.in.Cluster.Nodes[i].Pods {
			if pod.Spec.NodeName == "" && pod.Status.NominatedNodeName == "" {
				slots[s.in.Rules.Key(pod)]++
			}
		}
	}
	// A queue of ordinary pods at a pool's limits is common, may be long, and is no reason to plan.
	pending = filter(pending, func(pod *corev1.Pod) bool {
		if key := s.in.Rules.Key(pod); slots[key] > 0 {
			slots[key]--
			return false
		}
		return len(hostAffinities(pod)) > 0 || mayNameNodes(pod) || slices.ContainsFunc(s.lowestPriority, func(p int32) bool { return p < priority(pod) })
	})
	if len(pending) == 0 {
		return nil, nil
	}
	in := s.in.Input
	in.Groups = s.groups(pending)
	plan, err := planner.Solve(ctx, in)
	if err != nil {
		return nil, err
	}
	unplaced := unplacedByGroup(plan)
	var groups [][]*corev1.Pod
	for _, group := range in.Groups {
		if count := unplaced[group.Key]; count > 0 {
			pods := filter(pending, func(pod *corev1.Pod) bool { return s.in.Rules.Key(pod) == group.Key })
			groups = append(groups, pods[len(pods)-count:])
		}
	}
	return groups, nil
}

// podsByTiedNode returns, for a group that is tied to some nodes, those of its pods that each would take if it had room.
func (s *Search) podsByTiedNode(ctx context.Context, pods []*corev1.Pod) (map[string][]*corev1.Pod, error) {
	asJudged := s.in.Rules.AsJudged(pods[0])
	tied, err := s.tiedTo(ctx, asJudged)
	if err != nil {
		return nil, err
	}
	byTiedNode := map[string][]*corev1.Pod{}
	for _, name := range tied[:min(len(tied), maxTiedNodes)] {
		fork := s.snapshot.Fork()
		enlarge(fork.Node(name), asJudged)
		refusals, err := s.in.Filters.Verify(ctx, fork.Cluster.Nodes, []planner.Assignment{{Pod: asJudged, Node: fork.Index(name), Count: len(pods)}})
		if err != nil {
			return nil, err
		}
		accepted := len(pods)
		for _, refusal := range refusals {
			accepted -= refusal.Count
		}
		if _, refuses := s.snapshot.Node(name).Refuses[string(s.in.Rules.Key(pods[0]))]; accepted > 0 && !refuses {
			byTiedNode[name] = pods[:accepted]
		}
	}
	return byTiedNode, nil
}

// tiedTo returns the open nodes that the pod may run on although it could not on a new node just like them:
// those that run the pods which it must be with, or that it or its volumes name.
func (s *Search) tiedTo(ctx context.Context, pod *corev1.Pod) (names []string, err error) {
	affinities := hostAffinities(pod)
	if len(affinities) == 0 && !mayNameNodes(pod) {
		return nil, nil
	}
	// Each node is followed by a copy with another name. A pod that passes only the original names the node.
	var pairs []*corev1.Node
	for i := range s.in.Cluster.Nodes {
		info := &s.in.Cluster.Nodes[i]
		hasRequiredPods := len(affinities) == 0 || slices.ContainsFunc(info.Pods, func(other *corev1.Pod) bool { return s.selects(affinities, other) })
		if s.open(info.Node.Name) && hasRequiredPods {
			renamed := *info.Node
			renamed.Name += "-renamed"
			renamed.Labels = maps.Clone(renamed.Labels)
			renamed.Labels[corev1.LabelHostname] = renamed.Name
			pairs = append(pairs, info.Node, &renamed)
		}
	}
	refusals, err := s.in.Filters.Screen(ctx, pod, pairs)
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(pairs); i += 2 {
		if refusals[i] == "" && (len(affinities) > 0 || refusals[i+1] != "") {
			names = append(names, pairs[i].Name)
		}
	}
	return names, nil
}

func (s *Search) selects(selectors []cluster.PodSelector, pod *corev1.Pod) bool {
	return slices.ContainsFunc(selectors, func(selector cluster.PodSelector) bool { return s.in.Cluster.Selects(selector, pod) })
}

// shortage is what a node lacks for the waiting pods, once the evicted ones and those that are terminating have gone.
// A pod that waits to be resized is on the node already, and counts at its new size, as it does for the scheduler.
func (s *Search) shortage(name string, waiting, evicted []*corev1.Pod) cluster.Resources {
	info := s.snapshot.Node(name)
	used, asked := cluster.Resources{}, cluster.Resources{}
	for _, pod := range info.Pods {
		if pod.DeletionTimestamp == nil && !has(evicted, pod) {
			used.Add(cluster.Requests(pod), 1)
		}
	}
	for _, pod := range waiting {
		requests := s.in.Filters.View(pod).Requests
		if asked.Add(requests, 1); !resizing(pod) {
			used.Add(requests, 1)
		}
	}
	lacks := cluster.Resources{}
	for resource := range asked {
		if over := used[resource] - cluster.Amount(resource, info.Node.Status.Allocatable[resource]); over > 0 {
			lacks[resource] = over
		}
	}
	return lacks
}
