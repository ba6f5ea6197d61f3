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

// wantCapacityType takes each node's name for its capacity type.
func (r *fixture) wantCapacityType(pod *corev1.Pod, want spotshare.CapacityType, wantOnly bool) {
	r.Helper()
	if capacityType, only := r.CapacityTypeFor(pod, func(node string) spotshare.CapacityType { return spotshare.CapacityType(node) }); capacityType != want || only != wantOnly {
		r.Errorf("%s is sent to %q (only there: %t), want %q (%t)", pod.Name, capacityType, only, want, wantOnly)
	}
}

func TestACapacityTypeIsClosedOnceItHasItsPart(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, _ := r.addPods("web", 4, halfOnSpot)
		r.CountOnNode(pods[0], string(spotshare.Spot))
		r.wantCapacityType(pods[1], "", false)
		r.CountOnNode(pods[1], string(spotshare.Spot))
		r.Observe(pods[1])
		r.wantCapacityType(pods[2], spotshare.OnDemand, true)
		r.CountOnNode(pods[1], "")
		r.wantCapacityType(pods[2], "", false)

		pods[1].Spec.NodeName = string(spotshare.Spot)
		r.Observe(pods[1])
		r.CountOnNode(pods[1], "")
		r.wantCapacityType(pods[2], spotshare.OnDemand, true)
		pods[1].DeletionTimestamp = &metav1.Time{}
		r.Observe(pods[1])
		r.Forget(pods[0])
		r.wantCapacityType(pods[2], "", false)

		for _, pod := range pods {
			r.Forget(pod)
		}
		if len(r.spotShares.members)+len(r.spotShares.counts) > 0 {
			t.Errorf("the spot shares keep %+v", r.spotShares)
		}
	})
}

func TestOpenSlotsCountTowardsTheirCapacityType(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 2, halfOnSpot)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "coming", Labels: map[string]string{karpv1.LabelCapacityType: karpv1.CapacityTypeOnDemand}}}
		r.Publish(&Slots{Nodes: map[string]*NodeSlots{node.Name: {Node: node, Slots: []OpenSlot{{Slot: Slot{Group: key, Count: 1}}}}}})
		r.wantCapacityType(pods[1], spotshare.Spot, true)
	})
}

func TestAPodWaitsForItsCapacityTypeOnlyWhileItMayBeBought(t *testing.T) {
	for name, endWait := range map[string]func(*fixture, *corev1.Pod){
		"the wait is over":         func(r *fixture, _ *corev1.Pod) { r.pass(slotWait) },
		"nothing can be bought":    func(r *fixture, pod *corev1.Pod) { r.publishGroup(r.Key(pod), GroupSlots{Unschedulable: "no pool"}) },
		"the provisioner is quiet": func(*fixture, *corev1.Pod) { time.Sleep(slotsLifetime + time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(r *fixture) {
				pods, _ := r.addPods("web", 1, halfOnSpot)
				r.wantCapacityType(pods[0], spotshare.OnDemand, true)
				r.pass(time.Second)
				r.wantWoken()
				endWait(r, pods[0])
				r.wantWoken("web-0")
				r.wantCapacityType(pods[0], spotshare.OnDemand, false)
			})
		})
	}
}

func TestAPodKeptToACapacityTypeDoesNotPreempt(t *testing.T) {
	runFixture(t, func(r *fixture) {
		r.mu.Lock()
		r.PreemptionWait = 0
		r.mu.Unlock()
		pods, _ := r.addPods("web", 1, halfOnSpot)
		r.wantCapacityType(pods[0], spotshare.OnDemand, true)
		r.wantVictims(pods[0], NoVictims)
		r.pass(slotWait)
		r.wantVictims(pods[0], AnyVictims)
	})
}

func TestAPodWithASlotTakesOtherRoomOnlyOfACapacityTypeThatLacksPods(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 2, halfOnSpot)
		r.Observe(newPod("web", 0, halfOnSpot, boundTo(string(spotshare.Spot))))
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "coming", Labels: map[string]string{karpv1.LabelCapacityType: karpv1.CapacityTypeOnDemand}}}
		slots := &Slots{Nodes: map[string]*NodeSlots{node.Name: {Node: node, Slots: []OpenSlot{{Slot: Slot{Group: key, Count: 1}}}}}}
		slots.Groups = map[nodeless.Key]*GroupSlots{key: {Open: 1, Since: time.Now()}}
		r.Publish(slots)
		r.wantCapacityType(pods[1], spotshare.OnDemand, true)
	})
}
