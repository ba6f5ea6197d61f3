package provisioning

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/drain"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// move says which pods are to leave which nodes, and plans room for them. It changes nothing.
type move struct {
	kube    *kube.Cluster
	state   *state.Cluster
	reason  karpv1.DisruptionReason
	sources map[state.NodeID]bool
	solver  Solver
	// static is set for a node of a static pool, which is replaced even if it has no pods.
	static bool
	// onto, if set, is the replacement that such a node has already.
	onto *karpv1.NodeClaim
	// withHeadroom has the sources' spare pods move too.
	withHeadroom bool
	// pending are further pods to be placed. If only is set, just those pods move, and the sources stay.
	pending, only []*corev1.Pod
}

// movePlan is where a move's pods would go.
type movePlan struct {
	request *state.Request
	plan    *planner.Plan
	// together has the workloads whose pods cannot move one by one, and how many must go at once.
	together map[workload.ID]int
}

func newMove(connection *kube.Cluster, cluster *state.Cluster, reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim, solver Solver) *move {
	m := &move{kube: connection, state: cluster, reason: reason, solver: solver, sources: map[state.NodeID]bool{}}
	for _, claim := range claims {
		m.sources[state.ClaimID(claim.Name)] = true
	}
	return m
}

// tryMove plans for all pods of the claims' nodes. The plan only shows that there is one, so it is made
// without the planning lock, and does not hold up those that are acted on.
func tryMove(ctx context.Context, connection *kube.Cluster, cluster *state.Cluster, reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) (*move, *movePlan, error) {
	if err := cluster.WaitForSync(ctx); err != nil {
		return nil, nil, err
	}
	m := newMove(connection, cluster, reason, claims, planner.Solve)
	if pool := connection.Cache.PoolOf(claims[0]); pool != nil && pool.Spec.Replicas != nil {
		m = newMove(connection, cluster, reason, claims[:1], staticSolver(connection.Cache, cluster, claims[0]))
		m.static = true
	}
	planned, err := m.plan(ctx)
	return m, planned, err
}

// CheckMove returns the error that Replacer.PlanWithout would. It needs only the right to read.
func CheckMove(ctx context.Context, connection *kube.Cluster, cluster *state.Cluster, reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) error {
	_, _, err := tryMove(ctx, connection, cluster, reason, claims)
	return err
}

// plan fails if a pod has nowhere to go, or if the drain would get stuck.
func (m *move) plan(ctx context.Context) (*movePlan, error) {
	view := m.kube.Workloads.View()
	request, drained := m.request(view)
	if len(request.Groups) == 0 && !m.static {
		return &movePlan{request: request, plan: &planner.Plan{}}, nil
	}
	if groups, narrowed := drain.KeepingZones(request.Input, drained); narrowed {
		inTheirZones := *request
		inTheirZones.Groups = groups
		if planned, err := m.solve(ctx, view, &inTheirZones, drained); err == nil {
			return planned, nil
		}
	}
	return m.solve(ctx, view, request, drained)
}

func (m *move) solve(ctx context.Context, view *workload.View, request *state.Request, drained []drain.Node) (*movePlan, error) {
	plan, err := solveWith(ctx, m.solver, request.Input)
	if err != nil {
		return nil, err
	}
	if len(plan.Unplaced) > 0 {
		first := plan.Unplaced[0]
		return nil, fmt.Errorf("pod %s/%s has nowhere to go: %s", first.Group.Pod.Namespace, first.Names[0], first.Reason)
	}
	together, err := drain.Verify(ctx, drain.Move{Input: request.Input, Plan: plan, Nodes: drained,
		Limit: func(pod *corev1.Pod) workload.Limit { return view.Limit(pod, workload.MotiveOf(m.reason)) }})
	if err != nil {
		return nil, err
	}
	return &movePlan{request: request, plan: plan, together: together}, nil
}

// request returns what is to be planned, and the nodes that the pods leave.
func (m *move) request(view *workload.View) (*state.Request, []drain.Node) {
	locked := m.state.Lock()
	defer locked.Unlock()
	nodes := locked.AllNodes(view.Now)
	pods := map[nodeless.Key][]*corev1.Pod{}
	var sources, staying []*state.Node
	var drained []drain.Node
	var sourceExpiry time.Time
	for _, n := range nodes {
		if !m.sources[n.ID] || m.sourcesStay() {
			staying = append(staying, n)
		}
		if !m.sources[n.ID] {
			continue
		}
		sources = append(sources, n)
		n.AssumeLeaving(view, m.needsRoom(view, n))
		for _, displaced := range n.Displaced {
			pods[displaced.Group] = append(pods[displaced.Group], displaced.Pod)
		}
		if n.Node != nil {
			drained = append(drained, m.drainOf(n))
		}
		if m.reason == provisioner.ReasonExpired {
			sourceExpiry, _ = provisioner.Expiry(n.Claim)
		}
	}
	for _, pod := range m.pending {
		key := m.state.Key(pod)
		pods[key] = append(pods[key], pod)
	}
	request := locked.NewRequest(nodes)
	request.Pools = locked.Pools(staying, view.Now)
	for i := range request.Cluster.Nodes {
		snapshot := &request.Cluster.Nodes[i]
		if claim := request.Nodes[snapshot.Node.Name].Claim; claim != nil && (m.goesNext(claim, sourceExpiry, view.Now) || m.replacesAnother(claim)) {
			snapshot.Closed = true
		}
	}
	request.CloseUnsafeUnmanagedNodes()
	request.AddGroups(pods)
	if m.withHeadroom {
		m.addSparePods(locked, request, sources)
	}
	return request, drained
}

// addSparePods adds the buffers' pods to a request that has the real ones already.
func (m *move) addSparePods(locked state.Locked, request *state.Request, sources []*state.Node) {
	buffers := locked.Headroom().Buffers
	locked.BindSparePods(request)
	for i := range request.Groups {
		request.Groups[i].Pod = headroom.Blind(request.Groups[i].Pod, buffers)
	}
	pods, byName := map[nodeless.Key][]*corev1.Pod{}, headroom.ByName(buffers)
	for _, n := range sources {
		for _, pod := range n.SparePods(byName) {
			key := m.state.Key(pod)
			pods[key] = append(pods[key], pod)
		}
	}
	request.AddGroups(pods)
}

// replacesAnother reports whether a claim was launched for another node of the source's static pool.
func (m *move) replacesAnother(claim *karpv1.NodeClaim) bool {
	return m.onto != nil && claim.UID != m.onto.UID && claim.Annotations[cluster.AnnotationMove] != "" &&
		claim.Labels[karpv1.LabelNodePool] == m.onto.Labels[karpv1.LabelNodePool]
}

func (m *move) sourcesStay() bool { return len(m.only) > 0 }

func (m *move) isChosen(pod *corev1.Pod) bool {
	return slices.ContainsFunc(m.only, func(other *corev1.Pod) bool { return other.UID == pod.UID })
}

// drainOf returns what is evicted from one of the sources.
func (m *move) drainOf(source *state.Node) drain.Node {
	if m.sourcesStay() {
		return drain.Part(source.Node, slices.DeleteFunc(slices.Clone(source.Pods), func(pod *corev1.Pod) bool { return !m.isChosen(pod) }))
	}
	return drain.Node{Node: source.Node, Pods: source.Pods}
}

// needsRoom returns the test for the pods that the move is for. Consolidation shows room for every
// pod. A node that has to go leaves out the pods that stay until its deadline, or that nothing replaces.
func (m *move) needsRoom(view *workload.View, source *state.Node) func(*corev1.Pod) bool {
	if m.sourcesStay() {
		return m.isChosen
	}
	if workload.MotiveOf(m.reason) == workload.Saving {
		return workload.Movable
	}
	grace, finite := source.Claim.Spec.TerminationGracePeriod.Get()
	if !finite || !provisioner.UsesGracePeriod(m.reason) {
		// The move waits until all of the pods may go.
		return view.HasSuccessor
	}
	return view.NeedsRoom(source.Pods, workload.Drain{Motive: workload.Renewal, Began: view.Now, Deadline: view.Now.Add(grace)})
}

// goesNext reports whether pods that moved to the claim's node would soon have to move again. If the source is
// replaced ahead of its expiry, that is true of the nodes that expire at about the same time.
func (m *move) goesNext(claim *karpv1.NodeClaim, sourceExpiry, now time.Time) bool {
	expiry, finite := provisioner.Expiry(claim)
	// A move that has only just begun may not show in the cache yet.
	isChosen := provisioner.Leaving(m.kube.Writer.NewestClaim(claim)) && !m.sources[state.ClaimID(claim.Name)]
	return isChosen || cluster.DueForReplacement(claim, m.kube.Cache.PoolOf(claim), now) || finite && !sourceExpiry.IsZero() && expiry.Sub(sourceExpiry) <= sourceExpiry.Sub(now)/2
}
