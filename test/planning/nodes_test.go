package planning

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

var (
	c6i = pools(pool("c6i", allowing(family, "c6i")))
	// xlarge nodes have room for 3920m.
	xlarge = pools(pool("xlarge", only("m6i.xlarge")))
)

func initContainer(cpu string, sidecar bool) podOption {
	return func(p *corev1.Pod) {
		c := corev1.Container{Resources: corev1.ResourceRequirements{Requests: quantities("cpu", cpu)}}
		if sidecar {
			c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
		p.Spec.InitContainers = append(p.Spec.InitContainers, c)
	}
}

func TestRequests(t *testing.T) {
	hugePages := pool("huge", allowing(family, "c6i"), editing(func(it *offering.InstanceType) {
		if it.Name == "c6i.2xlarge" {
			it.Allocatable["hugepages-2Mi"] = resource.MustParse("2Gi")
		}
	}))
	checkPlans(t, map[string]planCase{
		"two small nodes beat one large": {world: world{pools: c6i, pods: pods(replicas("big", 1, "3"), replicas("small", 1, "1"))},
			want: lines("c6i.xlarge: 1 big", "c6i.large: 1 small")},
		"at equal cost, fewer nodes": {world: world{pools: c6i, pods: pods(replicas("web", 2, "1500m"))}, want: lines("c6i.xlarge: 2 web")},
		"an init container counts alone": {world: world{pools: c6i, pods: pods(replicas("web", 1, "1", initContainer("3", false)))},
			want: lines("c6i.xlarge: 1 web")},
		"a sidecar adds up": {world: world{pools: c6i, pods: pods(replicas("web", 1, "1", initContainer("3", true)))},
			want: lines("c6i.2xlarge: 1 web")},
		"pod-level resources": {world: world{pools: c6i, pods: pods(replicas("web", 1, "1", func(p *corev1.Pod) {
			p.Spec.Resources = &corev1.ResourceRequirements{Requests: quantities("cpu", "5")}
		}))}, want: lines("c6i.2xlarge: 1 web")},
		"runtime overhead": {world: world{pools: c6i, pods: pods(replicas("web", 1, "1500m", func(p *corev1.Pod) {
			p.Spec.Overhead = quantities("cpu", "500m")
		}))}, want: lines("c6i.xlarge: 1 web")},
		"ephemeral storage": {world: world{pools: c6i, pods: pods(replicas("web", 2, "100m", requesting(corev1.ResourceEphemeralStorage, "10Gi")))},
			want: times(2, "c6i.large: 1 web")},
		"huge pages": {world: world{pools: pools(hugePages), pods: pods(replicas("db", 4, "100m", requesting("hugepages-2Mi", "1Gi")))},
			want: times(2, "c6i.2xlarge: 2 db")},
		"pod count": {world: world{pools: pools(pool("p", only("m6i.large"))), pods: pods(replicas("idle", 58, "0"))},
			want: times(2, "m6i.large: 29 idle")},
		"GPUs": {world: world{pools: pools(pool("p", allowing(family, "g5", "c6i"))), pods: pods(replicas("train", 2, "1", requesting(gpu, "1")))},
			want: times(2, "g5.xlarge: 1 train")},
		"a host port, once to a node": {world: world{pools: c6i, pods: pods(replicas("a", 1, "100m", hostPort("", 80)), replicas("b", 1, "100m", hostPort("10.0.0.1", 80)))},
			want: lines("c6i.large: 1 a", "c6i.large: 1 b")},
		"a host port on two addresses": {world: world{pools: c6i, pods: pods(replicas("a", 1, "100m", hostPort("10.0.0.2", 80)), replicas("b", 1, "100m", hostPort("10.0.0.1", 80)))},
			want: lines("c6i.large: 1 a, 1 b")},
		"two host ports": {world: world{pools: c6i, pods: pods(replicas("a", 1, "100m", hostPort("", 80)), replicas("b", 1, "100m", hostPort("", 443)))},
			want: lines("c6i.large: 1 a, 1 b")},
		"too large": {world: world{pools: xlarge, pods: pods(replicas("huge", 1, "5"), replicas("web", 1, "1"))},
			want: lines("unplaced: 1 huge", "m6i.xlarge: 1 web"), because: lines("NodePool xlarge", "needs 5 cpu", "m6i.xlarge, has 3920m")},
		"a request beyond any number": {world: world{pools: xlarge, pods: pods(replicas("huge", 3, "9e18", memory("8Ei")))},
			want: lines("unplaced: 3 huge")},
		"an unknown resource": {world: world{pools: xlarge, pods: pods(replicas("web", 1, "1", requesting("example.com/dongle", "1")))},
			want: lines("unplaced: 1 web"), because: lines("example.com/dongle, and no instance type")},
	})
}

func TestNodeLabelsAndTaints(t *testing.T) {
	both := pools(pool("p", allowing(family, "c6i", "c6g")))
	teams := pools(pool("p", only("c6i.large"), allowing("team", "red", "blue")))
	shard := pools(pool("p", only("c6i.large"), requiring(karpv1.Requirement{Key: "shard", Operator: corev1.NodeSelectorOpExists})))
	dedicated := pools(pool("p", only("c6i.large"), tainted("dedicated", corev1.TaintEffectNoSchedule)))
	starting := pool("p", only("c6i.large"))
	starting.NodePool.Spec.Template.Spec.StartupTaints = []corev1.Taint{{Key: "cni", Effect: corev1.TaintEffectNoExecute}}
	web := func(options ...podOption) [][]*corev1.Pod { return pods(replicas("web", 1, "1500m", options...)) }
	checkPlans(t, map[string]planCase{
		"a selector": {world: world{pools: both, pods: web(selecting(arch, "amd64"))}, want: lines("c6i.large: 1 web")},
		"an alias":   {world: world{pools: both, pods: web(selecting("beta.kubernetes.io/arch", "amd64"))}, want: lines("c6i.large: 1 web")},
		"an alias in a pool": {world: world{pools: pools(pool("p", only("c6i.large"), allowing(corev1.LabelFailureDomainBetaZone, zoneC))), pods: web()},
			show: lines(zone), want: lines("us-east-1c: 1 web")},
		"the cheapest of several terms": {world: world{pools: both, pods: web(onAnyOf(
			nodeTerm(family, corev1.NodeSelectorOpIn, "nothing"), nodeTerm(instanceType, corev1.NodeSelectorOpIn, "c6i.4xlarge"),
			nodeTerm(instanceType, corev1.NodeSelectorOpIn, "c6i.xlarge")))}, want: lines("c6i.xlarge: 1 web")},
		"Gt": {world: world{pools: c6i, pods: web(onAnyOf(nodeTerm(awsv1.LabelInstanceCPU, corev1.NodeSelectorOpGt, "4")))},
			want: lines("c6i.2xlarge: 1 web")},
		"NotIn": {world: world{pools: c6i, pods: web(onAnyOf(nodeTerm(zone, corev1.NodeSelectorOpNotIn, zoneA, zoneB)))},
			show: lines(zone), want: lines("us-east-1c: 1 web")},
		"DoesNotExist": {world: world{pools: c6i, pods: web(onAnyOf(nodeTerm(karpv1.LabelNodePool, corev1.NodeSelectorOpDoesNotExist)))},
			want: lines("unplaced: 1 web"), because: lines("karpenter.sh/nodepool DoesNotExist")},
		"a pod tied to a node by name": {world: world{pools: c6i, pods: web(onAnyOf(corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{"gone"}}}}))}, want: lines("unplaced: 1 web"), because: lines("by name")},
		"custom labels from requirements": {world: world{pools: teams, pods: pods(replicas("a", 1, "100m", selecting("team", "red")),
			replicas("b", 1, "100m", selecting("team", "blue")))}, show: lines("team"), want: lines("red: 1 a", "blue: 1 b")},
		"any value of a label that exists": {world: world{pools: shard, pods: web(selecting("shard", "eu-7"))}, show: lines("shard"), want: lines("eu-7: 1 web")},
		"a value that the pool lacks": {world: world{pools: teams, pods: web(selecting("team", "green"))},
			want: lines("unplaced: 1 web"), because: lines("NodeAffinity", "team In [green]", "offers blue, red")},
		"a label that no pool sets": {world: world{pools: c6i, pods: web(selecting("team", "red"))},
			want: lines("unplaced: 1 web"), because: lines("sets no such label")},
		"a taint": {world: world{pools: dedicated, pods: pods(replicas("in", 1, "100m", tolerating("dedicated")), replicas("out", 1, "100m"))},
			want: lines("c6i.large: 1 in", "unplaced: 1 out"), because: lines("does not tolerate its taint dedicated:NoSchedule")},
		"the pool that the pod selects is named, among many": {world: world{pods: web(selecting(karpv1.LabelNodePool, "z")),
			pools: pools(pool("a"), pool("b"), pool("c"), pool("d"), pool("e"), pool("z", tainted("dedicated", corev1.TaintEffectNoSchedule)))},
			want: lines("unplaced: 1 web"), because: lines("NodePool z: the pod does not tolerate")},
		"a startup taint needs no toleration": {world: world{pools: pools(starting), pods: web()}, want: lines("c6i.large: 1 web")},
	})
}

func TestDaemonSets(t *testing.T) {
	checkPlans(t, map[string]planCase{
		"count a pod-level limit as their request": {world: world{pools: c6i, pods: pods(replicas("web", 1, "1500m")),
			daemons: daemons(daemonSet("logs", "0", func(p *corev1.Pod) {
				p.Spec.Containers[0].Resources.Requests, p.Spec.Resources = nil, &corev1.ResourceRequirements{Limits: quantities("cpu", "500m")}
			}))},
			want: lines("c6i.xlarge: 1 web")},
		"take their room": {world: world{pools: c6i, daemons: daemons(daemonSet("logs", "500m")), pods: pods(replicas("web", 1, "1500m"))},
			want: lines("c6i.xlarge: 1 web")},
		"only where they select": {world: world{pools: pools(pool("p", allowing(family, "c6i", "c6g"))),
			daemons: daemons(daemonSet("logs", "500m", selecting(arch, "arm64"))), pods: pods(replicas("web", 1, "1500m"))}, want: lines("c6i.large: 1 web")},
		"only in their zone": {world: world{pools: c6i, daemons: daemons(daemonSet("logs", "500m", onAnyOf(nodeTerm(zone, corev1.NodeSelectorOpIn, zoneA, zoneC)))),
			pods: pods(replicas("web", 1, "1500m"))}, show: lines(instanceType, zone), want: lines("c6i.large us-east-1b: 1 web")},
		"only where they tolerate": {world: world{pools: pools(pool("p", allowing(family, "c6i"), tainted("dedicated", corev1.TaintEffectNoSchedule))),
			daemons: daemons(daemonSet("logs", "500m")), pods: pods(replicas("web", 1, "1500m", tolerating("dedicated")))}, want: lines("c6i.large: 1 web")},
		"keep their ports": {world: world{pools: c6i, daemons: daemons(daemonSet("proxy", "10m", hostPort("", 80))),
			pods: pods(replicas("web", 1, "1", hostPort("", 80)))}, want: lines("unplaced: 1 web"), because: lines("DaemonSet")},
		"meet an affinity": {world: world{pools: c6i, daemons: daemons(daemonSet("agent", "10m", selecting(zone, zoneC))),
			pods: pods(replicas("web", 1, "1", near(ofApp("agent", hostname))))}, show: lines(zone), want: lines("us-east-1c: 1 web")},
	})
}

func TestNodesThatExist(t *testing.T) {
	changed := func(n cluster.Node, change func(*cluster.Node)) []cluster.Node { change(&n); return nodes(n) }
	busy := func() cluster.Node { return node("old", "m6i.xlarge", zoneA, replicas("running", 1, "1")) }
	three := pods(replicas("web", 3, "1"))
	checkPlans(t, map[string]planCase{
		"come before new ones": {world: world{pools: xlarge, nodes: nodes(busy()), pods: three}, want: lines("old: 2 web", "m6i.xlarge: 1 web")},
		"need no pool":         {world: world{nodes: nodes(busy()), pods: three}, want: lines("old: 2 web", "unplaced: 1 web"), because: lines("no NodePool")},
		"the fullest first": {world: world{nodes: nodes(node("empty", "m6i.xlarge", zoneA), busy()), pods: three},
			want: lines("old: 2 web", "empty: 1 web")},
		"a closed one takes nothing": {world: world{pools: xlarge, nodes: changed(busy(), func(n *cluster.Node) { n.Closed = true }), pods: three},
			want: lines("m6i.xlarge: 3 web")},
		"a cordoned one takes nothing": {world: world{pools: xlarge, nodes: changed(busy(), func(n *cluster.Node) { n.Node.Spec.Unschedulable = true }), pods: three},
			want: lines("m6i.xlarge: 3 web")},
		"one on its way keeps room for DaemonSets": {world: world{pools: []planner.Pool{}, daemons: daemons(daemonSet("logs", "1")),
			nodes: changed(busy(), func(n *cluster.Node) { n.AwaitsDaemons = true }), pods: three}, want: lines("old: 1 web", "unplaced: 2 web")},
		"their ports are taken": {world: world{pools: xlarge, nodes: nodes(node("old", "m6i.xlarge", zoneA, replicas("proxy", 1, "0", hostPort("", 80)))),
			pods: pods(replicas("web", 1, "1", hostPort("", 80)))}, want: lines("m6i.xlarge: 1 web")},
		"a pod with a selector keeps the only node that suits it": {world: world{nodes: nodes(node("a", "m6i.large", zoneA), node("b", "m6i.large", zoneB)),
			pods: pods(replicas("any", 1, "1600m"), replicas("zonal", 1, "1500m", selecting(zone, zoneA)))}, want: lines("a: 1 zonal", "b: 1 any")},
	})
}
