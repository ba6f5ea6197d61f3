package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

// gpuClaims is a class of the test's own, and the templates "any" and "vast".
const gpuClaims = `
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: $NAME}
spec: {selectors: [{cel: {expression: "device.driver == 'gpu.nvidia.com'"}}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: any}
spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: $NAME}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: vast}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: $NAME
            selectors: [{cel: {expression: "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('1Ti'))"}}]
`

func claimingFrom(template string) harness.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: &template}}
	}
}

// awaitAllOn waits until the test has one node, which passes the test and runs so many pods of the app.
func awaitAllOn(e *harness.Env, what, app string, count int, suits func(*corev1.Node) bool) {
	e.T.Helper()
	e.Await(what, func() bool {
		nodes, running := e.Nodes(), e.Running(app)
		return len(nodes) == 1 && suits(nodes[0]) && len(running) == count &&
			!slices.ContainsFunc(running, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != nodes[0].Name })
	})
}

func TestClaimsGetANodeAndFollowItsDrift(t *testing.T) {
	e := harness.Parallel(t)
	e.ApplyYAML(gpuClaims)
	e.Behave(kubelet.Behaviour{SliceDelay: kubelet.Never})
	e.Pool(harness.Types("g4dn.12xlarge"))
	e.Deploy("infer", 3, claimingFrom("any"))
	e.Pod("vast", claimingFrom("vast"))

	e.AwaitEvent("vast", "FailedScheduling", "matches the selector", "quantity('1Ti')")
	e.Await("the node to wait for its driver", func() bool {
		return slices.ContainsFunc(e.Claims(), func(claim *karpv1.NodeClaim) bool {
			initialized := condition.Get(claim, karpv1.ConditionInitialized)
			return initialized != nil && initialized.Reason == "DRADriverPoolsNotPublished"
		})
	})
	e.Behave(kubelet.Behaviour{})
	e.AwaitRunning("infer", 3)
	e.ExpectLaunches(1)
	e.Await("the metrics to count the devices", func() bool {
		return e.Metric("karpenter_scheduler_nodepool_devices", `nodepool="`+e.Name+`"`) == 4 && e.Metric("karpenter_scheduler_nodepool_devices_allocated", `nodepool="`+e.Name+`"`) == 3
	})

	e.EditPool(e.Name, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels["edition"] = "second" })
	awaitAllOn(e, "the pods to move off the drifted node", "infer", 3, func(node *corev1.Node) bool { return node.Labels["edition"] == "second" })
	e.ExpectLaunches(2)
}

func TestClaimsMoveOffANodeThatExpires(t *testing.T) {
	e := harness.Parallel(t)
	e.ApplyYAML(gpuClaims)
	expireAfter := func(life karpv1.Duration) harness.PoolOption {
		return func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.ExpireAfter = life }
	}
	noDrift := harness.Budgets(karpv1.Budget{Nodes: "100%"}, karpv1.Budget{Nodes: "0", Reasons: []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted}})
	e.Pool(harness.Types("g4dn.12xlarge"), noDrift, expireAfter("24s"))
	e.Deploy("infer", 2, claimingFrom("any"))
	first := e.AwaitClaims(1)[0]
	e.EditPool(e.Name, expireAfter(karpv1.Never))
	old := e.AwaitRunning("infer", 2)[0].Spec.NodeName

	e.AwaitEvent(first.Name, "Expired")
	awaitAllOn(e, "the pods to move off the node that expires", "infer", 2, func(node *corev1.Node) bool { return node.Name != old })
	e.ExpectLaunches(2)
}

// The class's own name for its resource stands in for nvidia.com/gpu, which other tests get from device plugins.
func TestRequestsThatDRAServesGetANodeAndAreConsolidated(t *testing.T) {
	e := harness.Parallel(t)
	e.ApplyYAML(gpuClaims)
	e.Pool(harness.Types("g4dn.xlarge", "g4dn.12xlarge"))
	oneGPU := harness.Request(corev1.ResourceName(resourceapi.ResourceDeviceClassPrefix+e.Name), "1")
	large := e.Pod("large", harness.CPU("8"), claimingFrom("any"))
	e.AwaitRunning("large", 1)
	e.Deploy("infer", 1, oneGPU)
	e.AwaitRunning("infer", 1)
	e.ExpectLaunches(1)

	e.Must(e.Kube.CoreV1().Pods(e.Name).Delete(e.Ctx, large.Name, metav1.DeleteOptions{}))
	e.EditPool(e.Name, harness.Consolidate(karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, "0s"))
	awaitAllOn(e, "a smaller node to take the pod", "infer", 1, func(node *corev1.Node) bool { return node.Labels[corev1.LabelInstanceTypeStable] == "g4dn.xlarge" })
	e.ExpectLaunches(2)
}
