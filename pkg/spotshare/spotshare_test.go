package spotshare

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func asking(text string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{Annotation: text}}}
}

func TestValues(t *testing.T) {
	for text, want := range map[string]int{"0": 0, "60": 60, "100": 100} {
		if w, asks := Of(asking(text)); !asks || w.Percent != want || Check(asking(text)) != nil {
			t.Errorf("%q is read as %+v, %t", text, w, asks)
		}
	}
	for _, text := range []string{"", "101", "-1", "60%", "0.6", " 60", "most", "356", strings.Repeat("9", 1<<18)} {
		err := Check(asking(text))
		if _, asks := Of(asking(text)); asks || err == nil || !strings.Contains(err.Error(), Annotation) || len(err.Error()) > 200 {
			t.Errorf("%.20q asks for a share: %t, and is refused with %.300v", text, asks, err)
		}
	}
	if _, asks := Of(&corev1.Pod{}); asks || Check(&corev1.Pod{}) != nil {
		t.Error("a pod without the annotation has a share, or an error")
	}
}

func TestPodsPlacedOneAtATimeKeepTheShare(t *testing.T) {
	for percent := range 101 {
		w, counts := Workload{Percent: percent}, Counts{}
		for pods := 1; pods <= 200; pods++ {
			counts.Unplaced = 1
			capacityType := Spot
			if w.Lacks(OnDemand, counts) > 0 {
				capacityType = OnDemand
			}
			counts.Unplaced = 0
			if counts.Add(capacityType, 1); counts.Spot != pods*percent/100 {
				t.Fatalf("%d%% of %d pods are %+v", percent, pods, counts)
			}
		}
	}
}
