package projection

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// simulation is a cluster in which every move is complete as soon as it is made.
type simulation struct {
	*snapshot.Snapshot
	in   Input
	pods *pods
	// managed has the nodes that have a claim, by name.
	managed map[string]managedNode
	now     time.Time
	search  *consolidate.Search
	// lifted are the causes whose obstacles do not count.
	lifted []consolidate.Cause
	// launches counts the plans that have added nodes, so that no name is used twice.
	launches int

	evictions []Eviction
	path      []Point
	// blocked is why each node stayed in the last pass.
	blocked    map[string]consolidate.Blocked
	unfinished bool
}

type managedNode struct {
	Facts
	claim *karpv1.NodeClaim
}

// pool returns "" for the zero value.
func (n managedNode) pool() string {
	if n.claim == nil {
		return ""
	}
	return n.claim.Labels[karpv1.LabelNodePool]
}

func newSimulation(in Input) *simulation {
	s := &simulation{in: in, managed: map[string]managedNode{}, search: consolidate.NewSearch(),
		pods: &pods{real: in.Pods, findObstacle: in.PodObstacles, originals: map[*corev1.Pod]*corev1.Pod{}, obstacles: map[*corev1.Pod][]consolidate.Blocked{}}}
	start := in.Input.Input
	start.Groups, start.Leaving = nil, nil
	start.Cluster.Nodes = slices.SortedFunc(slices.Values(start.Cluster.Nodes), func(a, b cluster.Node) int { return cmp.Compare(a.Node.Name, b.Node.Name) })
	s.Snapshot = snapshot.New(start)
	for name, m := range in.Managed {
		s.managed[name] = managedNode{Facts: in.Facts[name], claim: m.Claim}
	}
	s.now = s.startTime()
	s.recordPoint()
	return s
}

// fork returns a copy whose search remembers nothing.
func (s *simulation) fork() *simulation {
	fork := *s
	fork.Snapshot, fork.managed, fork.search = s.Fork(), maps.Clone(s.managed), consolidate.NewSearch()
	fork.lifted, fork.evictions, fork.path = slices.Clip(s.lifted), slices.Clip(s.evictions), slices.Clip(s.path)
	return &fork
}

// outOfTime also records that the simulation is unfinished.
func (s *simulation) outOfTime() bool {
	s.unfinished = s.unfinished || s.in.OutOfTime != nil && s.in.OutOfTime()
	return s.unfinished
}

func (s *simulation) names() []string { return slices.Sorted(maps.Keys(s.managed)) }

func (s *simulation) cost() (cost float64) {
	for _, name := range s.names() {
		cost += s.managed[name].Price
	}
	return cost
}

func (s *simulation) recordPoint() { s.path = append(s.path, Point{len(s.evictions), s.cost()}) }

func (s *simulation) frozen(pool string, reason karpv1.DisruptionReason) bool {
	return slices.Contains(s.in.Frozen[pool], reason)
}

// movablePods returns the pods that need room elsewhere if these nodes go.
func (s *simulation) movablePods(names ...string) (movable []*corev1.Pod) {
	for _, name := range names {
		movable = append(movable, slices.DeleteFunc(slices.Clone(s.Node(name).Pods), func(pod *corev1.Pod) bool { return !workload.Movable(pod) })...)
	}
	return movable
}

// groupsOf returns the successors of some pods as the planner takes them.
func (s *simulation) groupsOf(pods []*corev1.Pod) (groups []nodeless.Group) {
	index := map[nodeless.Key]int{}
	for _, pod := range pods {
		key := s.pods.Key(pod)
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, nodeless.Group{Key: key, Pod: s.pods.AsJudged(pod)})
		}
		groups[index[key]].Names = append(groups[index[key]].Names, pod.Name)
	}
	return groups
}

// move removes some nodes and makes the plan for their pods come true. It returns the names of the claims that take pods.
func (s *simulation) move(sources []string, plan *planner.Plan) (destinations []string) {
	destinations = s.place(plan, s.remove(sources...))
	s.recordPoint()
	return destinations
}

// remove takes nodes out, and returns the pods that this evicts.
func (s *simulation) remove(names ...string) (evicted []*corev1.Pod) {
	for _, name := range names {
		n, pods := s.managed[name], s.movablePods(name)
		s.recordEvictions(n.pool(), pods)
		if evicted = append(evicted, pods...); n.claim != nil {
			s.Release(n.pool(), n.claim.Status.Capacity)
		}
		delete(s.managed, name)
	}
	s.Remove(names...)
	return evicted
}

func (s *simulation) recordEvictions(pool string, pods []*corev1.Pod) {
	for _, pod := range pods {
		if !headroom.IsSpare(pod) && pod.DeletionTimestamp == nil {
			s.evictions = append(s.evictions, Eviction{Pod: s.pods.original(pod), Pool: pool})
		}
	}
}

// place launches a plan's nodes, and binds the successors of the pods that it was made for.
func (s *simulation) place(plan *planner.Plan, pods []*corev1.Pod) (destinations []string) {
	byName := make(map[types.NamespacedName]*corev1.Pod, len(pods))
	for _, pod := range pods {
		byName[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}] = pod
	}
	// The search takes a pod for a successor only if it was created after its move began.
	created := s.now.Add(time.Second)
	bind := func(name string, shares []planner.Share) {
		for _, share := range shares {
			for _, podName := range share.Names {
				s.Hold(name, s.pods.successor(byName[types.NamespacedName{Namespace: share.Group.Pod.Namespace, Name: podName}], name, created), 1)
			}
		}
		info := s.Node(name)
		info.Requested = info.Used()
		if n, isManaged := s.managed[name]; isManaged {
			n.LastPodEvent = created
			s.managed[name], destinations = n, append(destinations, n.claim.Name)
		}
	}
	for _, placement := range plan.Existing {
		bind(placement.NodeName, placement.Pods)
	}
	for i := range plan.Nodes {
		bind(s.launch(plan.Nodes[i]), plan.Nodes[i].Pods)
	}
	return destinations
}

// launch adds a node that is initialised and runs its DaemonSets, and returns its name.
func (s *simulation) launch(planned planner.Node) string {
	s.launches++
	planned.Pods, planned.Charge = nil, planned.InstanceType.Capacity
	name := s.Apply(&planner.Plan{Nodes: []planner.Node{planned}}, fmt.Sprintf("New-%d", s.launches))[0]
	info := s.Node(name)
	s.HoldDaemons(info)
	info.Node.Labels[karpv1.LabelNodePool] = planned.Pool.Name
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: info.Node.Labels, CreationTimestamp: metav1.NewTime(s.now)}}
	claim.Spec.ExpireAfter, claim.Status.Capacity, claim.Status.ProviderID = planned.Pool.Spec.Template.Spec.ExpireAfter, planned.Charge, name
	condition.SetTrue(claim, karpv1.ConditionInitialized, s.now)
	s.managed[name] = managedNode{claim: claim, Facts: Facts{Price: planned.Offering.Price, LastPodEvent: s.now}}
	return name
}
