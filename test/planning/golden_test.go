package planning

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/golden"
)

// The property tests' small clusters have every kind of constraint, and many pods that cannot be placed.
func TestGoldenPlansOfSmallClusters(t *testing.T) {
	var text strings.Builder
	for seed := range 200 {
		fmt.Fprintf(&text, "# seed %d\n%s", seed, planText(rapid.Custom(drawWorld).Example(seed).solve(t).Plan))
	}
	golden.Check(t, "small", text.String())
}

// Large batches take the planner's other paths: it packs them greedily, and spreads them by default.
func TestGoldenPlansOfLargeBatches(t *testing.T) {
	threeZones := allowing(zone, zoneA, zoneB, zoneC)
	unconstrained := func(string) []podOption { return []podOption{nothing} }
	constrained := func(app string) []podOption {
		return []podOption{nothing, spreading(zone), spreading(hostname, maxSkew(2)), spreading(zone, anyway), apart(ofApp(app, hostname)),
			near(ofApp("svc0", zone)), selecting(arch, "arm64"), onAnyOf(nodeTerm(zone, corev1.NodeSelectorOpNotIn, zoneA))}
	}
	var text strings.Builder
	for _, batch := range []struct {
		name        string
		pods        int
		constraints func(app string) []podOption
		pools       []planner.Pool
	}{
		{"on demand", 300, unconstrained, pools(pool("p", threeZones))},
		{"spot", 300, unconstrained, pools(pool("p", threeZones, allowing(capacityType, "spot")))},
		{"not spread", 2000, unconstrained, pools(pool("p", threeZones, notSpreading))},
		{"constrained", 1500, constrained, pools(pool("p", threeZones))},
		{"limits and weights", 600, constrained, pools(pool("first", threeZones, weight(10), limits("cpu", "100"), allowing(family, "m6i", "m6g")),
			pool("second", threeZones, limits("cpu", "250"), atLeastTwo(family, "c6i", "r6i", "c6g")))},
	} {
		random := rand.New(rand.NewPCG(3, 4))
		w := world{pools: batch.pools, daemons: daemons(daemonSet("logs", "150m"))}
		for total := 0; total < batch.pods; {
			app := fmt.Sprint("svc", len(w.pods))
			count, cpu := []int{2, 2, 3, 4, 6, 10, 30}[random.IntN(7)], []int{100, 250, 500, 1000, 2000}[random.IntN(5)]
			constraints := batch.constraints(app)
			w.pods = append(w.pods, service(app, count, fmt.Sprint(cpu, "m"), memory(fmt.Sprint(cpu<<random.IntN(3), "Mi")), constraints[random.IntN(len(constraints))]))
			total += count
		}
		fmt.Fprintf(&text, "# %s\n%s", batch.name, planText(w.solve(t).Plan))
	}
	golden.Check(t, "large", text.String())
}

// planText has a line for each node and for each group that is left out. What Fleet is offered is too long
// to read, so the line gives its size and a checksum.
func planText(plan *planner.Plan) string {
	var text strings.Builder
	for _, n := range plan.Nodes {
		checksum := fnv.New32a()
		fmt.Fprint(checksum, n.InstanceTypes, n.Zones, n.Labels, n.MinValuesRelaxed)
		for _, requirement := range n.Requirements {
			fmt.Fprint(checksum, requirement.Key, requirement.Operator, requirement.Values)
		}
		fmt.Fprintf(&text, "%s %s %s %s (%d types in %d zones, %08x): %s\n", n.Labels[karpv1.LabelNodePool], n.InstanceType.Name, n.Offering.Zone,
			n.Offering.CapacityType, len(n.InstanceTypes), len(n.Zones), checksum.Sum32(), describeShares(n.Pods...))
	}
	for _, placement := range plan.Existing {
		fmt.Fprintf(&text, "%s: %s\n", placement.NodeName, describeShares(placement.Pods...))
	}
	for _, unplaced := range plan.Unplaced {
		fmt.Fprintf(&text, "unplaced: %s: %s\n", describeShares(unplaced.Share), unplaced.Reason)
	}
	return text.String()
}
