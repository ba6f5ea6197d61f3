package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

func shippedConfig(env *harness.Env, name string) string {
	text, err := manifests.Config.ReadFile("config/" + name)
	env.Must(err)
	return string(text)
}

func TestTwoSchedulersDoNotRaceForANewNode(t *testing.T) {
	env := harness.Parallel(t)
	env.Behave(kubelet.Behaviour{NeverRegister: true})
	// The limit leaves the other scheduler's pods nothing but the node that is bought for ours.
	env.Pool(harness.Types("m6i.xlarge"), harness.Limit(corev1.ResourceCPU, "4"))
	env.Deploy("ours", 30, harness.CPU("125m"))
	awaitStoredPlan(env, 30)
	env.Deploy("theirs", 30, harness.CPU("200m"), harness.DefaultScheduler())
	env.AwaitEvent("", "FailedScheduling", "No node can be bought")

	env.Behave(kubelet.Behaviour{})
	node := env.AwaitRunning("ours", 30)[0].Spec.NodeName
	env.Await("the reservation to end", func() bool { return !harness.HasTaint(env.GetNode(node), slot.TaintReserved.Key) })
	if !noneIsBound(env, "theirs")() {
		t.Error("the other scheduler overfilled the node")
	}
	env.Scale("ours", 0)
	env.AwaitRunning("theirs", 19)
}

func TestRoomPlannedForAnotherSchedulersPodsIsHeld(t *testing.T) {
	env := harness.Parallel(t)
	env.Behave(kubelet.Behaviour{NeverRegister: true})
	env.Pool(harness.Types("m6i.xlarge"), harness.Limit(corev1.ResourceCPU, "4"))
	env.Deploy("ours", 1, harness.CPU("1"))
	awaitStoredPlan(env, 1)
	env.Deploy("theirs", 2, harness.CPU("1"), harness.DefaultScheduler())
	awaitStoredPlan(env, 3)
	// While the node is reserved, this pod could take their room unhindered.
	env.Pod("late", harness.CPU("1"))
	env.AwaitEvent("late", "FailedScheduling", "No node can be bought")

	env.Behave(kubelet.Behaviour{})
	env.AwaitRunning("ours", 1)
	env.AwaitRunning("theirs", 2)
	env.ExpectLaunches(1)
}

func TestExclusivePoolTakesOnlyOurPods(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.xlarge"), harness.Taint(slot.TaintExclusive.Key))
	env.Deploy("ours", 1, harness.CPU("1"))
	env.AwaitRunning("ours", 1)
	env.Pod("theirs", harness.CPU("1"), harness.DefaultScheduler())
	env.AwaitEvent("theirs", "FailedScheduling", "No node can be bought", "taint")
	env.Scale("ours", 3)
	env.AwaitRunning("ours", 3)
	if !noneIsBound(env, "theirs")() {
		t.Error("another scheduler used the pool")
	}
	env.ExpectLaunches(1)
}

func TestAdmissionPolicyHandsOverPods(t *testing.T) {
	env := harness.Parallel(t)
	env.ApplyYAML(shippedConfig(env, "admission-policy.yaml"))
	optIn := func(namespace string) {
		_, err := env.Apply(env.Ctx, "", []byte("{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+", labels: {karpenter-scheduler/schedule: 'true'}}}"))
		env.Must(err)
	}
	optIn(env.Name)
	optIn(metav1.NamespaceSystem)
	t.Cleanup(func() {
		_, err := env.Apply(env.Ctx, "", []byte("{apiVersion: v1, kind: Namespace, metadata: {name: kube-system}}"))
		env.Must(err)
	})
	env.ApplyYAML("{apiVersion: v1, kind: ServiceAccount, metadata: {name: karpenter-scheduler}}")
	schedulerOf := func(namespace string, edit func(*corev1.Pod)) string {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "pause"}}}}
		edit(pod)
		pod, err := env.Kube.CoreV1().Pods(namespace).Create(env.Ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		env.Must(err)
		return pod.Spec.SchedulerName
	}
	plain := func(*corev1.Pod) {}
	expect := func(scheduler, when string) {
		t.Helper()
		env.Await("new pods to go to "+scheduler+" "+when, func() bool { return schedulerOf(env.Name, plain) == scheduler })
	}
	replica := newReplicaPod(env)
	replica.setReady(corev1.ConditionTrue)
	expect(sandbox.ProductName, "once a replica is ready")

	for name, c := range map[string]struct {
		namespace string
		edit      func(*corev1.Pod)
	}{
		"in a namespace without the label": {metav1.NamespaceDefault, plain},
		"in kube-system, even if labelled": {metav1.NamespaceSystem, plain},
		"of a DaemonSet": {env.Name, func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", UID: "agent"}}
		}},
		"with our service account": {env.Name, func(pod *corev1.Pod) { pod.Spec.ServiceAccountName = sandbox.ProductName }},
		"with our label":           {env.Name, func(pod *corev1.Pod) { pod.Labels = map[string]string{"app.kubernetes.io/name": sandbox.ProductName} }},
		"that has a node":          {env.Name, func(pod *corev1.Pod) { pod.Spec.NodeName = "a" }},
		"of a third scheduler":     {env.Name, func(pod *corev1.Pod) { pod.Spec.SchedulerName = "batch" }},
	} {
		if schedulerOf(c.namespace, c.edit) == sandbox.ProductName {
			t.Errorf("a pod %s was handed over", name)
		}
	}

	env.Pool(harness.Taint(slot.TaintExclusive.Key))
	env.Deploy("web", 1, harness.DefaultScheduler())
	env.AwaitRunning("web", 1)

	replica.setReady(corev1.ConditionFalse)
	expect(corev1.DefaultSchedulerName, "while the replica is not ready")
	replica.setReady(corev1.ConditionTrue)
	expect(sandbox.ProductName, "once the replica is ready again")
	env.Must(replica.delete())
	expect(corev1.DefaultSchedulerName, "once there is no replica")
}

// replicaPod stands for the product, which the sandbox runs outside the cluster. No scheduler serves it, so
// its status is the test's to write. Package test/install tries the policy with the chart's own pods.
type replicaPod struct{ env *harness.Env }

func newReplicaPod(env *harness.Env) replicaPod {
	_, err := env.Kube.CoreV1().Pods(metav1.NamespaceSystem).Create(env.Ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: env.Name, Labels: map[string]string{"app.kubernetes.io/name": "karpenter", "app.kubernetes.io/component": "scheduler"}},
		Spec:       corev1.PodSpec{SchedulerName: "none", ServiceAccountName: sandbox.ProductName, Containers: []corev1.Container{{Name: "controller", Image: "pause"}}},
	}, metav1.CreateOptions{})
	env.Must(err)
	replica := replicaPod{env}
	env.T.Cleanup(func() { _ = replica.delete() })
	return replica
}

func (r replicaPod) setReady(status corev1.ConditionStatus) {
	patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status)
	_, err := r.env.Kube.CoreV1().Pods(metav1.NamespaceSystem).Patch(r.env.Ctx, r.env.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	r.env.Must(err)
}

func (r replicaPod) delete() error {
	return r.env.Kube.CoreV1().Pods(metav1.NamespaceSystem).Delete(r.env.Ctx, r.env.Name, metav1.DeleteOptions{})
}
