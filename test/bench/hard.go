package main

import (
	"fmt"
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// In these kinds the number of groups, of pools or of selectors grows with the number of pods, so a planner
// that compares each with every other takes time in the square.

func smallNodePool() *karpv1.NodePool {
	return onDemandPool("small", require(awsv1.LabelInstanceCPU, corev1.NodeSelectorOpLt, "17"))
}

// smallServices has Deployments of 2 to 8 replicas, which the default spread has to keep apart.
func smallServices(capacityType string) generator {
	return func(random *rand.Rand, pods int) cluster {
		pool := generalPool("general", "amd64", capacityType)
		return cluster{pools: []*karpv1.NodePool{pool}, deployments: servicesOf(random, pods, 2, 2, 3, 3, 5, 8)}
	}
}

// tenants has tenants of one or two pods, which share a node with no other tenant.
func tenants(random *rand.Rand, pods int) cluster {
	const key = "example.com/tenant"
	c := cluster{pools: []*karpv1.NodePool{smallNodePool()}, deployments: servicesOf(random, pods, 1, 1, 1, 2)}
	for _, d := range c.deployments {
		d.Spec.Template.Labels[key] = d.Name
		// This is what the API server makes of mismatchLabelKeys.
		shun(d, &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: key, Operator: metav1.LabelSelectorOpExists},
			{Key: key, Operator: metav1.LabelSelectorOpNotIn, Values: []string{d.Name}},
		}})
	}
	return c
}

// stateful has one StatefulSet, whose pods each have a volume and a node to themselves, and spread over zones.
func stateful(_ *rand.Rand, pods int) cluster {
	d := deployment("store", pods, 1500, 6000)
	spread(d, corev1.LabelTopologyZone, 1)
	shun(d, d.Spec.Selector)
	c := cluster{pools: []*karpv1.NodePool{smallNodePool()}, stateful: true}
	c.deployments = append(c.deployments, d)
	return c
}

// runners has CI jobs, each with labels of its own, that all share one spread over zones.
func runners(random *rand.Rand, pods int) cluster {
	c := cluster{pools: []*karpv1.NodePool{smallNodePool()}}
	for i := range pods {
		cores := pick(random, 1, 1, 2, 4)
		d := deployment(fmt.Sprint("job", i), 1, 1000*cores, 1800*cores)
		d.Spec.Template.Labels["ci"] = "true"
		spread(d, corev1.LabelTopologyZone, 1)
		d.Spec.Template.Spec.TopologySpreadConstraints[0].LabelSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"ci": "true"}}
		c.deployments = append(c.deployments, d)
	}
	return c
}

// teams has a dedicated spot pool for every six services, which spread over zones.
func teams(random *rand.Rand, pods int) cluster {
	c := cluster{deployments: servicesOf(random, pods, 3, 4, 6)}
	for i, d := range c.deployments {
		team := fmt.Sprint("team", i/6)
		if i%6 == 0 {
			c.pools = append(c.pools, dedicate(generalPool(team, "amd64", karpv1.CapacityTypeSpot), team))
		}
		assign(d, team)
		spread(d, corev1.LabelTopologyZone, 1)
	}
	return c
}

// selectors has services that each name their own instance families and smallest size, and avoid one type.
func selectors(random *rand.Rand, pods int) cluster {
	families := []string{"c5", "c6a", "c6i", "c7a", "c7i", "m5", "m6a", "m6i", "m7a", "m7i", "r5", "r6a", "r6i", "r7i"}
	c := cluster{pools: []*karpv1.NodePool{onDemandPool("general")}, deployments: servicesOf(random, pods, 1, 2, 3)}
	for _, d := range c.deployments {
		var own []string
		for _, i := range random.Perm(len(families))[:5] {
			own = append(own, families[i])
		}
		term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: awsv1.LabelInstanceFamily, Operator: corev1.NodeSelectorOpIn, Values: own},
			{Key: awsv1.LabelInstanceCPU, Operator: corev1.NodeSelectorOpGt, Values: []string{fmt.Sprint(pick(random, 3, 7, 15))}},
			{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpNotIn, Values: []string{own[0] + ".8xlarge"}},
		}}
		d.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
		}}
	}
	return c
}

// followers has apps of 4 caches, and 16 workers that must each share a node with one of those.
func followers(random *rand.Rand, pods int) cluster {
	const caches, workers = 4, 16
	c := cluster{pools: []*karpv1.NodePool{smallNodePool()}}
	for i := range max(pods/(caches+workers), 1) {
		cache := deployment(fmt.Sprint("cache", i), caches, 250, 1024)
		worker := deployment(fmt.Sprint("worker", i), workers, pick(random, 1000, 1500, 2000), 1500)
		worker.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: cache.Spec.Selector}},
		}}
		c.deployments = append(c.deployments, cache, worker)
	}
	return c
}
