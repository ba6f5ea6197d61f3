package e2e

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

func TestSandboxKubeletResizesPodsInPlace(t *testing.T) {
	env := harness.Parallel(t)
	node := launchByHand(env, "m6i.large", "", kubelet.Behaviour{}).PrivateDNSName
	awaitSize := func(name, cpu, pending string) {
		t.Helper()
		env.Await(fmt.Sprintf("pod %s to have %s CPUs, and a resize pending for the reason %q", name, cpu, pending), func() bool {
			pod, reason := env.Pods(name)[0], ""
			if at := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodResizePending }); at >= 0 {
				reason = pod.Status.Conditions[at].Reason
			}
			status := pod.Status.ContainerStatuses[0]
			return pod.Status.ObservedGeneration == pod.Generation && reason == pending &&
				status.AllocatedResources.Cpu().String() == cpu && status.Resources.Requests.Cpu().String() == cpu
		})
	}
	env.Pod("first", harness.CPU("1500m"), boundTo(node))
	env.AwaitRunning("first", 1)

	env.Resize("first", corev1.ResourceCPU, "500m")
	awaitSize("first", "500m", "")
	env.Pod("second", harness.CPU("1"), boundTo(node))
	env.AwaitRunning("second", 1)

	env.Resize("first", corev1.ResourceCPU, "1200m")
	awaitSize("first", "500m", corev1.PodReasonDeferred)
	env.DeletePods("second")
	awaitSize("first", "1200m", "")
}
