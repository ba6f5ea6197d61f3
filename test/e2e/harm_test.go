package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

func consolidating() harness.PoolOption {
	return harness.Consolidate(karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, "0s")
}

func TestJobFinishesBeforeItsNodeIsConsolidated(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large", "m6i.2xlarge"), consolidating())
	env.Deploy("ballast", 1, harness.CPU("5"))
	env.AwaitRunning("ballast", 1)
	old := env.AwaitClaims(1, karpv1.ConditionReady)[0]
	env.Deploy("web", 1, harness.CPU("500m"))
	env.Job("migrate", time.Hour, harness.CPU("500m"))
	env.AwaitRunning("web", 1)
	job := env.AwaitRunning("migrate", 1)[0]
	env.Scale("ballast", 0)
	env.AwaitEvent(old.Name, "Unconsolidatable", "runs to completion")
	env.ExpectLaunches(1)

	env.EditPod(job.Name, func(pod *corev1.Pod) { pod.Annotations[workload.AnnotationSafeToEvict] = "true" })
	awaitRemoved(env, old)
}

func TestReplicasThatShareAZoneLeaveItTogetherOrNotAtAll(t *testing.T) {
	for name, pdb := range map[string]bool{"behind a PDB": true, "without one": false} {
		t.Run(name, func(t *testing.T) {
			env := harness.Parallel(t)
			env.Pool(harness.Types("m6i.large"), harness.Require(corev1.LabelTopologyZone, "us-east-1a"))
			env.Deploy("cache", 3, harness.CPU("400m"), inOneZone)
			env.AwaitRunning("cache", 3)
			old := env.AwaitClaims(1, karpv1.ConditionReady)[0]
			if pdb {
				env.PDB("cache", 1)
			}
			env.EditPool(env.Name, harness.Require(corev1.LabelTopologyZone, "us-east-1b"))
			if pdb {
				env.AwaitEvent(old.Name, "DisruptionBlocked", "only 1 at a time")
				env.ExpectLaunches(1)
				return
			}
			awaitRemoved(env, old)
			env.AwaitRunning("cache", 3)
			env.ExpectLaunches(2)
		})
	}
}

func TestReplicasThatShareAZoneAreRenewedInIt(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"), harness.Require(corev1.LabelTopologyZone, "us-east-1b"))
	env.Deploy("cache", 3, harness.CPU("400m"), inOneZone)
	env.AwaitRunning("cache", 3)
	old := env.AwaitClaims(1, karpv1.ConditionReady)[0]
	env.PDB("cache", 1)
	env.EditPool(env.Name, harness.Types("m6a.large"), harness.Require(corev1.LabelTopologyZone, "us-east-1a", "us-east-1b", "us-east-1c"))
	awaitRemoved(env, old)
	env.AwaitRunning("cache", 3)
	env.ExpectLaunches(2)
}

func inOneZone(pod *corev1.PodTemplateSpec) {
	pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
		TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}}}}}
}

func TestPoolLeavesAZoneThatItsPodsAreSpreadOver(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"), harness.Require(corev1.LabelTopologyZone, "us-east-1a", "us-east-1b", "us-east-1c"))
	env.Deploy("web", 3, harness.CPU("500m"), harness.Spread(corev1.LabelTopologyZone, corev1.DoNotSchedule))
	env.AwaitRunning("web", 3)
	claims := env.AwaitClaims(3, karpv1.ConditionReady)
	env.EditPool(env.Name, harness.Require(corev1.LabelTopologyZone, "us-east-1a", "us-east-1b"))
	awaitRemoved(env, claims[slices.IndexFunc(claims, func(c *karpv1.NodeClaim) bool { return c.Labels[corev1.LabelTopologyZone] == "us-east-1c" })])
	env.AwaitRunning("web", 3)
	env.ExpectLaunches(3)
}
