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
func (f *fixture) wantCapacityType(pod *corev1.Pod, want spotshare.CapacityType, wantOnly bool) {
	f.Helper()
	if capacityType, only := f.AssignCapacityType(pod, func(node string) spotshare.CapacityType { return spotshare.CapacityType(node) }); capacityType != want || only != wantOnly {
		f.Errorf("%s is sent to %q (only there: %t), want %q (%t)", pod.Name, capacityType, only, want, wantOnly)
	}
}

func TestACapacityTypeIsClosedOnceItHasItsPart(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, _ := f.addPods("web", 4, halfOnSpot)
		f.Assume(pods[0], string(spotshare.Spot))
		f.wantCapacityType(pods[1], "", false)
		f.Assume(pods[1], string(spotshare.Spot))
		f.Observe(pods[1])
		f.wantCapacityType(pods[2], spotshare.OnDemand, true)
		f.Unassume(pods[1], string(spotshare.Spot))
		f.wantCapacityType(pods[2], "", false)

		pods[1].Spec.NodeName = string(spotshare.Spot)
		f.Observe(pods[1])
		f.Unassume(pods[1], string(spotshare.Spot))
		f.wantCapacityType(pods[2], spotshare.OnDemand, true)
		pods[1].DeletionTimestamp = &metav1.Time{}
		f.Observe(pods[1])
		f.Forget(pods[0])
		f.wantCapacityType(pods[2], "", false)

		for _, pod := range pods {
			f.Forget(pod)
		}
		if len(f.spotShares.members)+len(f.spotShares.counts) > 0 {
			t.Errorf("the spot shares keep %+v", f.spotShares)
		}
	})
}

func TestOpenSlotsCountTowardsTheirCapacityType(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 2, halfOnSpot)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "coming", Labels: map[string]string{karpv1.LabelCapacityType: karpv1.CapacityTypeOnDemand}}}
		f.Publish(&Slots{Nodes: map[string]*NodeSlots{node.Name: {Node: node, Slots: []OpenSlot{{Slot: Slot{Group: key, Count: 1}}}}}})
		f.wantCapacityType(pods[1], spotshare.Spot, true)
	})
}

func TestAPodWaitsForItsCapacityTypeOnlyWhileItMayBeBought(t *testing.T) {
	for name, endWait := range map[string]func(*fixture, *corev1.Pod){
		"the wait is over":         func(f *fixture, _ *corev1.Pod) { f.pass(slotWait) },
		"nothing can be bought":    func(f *fixture, pod *corev1.Pod) { f.publishGroup(f.Key(pod), GroupSlots{Unschedulable: "no pool"}) },
		"the provisioner is quiet": func(*fixture, *corev1.Pod) { time.Sleep(slotsLifetime + time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				pods, _ := f.addPods("web", 1, halfOnSpot)
				f.wantCapacityType(pods[0], spotshare.OnDemand, true)
				f.pass(time.Second)
				f.wantWoken()
				endWait(f, pods[0])
				f.wantWoken("web-0")
				f.wantCapacityType(pods[0], spotshare.OnDemand, false)
			})
		})
	}
}

func TestAPodKeptToACapacityTypeDoesNotPreempt(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.mu.Lock()
		f.PreemptionWait = 0
		f.mu.Unlock()
		pods, _ := f.addPods("web", 1, halfOnSpot)
		f.wantCapacityType(pods[0], spotshare.OnDemand, true)
		f.wantVictims(pods[0], NoVictims)
		f.pass(slotWait)
		f.wantVictims(pods[0], AnyVictims)
	})
}

func TestAPodWithASlotTakesOtherRoomOnlyOfACapacityTypeThatLacksPods(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 2, halfOnSpot)
		f.Observe(newPod("web", 0, halfOnSpot, boundTo(string(spotshare.Spot))))
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "coming", Labels: map[string]string{karpv1.LabelCapacityType: karpv1.CapacityTypeOnDemand}}}
		slots := &Slots{Nodes: map[string]*NodeSlots{node.Name: {Node: node, Slots: []OpenSlot{{Slot: Slot{Group: key, Count: 1}}}}}}
		slots.Groups = map[nodeless.Key]*GroupSlots{key: {Open: 1, Since: time.Now()}}
		f.Publish(slots)
		f.wantCapacityType(pods[1], spotshare.OnDemand, true)
	})
}
