package slot

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
)

func TestRoomIsHeldOnTheNodeThatAnotherSchedulerHasSelectedForAPodsVolume(t *testing.T) {
	runFixture(t, func(f *fixture) {
		withClaim := func(name string) func(*corev1.Pod) {
			return func(pod *corev1.Pod) {
				pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}}
			}
		}
		theirs := func(pod *corev1.Pod) { pod.Spec.SchedulerName = corev1.DefaultSchedulerName }
		pods, _ := f.addPods("db", 1, theirs, withClaim("data"))
		f.addPods("ours", 1, withClaim("own"))
		f.addPods("cache", 2, theirs, withClaim("shared"))
		unbound := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pods[0].Namespace, Name: "data"}}
		selected := unbound.DeepCopy()
		selected.Annotations = map[string]string{volume.AnnSelectedNode: "a"}

		for _, name := range []string{"own", "shared", "data"} {
			selected.Name = name
			f.ObserveVolumeClaim(unbound, selected)
		}
		f.Observe(pods[0])
		if held := f.Nominated()["a"]; len(held) != 1 || held[0].Name != pods[0].Name {
			f.Errorf("room is held for %d pods, want only %s", len(held), pods[0].Name)
		}
		if f.ObserveVolumeClaim(selected, unbound); len(f.Nominated()) > 0 {
			f.Error("the room is still held after the volume could not be made")
		}
	})
}
