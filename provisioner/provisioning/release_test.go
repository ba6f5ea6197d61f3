package provisioning

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// placeElsewhere plays our scheduler, which has found other room for a pod that has a slot.
func (f *fixture) placeElsewhere(node string, pod *corev1.Pod) {
	f.state.PendingPods.Placed(pod, f.state.PendingPods.Route(pod), node)
	f.bind(node, pod)
}

func (f *fixture) terminate(pod *corev1.Pod, within time.Duration) {
	update(f, f.kubeClient.CoreV1().Pods("default"), pod.Name, func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(within))) })
}

// fullNode buys a node that takes a minute to start, fills it, and returns its pods.
func (f *fixture) fullNode() []*corev1.Pod {
	pods := f.pending("old", 4)
	f.pass(time.Minute)
	name := f.wantClaims(1)[0].Name
	f.boot(name)
	f.bind(name, pods...)
	f.pass(moment)
	return pods
}

func TestPurchaseThatIsNotNeededGoesToTheNextPodOrIsCancelled(t *testing.T) {
	for _, next := range []string{"", "web", "api"} {
		runFixture(t, func(f *fixture) {
			first, old := f.running("old", 4)
			pod := f.pending("web", 1)[0]
			f.pass(moment)
			f.launch(f.wantClaims(2)[1].Name, "4")
			f.remove(old[0])
			f.placeElsewhere(first.Name, pod)
			f.pass(moment)
			f.wantStored(f.wantClaims(2)[1], 0)
			if next == "" {
				f.pass(surplusTimeout)
				f.wantClaims(1)
				return
			}
			second := f.claims()[1].Name
			f.pending(next, 1)
			f.pass(2 * surplusTimeout)
			f.check(f.wantClaims(2)[1].Name == second, "the node was bought again for %s", next)
			f.wantStored(f.claims()[1], 1)
		})
	}
}

func TestNodeThatOtherPodsMayReachIsNotCancelled(t *testing.T) {
	for tainted, want := range map[bool]int{true: 0, false: 1} {
		runFixture(t, func(f *fixture) {
			pods := f.pending("web", 1, func(pod *corev1.Pod) { pod.Spec.SchedulerName = corev1.DefaultSchedulerName })
			f.pass(moment)
			name := f.wantClaims(1)[0].Name
			f.register(name, "4")
			if tainted {
				f.taint(name, corev1.TaintNodeNotReady)
			}
			f.remove(pods...)
			f.pass(2*surplusTimeout + moment)
			f.wantClaims(want)
		})
	}
}

func TestNothingIsLaunchedForRoomThatIsFreedSooner(t *testing.T) {
	for grace, want := range map[time.Duration]int{30 * time.Second: 1, 2 * time.Minute: 2} {
		runFixture(t, func(f *fixture) {
			lost := f.losses(state.Broken)
			old := f.fullNode()
			f.terminate(old[0], grace)
			f.state.PendingPods.Rejected(f.pending("new", 1)[0], slot.Rejection{NoRoom: true})
			f.pass(30 * time.Second)
			f.wantClaims(want)
			f.check(lost() == 0, "the slot was given up while its room was being freed")
		})
	}
}

func TestPodThatNeverEndsIsNotWaitedFor(t *testing.T) {
	runFixture(t, func(f *fixture) {
		old := f.fullNode()
		f.terminate(old[0], 30*time.Second)
		f.pending("new", 1)
		f.pass(90*time.Second + moment)
		f.wantClaims(2)
	})
}

func TestNoPodIsMovedOntoRoomThatIsYetToBeFreed(t *testing.T) {
	runFixture(t, func(f *fixture) {
		old := f.fullNode()
		other, _ := f.running("web", 1)
		f.terminate(old[0], time.Second)
		replacement, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{other})
		f.must(err)
		f.check(replacement.(*Replacement).maxCost > 0, "the pod would be evicted before there is room for it")
	})
}

func TestNewNodeIsAsPlannedUntilRoomIsFreedOnIt(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods := f.pending("web", 7)
		f.pass(moment)
		claim := f.wantClaims(2)[0]
		slots, err := slot.Decode(claim.Annotations)
		f.must(err)
		f.boot(claim.Name)
		f.bind(claim.Name, pods[:slots[0].Count]...)
		f.pass(moment)
		asPlanned := func() bool {
			onNode := f.state.PendingPods.Slots().OnNode(f.node(claim.Name))
			return onNode != nil && onNode.AsPlannedSince.After(f.state.PendingPods.Route(pods[6]).PlannedAt)
		}
		f.check(asPlanned(), "the other node's pods may take what room this one has left")
		f.remove(pods[0])
		f.pass(syncPeriod)
		f.check(!asPlanned(), "they are kept off the room that a pod has left")
	})
}

func (f *fixture) taint(node, key string) {
	update(f, f.kubeClient.CoreV1().Nodes(), node, func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	})
}

func TestAgentsTaintOnANewNodeIsTakenToPass(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.pending("web", 1)
		f.pass(moment)
		name := f.wantClaims(1)[0].Name
		f.boot(name)
		f.taint(name, "example.com/agent-not-ready")
		plannedTaints := func() int {
			input, err := f.state.Snapshot(f.Context())
			f.must(err)
			return len(input.Cluster.Nodes[0].Node.Spec.Taints)
		}
		f.pass(slotWait - moment)
		f.check(plannedTaints() == 0, "plans go by the taint, and would buy a second node")
		f.pass(2 * moment)
		f.check(plannedTaints() == 1, "a taint that stays is overlooked for good")
	})
}

func TestNewNodeIsGivenTimeToAdvertiseAResourceThatALaterPodNeeds(t *testing.T) {
	runFixture(t, func(f *fixture) {
		const interfaces = "vpc.amazonaws.com/pod-eni"
		f.pending("web", 1)
		f.pass(moment)
		name := f.wantClaims(1)[0].Name
		f.register(name, "4")
		f.editClaim(name, func(claim *karpv1.NodeClaim) { claim.Status.Allocatable[interfaces] = resource.MustParse("9") })
		pod := f.pending("api", 1, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests[interfaces] = resource.MustParse("1") })[0]
		f.pass(moment)
		f.initialize(name)
		f.pass(10 * time.Second)
		f.check(f.slotsOf(pod).Open == 1, "the pod has lost its slot")
	})
}

func TestNodeWithANominatedPodIsAwaitedAndKeptFromOthersOnlyForOurs(t *testing.T) {
	for scheduler, reserved := range map[string]bool{ours: true, corev1.DefaultSchedulerName: false} {
		runFixture(t, func(f *fixture) {
			claim, _ := f.running("low", 1)
			urgent := f.pending("urgent", 1, func(pod *corev1.Pod) { pod.Spec.SchedulerName, pod.Status.NominatedNodeName = scheduler, claim.Name })
			f.taint(claim.Name, slot.TaintReserved.Key)
			f.pass(time.Minute)
			f.check(f.state.AwaitsPods(claim) && f.isReserved(claim.Name) == reserved, "the node could go as empty, or its taint is wrong")
			f.remove(urgent...)
			f.pass(moment)
			f.check(!f.state.AwaitsPods(claim) && !f.isReserved(claim.Name), "the node is kept for a pod that is gone")
		})
	}
}
