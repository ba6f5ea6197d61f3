package slot

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

func halfOnSpot(pod *corev1.Pod) { pod.Annotations = map[string]string{spotshare.Annotation: "50"} }

// wantSide names each node after its side.
func (r *rig) wantSide(pod *corev1.Pod, want spotshare.CapacityType, wantOnly bool) {
	r.Helper()
	if side, only := r.CapacityTypeFor(pod, func(node string) spotshare.CapacityType { return spotshare.CapacityType(node) }); side != want || only != wantOnly {
		r.Errorf("%s is sent to %q (only there: %t), want %q (%t)", pod.Name, side, only, want, wantOnly)
	}
}

func TestASideIsClosedOnceItHasItsPart(t *testing.T) {
	story(t, func(r *rig) {
		pods, _ := r.arrive("web", 4, halfOnSpot)
		r.CountOnNode(pods[0], string(spotshare.Spot))
		r.wantSide(pods[1], "", false)
		r.CountOnNode(pods[1], string(spotshare.Spot))
		r.Observe(pods[1])
		r.wantSide(pods[2], spotshare.OnDemand, true)
		r.CountOnNode(pods[1], "")
		r.wantSide(pods[2], "", false)

		pods[1].Spec.NodeName = string(spotshare.Spot)
		r.Observe(pods[1])
		r.CountOnNode(pods[1], "")
		r.wantSide(pods[2], spotshare.OnDemand, true)
		pods[1].DeletionTimestamp = &metav1.Time{}
		r.Observe(pods[1])
		r.Forget(pods[0])
		r.wantSide(pods[2], "", false)

		for _, pod := range pods {
			r.Forget(pod)
		}
		if len(r.roll.members)+len(r.roll.counts) > 0 {
			t.Errorf("the roll keeps %+v", r.roll)
		}
	})
}

func TestOpenSlotsCountTowardsTheirSide(t *testing.T) {
	story(t, func(r *rig) {
		pods, key := r.arrive("web", 2, halfOnSpot)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "coming", Labels: map[string]string{karpv1.LabelCapacityType: karpv1.CapacityTypeOnDemand}}}
		r.Publish(&Slots{Nodes: map[string]*NodeSlots{node.Name: {Node: node, Slots: []OpenSlot{{Slot: Slot{Group: key, Count: 1}}}}}})
		r.wantSide(pods[1], spotshare.Spot, true)
	})
}

func TestAPodWaitsForItsSideOnlyWhileThereIsHope(t *testing.T) {
	for name, loseHope := range map[string]func(*rig, *corev1.Pod){
		"the wait is over":         func(r *rig, _ *corev1.Pod) { r.pass(slotWait) },
		"nothing can be bought":    func(r *rig, pod *corev1.Pod) { r.offer(r.Key(pod), GroupSlots{Unschedulable: "no pool"}) },
		"the provisioner is quiet": func(*rig, *corev1.Pod) { time.Sleep(boardLifetime + time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				pods, _ := r.arrive("web", 1, halfOnSpot)
				r.wantSide(pods[0], spotshare.OnDemand, true)
				r.pass(time.Second)
				r.wantWoken()
				loseHope(r, pods[0])
				r.wantWoken("web-0")
				r.wantSide(pods[0], spotshare.OnDemand, false)
			})
		})
	}
}

func TestAPodKeptToItsSideDoesNotPreempt(t *testing.T) {
	story(t, func(r *rig) {
		r.mu.Lock()
		r.PreemptionWait = 0
		r.mu.Unlock()
		pods, _ := r.arrive("web", 1, halfOnSpot)
		r.wantSide(pods[0], spotshare.OnDemand, true)
		r.wantVictims(pods[0], NoVictims)
		r.pass(slotWait)
		r.wantVictims(pods[0], AnyVictims)
	})
}

func TestAPodWithASlotTakesOtherRoomOnlyOnASideThatLacksPods(t *testing.T) {
	story(t, func(r *rig) {
		pods, key := r.arrive("web", 2, halfOnSpot)
		r.Observe(newPod("web", 0, halfOnSpot, boundTo(string(spotshare.Spot))))
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "coming", Labels: map[string]string{karpv1.LabelCapacityType: karpv1.CapacityTypeOnDemand}}}
		board := &Slots{Nodes: map[string]*NodeSlots{node.Name: {Node: node, Slots: []OpenSlot{{Slot: Slot{Group: key, Count: 1}}}}}}
		board.Groups = map[nodeless.Key]*GroupSlots{key: {Open: 1, Since: time.Now()}}
		r.Publish(board)
		r.wantSide(pods[1], spotshare.OnDemand, true)
	})
}
