package provisioning

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// placeElsewhere plays our scheduler, which has found other room for a pod that has a slot.
func (r *rig) placeElsewhere(node string, pod *corev1.Pod) {
	r.state.PendingPods.Placed(pod, r.state.PendingPods.Route(pod), node)
	r.bind(node, pod)
}

func (r *rig) terminate(pod *corev1.Pod, within time.Duration) {
	update(r, r.kubeClient.CoreV1().Pods("default"), pod.Name, func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(within))) })
}

// fullNode buys a node that takes this long to start, and fills it.
func (r *rig) fullNode(boot time.Duration) (*karpv1.NodeClaim, []*corev1.Pod) {
	pods := r.pending("old", 4)
	r.pass(boot)
	name := r.wantClaims(1)[0].Name
	r.boot(name)
	r.bind(name, pods...)
	r.pass(moment)
	return r.env.Cache.Claim(name), pods
}

func TestPurchaseThatIsNotNeededGoesToTheNextPodOrIsCancelled(t *testing.T) {
	for _, next := range []string{"", "web", "api"} {
		story(t, func(r *rig) {
			first, old := r.running("old", 4)
			pod := r.pending("web", 1)[0]
			r.pass(moment)
			r.launch(r.wantClaims(2)[1].Name, "4")
			r.remove(old[0])
			r.placeElsewhere(first.Name, pod)
			r.pass(moment)
			r.wantStored(r.wantClaims(2)[1], 0)
			if next == "" {
				r.pass(surplusTimeout)
				r.wantClaims(1)
				return
			}
			second := r.claims()[1].Name
			r.pending(next, 1)
			r.pass(2 * surplusTimeout)
			r.check(r.wantClaims(2)[1].Name == second, "the node was bought again for %s", next)
			r.wantStored(r.claims()[1], 1)
		})
	}
}

func TestNodeThatOtherPodsMayReachIsNotCancelled(t *testing.T) {
	for tainted, want := range map[bool]int{true: 0, false: 1} {
		story(t, func(r *rig) {
			pods := r.pending("web", 1, func(pod *corev1.Pod) { pod.Spec.SchedulerName = corev1.DefaultSchedulerName })
			r.pass(moment)
			name := r.wantClaims(1)[0].Name
			r.register(name, "4")
			if tainted {
				r.taint(name, corev1.TaintNodeNotReady)
			}
			r.remove(pods...)
			r.pass(2*surplusTimeout + moment)
			r.wantClaims(want)
		})
	}
}

func TestNothingIsLaunchedForRoomThatIsFreedSooner(t *testing.T) {
	for grace, want := range map[time.Duration]int{30 * time.Second: 1, 2 * time.Minute: 2} {
		story(t, func(r *rig) {
			lost := r.losses(state.Broken)
			_, old := r.fullNode(time.Minute)
			r.terminate(old[0], grace)
			r.state.PendingPods.Rejected(r.pending("new", 1)[0], slot.Rejection{NoRoom: true})
			r.pass(30 * time.Second)
			r.wantClaims(want)
			r.check(lost() == 0, "the slot was given up while its room was being freed")
		})
	}
}

func TestPodThatNeverEndsIsNotWaitedFor(t *testing.T) {
	story(t, func(r *rig) {
		_, old := r.fullNode(time.Minute)
		r.terminate(old[0], 30*time.Second)
		r.pending("new", 1)
		r.pass(90*time.Second + moment)
		r.wantClaims(2)
	})
}

func TestNoPodIsMovedOntoRoomThatIsYetToBeFreed(t *testing.T) {
	story(t, func(r *rig) {
		_, old := r.fullNode(time.Minute)
		other, _ := r.running("web", 1)
		r.terminate(old[0], time.Second)
		replacement, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{other})
		r.must(err)
		r.check(replacement.(*Replacement).maxCost > 0, "the pod would be evicted before there is room for it")
	})
}

func TestNewNodeIsAsPlannedUntilRoomIsFreedOnIt(t *testing.T) {
	story(t, func(r *rig) {
		pods := r.pending("web", 7)
		r.pass(moment)
		claim := r.wantClaims(2)[0]
		slots, err := slot.Decode(claim.Annotations)
		r.must(err)
		r.boot(claim.Name)
		r.bind(claim.Name, pods[:slots[0].Count]...)
		r.pass(moment)
		asPlanned := func() bool {
			hold := r.state.PendingPods.Slots().OnNode(r.node(claim.Name))
			return hold != nil && hold.AsPlannedSince.After(r.state.PendingPods.Route(pods[6]).PlannedAt)
		}
		r.check(asPlanned(), "the other node's pods may take what room this one has left")
		r.remove(pods[0])
		r.pass(syncPeriod)
		r.check(!asPlanned(), "they are kept off the room that a pod has left")
	})
}

func (r *rig) taint(node, key string) {
	update(r, r.kubeClient.CoreV1().Nodes(), node, func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	})
}

func TestAgentsTaintOnANewNodeIsTakenToPass(t *testing.T) {
	story(t, func(r *rig) {
		r.pending("web", 1)
		r.pass(moment)
		name := r.wantClaims(1)[0].Name
		r.boot(name)
		r.taint(name, "example.com/agent-not-ready")
		plannedTaints := func() int {
			input, err := r.state.Snapshot(r.Context())
			r.must(err)
			return len(input.Cluster.Nodes[0].Node.Spec.Taints)
		}
		r.pass(slotWait - moment)
		r.check(plannedTaints() == 0, "plans go by the taint, and would buy a second node")
		r.pass(2 * moment)
		r.check(plannedTaints() == 1, "a taint that stays is overlooked for good")
	})
}

func TestNodeWithANominatedPodIsAwaitedAndKeptFromOthersOnlyForOurs(t *testing.T) {
	for scheduler, reserved := range map[string]bool{ours: true, corev1.DefaultSchedulerName: false} {
		story(t, func(r *rig) {
			claim, _ := r.running("low", 1)
			urgent := r.pending("urgent", 1, func(pod *corev1.Pod) { pod.Spec.SchedulerName, pod.Status.NominatedNodeName = scheduler, claim.Name })
			r.taint(claim.Name, slot.TaintReserved.Key)
			r.pass(time.Minute)
			r.check(r.state.Awaited(claim) && r.isReserved(claim.Name) == reserved, "the node could go as empty, or its taint is wrong")
			r.remove(urgent...)
			r.pass(moment)
			r.check(!r.state.Awaited(claim) && !r.isReserved(claim.Name), "the node is kept for a pod that is gone")
		})
	}
}
