package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

var asksForSurge = harness.Annotate(surge.Annotation, "true")

// alwaysServed returns the only pod of "web" and its claim. From then on, the test fails if after any
// change to a pod none is left that a Service would send to.
func alwaysServed(env *harness.Env) (pod *corev1.Pod, claim *karpv1.NodeClaim, checkServed func()) {
	pod = env.AwaitRunning("web", 1)[0]
	var gaps atomic.Int32
	serving := sets.New(pod.UID)
	env.Must(kube.Watch(env.Informers.Core().V1().Pods().Informer(), func(old, current *corev1.Pod) {
		if current != nil && current.Namespace == env.Name && surge.Ready(current) {
			serving.Insert(current.UID)
		} else if old != nil && serving.Has(old.UID) && serving.Delete(old.UID).Len() == 0 {
			gaps.Add(1)
		}
	}))
	return pod, env.AwaitClaims(1, karpv1.ConditionReady)[0], func() {
		env.T.Helper()
		if gaps.Load() > 0 {
			env.T.Error("for a time no pod served")
		}
	}
}

func patchWeb(env *harness.Env, patch string) *appsv1.Deployment {
	env.T.Helper()
	deployment, err := env.Kube.AppsV1().Deployments(env.Name).Patch(env.Ctx, "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	env.Must(err)
	return deployment
}

func guardWeb(env *harness.Env, rule string) {
	env.ApplyYAML(fmt.Sprintf("apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: web}\nspec: {selector: {matchLabels: {app: web}}, %s}", rule))
}

// failNewPods keeps the pods of the pool's later nodes from turning Ready.
func failNewPods(env *harness.Env) {
	holdNewNodes(env)
	env.Behave(kubelet.Behaviour{BootTime: harness.BootTime, PodStartTime: kubelet.Never})
}

// The field case only-replica.
func TestSurgeMovesTheOnlyReplica(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		budget string
		cause  func(*harness.Env, *karpv1.NodeClaim)
	}{
		"drift": {"minAvailable: 1", func(env *harness.Env, _ *karpv1.NodeClaim) { env.EditPool(env.Name, newRelease) }},
		"consolidation": {"maxUnavailable: 0", func(env *harness.Env, _ *karpv1.NodeClaim) {
			env.EditPool(env.Name, harness.Types("m6i.2xlarge", "m6i.large"), underutilized)
		}},
		// Expiration is a deletion too.
		"deletion": {"minAvailable: 100%", func(env *harness.Env, claim *karpv1.NodeClaim) {
			env.Must(env.Karpenter.KarpenterV1().NodeClaims().Delete(env.Ctx, claim.Name, metav1.DeleteOptions{}))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			env := harness.Parallel(t)
			env.Pool(harness.Types("m6i.2xlarge"))
			env.Deploy("web", 1, harness.CPU("1"), harness.Annotate(kubelet.ReadyAfter, "2s"))
			before := patchWeb(env, `{"metadata":{"annotations":{"`+surge.Annotation+`":"true"}}}`)
			guardWeb(env, c.budget)
			old, claim, checkServed := alwaysServed(env)

			c.cause(env, claim)
			awaitRemoved(env, claim)
			env.AwaitEvent(old.Name, "Evicted")
			env.Await("one pod to be left", func() bool { return len(env.Pods("web")) == 1 })
			checkServed()
			env.ExpectLaunches(2)
			if after := patchWeb(env, "{}"); after.Generation != before.Generation {
				t.Errorf("the Deployment was edited: %+v", after.Spec)
			}
		})
	}
}

func TestSurgeThatNeverTurnsReadyLeavesTheOldPod(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"))
	env.Deploy("web", 1, harness.CPU("1"), asksForSurge)
	patchWeb(env, `{"spec":{"progressDeadlineSeconds":3}}`)
	old, claim, checkServed := alwaysServed(env)

	failNewPods(env)
	env.EditPool(env.Name, newRelease)
	env.AwaitEvent(old.Name, "SurgeAbandoned", "was not available within 3s")
	env.AwaitEvent(claim.Name, "DisruptionBlocked", "the next surge is not before")
	env.Await("the old pod to be its ReplicaSet's only one again, on an open node", func() bool {
		pods := env.Pods("web")
		return len(pods) == 1 && pods[0].UID == old.UID && metav1.GetControllerOf(pods[0]) != nil && !surge.Released(pods[0]) && !closed(env, claim)
	})
	checkServed()
	env.ExpectLaunches(2)
}

func TestSurgeSurvivesACrash(t *testing.T) {
	env := harness.Serial(t)
	env.Pool(harness.Types("m6i.large"))
	env.Deploy("web", 1, harness.CPU("1"), asksForSurge, harness.Annotate(kubelet.ReadyAfter, "3s"))
	guardWeb(env, "minAvailable: 1")
	_, claim, checkServed := alwaysServed(env)
	env.EditPool(env.Name, newRelease)
	env.Await("a successor", func() bool { return len(env.Pods("web")) == 2 })

	env.Crash()
	awaitRemoved(env, claim)
	env.Await("one pod of the ReplicaSet's to be left", func() bool {
		pods := env.Pods("web")
		return len(pods) == 1 && metav1.GetControllerOf(pods[0]) != nil && surge.Ready(pods[0])
	})
	checkServed()
}

func TestSurgingPodGoesWithItsDeployment(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"))
	env.Deploy("web", 1, harness.CPU("1"), asksForSurge)
	env.AwaitRunning("web", 1)
	failNewPods(env)
	env.EditPool(env.Name, newRelease)
	env.Await("a successor", func() bool { return len(env.Pods("web")) == 2 })
	if pod := env.Running("web")[0]; !surge.Released(pod) || surge.Owner(pod) == nil {
		t.Fatalf("the old pod is %+v", pod.ObjectMeta)
	}
	env.Must(env.Kube.AppsV1().Deployments(env.Name).Delete(env.Ctx, "web", metav1.DeleteOptions{}))
	env.Await("both pods to go", func() bool { return len(env.Pods("web")) == 0 })
}

func TestSurgeNeverDoublesAStatefulSet(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"))
	env.StatefulSet("web", 1, harness.CPU("1"), asksForSurge)
	guardWeb(env, "minAvailable: 1")
	old, claim, checkServed := alwaysServed(env)
	env.EditPool(env.Name, newRelease)
	env.AwaitEvent(claim.Name, "DisruptionBlocked", "PodDisruptionBudget", "never doubled")
	if pods := env.Pods("web"); len(pods) != 1 || pods[0].UID != old.UID {
		t.Errorf("there are %d pods", len(pods))
	}
	checkServed()
	env.ExpectLaunches(1)
}
