package slot

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
)

func withClaim(name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}})
	}
}

func ofAnotherScheduler(pod *corev1.Pod) { pod.Spec.SchedulerName = corev1.DefaultSchedulerName }

// claimBeforeAndAfter returns a claim without a selected node, and the same claim with node a.
func claimBeforeAndAfter(namespace, name string) (unbound, selected *corev1.PersistentVolumeClaim) {
	unbound = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	selected = unbound.DeepCopy()
	selected.Annotations = map[string]string{volume.AnnSelectedNode: "a"}
	return unbound, selected
}

func TestRoomIsHeldOnTheNodeThatAnotherSchedulerHasSelectedForAPodsVolume(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, _ := f.addPods("db", 1, ofAnotherScheduler, withClaim("data"))
		f.addPods("ours", 1, withClaim("own"))
		f.addPods("cache", 2, ofAnotherScheduler, withClaim("shared"))
		unbound, selected := claimBeforeAndAfter(pods[0].Namespace, "data")

		for _, name := range []string{"own", "shared", "data"} {
			selected.Name = name
			f.Nominations.ObserveVolumeClaim(unbound, selected)
		}
		f.Observe(pods[0])
		if held := f.Nominations.ByNode()["a"]; len(held) != 1 || held[0].Name != pods[0].Name {
			f.Errorf("room is held for %d pods, want only %s", len(held), pods[0].Name)
		}
		if f.Nominations.ObserveVolumeClaim(selected, unbound); len(f.Nominations.ByNode()) > 0 {
			f.Error("the room is still held after the volume could not be made")
		}
	})
}

func TestAVolumeClaimNominatesOnlyAPodThatIsStillPending(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, _ := f.addPods("db", 3, ofAnotherScheduler, withClaim("data"), withClaim("data"))
		f.Forget(pods[0])
		f.Observe(newPod("db", 1, ofAnotherScheduler, withClaim("data"), boundTo("a")))
		edited := pods[2].DeepCopy()
		edited.Labels["role"] = "leader"
		f.Observe(edited)

		if f.Nominations.ObserveVolumeClaim(claimBeforeAndAfter("other", "data")); len(f.Nominations.ByNode()) > 0 {
			f.Error("room is held for a claim of another namespace")
		}
		f.Nominations.ObserveVolumeClaim(claimBeforeAndAfter(edited.Namespace, "data"))
		if held := f.Nominations.ByNode()["a"]; len(held) != 1 || held[0] != edited {
			f.Errorf("room is held for %d pods, want only the edited %s", len(held), edited.Name)
		}
		if f.Forget(edited); len(f.pods.byClaim) > 0 {
			f.Errorf("the index keeps %v", f.pods.byClaim)
		}
	})
}

// Each claim of a burst has such an event, so its time must not grow with the number of pending pods.
func BenchmarkObserveVolumeClaim(b *testing.B) {
	for _, pods := range []int{1000, 10000} {
		b.Run(fmt.Sprint(pods), func(b *testing.B) {
			f := &fixture{}
			f.PendingPods = NewPendingPods(Policy{}, f, nil)
			f.setNode("a")
			for n := range pods {
				f.Observe(newPod("db", n, ofAnotherScheduler, withClaim(fmt.Sprint("data-", n))))
			}
			unbound, selected := claimBeforeAndAfter("default", "data-0")
			for b.Loop() {
				f.Nominations.ObserveVolumeClaim(unbound, selected)
			}
		})
	}
}
