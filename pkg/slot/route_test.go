package slot

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

func (r *fixture) wantParked(pods []*corev1.Pod, want ...bool) {
	r.Helper()
	for i, pod := range pods {
		if got := r.Route(pod).Parked; got != want[i] {
			r.Errorf("%s is parked: %t", pod.Name, got)
		}
	}
}

func TestPodsTakeTurnsAtOtherRoomOldestFirst(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 3)
		r.publishGroup(key, GroupSlots{Open: 3, Since: time.Now()})
		r.wantParked(pods, false, true, true)

		r.Placed(pods[0], r.Route(pods[0]), "freed")
		r.wantWoken("web-1")
		r.wantParked(pods[1:], false, true)
		if placed := r.TakePlacedElsewhere(); !slices.Equal(placed[key], []string{"freed"}) || len(r.TakePlacedElsewhere()) > 0 {
			r.Errorf("the provisioner is told of %v, or told twice", placed)
		}

		r.publishGroup(key, GroupSlots{Open: 2, Since: time.Now(), Ready: 1, ReadyNodes: []string{"a"}})
		r.Placed(pods[1], r.Route(pods[1]), "a")
		if placed := r.TakePlacedElsewhere(); len(placed) > 0 {
			r.Errorf("a pod that took its slot counts as placed elsewhere: %v", placed)
		}
	})
}

func TestAgeGoesByCreationAndNotByWhenAPodIsSeen(t *testing.T) {
	runFixture(t, func(r *fixture) {
		createdAt := func(at time.Time) func(*corev1.Pod) {
			return func(pod *corev1.Pod) { pod.CreationTimestamp = metav1.NewTime(at) }
		}
		young, old := newPod("web", 0, createdAt(time.Now())), newPod("web", 1, createdAt(time.Now().Add(-time.Minute)))
		r.Observe(young)
		r.Observe(old)
		r.publishGroup(nodeless.KeyOf(old), GroupSlots{Open: 1, Since: time.Now(), Ready: 1, ReadyNodes: []string{"a"}})
		r.wantWoken("web-1")
		if route := r.Route(young); !route.SlotsTaken || len(route.Nodes) > 0 {
			r.Errorf("the younger pod may take the older one's slot: %+v", route)
		}
	})
}

func TestNewPodDoesNotOvertakeThoseThatWait(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 1)
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		if r.Route(pods[0]).PlannedAt.IsZero() {
			r.Error("the pod may take the room that its plan left unused")
		}
		r.Rejected(pods[0], Rejection{NoRoom: true, RoomWasHeld: true})

		late := newPod("web", 1)
		r.Observe(late)
		r.pass(time.Second)
		r.wantWoken("web-0")
		r.wantParked([]*corev1.Pod{pods[0], late}, false, true)
		if !r.Route(pods[0]).PlannedAt.IsZero() || r.Demand()[key].Count != 2 {
			r.Error("the older pod is kept from unused room, or nothing is bought for the new one")
		}

		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now(), Unschedulable: "limits"})
		r.wantWoken("web-1")
	})
}

func TestOnlyTheOldestOfManyGroupsLookForOtherRoom(t *testing.T) {
	runFixture(t, func(r *fixture) {
		slots := &Slots{Groups: map[nodeless.Key]*GroupSlots{}}
		var pods []*corev1.Pod
		for n := range maxSearchingGroups + 1 {
			pod := newPod("job", n, func(pod *corev1.Pod) { pod.Labels["app"] = pod.Name })
			r.Observe(pod)
			pods, slots.Groups[nodeless.KeyOf(pod)] = append(pods, pod), &GroupSlots{Open: 1, Since: time.Now()}
		}
		r.Publish(slots)
		r.wantParked(pods[maxSearchingGroups-1:], false, true)
		r.Forget(pods[0])
		r.pass(time.Second)
		r.wantWoken(pods[maxSearchingGroups].Name)
	})
}

func TestPodThatYieldedIsTriedAgain(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, _ := r.addPods("web", 2)
		r.Yielded(pods[0])
		r.pass(reviewInterval)
		r.wantWoken("web-0")
		r.pass(time.Minute)
		r.wantWoken()
	})
}

func TestYieldingIsTimedOnlyWhileItLasts(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, _ := r.addPods("web", 1)
		for range 3 {
			r.Yielded(pods[0])
			r.Rejected(pods[0], Rejection{NoRoom: true})
			r.pass(time.Second)
		}
		if got := r.YieldingFor(pods[0]); got != 3*time.Second {
			r.Errorf("the pod has given way for %s", got)
		}
		r.Rejected(pods[0], Rejection{NoRoom: true})
		if got := r.YieldingFor(pods[0]); got != 0 {
			r.Errorf("after an attempt that did not, it has given way for %s", got)
		}
	})
}
