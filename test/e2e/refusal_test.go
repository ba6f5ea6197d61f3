package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

const bindingPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $NAME}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}]
  validations: [{expression: "request.namespace != '$NAME' || object.target.name != '$NODE'"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $NAME}
spec: {policyName: $NAME, validationActions: [Deny]}
`

// denyBindings has admission deny the pod's node to the test's other pods, and waits until it does.
func denyBindings(env *harness.Env, pod *corev1.Pod) {
	dryRun := func(node string) error {
		return env.Kube.CoreV1().Pods(pod.Namespace).Bind(env.Ctx, &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
			Target: corev1.ObjectReference{Kind: "Node", Name: node}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	}
	env.ApplyYAML(strings.ReplaceAll(bindingPolicy, "$NODE", pod.Spec.NodeName))
	env.Await("the policy to deny a dry run", func() bool { return slot.IsDenial(dryRun(pod.Spec.NodeName)) })
	if err := dryRun("elsewhere"); !apierrors.IsConflict(err) {
		env.T.Fatalf("a dry run that admission allows ended with %v, want a conflict", err)
	}
}

func TestPodThatAdmissionKeepsOffANodeGetsAnother(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"))
	env.Deploy("anchor", 1, harness.CPU("1"))
	denyBindings(env, env.AwaitRunning("anchor", 1)[0])
	env.Deploy("web", 1, harness.CPU("300m"))
	env.AwaitRunning("web", 1)
	env.ExpectLaunches(2)
}

func TestNoPodIsMovedToANodeThatAdmissionKeepsItOff(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"))
	env.Deploy("filler", 1, harness.CPU("1100m"))
	env.Deploy("web", 1, harness.CPU("300m"))
	env.AwaitRunning("filler", 1)
	web := env.AwaitRunning("web", 1)[0]
	env.Deploy("anchor", 1, harness.CPU("1100m"), harness.DoNotDisrupt())
	anchor := env.AwaitRunning("anchor", 1)[0]
	denyBindings(env, anchor)
	env.Scale("filler", 0)
	env.Await("the filler to go", func() bool { return len(env.Pods("filler")) == 0 })

	env.EditPool(env.Name, underutilized)
	env.AwaitEvent(web.Spec.NodeName, "DisruptionBlocked", "node "+anchor.Spec.NodeName+" refuses pod", "denied request")
	env.Await("the taint to be lifted", func() bool { return !isDisrupted(env.GetNode(web.Spec.NodeName)) })
	if now := env.Running("web"); len(now) != 1 || now[0].UID != web.UID {
		t.Error("the pod was evicted")
	}
	env.ExpectLaunches(2)
}
