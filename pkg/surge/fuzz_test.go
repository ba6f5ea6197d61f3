package surge

import (
	"reflect"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// FuzzRecord checks that a forged record makes no surge longer, and never decides what is written to the pod.
func FuzzRecord(f *testing.F) {
	f.Add(`{"hash":"5d4f","serving":1,"since":"2030-01-01T12:00:00Z","deadline":"2030-01-01T12:01:00Z"}`)
	f.Add(`{"hash":"!","serving":9,"deadline":"9999-01-01T00:00:00Z"}`)
	f.Fuzz(func(t *testing.T, text string) {
		pod := replica("a", corev1.ConditionTrue)
		released := release(t, pod, 1, noon)
		released.Annotations[AnnotationReleased] = text
		record, intact := RecordOf(released)
		if intact != (record.Serving > 0) || record.Deadline.Sub(record.Since) > MaxWait {
			t.Errorf("read %+v, intact: %t", record, intact)
		}
		set := &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Selector: byHash}}
		if CountPods(set, []*corev1.Pod{released}, noon).CanEvict(released) {
			t.Error("the only pod may go without a successor")
		}
		if got := PutBack(released, set); !reflect.DeepEqual(got, pod) {
			t.Errorf("the pod is put back as %+v", got.ObjectMeta)
		}
	})
}
