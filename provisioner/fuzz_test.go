package provisioner_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

var midday = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func FuzzDoNotDisrupt(f *testing.F) {
	for _, seed := range []string{"true", "false", "True", "30m", "-1h", "0", "2562047h", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{karpv1.AnnotationDoNotDisrupt: text}},
			Status: corev1.PodStatus{StartTime: &metav1.Time{Time: midday}}}
		switch got := workload.ProtectionOf(pod, midday); {
		case got.Invalid != nil:
			if said := got.Invalid.Error(); got.Active || !strings.Contains(said, karpv1.AnnotationDoNotDisrupt) || len(said) > 1024 {
				t.Errorf("read as %+v", got)
			}
		case text == "true" || text == "false":
			if got.Active != (text == "true") || !got.Until.IsZero() {
				t.Errorf("read as %+v", got)
			}
		case !got.Active || !got.Until.After(midday) || workload.ProtectionOf(pod, got.Until).Active:
			t.Errorf("read as %+v, which is no protection with an end", got)
		}
	})
}

// FuzzLaunchHistory checks that a pool recovers from any history.
func FuzzLaunchHistory(f *testing.F) {
	f.Add(`{"poolGeneration":1,"timedOut":[true,false,true,true,true],"pauses":70,"pausedUntil":"2030-01-01T11:00:00Z"}`)
	f.Fuzz(func(t *testing.T, text string) {
		pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{provisioner.AnnotationLaunches: text}}}
		history := provisioner.LaunchHistoryOf(pool)
		failed := history.With(true, midday)
		if pause := failed.PausedUntil.Sub(midday); len(failed.TimedOut) > 4 || !failed.PausedUntil.Equal(history.PausedUntil) && (pause <= 0 || pause > time.Hour) {
			t.Errorf("after a timeout, %+v becomes %+v", history, failed)
		}
		written, err := json.Marshal(history.With(false, midday))
		pool.Annotations[provisioner.AnnotationLaunches] = string(written)
		if why := provisioner.LaunchBackoff(pool, midday); err != nil || why != "" {
			t.Errorf("after a node has registered: %s, %v", why, err)
		}
	})
}
