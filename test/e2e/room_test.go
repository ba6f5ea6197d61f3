package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

func TestNeighbourMovesAwayForAResizeAndADaemonSet(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"), consolidating())
	env.Deploy("db", 1, harness.CPU("900m"), harness.DoNotDisrupt())
	db := env.AwaitRunning("db", 1)[0]
	env.Deploy("web", 1, harness.CPU("900m"))
	env.AwaitRunning("web", 1)
	env.ExpectLaunches(1)

	env.Resize(db.Name, corev1.ResourceCPU, "1300m")
	env.DaemonSet("agent", harness.CPU("500m"), harness.DefaultScheduler())
	env.AwaitEvent(db.Name, "MakingRoom", "moving pod", "/web-")
	env.AwaitRunning("agent", 2)
	env.AwaitRunning("web", 1)
	env.Await("the same pod to have its new size", func() bool {
		pod := env.Pods("db")[0]
		return pod.UID == db.UID && pod.Status.ContainerStatuses[0].AllocatedResources.Cpu().String() == "1300m"
	})
	env.ExpectLaunches(2)
}

func TestPoolAtItsLimitIsRepackedForAnImportantPod(t *testing.T) {
	env := harness.Parallel(t)
	classes := env.Kube.SchedulingV1().PriorityClasses()
	_, err := classes.Create(t.Context(), &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: env.Name}, Value: 1000}, metav1.CreateOptions{})
	env.Must(err)
	defer func() { env.Must(classes.Delete(t.Context(), env.Name, metav1.DeleteOptions{})) }()
	env.Pool(harness.Types("m6i.large"), harness.Limit(corev1.ResourceCPU, "4"), harness.Budgets(karpv1.Budget{Nodes: "1"}),
		harness.Consolidate(karpv1.ConsolidationPolicyWhenEmpty, karpv1.Never))
	env.Deploy("web", 2, harness.CPU("970m"))
	env.AwaitRunning("web", 2)

	// It is too large for either node, so it cannot preempt.
	env.EditPool(env.Name, harness.Types("m6i.large", "m6i.xlarge"))
	env.Deploy("urgent", 1, harness.CPU("1950m"), func(pod *corev1.PodTemplateSpec) { pod.Spec.PriorityClassName = env.Name })
	env.AwaitRunning("urgent", 1)
	env.AwaitClaims(1, karpv1.ConditionReady)
	env.AwaitRunning("web", 2)
	env.ExpectLaunches(3)
}
