package e2e

import (
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

// storedPlan counts pods by claim and group.
type storedPlan map[string]map[nodeless.Key]int

// awaitStoredPlan waits until the claims have slots for so many pods. No node may be taking pods.
func awaitStoredPlan(env *harness.Env, pods int) (plan storedPlan) {
	env.T.Helper()
	env.Await("a slot for each pod, on a claim that is launched", func() bool {
		plan = storedPlan{}
		places := 0
		for _, claim := range env.Claims() {
			slots, err := slot.Decode(claim.Annotations)
			env.Must(err)
			if claim.Status.ProviderID == "" {
				return false
			}
			plan[claim.Name] = map[nodeless.Key]int{}
			for _, s := range slots {
				plan[claim.Name][s.Group] = s.Count
				places += s.Count
			}
		}
		return places == pods
	})
	return plan
}

// expectPlanKept waits for the planned pods to run, and checks that each node has exactly its own.
func expectPlanKept(env *harness.Env, plan storedPlan, pods int) {
	env.T.Helper()
	var running []*corev1.Pod
	env.Await("the planned pods to run", func() bool {
		running = slices.DeleteFunc(env.Running(""), slot.TiedToNode)
		return len(running) == pods
	})
	found := storedPlan{}
	for _, pod := range running {
		if found[pod.Spec.NodeName] == nil {
			found[pod.Spec.NodeName] = map[nodeless.Key]int{}
		}
		found[pod.Spec.NodeName][nodeless.KeyOf(pod)]++
	}
	for node, groups := range found {
		if planned := plan[env.ClaimOf(node).Name]; !maps.Equal(groups, planned) {
			env.T.Errorf("node %s runs %v, and was bought for %v", node, groups, planned)
		}
	}
	if len(found) != len(plan) {
		env.T.Errorf("%d of %d nodes have pods", len(found), len(plan))
	}
	env.ExpectLaunches(len(plan))
}

// deployMix deploys 25 pods for each unit: of mixed sizes, some spread and some apart.
func deployMix(env *harness.Env, units int32, options ...harness.PodOption) (pods int) {
	env.T.Helper()
	deploy := func(app string, share int32, cpu, memory string, more ...harness.PodOption) {
		env.Deploy(app, share*units, slices.Concat([]harness.PodOption{harness.CPU(cpu), harness.Memory(memory)}, more, options)...)
		pods += int(share * units)
	}
	deploy("web", 10, "500m", "1Gi", harness.Spread(corev1.LabelTopologyZone, corev1.DoNotSchedule))
	deploy("api", 6, "1", "2Gi")
	deploy("cache", 4, "250m", "4Gi", harness.Spread(corev1.LabelTopologyZone, corev1.ScheduleAnyway))
	deploy("batch", 4, "2", "3Gi")
	deploy("edge", 1, "1500m", "1Gi", harness.OnePerNode())
	return pods
}

// bootInRandomOrder lets nodes that were held back turn Ready, within the given time.
func bootInRandomOrder(env *harness.Env, within time.Duration) {
	launches := env.Launches()
	env.Behave(kubelet.Behaviour{BootTime: time.Since(launches[0].Launched) + harness.BootTime, BootJitter: within})
}

// playBurst checks that a burst lands as planned.
func playBurst(env *harness.Env, units int32, bootWithin time.Duration, options ...harness.PodOption) (storedPlan, int) {
	env.T.Helper()
	env.Behave(kubelet.Behaviour{NeverRegister: true})
	env.Pool()
	env.DaemonSet("agent", harness.CPU("100m"), harness.Memory("128Mi"))
	pods := deployMix(env, units, options...)
	plan := awaitStoredPlan(env, pods)
	bootInRandomOrder(env, bootWithin)
	expectPlanKept(env, plan, pods)
	env.AwaitRunning("agent", len(plan))
	return plan, pods
}

func TestBurstLandsAsPlanned(t *testing.T) {
	env := harness.Serial(t)
	playBurst(env, 3, 2*time.Second)
	env.Await("the filled slots to close", func() bool {
		for _, claim := range env.Claims() {
			if claim.Annotations[slot.Annotation] != "" {
				return false
			}
		}
		return true
	})
}
