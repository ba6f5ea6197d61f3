package planning

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// Whatever Fleet picks from what it is offered, the unoptimised scheduler binds the whole plan.
func TestEveryPlanBinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawStatefulWorld(t)
		w.replay(t, w.solve(t), func(choices int) int { return rapid.IntRange(0, choices-1).Draw(t, "Fleet's pick") })
	})
}

// Once the plan is carried out, a pod that it left out fits on no node, and on none that a pool
// could freely add. A pod that spreads is judged beside empty nodes in the domains that it could be bought one in.
// Under limits or a spread over hosts that may take a second round, so there it must hold of a round
// that places nothing.
func TestNoPodIsLeftOutNeedlessly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawStatefulWorld(t)
		// Only the filters know what a DaemonSet adds to a zone.
		w.daemons = slices.DeleteFunc(w.daemons, func(set *appsv1.DaemonSet) bool { return set.Spec.Template.Labels["app"] == "app0" })
		r := w.solve(t)
		limited := slices.ContainsFunc(w.pools, func(p planner.Pool) bool { return p.NodePool.Spec.Limits != nil })
		if len(r.Unplaced) == 0 || len(r.Nodes)+len(r.Existing) > 0 && (limited || slices.ContainsFunc(slices.Concat(w.pods...), spreadsOverHosts)) {
			return
		}
		after := w.replay(t, r, func(int) int { return 0 })
		candidates, free := w.candidates()
		for _, u := range r.Unplaced {
			pod := w.pod(u.Group, u.Names[0])
			nodes := slices.Concat(after, w.emptyDomains(pod, candidates))
			o := newOracle(t, w, nodes)
			fails := func(n cluster.Node) {
				if !n.Closed && o.objection(pod, n.Node.Name) == "" {
					t.Fatalf("%s fits on %s, yet is left out of %q: %s", pod.Name, n.Node.Name, describe(r.Plan, instanceType, zone), u.Reason)
				}
			}
			for _, n := range after {
				fails(n)
			}
			for _, n := range free {
				o.with(n, func() { fails(n) })
			}
		}
	})
}

// candidates returns a node for each domain in which each pool could launch, and those of them that can be bought at will.
func (w world) candidates() (all, free []cluster.Node) {
	for _, p := range w.pools {
		spec := p.NodePool.Spec
		unbounded := spec.Limits == nil && !slices.ContainsFunc(spec.Template.Spec.Requirements, func(r karpv1.Requirement) bool { return r.MinValues != nil })
		racks := []map[string]string{nil}
		if slices.ContainsFunc(spec.Template.Spec.Requirements, func(r karpv1.Requirement) bool { return r.Key == "rack" }) {
			racks = []map[string]string{{"rack": "1"}, {"rack": "2"}}
		}
		for _, name := range lines("r6i.2xlarge", "m6g.xlarge") {
			it := typeNamed(p.InstanceTypes, name)
			for _, o := range it.Offerings {
				for _, labels := range racks {
					n := w.launched(fmt.Sprint("more-", len(all)), p.NodePool, labels, fleetChoice{it, o})
					if !requirement.Matches(spec.Template.Spec.Requirements, n.Node.Labels) {
						continue
					}
					if all = append(all, n); unbounded && o.Unavailable == "" {
						free = append(free, n)
					}
				}
			}
		}
	}
	return all, free
}

// emptyDomains returns empty copies of the candidates that the planner may count for the pod's spread: those
// in its volume's zone, or else all.
func (w world) emptyDomains(pod *corev1.Pod, candidates []cluster.Node) (empty []cluster.Node) {
	if pod.Spec.TopologySpreadConstraints == nil {
		return nil
	}
	var pinned string
	for _, volume := range w.objects.Volumes {
		if volume.Name == "data-"+pod.Name {
			pinned = volume.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values[0]
		}
	}
	for _, n := range candidates {
		if pinned == "" || n.Node.Labels[zone] == pinned {
			copied := n.Node.DeepCopy()
			copied.Name = "empty-" + copied.Name
			copied.Labels[hostname] = copied.Name
			empty = append(empty, cluster.Node{Node: copied})
		}
	}
	return empty
}

// The filters give the same answer in whichever order they are shown a plan's nodes.
func TestOrderOfVerifiedNodesChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawStatefulWorld(t)
		r := w.solve(t)
		if len(r.Nodes) == 0 {
			return
		}
		// With the first assignment last, some are refused.
		assignments := slices.Concat(r.assignments[1:], r.assignments[:1])
		want, err := r.Filters.Verify(t.Context(), r.nodes, assignments)
		must(t, err)
		shuffled := rapid.Permutation(r.nodes).Draw(t, "nodes")
		for i := range assignments {
			target := r.nodes[assignments[i].Node].Node
			assignments[i].Node = slices.IndexFunc(shuffled, func(n cluster.Node) bool { return n.Node == target })
		}
		got, err := r.Filters.Verify(t.Context(), shuffled, assignments)
		if must(t, err); !slices.Equal(got, want) {
			t.Fatalf("one order of the nodes gives the refusals %v, and another %v", want, got)
		}
	})
}

func TestOrderOfInputChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawStatefulWorld(t)
		shuffled := w
		shuffled.pools, shuffled.nodes = rapid.Permutation(w.pools).Draw(t, "pools"), rapid.Permutation(w.nodes).Draw(t, "nodes")
		shuffled.pods = pods(slices.Concat(w.pods...))
		slices.Reverse(shuffled.pods[0])
		if first, second := spellOut(w.solve(t).Plan), spellOut(shuffled.solve(t).Plan); !slices.Equal(first, second) {
			t.Fatalf("one order gives\n%q\nand another\n%q", first, second)
		}
	})
}

func spellOut(plan *planner.Plan) []string {
	text := describe(plan, karpv1.LabelNodePool, instanceType, zone, capacityType)
	for _, n := range plan.Nodes {
		text = append(text, fmt.Sprint(n.InstanceTypes, n.Zones, n.Labels, n.Pods[0].Names))
	}
	return text
}

// The filters' short cuts give the oracle's answer for assignments made at random. They are stricter in
// one way only: under a spread over hosts, they count an empty host that could be bought.
func TestFiltersAgreeWithTheScheduler(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawStatefulWorld(t)
		w.nodes = append(w.nodes, node("spare", "m6i.2xlarge", zoneA), node("extra", "m6i.2xlarge", zoneB))
		in := w.input(t)
		var assignments []planner.Assignment
		for range rapid.IntRange(1, 6).Draw(t, "runs") {
			pod := oneOf(t, "group", in.Groups...).Pod
			for range rapid.IntRange(1, 5).Draw(t, "moves") {
				assignments = append(assignments, planner.Assignment{Pod: pod, Node: rapid.IntRange(0, len(w.nodes)-1).Draw(t, "node"), Count: rapid.IntRange(1, 3).Draw(t, "count")})
			}
		}
		refusals, err := in.Filters.Verify(t.Context(), w.nodes, assignments)
		must(t, err)
		refused := map[int]planner.Refusal{}
		for _, r := range refusals {
			refused[r.Assignment] = r
		}
		o := newOracle(t, w, w.nodes)
		for n, assignment := range assignments {
			target := w.nodes[assignment.Node].Node.Name
			for range assignment.Count - refused[n].Count {
				if objection := o.objection(assignment.Pod, target); objection != "" {
					t.Fatalf("move %d: the filters let %s on %s, and the scheduler does not: %s", n, assignment.Pod.Name, target, objection)
				}
				o.bind(assignment.Pod, target)
			}
			if refused[n].Count > 0 && !spreadsOverHosts(assignment.Pod) && o.objection(assignment.Pod, target) == "" {
				t.Fatalf("move %d: the scheduler lets %s on %s, and the filters do not: %s", n, assignment.Pod.Name, target, refused[n].Reason)
			}
		}
	})
}

func spreadsOverHosts(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.TopologyKey == hostname })
}

// Up to six pods with constraints on nodes and hosts get the very cheapest plan.
func TestTinyPlansAreTheCheapest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := world{pools: pools(pool("p", fewTypes, allowing(family, "c6i", "r6i", "m6g")))}
		if rapid.Bool().Draw(t, "DaemonSet") {
			w.daemons = daemons(daemonSet("logs", "300m", oneOf(t, "daemon", selecting(arch, "arm64"), memory("1Gi"))))
		}
		for n := range rapid.IntRange(1, 3).Draw(t, "apps") {
			app := fmt.Sprint("app", n)
			w.pods = append(w.pods, replicas(app, rapid.IntRange(1, 2).Draw(t, "replicas"), drawCPU(t), drawMemory(t),
				oneOf(t, "constraint", nothing, selecting(arch, "amd64"), selecting(zone, zoneB), hostPort("", 80),
					apart(ofApp(app, hostname)), apart(ofApp("app0", hostname)))))
		}
		r := w.solve(t)
		if least := w.bruteForce(t); len(r.Unplaced) > 0 || math.Abs(r.HourlyCost()-least) > 1e-9 {
			t.Fatalf("the plan %q costs %v, and the cheapest %v", describe(r.Plan, instanceType), r.HourlyCost(), least)
		}
	})
}

// bruteForce tries every way to divide the pods among nodes, and every offering for each node.
func (w world) bruteForce(t tester) float64 {
	all := slices.Concat(w.pods...)
	alone := slices.Repeat([]float64{math.Inf(1)}, 1<<len(all))
	var hosts []cluster.Node
	var prices []float64
	for _, it := range w.pools[0].InstanceTypes {
		if it.Labels[family] != "g5" {
			o := it.Offerings[slices.IndexFunc(it.Offerings, func(o offering.Offering) bool { return o.Zone == zoneB && o.CapacityType == offering.OnDemand })]
			hosts, prices = append(hosts, w.launched(it.Name, w.pools[0].NodePool, nil, fleetChoice{&it, o})), append(prices, o.Price)
		}
	}
	o := newOracle(t, w, hosts)
	var grow func(existing, subset, next int)
	grow = func(existing, subset, next int) {
		alone[subset] = min(alone[subset], prices[existing])
		for i := next; i < len(all); i++ {
			if name := hosts[existing].Node.Name; o.objection(all[i], name) == "" {
				o.bind(all[i], name)
				grow(existing, subset|1<<i, i+1)
				o.pods = o.pods[:len(o.pods)-1]
			}
		}
	}
	for existing := range hosts {
		grow(existing, 0, 0)
	}
	for subset := range alone {
		for part := (subset - 1) & subset; part > 0; part = (part - 1) & subset {
			alone[subset] = min(alone[subset], alone[part]+alone[subset&^part])
		}
	}
	return alone[len(alone)-1]
}

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return choices[rapid.IntRange(0, len(choices)-1).Draw(t, label)]
}

func nothing(*corev1.Pod) {}

var typeNames = lines("c6i.large", "c6i.xlarge", "c6i.2xlarge", "r6i.large", "r6i.2xlarge", "m6g.large", "m6g.xlarge", "g5.xlarge")

func fewTypes(p *planner.Pool) {
	p.InstanceTypes = slices.DeleteFunc(slices.Clone(p.InstanceTypes), func(it offering.InstanceType) bool { return !slices.Contains(typeNames, it.Name) })
}

func drawCPU(t *rapid.T) string { return oneOf(t, "cpu", "100m", "500m", "900m", "1500m", "3") }

func drawMemory(t *rapid.T) podOption {
	return memory(oneOf(t, "memory", "128Mi", "1Gi", "3Gi", "10Gi"))
}

func drawOwner(t *rapid.T) podOption {
	return oneOf(t, "owner", nothing, ownedBy("ReplicaSet"), ownedBy("ReplicaSet"), ownedBy("StatefulSet"))
}

func drawZone(t *rapid.T) string { return oneOf(t, "zone", zoneA, zoneB, zoneC) }

func drawWorld(t *rapid.T) world {
	s := newStorage()
	s.Namespaces = []*corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "default"}},
		{ObjectMeta: metav1.ObjectMeta{Name: "other", Labels: map[string]string{"tier": "data"}}}}
	var w world
	for n := range rapid.IntRange(1, 3).Draw(t, "pools") {
		options := []poolOption{fewTypes}
		for range rapid.IntRange(0, 3).Draw(t, "pool options") {
			options = append(options, drawPoolOption(t))
		}
		w.pools = append(w.pools, pool(fmt.Sprint("pool", n), options...))
	}
	for n := range rapid.IntRange(0, 2).Draw(t, "DaemonSets") {
		w.daemons = append(w.daemons, daemonSet(fmt.Sprint("daemon", n), "200m", oneOf(t, "daemon option", nothing, tolerating(""),
			selecting(arch, "arm64"), selecting(zone, zoneA), hostPort("", 80), labelled("app", "app0"))))
	}
	for n := range rapid.IntRange(0, 3).Draw(t, "nodes") {
		old := node(fmt.Sprint("old", n), oneOf(t, "type", typeNames...), drawZone(t))
		for range rapid.IntRange(0, 2).Draw(t, "running pods") {
			old.Pods = append(old.Pods, boundTo(old.Node.Name, replicas(drawApp(t), 1, "100m", drawPodOption(t), drawOwner(t))[0]))
		}
		oneOf(t, "node state", func() {}, func() { old.Closed = true }, func() { old.AwaitsDaemons = true }, func() { old.Node.Labels["rack"] = "1" },
			func() {
				old.Node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
			})()
		w.nodes = append(w.nodes, old)
	}
	for n := range rapid.IntRange(1, 5).Draw(t, "apps") {
		options := []podOption{drawMemory(t), labelled("half", fmt.Sprint(n%2)), drawOwner(t)}
		for range rapid.IntRange(0, 3).Draw(t, "pod options") {
			options = append(options, drawPodOption(t))
		}
		app := replicas(fmt.Sprint("app", n), rapid.IntRange(1, 8).Draw(t, "replicas"), drawCPU(t), options...)
		if app[0].Namespace == "default" && rapid.IntRange(0, 7).Draw(t, "volumes") == 7 {
			s.each(oneOf(t, "volume's zone", "", zoneA, zoneB), app)
		}
		w.pods = append(w.pods, app)
	}
	w.objects = s.Objects
	w.options = planner.Options{IgnorePreferences: rapid.IntRange(0, 5).Draw(t, "ignore") == 5, RelaxMinValues: rapid.Bool().Draw(t, "relax")}
	return w
}

// drawStatefulWorld adds to most worlds a StatefulSet that is restarting: its pods have ordinals, some
// still run, and their volumes hold them in different zones.
func drawStatefulWorld(t *rapid.T) world {
	w := drawWorld(t)
	if rapid.IntRange(0, 3).Draw(t, "stateless") == 3 {
		return w
	}
	w.pods = w.pods[:rapid.IntRange(0, len(w.pods)).Draw(t, "other apps")]
	options := []podOption{ownedBy("StatefulSet"), labelled("half", "0"), oneOf(t, "its spread",
		spreading(zone, minDomains(3)), spreading(zone, minDomains(2)), spreading(zone), spreading(zone, maxSkew(2), minDomains(3)), nothing)}
	if rapid.IntRange(0, 2).Draw(t, "more options") == 2 {
		options = append(options, drawPodOption(t))
	}
	set := withOrdinals(replicas("db", rapid.IntRange(2, 9).Draw(t, "ordinals"), drawCPU(t), append(options, inNamespace("default"))...))
	s, volumes := &storage{w.objects}, oneOf(t, "volumes", "in turn", "anywhere", "some unbound", "none")
	var pending []*corev1.Pod
	for i, pod := range set {
		at := lines(zoneA, zoneB, zoneC)[i%3]
		if volumes == "anywhere" {
			at = drawZone(t)
		}
		runs := i > 0 && rapid.IntRange(0, 4).Draw(t, "runs") == 4
		if volumes == "some unbound" && !runs && rapid.Bool().Draw(t, "unbound") {
			at = ""
		}
		if volumes != "none" {
			s.each(at, set[i:i+1])
		}
		if runs {
			w.nodes = append(w.nodes, node("of-"+pod.Name, oneOf(t, "type", typeNames...), at, set[i:i+1]))
		} else {
			pending = append(pending, pod)
		}
	}
	w.pods, w.objects = append(w.pods, pending), s.Objects
	if rapid.IntRange(0, 2).Draw(t, "an ordinal is selected") == 2 {
		index := fmt.Sprint(rapid.IntRange(0, len(set)-1).Draw(t, "ordinal"))
		term := corev1.PodAffinityTerm{TopologyKey: oneOf(t, "key", hostname, zone),
			LabelSelector: oneOf(t, "label", withLabel(appsv1.PodIndexLabel, index), withLabel(appsv1.StatefulSetPodNameLabel, "db-"+index))}
		follower := replicas("follower", 1, "100m", oneOf(t, "term", apart(term), near(term)))
		if len(w.nodes) > 0 && rapid.Bool().Draw(t, "the follower runs") {
			w.nodes[0].Pods = append(w.nodes[0].Pods, boundTo(w.nodes[0].Node.Name, follower[0]))
		} else {
			w.pods = append(w.pods, follower)
		}
	}
	return w
}

// withOrdinals gives the pods the labels that a StatefulSet does.
func withOrdinals(pods []*corev1.Pod) []*corev1.Pod {
	for i, pod := range pods {
		pod.Labels = maps.Clone(pod.Labels)
		pod.Labels[appsv1.PodIndexLabel], pod.Labels[appsv1.StatefulSetPodNameLabel] = fmt.Sprint(i), pod.Name
	}
	return pods
}

func drawPoolOption(t *rapid.T) poolOption {
	return oneOf(t, "pool option",
		weight(10), limits("cpu", "12"), limits("nodes", "3"), limits("memory", "64Gi"), used("cpu", "4"),
		allowing(zone, zoneA, zoneB), allowing(zone, zoneC), allowing(arch, "amd64"), allowing("rack", "1", "2"),
		allowing(capacityType, "spot", "on-demand"), atLeastTwo(family, "c6i", "r6i", "m6g"), soldOutInC, attaching(2), notSpreading,
		tainted("dedicated", corev1.TaintEffectNoSchedule), tainted("shy", corev1.TaintEffectPreferNoSchedule))
}

func drawApp(t *rapid.T) string { return fmt.Sprint("app", rapid.IntRange(0, 2).Draw(t, "app")) }

func drawTerm(t *rapid.T) corev1.PodAffinityTerm {
	term := ofApp(drawApp(t), oneOf(t, "key", hostname, zone, hostname, zone, capacityType, "rack"))
	oneOf(t, "selection", func() {}, func() {}, func() { term.LabelSelector = withLabel("half", "0") },
		func() { term.NamespaceSelector = withLabel("tier", "data") }, func() { term.NamespaceSelector = &metav1.LabelSelector{} })()
	return term
}

func drawPodOption(t *rapid.T) podOption {
	return oneOf(t, "pod option",
		func() podOption { return drawSpread(t) }, func() podOption { return drawSpread(t) },
		func() podOption { return apart(drawTerm(t)) }, func() podOption { return near(drawTerm(t)) },
		func() podOption { return preferablyApart(drawTerm(t)) }, func() podOption { return preferablyNear(drawTerm(t)) },
		func() podOption {
			return oneOf(t, "node wish", selecting(zone, drawZone(t)), selecting(arch, "amd64"), selecting("rack", "2"), selecting(capacityType, "on-demand"),
				onAnyOf(nodeTerm(zone, corev1.NodeSelectorOpNotIn, zoneA), nodeTerm(arch, corev1.NodeSelectorOpIn, "arm64")), preferring(1, zone, zoneC))
		},
		func() podOption {
			return oneOf(t, "trait", tolerating("dedicated"), hostPort("", 80), hostPort("10.0.0.1", 80), priority(100), inNamespace("other"), requesting(gpu, "1"))
		})()
}

func drawSpread(t *rapid.T) podOption {
	key := oneOf(t, "key", zone, hostname, zone, capacityType, "rack")
	add := spreading(key, maxSkew(int32(rapid.IntRange(1, 2).Draw(t, "maxSkew"))), oneOf(t, "spread option",
		func(*corev1.TopologySpreadConstraint) {}, anyway, minDomains(3),
		func(c *corev1.TopologySpreadConstraint) { c.LabelSelector = withLabel("half", "0") },
		func(c *corev1.TopologySpreadConstraint) { c.NodeAffinityPolicy = new(corev1.NodeInclusionPolicyIgnore) },
		func(c *corev1.TopologySpreadConstraint) { c.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor) }))
	return func(p *corev1.Pod) {
		// The API server refuses a second constraint on one key.
		if !slices.ContainsFunc(p.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.TopologyKey == key }) {
			add(p)
		}
	}
}
