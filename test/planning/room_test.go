package planning

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/room"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// roomRules lets the replicas of an app go one at a time, and keeps the pods that have the label "protected".
type roomRules struct{ nodes []cluster.Node }

func (roomRules) Key(pod *corev1.Pod) nodeless.Key     { return nodeless.KeyOf(pod) }
func (roomRules) AsJudged(pod *corev1.Pod) *corev1.Pod { return cluster.Recreated(pod) }

func (roomRules) Schedules(pod *corev1.Pod) bool { return pod.Labels["scheduler"] == "" }

func (roomRules) Limit(pod *corev1.Pod) workload.Limit {
	return workload.Limit{Scope: workload.ID(pod.Labels["app"]), AtOnce: 1}
}

func (r roomRules) Obstacle(claim *karpv1.NodeClaim, only ...*corev1.Pod) error {
	if len(only) == 0 {
		only = r.nodes[slices.IndexFunc(r.nodes, func(n cluster.Node) bool { return n.Node.Name == claim.Name })].Pods
	}
	if i := slices.IndexFunc(only, func(pod *corev1.Pod) bool { return pod.Labels["protected"] != "" }); i >= 0 {
		return errors.New(only[i].Name + " is protected")
	}
	return nil
}

// daemonPodFor returns the pending pod that the DaemonSet's controller makes for a node.
func daemonPodFor(set *appsv1.DaemonSet, node string) []*corev1.Pod {
	pod := cluster.DaemonPod(set)
	pod.Name, pod.UID = set.Name+"-"+node, types.UID(set.Name+"-"+node)
	onAnyOf(corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}}})(pod)
	return []*corev1.Pod{pod}
}

// makeRoom has a line for each need of the world's pods. All nodes belong to the first pool, and count against its limits.
func (w world) makeRoom(t *testing.T) (lines []string) {
	t.Helper()
	in := room.Input{Input: w.input(t), Waiting: slices.Concat(w.pods...), Pending: slices.Concat(w.pods...),
		Claims: map[string]*karpv1.NodeClaim{}, Rules: roomRules{w.nodes}}
	in.Groups, in.Pools = nil, slices.Clone(in.Pools)
	poolName := in.Pools[0].NodePool.Name
	for _, n := range w.nodes {
		claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: n.Node.Name, Labels: map[string]string{karpv1.LabelNodePool: poolName}}}
		claim.Status.Capacity, in.Claims[claim.Name] = n.Node.Status.Capacity, claim
		planner.Charge(in.Pools, poolName, claim.Status.Capacity, 1)
	}
	search, err := room.Find(t.Context(), in)
	must(t, err)
	for _, need := range search.Needs {
		assignment, err := search.Decide(t.Context(), need)
		if err != nil {
			lines = append(lines, fmt.Sprintf("blocked %s: %v", need, err))
			continue
		}
		lines = append(lines, fmt.Sprintf("for %d: %s", len(assignment.For), assignment))
	}
	return lines
}

func TestMakingRoom(t *testing.T) {
	var (
		sizes     = only("m6i.large", "m6i.xlarge", "m6i.2xlarge")
		general   = pools(pool("general", sizes))
		protected = labelled("protected", "yes")
		agent     = daemonSet("agent", "500m")
		follows   = near(ofApp("cache", hostname))
		ending    = func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }
	)
	ofReplicaSet := func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: workload.KindReplicaSet, Name: pod.Labels["app"], Controller: new(true)}}
	}
	small := func(name string, running ...[]*corev1.Pod) cluster.Node {
		return node(name, "m6i.large", zoneA, running...)
	}
	withAgent := func(set *appsv1.DaemonSet, all []planner.Pool, full cluster.Node, others ...cluster.Node) world {
		return world{pools: all, nodes: append(others, full), daemons: daemons(set), pods: pods(daemonPodFor(set, full.Node.Name))}
	}
	// The pod asks for its new size, and the first of the node's pods is the one that waits.
	resizing := func(all []planner.Pool, full cluster.Node) world {
		return world{pools: all, nodes: nodes(full), pods: pods(full.Pods[:1])}
	}
	// Each node has one pod of 1 CPU, and can hold no second.
	atLimit := func(cpus string, count int, waiting []*corev1.Pod, options ...podOption) world {
		w := world{pools: pools(pool("general", sizes, limits("cpu", cpus))), pods: pods(waiting)}
		for i := range count {
			w.nodes = append(w.nodes, small(fmt.Sprint("n", i), replicas(fmt.Sprint("web", i), 1, "1", options...)))
		}
		return w
	}
	withSlot := small("a", replicas("cache", 1, "1"))
	withSlot.Pods = append(withSlot.Pods, replicas("worker", 1, "900m", follows)...)

	for name, c := range map[string]struct {
		world world
		// want has a part of each line.
		want []string
	}{
		"a DaemonSet gets a larger node": {
			withAgent(agent, general, small("a", replicas("web", 1, "1800m"))),
			[]string{"for 1: replacing node a by a new m6i.xlarge"}},
		"a DaemonSet displaces the smallest pod that is enough": {
			withAgent(agent, general, small("a", replicas("large", 1, "1100m"), replicas("medium", 1, "500m"), replicas("tiny", 2, "100m"))),
			[]string{"for 1: moving pod default/medium-0 to a new m6i.large"}},
		"and not one that outranks it, while others will do": {
			withAgent(agent, general, small("a", replicas("vital", 2, "700m", priority(9)), replicas("tiny", 2, "200m"))),
			[]string{"for 1: moving pods default/tiny-0, default/tiny-1 to"}},
		"a replica goes rather than a smaller pod that has no other": {
			withAgent(agent, general, small("a", replicas("single", 1, "500m"), replicas("web", 2, "700m", ofReplicaSet))),
			[]string{"for 1: moving pod default/web-0"}},
		"a displaced pod takes free room": {
			withAgent(agent, general, small("a", replicas("web", 2, "900m")), small("b", replicas("other", 1, "100m"))),
			[]string{"for 1: moving pod default/web-0 to other nodes"}},
		"but not on a node that lacks room itself": {
			world{pools: general, daemons: daemons(agent), pods: pods(daemonPodFor(agent, "a"), daemonPodFor(agent, "b")),
				nodes: nodes(small("a", replicas("x", 1, "1400m"), replicas("tiny", 1, "200m")), small("b", replicas("y", 1, "1400m"), replicas("wee", 1, "200m")))},
			[]string{"moving pod default/tiny-0 to a new", "moving pod default/wee-0 to a new"}},
		"a protected pod stays while its neighbour goes": {
			withAgent(agent, general, small("a", replicas("job", 1, "500m", protected), replicas("web", 1, "1300m"))),
			[]string{"for 1: moving pod default/web-0"}},
		"a protected pod that is in the way blocks": {
			withAgent(agent, general, small("a", replicas("job", 1, "1800m", protected))),
			[]string{"blocked on node a, which lacks 370m cpu: job-0 is protected"}},
		"a pod with nowhere to go is passed over": {
			withAgent(agent, general, small("a", replicas("stuck", 1, "500m", selecting("disk", "rare")), replicas("web", 1, "1300m"))),
			[]string{"for 1: moving pod default/web-0"}},
		"a DaemonSet that fits on no type moves nothing, although the pods could leave the pool": {
			withAgent(daemonSet("agent", "50", selecting(family, "m6i")), pools(pool("general", sizes), pool("other", only("c6i.large"))), small("a", replicas("web", 2, "900m"))),
			[]string{"no new node would hold pod default/agent-a"}},
		"a DaemonSet whose port is taken lacks no room": {
			withAgent(daemonSet("agent", "500m", hostPort("", 80)), general, small("a", replicas("web", 1, "1800m", hostPort("", 80)))), nil},
		"a terminating pod is about to free the room": {
			withAgent(agent, general, small("a", replicas("old", 1, "900m", ending), replicas("web", 1, "900m"))), nil},
		"no larger node within the limits": {
			withAgent(agent, pools(pool("general", sizes, limits("cpu", "2"))), small("a", replicas("web", 1, "1800m"))),
			[]string{"the node cannot be replaced: pod default/web-0 has nowhere to go"}},

		"followers move with their cache to a node that holds them all": {
			world{pools: general, nodes: nodes(small("a", replicas("cache", 1, "500m"), replicas("worker", 5, "1", follows)[:1])), pods: pods(replicas("worker", 5, "1", follows)[1:])},
			[]string{"for 4: replacing node a by a new m6i.2xlarge"}},
		"the cache does not go to free room that is too small for them": {
			world{pools: general, nodes: nodes(small("a", replicas("cache", 1, "500m")), small("b", replicas("web", 1, "100m"))), pods: pods(replicas("worker", 2, "1500m", follows))},
			[]string{"for 2: replacing node a by a new m6i.xlarge"}},
		"a bystander goes rather than the cache": {
			world{pools: general, nodes: nodes(small("a", replicas("cache", 1, "900m"), replicas("web", 1, "1"))), pods: pods(replicas("worker", 1, "900m", follows))},
			[]string{"for 1: moving pod default/web-0"}},
		"as many followers as the largest type holds": {
			world{pools: general, nodes: nodes(small("a", replicas("cache", 1, "1"))), pods: pods(replicas("worker", 20, "1", follows))},
			[]string{"for 6: replacing node a by a new m6i.2xlarge"}},
		"and no move for the rest": {
			world{pools: general, nodes: nodes(node("a", "m6i.2xlarge", zoneA, replicas("cache", 1, "1"), replicas("worker", 20, "1", follows)[:6])), pods: pods(replicas("worker", 20, "1", follows)[6:])},
			[]string{"blocked on node a"}},
		"followers that have a slot need nothing": {
			world{pools: general, nodes: nodes(withSlot), pods: pods(replicas("worker", 1, "900m", follows))}, nil},
		"nor do those whose cache does not exist": {
			world{pools: general, nodes: nodes(small("a", replicas("web", 1, "1800m"))), pods: pods(replicas("worker", 1, "1", follows))}, nil},
		"a pod that names its node": {
			world{pools: general, nodes: nodes(small("a", replicas("web", 2, "900m"))), pods: pods(replicas("tool", 1, "500m", selecting(hostname, "a")))},
			[]string{"for 1: moving pod default/web-0"}},
		"a pod that a node can be bought for": {
			world{pools: general, nodes: nodes(small("a", replicas("web", 2, "900m"))), pods: pods(replicas("tool", 1, "1", priority(9), onAnyOf(nodeTerm(zone, corev1.NodeSelectorOpIn, zoneA))))}, nil},

		"a resize displaces a neighbour": {
			resizing(general, small("a", replicas("db", 1, "1500m"), replicas("web", 1, "900m"))),
			[]string{"for 1: moving pod default/web-0 to a new m6i.large"}},
		"and never evicts the pod itself": {
			resizing(general, small("a", replicas("db", 1, "1500m"), replicas("job", 1, "900m", protected))),
			[]string{"job-0 is protected; and a larger node would not help"}},

		"an important pod has as few nodes replaced as it takes": {
			atLimit("16", 8, replicas("big", 1, "4", priority(9))),
			[]string{"for 1: replacing nodes n0, n1, n2 and 3 more by a new m6i."}},
		"a pod that outranks none waits its turn": {atLimit("16", 8, replicas("big", 1, "4")), nil},
		"a pod that fits on no type":              {atLimit("16", 8, replicas("big", 1, "40", priority(9))), nil},
		"pods that would not fit afresh stay": {
			atLimit("8", 4, replicas("big", 1, "4", priority(9))),
			[]string{"blocked in NodePool general, which is at its limits: the pods of 4 nodes and the waiting pod would not fit"}},
		"a queue of less important pods keeps off the held room": {
			atLimit("12", 6, slices.Concat(replicas("big", 1, "4", priority(9)), replicas("queued", 9, "1"))),
			[]string{"for 1: replacing nodes"}},
		"but not if another scheduler binds them": {
			atLimit("12", 6, slices.Concat(replicas("big", 1, "4", priority(9)), replicas("queued", 9, "1", labelled("scheduler", "stock")))),
			[]string{"pod default/queued-0 is pending too"}},
		"a second important pod would displace the moved ones": {
			atLimit("12", 6, slices.Concat(replicas("big", 1, "4", priority(9)), replicas("second", 1, "3", priority(9)))),
			[]string{"is pending too", "is pending too"}},
		"protected pods keep a full pool as it is": {
			atLimit("16", 8, replicas("big", 1, "4", priority(9)), protected),
			[]string{"none of its nodes can be replaced: web0-0 is protected"}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := c.world.makeRoom(t); !slices.EqualFunc(got, c.want, strings.Contains) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
