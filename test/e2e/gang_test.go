package e2e

import (
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

// gangJob creates a Job whose pods all run at once.
func gangJob(env *harness.Env, app string, pods int32, options ...harness.PodOption) {
	env.T.Helper()
	template := env.Template(app, options...)
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err := env.Kube.BatchV1().Jobs(env.Name).Create(env.Ctx, &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: app}, Spec: batchv1.JobSpec{Parallelism: &pods, Template: template},
	}, metav1.CreateOptions{})
	env.Must(err)
}

// expectOneFleet fails the test unless all of its instances came from one call that asked for all of them or none.
func expectOneFleet(env *harness.Env, instances int) {
	env.T.Helper()
	env.ExpectLaunches(instances)
	for _, fleet := range env.AWS.Fleets() {
		if slices.Contains(fleet.Instances, env.Launches()[0].ID) && (len(fleet.Instances) != instances || fleet.Minimum != instances || !fleet.SingleZone) {
			env.T.Errorf("the first instance came from the fleet %+v", fleet)
		}
	}
}

func TestRequestIsProvisionedWholeAndItsRoomIsHeld(t *testing.T) {
	env := harness.Parallel(t)
	gpus := harness.Request(awsv1.ResourceNVIDIAGPU, "8")
	env.Pool(harness.Types("p4d.24xlarge"), harness.Limit(awsv1.ResourceNVIDIAGPU, "24"))
	env.DaemonSet("agent", harness.CPU("100m"), harness.DefaultScheduler())
	_, err := env.Kube.CoreV1().PodTemplates(env.Name).Create(env.Ctx,
		&corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Name: "train"}, Template: env.Template("train", gpus, harness.DefaultScheduler())}, metav1.CreateOptions{})
	env.Must(err)
	env.ApplyYAML(`{apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: train}, spec: {
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io, podSets: [{podTemplateRef: {name: train}, count: 4}]}}`)
	await := func(conditionType, reason string) {
		t.Helper()
		env.Await("the condition "+conditionType+" to have the reason "+reason, func() bool {
			request, err := env.Karpenter.AutoscalingV1().ProvisioningRequests(env.Name).Get(env.Ctx, "train", metav1.GetOptions{})
			env.Must(err)
			found := meta.FindStatusCondition(request.Status.Conditions, conditionType)
			return found != nil && found.Reason == reason
		})
	}
	await(autoscalingv1.ConditionProvisioned, "CapacityIsNotFound")
	env.ExpectLaunches(0)

	env.EditPool(env.Name, harness.Limit(awsv1.ResourceNVIDIAGPU, "32"))
	await(autoscalingv1.ConditionProvisioned, "CapacityIsProvisioned")
	expectOneFleet(env, 4)
	env.AwaitRunning("agent", 4)
	env.Await("the nodes to be kept from other schedulers", func() bool {
		return !slices.ContainsFunc(env.Nodes(), func(node *corev1.Node) bool { return !harness.HasTaint(node, slot.TaintReserved.Key) })
	})
	env.Pod("ours", gpus)
	env.Pod("theirs", gpus, harness.DefaultScheduler())
	env.AwaitEvent("ours", "FailedScheduling", "No node can be bought")
	env.AwaitEvent("theirs", "FailedScheduling", "No node can be bought")
	env.DeletePods("theirs")

	gangJob(env, "train", 4, gpus, harness.DefaultScheduler(), harness.Annotate(autoscalingv1.AnnotationConsume, "train"))
	env.AwaitRunning("train", 4)
	await(autoscalingv1.ConditionBookingExpired, "CapacityConsumed")
	env.ExpectLaunches(4)
}

func TestPodGroupIsBoundTogetherAndALostNodeIsReplacedAlone(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"), harness.Limit(corev1.ResourceCPU, "4"))
	env.ApplyYAML(`{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train}, spec: {minMember: 3}}`)
	gangJob(env, "train", 3, harness.CPU("1500m"), func(pod *corev1.PodTemplateSpec) { pod.Labels[coscheduling.LabelPodGroup] = "train" })
	env.AwaitEvent("", "FailedScheduling", "PodGroup", "2 of the 3 pods")
	env.ExpectLaunches(0)

	env.EditPool(env.Name, harness.Limit(corev1.ResourceCPU, "6"))
	lost := env.AwaitRunning("train", 3)[0]
	expectOneFleet(env, 3)
	env.Must(env.Karpenter.KarpenterV1().NodeClaims().Delete(env.Ctx, env.ClaimOf(lost.Spec.NodeName).Name, metav1.DeleteOptions{}))
	env.Await("the member to be replaced", func() bool {
		running := env.Running("train")
		return len(running) == 3 && !slices.ContainsFunc(running, func(pod *corev1.Pod) bool { return pod.UID == lost.UID })
	})
	env.ExpectLaunches(4)
	if launches := env.Launches(); launches[3].Zone != launches[0].Zone {
		t.Errorf("the gang is in %s, and the new node in %s", launches[0].Zone, launches[3].Zone)
	}
}
