package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

// preemptions counts the pods that were preempted. kube-scheduler may preempt one pod twice, with an event
// each time, if it tries the preemptor again before its cache shows the deletion.
func preemptions(env *harness.Env) int {
	victims := sets.New[types.UID]()
	for _, event := range env.Events() {
		if event.Reason == "Preempted" {
			victims.Insert(event.InvolvedObject.UID)
		}
	}
	return victims.Len()
}

func TestFreedRoomGoesToTheOldestPodsAndTheirPurchaseIsCancelled(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.xlarge"))
	env.Deploy("old", 3, harness.CPU("1200m"))
	env.AwaitRunning("old", 3)
	env.Behave(kubelet.Behaviour{NeverRegister: true})
	alike := func(pod *corev1.PodTemplateSpec) { pod.Labels[harness.AppLabel] = "web" }
	for n := range 3 {
		env.Pod(fmt.Sprint("web-", n), alike, harness.CPU("1200m"))
	}
	env.AwaitClaims(2, karpv1.ConditionLaunched)

	env.Scale("old", 2)
	if first := env.AwaitRunning("web", 1)[0].Name; first != "web-0" {
		t.Errorf("%s overtook an older pod", first)
	}
	env.Scale("old", 0)
	env.AwaitRunning("web", 3)
	env.AwaitEvent("", "LaunchCancelled")
	env.Await("the instance to end", func() bool { return len(env.Instances()) == 1 })
	env.ExpectLaunches(2)
}

func TestPlaceholderIsPreemptedAtOnceAndGetsTheNewNode(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]harness.PodOption{"ours": nil, "theirs": {harness.DefaultScheduler()}} {
		t.Run(name, func(t *testing.T) {
			env := harness.Parallel(t)
			env.ApplyYAML("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NAME}, value: -10}")
			env.Pool(harness.Types("m6i.xlarge"))
			env.Deploy("placeholder", 1, append(options, harness.CPU("3"), withPriorityClass(env.Name))...)
			node := env.AwaitRunning("placeholder", 1)[0].Spec.NodeName

			env.Behave(kubelet.Behaviour{NeverRegister: true})
			env.Deploy("web", 1, harness.CPU("3"))
			env.AwaitRunning("web", 1)
			env.Behave(kubelet.Behaviour{})
			env.Await("the placeholder's successor to run on a new node", func() bool {
				return slices.ContainsFunc(env.Running("placeholder"), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != node })
			})
			env.Await("the node to be open to both schedulers", func() bool { return !harness.HasTaint(env.GetNode(node), slot.TaintReserved.Key) })
			if got := preemptions(env); got != 1 {
				t.Errorf("%d pods were preempted", got)
			}
			env.ExpectLaunches(2)
		})
	}
}

func TestOnlyACriticalPodPreemptsOrdinaryOnesAtOnce(t *testing.T) {
	env := harness.Parallel(t)
	important := highPriority(env)
	env.ApplyYAML("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NAME-placeholder}, value: -10}")
	env.Pool(harness.Types("m6i.xlarge"))
	env.Pod("low", harness.CPU("3"))
	env.AwaitRunning("low", 1)
	// It lets preemption run, but makes too little room.
	env.Pod("placeholder", harness.CPU("100m"), withPriorityClass(env.Name+"-placeholder"))
	env.AwaitRunning("placeholder", 1)

	env.Behave(kubelet.Behaviour{NeverRegister: true})
	env.Pod("high", harness.CPU("3"), important)
	env.AwaitClaims(2, karpv1.ConditionLaunched)
	if got := preemptions(env); got != 0 {
		t.Errorf("%d pods were preempted although a node could be bought", got)
	}
	env.Pod("critical", harness.CPU("3"), withPriorityClass("system-cluster-critical"))
	env.AwaitRunning("critical", 1)
	env.AwaitEvent("low", "Preempted")
}

func TestAnotherSchedulersPreemptionIsNotUndone(t *testing.T) {
	env := harness.Parallel(t)
	important := highPriority(env)
	env.Behave(kubelet.Behaviour{PodStopTime: 2 * time.Second})
	env.Pool(harness.Types("m6i.xlarge"), harness.Limit(corev1.ResourceCPU, "4"))
	env.Deploy("web", 1, harness.CPU("1500m"))
	env.AwaitRunning("web", 1)
	// The victim's successor would fit beside the victim.
	env.Pod("urgent", harness.CPU("3"), important, harness.DefaultScheduler())
	env.AwaitRunning("urgent", 1)
	if got := preemptions(env); got != 1 {
		t.Errorf("%d pods were preempted", got)
	}
}

func TestFreedRoomIsLeftToAnotherSchedulersPod(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.xlarge"), harness.Limit(corev1.ResourceCPU, "4"))
	env.Pod("holder", harness.CPU("3"))
	node := env.AwaitRunning("holder", 1)[0].Spec.NodeName
	env.Await("the reservation to end", func() bool { return !harness.HasTaint(env.GetNode(node), slot.TaintReserved.Key) })
	env.Pod("ours", harness.CPU("3"))
	env.Pod("theirs", harness.CPU("3"), harness.DefaultScheduler())
	env.AwaitEvent("ours", "FailedScheduling", "No node can be bought")
	env.AwaitEvent("theirs", "FailedScheduling", "No node can be bought")
	env.DeletePods("holder")
	env.AwaitRunning("theirs", 1)

	// This pod seems to fit, but its scheduler never takes the room.
	env.Pod("stuck", harness.CPU("3"), func(pod *corev1.PodTemplateSpec) { pod.Spec.SchedulerName = "not-running" })
	env.DeletePods("theirs")
	env.AwaitRunning("ours", 1)
}

func TestAgentsUndeclaredTaintBuysNoSecondNode(t *testing.T) {
	const agent = "example.com/agent-not-ready"
	env := harness.Parallel(t)
	env.Behave(kubelet.Behaviour{NotReady: true})
	env.Pool(harness.Types("m6i.xlarge"))
	env.Deploy("web", 1, harness.CPU("1"))
	env.EditNode(env.AwaitClaims(1, karpv1.ConditionRegistered)[0].Status.NodeName, func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: agent, Effect: corev1.TaintEffectNoSchedule})
	})
	// The slots of a node that is ready and takes no pod are judged again after 5 s.
	env.Behave(kubelet.Behaviour{LiftTaints: map[string]time.Duration{agent: 10 * time.Second}})
	env.AwaitRunning("web", 1)
	env.ExpectLaunches(1)
}
