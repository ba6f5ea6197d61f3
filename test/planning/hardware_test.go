package planning

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

func TestAReservedClaimRequiresNothingThatItsReservationImplies(t *testing.T) {
	const id, tenancy, partition = awsv1.LabelCapacityReservationID, awsv1.LabelInstanceTenancy, awsv1.LabelPlacementGroupPartition
	reserving := editing(func(it *offering.InstanceType) {
		for _, p := range []api.Placement{
			{Reservation: "cr-1", Group: "pg-1", Partition: 1}, {Reservation: "cr-1", Group: "pg-1", Partition: 2},
			{Reservation: "cr-2", Group: "pg-1", Partition: 1, Dedicated: true},
		} {
			it.Offerings = append(it.Offerings, offering.Offering{Zone: zoneB, CapacityType: offering.Reserved, Price: 1e-8,
				Labels: catalog.PlacementLabels(p, "", "use1-az2"), Stock: &offering.Stock{Name: p.Reservation, Left: 1}})
		}
	})
	for name, c := range map[string]struct {
		ofPool []poolOption
		ofPod  []podOption
		want   map[string][]string
	}{
		"nothing is asked":           {want: map[string][]string{id: {"cr-1"}}},
		"the pod asks for a tenancy": {ofPod: []podOption{selecting(tenancy, "dedicated")}, want: map[string][]string{id: {"cr-2"}}},
		"the pod asks for a partition": {ofPod: []podOption{selecting(partition, "2")},
			want: map[string][]string{id: {"cr-1"}, partition: {"2"}}},
		"the pool asks for a tenancy": {ofPool: []poolOption{allowing(tenancy, "dedicated")},
			want: map[string][]string{id: {"cr-2"}, tenancy: {"dedicated"}}},
	} {
		t.Run(name, func(t *testing.T) {
			p := pool("p", append(c.ofPool, only("m6i.xlarge"), allowing(capacityType, "reserved"), reserving)...)
			r := world{pools: pools(p), pods: pods(replicas("web", 1, "1", c.ofPod...))}.solve(t)
			if len(r.Nodes) != 1 {
				t.Fatalf("%d nodes are planned: %s", len(r.Nodes), reasons(r))
			}
			got, want := map[string][]string{}, map[string][]string{instanceType: {"m6i.xlarge"}, zone: {zoneB}, capacityType: {"reserved"}}
			maps.Copy(want, c.want)
			for _, required := range r.Nodes[0].Requirements {
				got[required.Key] = required.Values
			}
			if !maps.EqualFunc(got, want, slices.Equal) {
				t.Errorf("the claim requires %v, and should require %v", got, want)
			}
		})
	}
}

// withGPUFraction gives a pool two types: g6.xlarge, and g6f.xlarge with an eighth of its GPU at a quarter of its price.
func withGPUFraction(p *planner.Pool) {
	whole := *typeNamed(p.InstanceTypes, "g6.xlarge")
	part := whole
	part.Name, part.Labels, part.Offerings = "g6f.xlarge", maps.Clone(whole.Labels), slices.Clone(whole.Offerings)
	maps.Copy(part.Labels, map[string]string{instanceType: part.Name, family: "g6f", awsv1.LabelInstanceGPUMemory: "2861"})
	for i := range part.Offerings {
		part.Offerings[i].Price /= 4
	}
	p.InstanceTypes = []offering.InstanceType{whole, part}
}

func TestAFractionOfAGPUIsBoughtOnlyOnRequest(t *testing.T) {
	const gpuMemory = awsv1.LabelInstanceGPUMemory
	anyG := allowing(awsv1.LabelInstanceCategory, "g")
	infer := func(options ...podOption) []*corev1.Pod {
		return replicas("infer", 1, "1", append(options, requesting(gpu, "1"))...)
	}
	buys := func(want string, ofPool poolOption, ofPod ...podOption) planCase {
		return planCase{world: world{pools: pools(pool("p", withGPUFraction, ofPool)), pods: pods(infer(ofPod...))}, want: lines(want + ": 1 infer")}
	}
	running := cluster.Node{Node: planner.ExpectedNode("running", nil, nil, &pool("p", withGPUFraction).InstanceTypes[1],
		offering.Offering{Zone: zoneA, CapacityType: offering.OnDemand})}
	checkPlans(t, map[string]planCase{
		"nothing asks":                buys("g6.xlarge", anyG),
		"the pool names the GPU":      buys("g6.xlarge", allowing(awsv1.LabelInstanceGPUName, "l4")),
		"the pool excludes a family":  buys("g6.xlarge", requiring(karpv1.Requirement{Key: family, Operator: corev1.NodeSelectorOpNotIn, Values: lines("g5")})),
		"the pool names the family":   buys("g6f.xlarge", allowing(family, "g6", "g6f")),
		"the pool names the type":     buys("g6f.xlarge", only("g6.xlarge", "g6f.xlarge")),
		"the pool bounds the memory":  buys("g6f.xlarge", requiring(karpv1.Requirement{Key: gpuMemory, Operator: corev1.NodeSelectorOpGt, Values: lines("2000")})),
		"the pod names the family":    buys("g6f.xlarge", anyG, selecting(family, "g6f")),
		"the pod bounds the memory":   buys("g6f.xlarge", anyG, onAnyOf(nodeTerm(gpuMemory, corev1.NodeSelectorOpGt, "2000"))),
		"the pod prefers more memory": buys("g6.xlarge", anyG, preferring(1, gpuMemory, "81920")),
		"one pod does not ask for all": {world: world{pools: pools(pool("p", withGPUFraction, anyG)),
			pods: pods(infer(), replicas("small", 1, "1", requesting(gpu, "1"), selecting(instanceType, "g6f.xlarge")))},
			want: lines("g6.xlarge: 1 infer", "g6f.xlarge: 1 small")},
		"a node that exists is used": {world: world{pools: pools(pool("p", withGPUFraction, anyG)), nodes: nodes(running), pods: pods(infer())},
			want: lines("running: 1 infer")},
		"the pool has nothing else": {world: world{pools: pools(pool("p", withGPUFraction, func(p *planner.Pool) { p.InstanceTypes = p.InstanceTypes[1:] })),
			pods: pods(infer())}, want: lines("unplaced: 1 infer"), because: lines("a fraction of a GPU")},
	})

	r := world{pools: pools(pool("p", withGPUFraction, anyG)), pods: pods(infer())}.solve(t)
	if types := r.Nodes[0].InstanceTypes; !slices.Equal(types, lines("g6.xlarge")) {
		t.Errorf("the claim allows %v", types)
	}
}

func TestWindowsIsPlannedOnlyOnRequest(t *testing.T) {
	const os = corev1.LabelOSStable
	onWindows := editing(func(it *offering.InstanceType) {
		it.Labels = maps.Clone(it.Labels)
		it.Labels[os] = "windows"
	})
	linux, windows := pool("linux", only("c6i.xlarge")), pool("windows", only("c6i.large"), onWindows)
	gets := func(want string, windows planner.Pool, options ...podOption) planCase {
		return planCase{world: world{pools: pools(linux, windows), pods: pods(replicas("web", 1, "1", options...))}, show: byPool, want: lines(want + ": 1 web")}
	}
	running, full := node("running", "c6i.large", zoneA), node("full", "c6i.large", zoneA, replicas("db", 1, "1500m"))
	running.Node.Labels[os] = "windows"
	checkPlans(t, map[string]planCase{
		"nothing asks":         gets("linux", windows),
		"a zone is no request": gets("linux", windows, selecting(zone, zoneA)),
		"a selector":           gets("windows", windows, selecting(os, "windows")),
		"not Linux":            gets("windows", windows, onAnyOf(nodeTerm(os, corev1.NodeSelectorOpNotIn, "linux"))),
		"the pool's name":      gets("windows", windows, selecting(karpv1.LabelNodePool, "windows")),
		"spec.os":              gets("windows", windows, func(p *corev1.Pod) { p.Spec.OS = &corev1.PodOS{Name: corev1.Windows} }),
		"the pool's taint":     gets("windows", pool("windows", only("c6i.large"), onWindows, tainted("os", corev1.TaintEffectNoSchedule)), tolerating("os")),
		"no other pool": {world: world{pools: pools(windows), pods: pods(replicas("web", 1, "1"))},
			want: lines("unplaced: 1 web"), because: lines("kubernetes.io/os: windows")},
		"a node that exists": {world: world{pools: pools(linux), nodes: nodes(full, running), pods: pods(replicas("web", 1, "1"))}, show: byPool, want: lines("linux: 1 web")},
	})
}
