package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// generator makes a cluster with about so many pods.
type generator func(random *rand.Rand, pods int) cluster

var kinds = map[string]generator{
	"uniform":       uniform,
	"one-family":    mixed(karpv1.CapacityTypeOnDemand, require(awsv1.LabelInstanceFamily, corev1.NodeSelectorOpIn, "m6i")),
	"mixed":         mixed(karpv1.CapacityTypeOnDemand),
	"small-nodes":   mixed(karpv1.CapacityTypeOnDemand, require(awsv1.LabelInstanceCPU, corev1.NodeSelectorOpLt, "33")),
	"spot":          mixed(karpv1.CapacityTypeSpot),
	"constrained":   constrained,
	"hopeless":      hopeless,
	"pools":         manyPools,
	"anti-affine":   antiAffine,
	"services":      smallServices(karpv1.CapacityTypeOnDemand),
	"spot-services": smallServices(karpv1.CapacityTypeSpot),
	"tenants":       tenants,
	"stateful":      stateful,
	"runners":       runners,
	"teams":         teams,
	"selectors":     selectors,
	"followers":     followers,
}

// The scenarios whose times show how the planner scales.
const (
	smallMix = "mixed-5k"
	largeMix = "mixed-50k"
)

// defaultScenarios are run unless others are named. Karpenter would take too long over more tenants.
var defaultScenarios = []string{
	"uniform-1k", "one-family-1k", smallMix, "small-nodes-5k", "spot-5k", "constrained-5k", "hopeless-5k", "pools-5k", "anti-affine-4k",
	"services-2k", "spot-services-2k", "tenants-500", "stateful-2k", "runners-2k", "teams-2k", "selectors-2k", "followers-2k", largeMix,
}

// scenario is a kind at some size.
type scenario struct {
	name string
	kind generator
	pods int
}

// parseScenario reads a name such as mixed-300 or spot-services-2k.
func parseScenario(name string) (scenario, error) {
	dash := strings.LastIndex(name, "-")
	digits, thousands := strings.CutSuffix(name[dash+1:], "k")
	pods, err := strconv.Atoi(digits)
	kind := kinds[name[:max(dash, 0)]]
	if err != nil || pods < 1 || kind == nil {
		return scenario{}, fmt.Errorf("scenario %q: want a kind and a number of pods, as in %s; the kinds are %s", name, smallMix, kindNames())
	}
	if thousands {
		pods *= 1000
	}
	return scenario{name, kind, pods}, nil
}

func kindNames() string { return strings.Join(slices.Sorted(maps.Keys(kinds)), ", ") }

func (s scenario) generate(seed uint64) cluster {
	return s.kind(rand.New(rand.NewPCG(seed, 0)), s.pods)
}

func onDemandPool(name string, more ...karpv1.Requirement) *karpv1.NodePool {
	return generalPool(name, "amd64", karpv1.CapacityTypeOnDemand, more...)
}

func pick(random *rand.Rand, choices ...int) int { return choices[random.IntN(len(choices))] }

// services makes Deployments with the given number of pods in all. Most are small, in both
// replicas and requests, and they want from 1 to 8 GiB for each CPU.
func services(random *rand.Rand, pods int) []*appsv1.Deployment {
	return servicesOf(random, pods, 1, 2, 2, 3, 3, 5, 8, 12, 20, 40, 120)
}

// servicesOf is services with a choice of replica counts.
func servicesOf(random *rand.Rand, pods int, replicaCounts ...int) []*appsv1.Deployment {
	var all []*appsv1.Deployment
	for pods > 0 {
		replicas := min(pods, pick(random, replicaCounts...))
		milliCPU := pick(random, 100, 100, 200, 250, 250, 500, 500, 750, 1000, 1500, 2000, 4000)
		mebibytes := milliCPU * pick(random, 1024, 2048, 2048, 3072, 4096, 4096, 6144, 8192) / 1000
		all = append(all, deployment(fmt.Sprint("service", len(all)), replicas, milliCPU, mebibytes))
		pods -= replicas
	}
	return all
}

func uniform(_ *rand.Rand, pods int) cluster {
	return cluster{pools: []*karpv1.NodePool{onDemandPool("general")}, deployments: []*appsv1.Deployment{deployment("web", pods, 1000, 2048)}}
}

func mixed(capacityType string, narrowing ...karpv1.Requirement) generator {
	return func(random *rand.Rand, pods int) cluster {
		return cluster{pools: []*karpv1.NodePool{generalPool("general", "amd64", capacityType, narrowing...)}, deployments: services(random, pods)}
	}
}

// constrained gives half of the services a rule each, over weighted and dedicated pools.
func constrained(random *rand.Rand, pods int) cluster {
	recent := onDemandPool("recent", require(awsv1.LabelInstanceGeneration, corev1.NodeSelectorOpGt, "5"))
	recent.Spec.Weight = new(int32(10))
	arm := dedicate(generalPool("arm", "arm64", karpv1.CapacityTypeOnDemand), "arm")
	c := cluster{pools: []*karpv1.NodePool{recent, arm, onDemandPool("general")}, deployments: services(random, pods)}
	for _, d := range c.deployments {
		switch random.IntN(10) {
		case 0, 1:
			spread(d, corev1.LabelTopologyZone, 1)
		case 2:
			spread(d, corev1.LabelHostname, 2)
		case 3:
			shun(d, d.Spec.Selector)
		case 4:
			assign(d, "arm")
		}
	}
	return c
}

// hopeless has only pods that no node can take, for three different reasons.
func hopeless(random *rand.Rand, pods int) cluster {
	c := cluster{pools: []*karpv1.NodePool{onDemandPool("general")}, deployments: services(random, pods)}
	for _, d := range c.deployments {
		spec := &d.Spec.Template.Spec
		switch random.IntN(3) {
		case 0:
			spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = *resource.NewQuantity(int64(2000+random.IntN(1000)), resource.DecimalSI)
		case 1:
			spec.NodeSelector = map[string]string{corev1.LabelArchStable: "riscv64"}
		case 2:
			assign(d, "nobody")
		}
	}
	return c
}

// manyPools deals the services among 100 dedicated pools.
func manyPools(random *rand.Rand, pods int) cluster {
	c := cluster{deployments: services(random, pods)}
	for i := range 100 {
		team := fmt.Sprint("team", i)
		c.pools = append(c.pools, dedicate(onDemandPool(team), team))
	}
	for i, d := range c.deployments {
		assign(d, c.pools[i%len(c.pools)].Name)
	}
	return c
}

// antiAffine has services of which no two pods may share a node.
func antiAffine(random *rand.Rand, pods int) cluster {
	c := cluster{pools: []*karpv1.NodePool{onDemandPool("general")}, deployments: services(random, pods)}
	for _, d := range c.deployments {
		d.Spec.Template.Labels["solitary"] = "true"
		shun(d, &metav1.LabelSelector{MatchLabels: map[string]string{"solitary": "true"}})
	}
	return c
}
