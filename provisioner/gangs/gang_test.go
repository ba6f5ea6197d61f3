package gangs_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"
	clienttesting "k8s.io/client-go/testing"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestAPodGroupWaitsForItsPodsAndForItsLastNode(t *testing.T) {
	run(t, 10, func(w *world) {
		w.podGroup("train", 3)
		pods := w.pods("train", 2, inGroup("train"))
		w.Pass(time.Minute)
		w.WantInstances(0, 0)
		w.WantEvent(pods[0].Name, "FailedScheduling", "it needs 3 pods, and has 2")

		w.withholdNode(3)
		pods = append(pods, w.pods("train", 1, inGroup("train"))...)
		w.Pass(gangTimeout - time.Minute)
		w.WantInstances(3, 3)
		w.Check(w.schedule(pods) == 0 && w.reservedNodes() == 2, "pods were bound, or their room given up, before the last node came")
		w.Check(w.state.PendingPods.AskToPreempt(pods[0]) == slot.NoVictims, "a member may preempt by itself")

		// Only the node that never came is replaced.
		w.Delete(w.claims()[slices.IndexFunc(w.claims(), func(claim *karpv1.NodeClaim) bool { return !provisioner.Initialized(claim) })])
		w.awaitBound(ready, pods)
		w.WantInstances(4, 3)
	})
}

func TestOnlyALostMembersNodeIsReplaced(t *testing.T) {
	run(t, 3, func(w *world) {
		w.podGroup("train", 3)
		pods := w.pods("train", 3, inGroup("train"))
		w.awaitBound(ready, pods)
		w.Pass(time.Hour)
		lost := fake.Now(w.World, pods[0])
		w.Delete(lost)
		w.Delete(w.Env.Cache.ClaimOfPod(lost))
		w.awaitBound(ready, w.pods("train", 1, inGroup("train")))
		w.WantInstances(4, 3)
	})
}

func TestAGangThatCannotStartAgainLeavesItsOldNodesToTheirPool(t *testing.T) {
	run(t, 10, func(w *world) {
		w.podGroup("train", 3)
		pods := w.pods("train", 3, inGroup("train"))
		w.awaitBound(ready, pods)
		w.Pass(time.Hour)
		w.EditPool(w.pool, func(pool *karpv1.NodePool) { pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}} })
		w.sellOutAfter(0)
		w.Delete(w.Env.Cache.ClaimOfPod(fake.Now(w.World, pods[0])))
		for _, pod := range pods {
			w.Delete(pod)
		}
		w.Pass(time.Minute)
		w.pods("train", 3, inGroup("train"))
		w.Pass(10 * time.Minute)
		w.WantEvent("train", "GangGivenBack", "")
		w.WantInstances(3, 2)
	})
}

func TestAPodGroupStartsWithItsMinimumIfNoMoreCanBeHad(t *testing.T) {
	run(t, 3, func(w *world) {
		w.podGroup("train", 2)
		pods := w.pods("train", 5, inGroup("train"))
		w.Within(3*ready, "as many pods are bound as the limit allows", func() bool { return w.schedule(pods) == 3 })
		w.WantInstances(3, 3)
	})
}

func TestAGangThatIsNotWholeInTimeIsGivenBack(t *testing.T) {
	run(t, 10, func(w *world) {
		w.withholdNode(2)
		request := w.request("train", 3)
		w.Pass(gangTimeout / 2)
		w.Start() // A new leader keeps to the same deadline.
		w.await(gangTimeout/2+fake.Moment, request, autoscalingv1.ConditionProvisioned, "False/BackingOff")
		w.awaitNothingLeft(30 * time.Second)
		w.WantEvent("train", "GangGivenBack", "1 of its pods still had no node")
		w.Pass(20 * time.Second)
		w.WantInstances(3, 0)
		w.awaitProvisioned(time.Minute+ready, request)
		w.WantInstances(6, 3)
	})
}

func TestNodesThatNeverStartPauseTheirPoolAcrossRestarts(t *testing.T) {
	run(t, 10, func(w *world) {
		w.Pass(fake.Moment)
		w.timeout = 11 * time.Minute
		w.Start()
		w.Cloud.Set(func(b *fake.Behaviour) { b.Boot = func(*corev1.Node) bool { return false } })
		request := w.request("train", 3)
		w.Pass(w.timeout)
		w.await(fake.Moment, request, autoscalingv1.ConditionProvisioned, "False/BackingOff")
		w.awaitNothingLeft(30 * time.Second)
		w.Start()
		w.Pass(4 * time.Minute)
		w.WantInstances(3, 0)
		w.WantEvent("train", "GangWaiting", "timed out before a node registered")
		w.restock()
		w.awaitProvisioned(2*time.Minute+ready, request)
	})
}

func TestAShortTimeoutIsNotHeldAgainstThePool(t *testing.T) {
	run(t, 10, func(w *world) {
		w.Cloud.Set(func(b *fake.Behaviour) { b.Boot = func(*corev1.Node) bool { return false } })
		request := w.request("train", 3)
		w.Pass(gangTimeout)
		w.await(fake.Moment, request, autoscalingv1.ConditionProvisioned, "False/BackingOff")
		w.awaitNothingLeft(30 * time.Second)
		history := provisioner.LaunchHistoryOf(fake.Now(w.World, w.pool))
		w.Check(history.Timeouts() == 0, "the pool has the history %s", history)
	})
}

func TestAShortageLeavesNoPartOfAGang(t *testing.T) {
	run(t, 10, func(w *world) {
		w.sellOutAfter(2)
		request := w.request("train", 3)
		w.await(3*time.Minute, request, autoscalingv1.ConditionProvisioned, "False/BackingOff")
		w.awaitNothingLeft(30 * time.Second)
		w.WantEvent("train", "GangGivenBack", "could not be launched at once")

		var tries atomic.Int64
		w.Intercept(func(action clienttesting.Action) error {
			if action.Matches("create", "nodeclaims") {
				tries.Add(1)
			}
			return nil
		})
		w.Pass(8 * time.Minute)
		w.Check(tries.Load() == 9, "%d claims were created, want three each after 1, 2 and 4 minutes", tries.Load())
		w.restock()
		w.awaitProvisioned(10*time.Minute, request)
		w.WantInstances(5, 3)
	})
}

func TestACrashWhileAGangIsGivenBackLeavesNothing(t *testing.T) {
	for step := 1; step <= 8; step++ {
		run(t, 10, func(w *world) {
			w.withholdNode(2)
			w.request("train", 3)
			w.Pass(gangTimeout - fake.Moment)
			w.EditPool(w.pool, limitOf(2))
			w.Within(time.Minute, "the process crashes", w.CrashBefore(step))
			w.Start()
			w.awaitNothingLeft(3 * time.Minute)
			w.WantInstances(3, 0)
		})
	}
}

func TestGangsUnderOneLimitRunOneAfterAnother(t *testing.T) {
	run(t, 0, func(w *world) {
		start := func(name string, priority int32) []*corev1.Pod {
			defer w.Pass(2 * time.Second)
			w.podGroup(name, 3)
			return w.pods(name, 3, inGroup(name), func(pod *corev1.Pod) { pod.Spec.Priority = &priority })
		}
		older, newer, urgent := start("z", 0), start("a", 0), start("m", 10)
		w.EditPool(w.pool, limitOf(4))
		for _, pods := range [][]*corev1.Pod{urgent, older, newer} {
			w.awaitBound(ready, pods)
			w.Pass(time.Minute)
			w.WantInstances(3, 3)
			for _, pod := range pods {
				w.Delete(pod)
			}
		}
	})
}

func TestOfTwoGangsThatEachHaveAPartOfOnePoolTheLaterYields(t *testing.T) {
	run(t, 6, func(w *world) {
		w.Cloud.Set(func(b *fake.Behaviour) { b.Boot = func(*corev1.Node) bool { return false } })
		other := w.Pool(limitOf(3), func(pool *karpv1.NodePool) { pool.Name = "other" })
		requestIn := func(pool *karpv1.NodePool, name string) *autoscalingv1.ProvisioningRequest {
			defer w.Pass(fake.Moment)
			spec := podSpec("1500m")
			spec.NodeSelector = map[string]string{karpv1.LabelNodePool: pool.Name}
			fake.Add(w.World, &corev1.PodTemplate{ObjectMeta: named("of-" + name), Template: corev1.PodTemplateSpec{Spec: spec}})
			return w.request(name, 3, func(r *autoscalingv1.ProvisioningRequest) { r.Spec.PodSets[0].PodTemplateRef.Name = "of-" + name })
		}
		elsewhere, first, second := requestIn(other, "elsewhere"), requestIn(w.pool, "first"), requestIn(w.pool, "second")
		w.Pass(fake.BootTime)
		w.EditPool(w.pool, limitOf(4))
		w.EditPool(other, limitOf(2))
		lost := sets.New[cluster.GangID]()
		for _, claim := range w.claims() {
			if id := cluster.GangClaimOf(claim).Gang; !lost.Has(id) {
				lost.Insert(id)
				w.Delete(claim)
			}
		}
		w.await(10*time.Second, second, autoscalingv1.ConditionProvisioned, "False/BackingOff")
		w.await(10*time.Second, first, autoscalingv1.ConditionProvisioned, "False/NodesStarting")
		w.await(0, elsewhere, autoscalingv1.ConditionProvisioned, "False/CapacityIsNotFound")
		w.WantEvent("second", "GangGivenBack", "a gang that comes before it")
	})
}

func TestKubernetesOwnGangPreemptsOnlyIfNothingCanBeBought(t *testing.T) {
	run(t, 2, func(w *world) {
		group := func(name string, policy schedulingv1beta1.PodGroupSchedulingPolicy) []*corev1.Pod {
			fake.Add(w.World, &schedulingv1beta1.PodGroup{ObjectMeta: named(name), Spec: schedulingv1beta1.PodGroupSpec{SchedulingPolicy: policy}})
			return w.pods(name, 2, func(pod *corev1.Pod) { pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &name} })
		}
		ofTwo := schedulingv1beta1.PodGroupSchedulingPolicy{Gang: &schedulingv1beta1.GangSchedulingPolicy{MinCount: 2}}
		first := group("first", ofTwo)
		w.Pass(5 * time.Second)
		second := group("second", ofTwo)
		w.Pass(5 * time.Second)
		pending := w.state.PendingPods
		w.Check(!pending.AskGangToPreempt(first) && pending.Route(first[0]).Parked, "a gang whose nodes are starting is tried")
		w.Check(pending.AskGangToPreempt(second) && !pending.Route(second[0]).Parked, "a gang that can get no nodes may not preempt")
		w.awaitBound(ready, first)

		for _, pod := range second {
			w.Delete(pod)
		}
		w.EditPool(w.pool, limitOf(3))
		basic := group("basic", schedulingv1beta1.PodGroupSchedulingPolicy{Basic: &schedulingv1beta1.BasicSchedulingPolicy{}})
		w.Within(ready, "one pod of a group that is no gang is bound", func() bool { return w.schedule(basic) == 1 })
	})
}

func TestRoomIsGivenBackWhenAPodGroupsPodsGo(t *testing.T) {
	run(t, 10, func(w *world) {
		w.podGroup("train", 3)
		pods := w.pods("train", 3, inGroup("train"))
		w.Pass(5 * time.Second)
		w.Delete(pods[0])
		w.Pass(5 * time.Second)
		pods[0] = w.pods("train", 1, inGroup("train"))[0]
		w.Pass(15 * time.Second)
		w.WantInstances(3, 3)
		w.Delete(pods[0])
		w.awaitNothingLeft(time.Minute)
	})
}

func TestAMemberThatIsRetriedAfterTheOthersHaveSucceededDoesNotWaitForThem(t *testing.T) {
	run(t, 10, func(w *world) {
		w.podGroup("train", 3)
		succeeded := func(owner types.UID) *corev1.Pod {
			return &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodSucceeded}, ObjectMeta: metav1.ObjectMeta{
				Namespace: fake.Namespace, Name: rand.String(8), Labels: map[string]string{coscheduling.LabelPodGroup: "train"},
				OwnerReferences: []metav1.OwnerReference{{UID: owner, Controller: new(true)}},
				// The fake's informers show finished pods, which the scheduler's do not. A terminating one is no member either.
				DeletionTimestamp: new(metav1.Now()),
			}}
		}
		fake.Add(w.World, succeeded("earlier"))
		fake.Add(w.World, succeeded("job"))
		pods := w.pods("train", 1, inGroup("train"), func(pod *corev1.Pod) { pod.OwnerReferences[0].UID = "job" })
		w.Pass(30 * time.Second)
		w.WantInstances(0, 0)
		fake.Add(w.World, succeeded("job"))
		w.awaitBound(time.Minute+ready, pods)
	})
}

func TestAGangThatLosesAllOfItsNodesHoldsNoPartOfTheirReplacements(t *testing.T) {
	run(t, 3, func(w *world) {
		w.podGroup("train", 3)
		ofSet := func(pod *corev1.Pod) {
			pod.OwnerReferences[0].Kind, pod.Spec.TerminationGracePeriodSeconds = workload.KindStatefulSet, new(int64(20))
		}
		pods := w.pods("train", 3, inGroup("train"), ofSet)
		w.awaitBound(ready, pods)
		w.Pass(time.Minute)
		w.EditPool(w.pool, limitOf(2))
		for _, claim := range w.claims() {
			w.Delete(claim)
		}
		w.Within(time.Minute, "the members are gone", func() bool { return len(fake.List[*corev1.Pod](w.World)) == 0 })
		w.pods("train", 3, inGroup("train"), ofSet)
		launched, _ := w.Cloud.Counts()
		w.Check(launched == 5, "%d instances were launched, want two for the members that were draining", launched)
		w.Within(3*time.Minute, "no room is held", func() bool { return !slices.ContainsFunc(w.claims(), w.state.AwaitsPods) })
		w.WantEvent("train", "GangGivenBack", "limit")
	})
}
