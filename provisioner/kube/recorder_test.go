package kube

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// slowEvents takes a second for each event, and passes on the reasons of all but nominations.
type slowEvents struct {
	typedcorev1.EventInterface
	reasons chan string
	stop    <-chan struct{}
}

func (s slowEvents) CreateWithEventNamespace(event *corev1.Event) (*corev1.Event, error) {
	select {
	case <-time.After(time.Second):
	case <-s.stop:
	}
	if event.Reason != "Nominated" {
		s.reasons <- event.Reason
	}
	return event, nil
}

func TestAStandingEventIsRepeatedOnlyBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, sent := newRecorder(nil), record.NewFakeRecorder(100)
		recorder.others.EventRecorder = sent
		recorder.start(t.Context(), slowEvents{})
		for range 59 {
			recorder.Remind(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}, corev1.EventTypeNormal, "DisruptionBlocked", "protected")
			time.Sleep(time.Minute)
		}
		if len(sent.Events) != 2 {
			t.Errorf("in an hour the event was written %d times, want 2", len(sent.Events))
		}
	})
}

func TestABurstOfNominationsHoldsUpNoOtherEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, sink := newRecorder(nil), slowEvents{reasons: make(chan string, 2), stop: t.Context().Done()}
		recorder.start(t.Context(), sink)
		for i := range 1500 {
			recorder.Normal(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("web-", i)}}, "Nominated", "planned")
		}
		synctest.Wait()
		recorder.Warning(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "huge"}}, "FailedScheduling", "too large")
		recorder.Normal(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}, "DisruptionBlocked", "protected")
		time.Sleep(2 * time.Second)
		if len(sink.reasons) != 2 {
			t.Errorf("%d of the 2 later events were written", len(sink.reasons))
		}
	})
}
