package planning

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
)

func inEachZone(pods string) []string {
	return lines(zoneA+": "+pods, zoneB+": "+pods, zoneC+": "+pods)
}

var soldOutInC = offerings(func(_ string, o *offering.Offering) {
	if o.Zone == zoneC {
		o.Unavailable = "sold out"
	}
})

func TestSpread(t *testing.T) {
	byZone := lines(zone)
	inAOrB := onAnyOf(nodeTerm(zone, corev1.NodeSelectorOpIn, zoneA, zoneB))
	ignoringAffinity := func(c *corev1.TopologySpreadConstraint) { c.NodeAffinityPolicy = new(corev1.NodeInclusionPolicyIgnore) }
	honouringTaints := func(c *corev1.TopologySpreadConstraint) { c.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor) }
	byVersion := func(c *corev1.TopologySpreadConstraint) { c.MatchLabelKeys = []string{"version"} }
	twoZones := pools(pool("p", only("m6i.xlarge"), allowing(zone, zoneA, zoneB)))
	barred := node("barred", "m6i.xlarge", zoneC)
	barred.Node.Spec.Taints = []corev1.Taint{{Key: "other", Effect: corev1.TaintEffectNoSchedule}}
	full := node("full", "m6i.large", zoneA, replicas("web", 2, "900m", labelled("version", "1")))
	checkPlans(t, map[string]planCase{
		"over zones that have no node": {world: world{pools: xlarge, pods: pods(replicas("web", 6, "1", spreading(zone)))}, show: byZone, want: inEachZone("2 web")},
		"a zone without a subnet is no domain": {world: world{pools: pools(xlarge[0], pool("phantom", allowing(zone, "us-east-1d"))),
			pods: pods(replicas("web", 6, "1", spreading(zone, minDomains(3))))}, show: byZone, want: inEachZone("2 web")},
		"nor is that of a pool the pod cannot use": {world: world{pools: append(pools(pool("other", allowing(zone, zoneC), tainted("other", corev1.TaintEffectNoSchedule))), twoZones...),
			pods: pods(replicas("web", 6, "1", spreading(zone)))}, show: byZone, want: lines(zoneA+": 3 web", zoneB+": 3 web")},
		"and no other pod's node makes it one": {world: world{pools: append(pools(pool("other", only("m6i.xlarge"), tainted("other", corev1.TaintEffectNoSchedule), allowing("team", "other"))), twoZones...),
			pods: pods(replicas("web", 6, "1", spreading(zone)), replicas("batch", 3, "3", selecting("team", "other"), tolerating("other")))},
			show: byZone, want: lines(zoneA+": 3 web", zoneB+": 3 web", zoneA+": 1 batch", zoneA+": 1 batch", zoneB+": 1 batch")},
		"a sold-out zone is one": {world: world{pools: pools(pool("p", only("m6i.xlarge"), soldOutInC)), pods: pods(replicas("web", 6, "1", spreading(zone)))},
			show: byZone, want: lines(zoneA+": 1 web", zoneB+": 1 web", "unplaced: 4 web"), because: lines("topology spread by topology.kubernetes.io/zone")},
		"too few domains": {world: world{pools: twoZones, pods: pods(replicas("web", 6, "1", spreading(zone, minDomains(3))))},
			show: byZone, want: lines(zoneA+": 1 web", zoneB+": 1 web", "unplaced: 4 web")},
		"over hosts": {world: world{pools: c6i, pods: pods(replicas("web", 6, "100m", spreading(hostname, maxSkew(2))))}, want: times(3, "c6i.large: 2 web")},
		"over hosts and zones": {world: world{pools: c6i, pods: pods(replicas("web", 6, "100m", spreading(hostname), spreading(zone)))},
			show: byZone, want: slices.Repeat(inEachZone("1 web"), 2)},
		"over capacity types": {world: world{pools: pools(pool("p", only("m6i.xlarge"), allowing(capacityType, "spot", "on-demand"))),
			pods: pods(replicas("web", 4, "1", spreading(capacityType)))}, show: lines(capacityType), want: lines("spot: 2 web", "on-demand: 2 web")},
		"over a custom key": {world: world{pools: pools(pool("p", only("m6i.xlarge"), allowing("rack", "1", "2")), pool("q", only("m6i.xlarge"), allowing("rack", "3"))),
			pods: pods(replicas("web", 6, "1", spreading("rack")))}, show: lines("rack", karpv1.LabelNodePool), want: lines("1 p: 2 web", "2 p: 2 web", "3 q: 2 web")},
		"over a key that no node has": {world: world{pools: xlarge, pods: pods(replicas("web", 1, "1", spreading("rack")))},
			want: lines("unplaced: 1 web"), because: lines("rack")},
		"counts the pods in place": {world: world{pools: xlarge, nodes: nodes(full), pods: pods(replicas("web", 4, "1", spreading(zone)))},
			show: byZone, want: lines(zoneB+": 2 web", zoneC+": 2 web")},
		"matchLabelKeys leave out another version": {world: world{pools: xlarge, nodes: nodes(full),
			pods: pods(replicas("web", 3, "1", labelled("version", "2"), spreading(zone, byVersion)))}, show: byZone, want: inEachZone("1 web")},
		"node affinity narrows the domains": {world: world{pools: xlarge, pods: pods(replicas("web", 6, "1", inAOrB, spreading(zone)))},
			show: byZone, want: lines(zoneA+": 3 web", zoneB+": 3 web")},
		"unless it is ignored": {world: world{pools: xlarge, pods: pods(replicas("web", 6, "1", inAOrB, spreading(zone, ignoringAffinity)))},
			show: byZone, want: lines(zoneA+": 1 web", zoneB+": 1 web", "unplaced: 4 web")},
		"a tainted node is a domain": {world: world{pools: twoZones, nodes: nodes(barred), pods: pods(replicas("web", 4, "1", spreading(zone)))},
			show: byZone, want: lines(zoneA+": 1 web", zoneB+": 1 web", "unplaced: 2 web")},
		"unless taints are honoured": {world: world{pools: twoZones, nodes: nodes(barred), pods: pods(replicas("web", 4, "1", spreading(zone, honouringTaints)))},
			show: byZone, want: lines(zoneA+": 2 web", zoneB+": 2 web")},
	})
}

func TestPodAffinity(t *testing.T) {
	namespaces := simulator.Objects{Namespaces: []*corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "default"}},
		{ObjectMeta: metav1.ObjectMeta{Name: "data", Labels: map[string]string{"tier": "data"}}}}}
	inDataTier := ofApp("db", hostname)
	inDataTier.NamespaceSelector = withLabel("tier", "data")
	checkPlans(t, map[string]planCase{
		"one to a host": {world: world{pools: c6i, pods: pods(replicas("web", 3, "100m", apart(ofApp("web", hostname))))}, want: times(3, "c6i.large: 1 web")},
		"one to a zone": {world: world{pools: c6i, pods: pods(replicas("web", 4, "100m", apart(ofApp("web", zone))))},
			show: lines(zone), want: append(inEachZone("1 web"), "unplaced: 1 web"), because: lines("pod anti-affinity by topology.kubernetes.io/zone")},
		"a running pod's anti-affinity keeps newcomers off its host": {world: world{pools: c6i,
			nodes: nodes(node("old", "m6i.xlarge", zoneA, replicas("db", 1, "1", apart(ofApp("web", hostname))))), pods: pods(replicas("web", 1, "1"))},
			want: lines("c6i.large: 1 web")},
		"and out of its zone": {world: world{pools: pools(pool("p", only("c6i.large"), allowing(zone, zoneA, zoneB))),
			nodes: nodes(node("old", "m6i.xlarge", zoneA, replicas("db", 1, "1", apart(ofApp("web", zone))))), pods: pods(replicas("web", 1, "1"))},
			show: lines(zone), want: lines(zoneB + ": 1 web")},
		"another namespace is not selected": {world: world{pools: c6i, objects: namespaces,
			pods: pods(replicas("db", 1, "100m", inNamespace("data")), replicas("web", 1, "100m", apart(ofApp("db", hostname))))}, want: lines("c6i.large: 1 db, 1 web")},
		"unless by its labels": {world: world{pools: c6i, objects: namespaces,
			pods: pods(replicas("db", 1, "100m", inNamespace("data")), replicas("web", 1, "100m", apart(inDataTier)))}, want: lines("c6i.large: 1 db", "c6i.large: 1 web")},
		"follow a running pod into its zone": {world: world{pools: xlarge, nodes: nodes(node("old", "m6i.large", zoneC, replicas("db", 1, "1900m"))),
			pods: pods(replicas("web", 2, "1", near(ofApp("db", zone))))}, show: lines(zone), want: lines(zoneC + ": 2 web")},
		"a leader goes where its followers can": {world: world{pools: xlarge,
			pods: pods(replicas("db", 1, "1"), replicas("web", 2, "1", near(ofApp("db", zone)), selecting(zone, zoneC)))}, show: lines(zone), want: lines(zoneC + ": 1 db, 2 web")},
		"share a host with a pending pod": {world: world{pools: c6i, pods: pods(replicas("cache", 2, "1", apart(ofApp("cache", hostname))),
			replicas("web", 2, "2", near(ofApp("cache", hostname)), apart(ofApp("web", hostname))))}, want: times(2, "c6i.xlarge: 1 cache, 1 web")},
		"replicas that want each other's host": {world: world{pools: c6i, pods: pods(replicas("web", 4, "1", near(ofApp("web", hostname))))},
			want: lines("c6i.2xlarge: 4 web")},
		"replicas that want each other's zone": {world: world{pools: xlarge, pods: pods(replicas("web", 3, "3", near(ofApp("web", zone))))},
			show: lines(zone), want: times(3, zoneA+": 1 web")},
		"nobody to follow": {world: world{pools: c6i, pods: pods(replicas("web", 1, "1", near(ofApp("db", hostname))))},
			want: lines("unplaced: 1 web"), because: lines("pod affinity by kubernetes.io/hostname among pods with app=db")},
	})
}

func TestPreferences(t *testing.T) {
	both := pools(pool("p", allowing(family, "c6i", "c6g")))
	ignoring := planner.Options{IgnorePreferences: true}
	shy := pods(replicas("web", 3, "100m", preferablyApart(ofApp("web", hostname))))
	checkPlans(t, map[string]planCase{
		"node affinity costs money": {world: world{pools: both, pods: pods(replicas("web", 1, "1500m", preferring(1, arch, "amd64")))}, want: lines("c6i.large: 1 web")},
		"unless ignored":            {world: world{pools: both, pods: pods(replicas("web", 1, "1500m", preferring(1, arch, "amd64"))), options: ignoring}, want: lines("c6g.large: 1 web")},
		"the heavier of two wins": {world: world{pools: xlarge, pods: pods(replicas("web", 1, "1", preferring(1, zone, zoneB), preferring(9, zone, zoneC)))},
			show: lines(zone), want: lines(zoneC + ": 1 web")},
		"one that cannot be met spoils no other": {world: world{pools: xlarge, pods: pods(replicas("web", 1, "1", preferring(1, zone, zoneB), preferring(9, arch, "riscv")))},
			show: lines(zone), want: lines(zoneB + ": 1 web")},
		"anti-affinity":         {world: world{pools: c6i, pods: shy}, want: times(3, "c6i.large: 1 web")},
		"anti-affinity ignored": {world: world{pools: c6i, pods: shy, options: ignoring}, want: lines("c6i.large: 3 web")},
		"anti-affinity gives way to a limit": {world: world{pools: pools(pool("p", only("c6i.large"), limits("nodes", "1"))), pods: shy},
			want: lines("c6i.large: 3 web")},
		"affinity": {world: world{pools: xlarge, nodes: nodes(node("old", "m6i.large", zoneC, replicas("db", 1, "1900m"))),
			pods: pods(replicas("web", 1, "1", preferablyNear(ofApp("db", zone))))}, show: lines(zone), want: lines(zoneC + ": 1 web")},
		"affinity to nobody": {world: world{pools: xlarge, pods: pods(replicas("web", 1, "1", preferablyNear(ofApp("db", hostname))))}, want: lines("m6i.xlarge: 1 web")},
		"spread":             {world: world{pools: xlarge, pods: pods(replicas("web", 6, "500m", spreading(zone, anyway)))}, show: lines(zone), want: inEachZone("2 web")},
		"spread gives way to a sold-out zone": {world: world{pools: pools(pool("p", only("m6i.xlarge"), soldOutInC)), pods: pods(replicas("web", 6, "500m", spreading(zone, anyway)))},
			show: lines(zone), want: lines(zoneA+": 3 web", zoneB+": 3 web")},
		"a PreferNoSchedule taint is avoided": {world: world{pools: pools(xlarge[0], pool("cheap", only("c6i.large"), tainted("shy", corev1.TaintEffectPreferNoSchedule))),
			pods: pods(replicas("web", 1, "1"))}, want: lines("m6i.xlarge: 1 web")},
		"but not at the price of waiting": {world: world{pools: pools(pool("cheap", only("c6i.large"), tainted("shy", corev1.TaintEffectPreferNoSchedule))),
			pods: pods(replicas("web", 1, "1"))}, want: lines("c6i.large: 1 web")},
	})
}

func TestFreeResilience(t *testing.T) {
	checkPlans(t, map[string]planCase{
		"default spreading buys no node": {world: world{pools: xlarge, pods: pods(replicas("web", 3, "1"))}, want: lines("m6i.xlarge: 3 web")},
		"nodes are balanced over zones":  {world: world{pools: xlarge, pods: pods(replicas("web", 6, "3"))}, show: lines(zone), want: slices.Repeat(inEachZone("1 web"), 2)},
		"equal workloads are dealt out": {world: world{pools: xlarge, pods: pods(replicas("a", 3, "1"), replicas("b", 3, "1"), replicas("c", 3, "1"))},
			want: times(3, "m6i.xlarge: 1 a, 1 b, 1 c")},
		"unequal ones are swapped": {world: world{pools: xlarge, pods: pods(replicas("a", 2, "1900m"), replicas("b", 2, "1800m"))},
			want: times(2, "m6i.xlarge: 1 a, 1 b")},
	})
}
