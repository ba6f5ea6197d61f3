package slot

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

func (f *fixture) wantParked(pods []*corev1.Pod, want ...bool) {
	f.Helper()
	for i, pod := range pods {
		if got := f.AssignRoute(pod).Parked; got != want[i] {
			f.Errorf("%s is parked: %t", pod.Name, got)
		}
	}
}

func TestPodsTakeTurnsAtOtherRoomOldestFirst(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 3)
		f.publishGroup(key, GroupSlots{Open: 3, Since: time.Now()})
		f.wantParked(pods, false, true, true)

		f.Placed(pods[0], f.AssignRoute(pods[0]), "freed")
		f.wantWoken("web-1")
		f.wantParked(pods[1:], false, true)
		if placed := f.TakePlacedElsewhere(); !slices.Equal(placed[key], []string{"freed"}) || len(f.TakePlacedElsewhere()) > 0 {
			f.Errorf("the provisioner is told of %v, or told twice", placed)
		}

		f.publishGroup(key, GroupSlots{Open: 2, Since: time.Now(), Ready: 1, ReadyNodes: []string{"a"}})
		f.Placed(pods[1], f.AssignRoute(pods[1]), "a")
		if placed := f.TakePlacedElsewhere(); len(placed) > 0 {
			f.Errorf("a pod that took its slot counts as placed elsewhere: %v", placed)
		}
	})
}

func TestAgeGoesByCreationAndNotByWhenAPodIsSeen(t *testing.T) {
	runFixture(t, func(f *fixture) {
		createdAt := func(at time.Time) func(*corev1.Pod) {
			return func(pod *corev1.Pod) { pod.CreationTimestamp = metav1.NewTime(at) }
		}
		young, old := newPod("web", 0, createdAt(time.Now())), newPod("web", 1, createdAt(time.Now().Add(-time.Minute)))
		f.Observe(young)
		f.Observe(old)
		f.publishGroup(nodeless.KeyOf(old), GroupSlots{Open: 1, Since: time.Now(), Ready: 1, ReadyNodes: []string{"a"}})
		f.wantWoken("web-1")
		if route := f.AssignRoute(young); !route.SlotsTaken || len(route.Nodes) > 0 {
			f.Errorf("the younger pod may take the older one's slot: %+v", route)
		}
	})
}

func TestNewPodDoesNotOvertakeThoseThatWait(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 1)
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		if f.AssignRoute(pods[0]).PlannedAt.IsZero() {
			f.Error("the pod may take the room that its plan left unused")
		}
		f.Rejected(pods[0], Rejection{NoRoom: true, RoomWasHeld: true})

		late := newPod("web", 1)
		f.Observe(late)
		f.pass(time.Second)
		f.wantWoken("web-0")
		f.wantParked([]*corev1.Pod{pods[0], late}, false, true)
		if !f.AssignRoute(pods[0]).PlannedAt.IsZero() || f.Demand()[key].Count != 2 {
			f.Error("the older pod is kept from unused room, or nothing is bought for the new one")
		}

		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now(), Unschedulable: "limits"})
		f.wantWoken("web-1")
	})
}

func TestOnlyTheOldestOfManyGroupsLookForOtherRoom(t *testing.T) {
	runFixture(t, func(f *fixture) {
		slots := &Slots{Groups: map[nodeless.Key]*GroupSlots{}}
		var pods []*corev1.Pod
		for n := range maxSearchingGroups + 1 {
			pod := newPod("job", n, func(pod *corev1.Pod) { pod.Labels["app"] = pod.Name })
			f.Observe(pod)
			pods, slots.Groups[nodeless.KeyOf(pod)] = append(pods, pod), &GroupSlots{Open: 1, Since: time.Now()}
		}
		f.Publish(slots)
		f.wantParked(pods[maxSearchingGroups-1:], false, true)
		f.Forget(pods[0])
		f.pass(time.Second)
		f.wantWoken(pods[maxSearchingGroups].Name)
	})
}

func TestNewReplicaUnderARequiredSpreadKeepsToItsSlot(t *testing.T) {
	for when, parked := range map[corev1.UnsatisfiableConstraintAction]bool{corev1.DoNotSchedule: true, corev1.ScheduleAnyway: false} {
		runFixture(t, func(f *fixture) {
			noClaims := corelisters.NewPersistentVolumeClaimLister(cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil))
			f.ReadVolumesFrom(cluster.Listers{VolumeClaims: noClaims}, nil)
			pods, key := f.addPods("db", 1, func(pod *corev1.Pod) {
				pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "db", UID: "db", Controller: new(true)}}
				pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
				pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: when}}
			})
			f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
			f.wantParked(pods, parked)
			f.pass(slotWait)
			f.wantParked(pods, false)
		})
	}
}

func TestPodThatYieldedIsTriedAgain(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, _ := f.addPods("web", 2)
		f.Yielded(pods[0])
		f.pass(reviewInterval)
		f.wantWoken("web-0")
		f.pass(time.Minute)
		f.wantWoken()
	})
}

func TestYieldingIsTimedOnlyWhileItLasts(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, _ := f.addPods("web", 1)
		for range 3 {
			f.Yielded(pods[0])
			f.Rejected(pods[0], Rejection{NoRoom: true})
			f.pass(time.Second)
		}
		if got := f.YieldingFor(pods[0]); got != 3*time.Second {
			f.Errorf("the pod has yielded for %s", got)
		}
		f.Rejected(pods[0], Rejection{NoRoom: true})
		if got := f.YieldingFor(pods[0]); got != 0 {
			f.Errorf("after an attempt that did not, it has yielded for %s", got)
		}
	})
}

func TestAskingForARouteChangesNothing(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.publishGroup(nodeless.KeyOf(newPod("web", 0)), GroupSlots{Open: 1, Since: time.Now()})
		pods, _ := f.addPods("web", 1)
		before := f.entry(pods[0])
		if route := f.Route(pods[0]); route.AwaitsNode || f.entry(pods[0]) != before {
			f.Errorf("the route is %+v, and the pod has become %+v", route, f.entry(pods[0]))
		}
		if !f.AssignRoute(pods[0]).AwaitsNode || !f.Route(pods[0]).AwaitsNode {
			f.Error("the pod was not given the open slot")
		}
	})
}
