package state

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Request is an input for the planner, and what it takes to commit the plan that comes back.
type Request struct {
	planner.Input
	// Nodes has the nodes by the names that the planner knows them by.
	Nodes map[string]*Node
	// Pods has the pods to be placed, by group and name.
	Pods map[nodeless.Key]map[string]*corev1.Pod
	// GangClaims says which of a gang's new nodes are launched together. It is set between planning and Commit.
	GangClaims map[*planner.Node]cluster.GangClaim

	// gang is set if the pods are those of one gang.
	gang  cluster.GangID
	state *Cluster
}

// NewRequest returns a snapshot of the nodes, with no pools and no pods to place. It leaves out the nodes
// that are about to be emptied and removed. As long as such a node is in a plan, its zone counts for
// topology spread, and pods could never leave a zone.
func (l Locked) NewRequest(nodes []*Node) *Request {
	r := l.NewRequestWithLeaving(nodes)
	r.Cluster.Nodes = slices.DeleteFunc(r.Cluster.Nodes, func(snapshot cluster.Node) bool {
		n := r.Nodes[snapshot.Node.Name]
		return n.Phase.Leaving() && n.Claim != nil && len(n.staying) == 0
	})
	return r
}

// NewRequestWithLeaving is NewRequest with the leaving nodes kept in. They take no pods.
func (l Locked) NewRequestWithLeaving(nodes []*Node) *Request {
	r := &Request{Nodes: make(map[string]*Node, len(nodes)), Pods: map[nodeless.Key]map[string]*corev1.Pod{}, state: l.c}
	r.Filters, r.Options = l.c.Filters, l.c.Planner
	r.Cluster = cluster.Objects{DaemonSets: l.c.daemons.current().sets, Listers: l.c.listers}
	nominated := l.c.PendingPods.Nominations.ByNode()
	for _, n := range nodes {
		if n.Node == nil && n.Phase.Leaving() {
			continue
		}
		r.Nodes[n.Name()] = n
		if n.Phase.Leaving() {
			r.Leaving = append(r.Leaving, cluster.Node{Node: n.Node, Pods: n.Pods})
		}
		r.Cluster.Nodes = append(r.Cluster.Nodes, withStandIns(n.Snapshot(nominated[n.Name()]), n))
	}
	return r
}

// Snapshot returns the node as the planner is to see it, with the pods that are nominated for it, but without its slots.
func (n *Node) Snapshot(nominated []*corev1.Pod) cluster.Node {
	expected := n.expect()
	snapshot := cluster.Node{Node: expected.node, Pods: n.Pods, PodIndex: n.PodIndex, Requested: n.Requested, AwaitsDaemons: n.IsNew}
	snapshot.Closed = n.isClosed()
	snapshot.VolumeLimits, _ = n.VolumeLimits()
	if n.Node != nil && !n.IsNew {
		snapshot.CSINode = n.CSINode()
	}
	if refusals := n.Refusals(); len(refusals) > 0 {
		snapshot.Refuses = make(map[string]string, len(refusals))
		for key, refusal := range refusals {
			snapshot.Refuses[string(key)] = refusal.Reason
		}
	}
	if n.Phase.Leaving() {
		// A pod that is terminating must not seem to stand in the way of its own successor.
		goes := func(pod *corev1.Pod) bool { return workload.Movable(pod) || pod.DeletionTimestamp != nil }
		snapshot.Pods, snapshot.Requested = append(slices.DeleteFunc(slices.Clone(n.Pods), goes), n.staying...), nil
	} else if len(nominated) > 0 {
		snapshot.Pods, snapshot.Requested = slices.Concat(n.Pods, nominated), nil
	}
	return snapshot
}

// isClosed reports whether no pod at all can be planned onto the node.
func (n *Node) isClosed() bool {
	expected := n.expect()
	// The filters would pass a pod that tolerates a removal taint, but our scheduler does not bind it there.
	return n.Phase.Leaving() || n.Phase == Stalled || expected.guessed || cluster.MarkedForRemoval(expected.node)
}

// withStandIns adds a pod to the snapshot for each that the node's slots await.
func withStandIns(snapshot cluster.Node, n *Node) cluster.Node {
	slots := n.PodSlots()
	if len(slots) == 0 || n.Phase.Leaving() || n.Phase == Stalled {
		return snapshot
	}
	snapshot.Closed = snapshot.Closed || !n.KeptForGang().IsZero()
	snapshot.Pods = slices.Clone(snapshot.Pods)
	if snapshot.Requested != nil || len(snapshot.Pods) == 0 {
		requested := cluster.Resources{}
		requested.Add(snapshot.Requested, 1)
		snapshot.Requested = requested
	}
	for _, held := range slots {
		if held.Pod == nil {
			continue
		}
		snapshot.Pods = append(snapshot.Pods, slices.Repeat([]*corev1.Pod{held.Pod}, n.Open(held))...)
		if snapshot.Requested != nil {
			snapshot.Requested.Add(held.Requests, n.Open(held))
		}
	}
	return snapshot
}

// AddGroup asks for room for pods of one group.
func (r *Request) AddGroup(key nodeless.Key, pods []*corev1.Pod) {
	if len(pods) == 0 {
		return
	}
	byName := make(map[string]*corev1.Pod, len(pods))
	for _, pod := range pods {
		byName[pod.Name] = pod
	}
	names := slices.SortedFunc(maps.Keys(byName), compare.Ordinals)
	r.Pods[key] = byName
	r.Groups = append(r.Groups, nodeless.Group{Key: key, Pod: r.nearItsGang(r.state.ForFilters(byName[names[0]])), Names: names})
}

// AddGroups calls AddGroup for each group, in order of key.
func (r *Request) AddGroups(pods map[nodeless.Key][]*corev1.Pod) {
	for _, key := range slices.Sorted(maps.Keys(pods)) {
		r.AddGroup(key, pods[key])
	}
}

// RemoveTerminating lets the request's pods have the room of the pods that are about to be gone.
func (r *Request) RemoveTerminating() {
	for i, snapshot := range r.Cluster.Nodes {
		r.Cluster.Nodes[i] = r.Nodes[snapshot.Node.Name].WithoutTerminating(snapshot)
	}
}

// Snapshot returns the cluster and its pools as the planner would be given them, with no pods to place.
// Room that is held shows as stand-in pods, and nodes that are leaving, or that no pod may be moved to, are closed.
func (c *Cluster) Snapshot(ctx context.Context) (planner.Input, error) {
	if err := c.WaitForSync(ctx); err != nil {
		return planner.Input{}, err
	}
	l := c.Lock()
	defer l.Unlock()
	return l.snapshot(time.Now()).Input, nil
}

func (l Locked) snapshot(now time.Time) *Request {
	nodes := l.AllNodes(now)
	r := l.NewRequestWithLeaving(nodes)
	r.Pools = l.Pools(nodes, now)
	r.CloseUnsafeUnmanagedNodes()
	return r
}
