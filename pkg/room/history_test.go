package room

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func podOf(kind, name, cpu string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{{Kind: kind, Name: "app", Controller: new(true)}}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}},
	}
}

func TestOnlyAWaitThatAMoveShouldHaveEndedBacksOff(t *testing.T) {
	daemon, replica := podOf("DaemonSet", "a", "1"), podOf("ReplicaSet", "a", "1")
	for name, c := range map[string]struct {
		helped, waits *corev1.Pod
		claim         string
		after         time.Duration
		backsOff      bool
	}{
		"the same pod":                        {replica, replica, "other", time.Minute, true},
		"another replica":                     {replica, podOf("ReplicaSet", "b", "1"), "new", time.Minute, false},
		"the same pod, resized again":         {replica, podOf("ReplicaSet", "a", "2"), "new", time.Minute, false},
		"a DaemonSet on the replacement":      {daemon, podOf("DaemonSet", "b", "1"), "new", time.Minute, true},
		"a DaemonSet on the next node":        {daemon, podOf("DaemonSet", "b", "1"), "other", time.Minute, false},
		"a DaemonSet that was enlarged again": {daemon, podOf("DaemonSet", "b", "2"), "new", time.Minute, false},
		"a DaemonSet's rollout, much later":   {daemon, podOf("DaemonSet", "b", "1"), "new", 2 * time.Hour, false},
	} {
		var history History
		start := time.Now()
		history.Made([]*corev1.Pod{c.helped}, []string{"new"}, start)
		if err := history.Check(c.waits, c.claim, start.Add(c.after)); (err != nil) != c.backsOff {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestMovesThatNeverHelpBecomeRare(t *testing.T) {
	var history History
	pod, start, moves := podOf("ReplicaSet", "a", "1"), time.Now(), 0
	for now := start; now.Sub(start) < 7*24*time.Hour; now = now.Add(time.Minute) {
		if history.Check(pod, "", now) == nil {
			history.Made([]*corev1.Pod{pod}, nil, now)
			moves++
		}
	}
	// Nine backoffs double from 5 minutes, and then each lasts a day.
	if moves != 15 {
		t.Errorf("%d moves in a week, want 15", moves)
	}
}

func TestWaitingSince(t *testing.T) {
	unschedulable := corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}
	resize := func(reason string) corev1.PodCondition {
		return corev1.PodCondition{Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: reason}
	}
	for name, c := range map[string]struct {
		node, nominated string
		condition       corev1.PodCondition
		waits           bool
	}{
		"unschedulable":        {"", "", unschedulable, true},
		"preempting":           {"", "a", unschedulable, false},
		"gated":                {"", "", corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonSchedulingGated}, false},
		"just bound":           {"a", "", unschedulable, false},
		"a deferred resize":    {"a", "", resize(corev1.PodReasonDeferred), true},
		"an infeasible resize": {"a", "", resize(corev1.PodReasonInfeasible), false},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: c.node}, Status: corev1.PodStatus{NominatedNodeName: c.nominated, Conditions: []corev1.PodCondition{c.condition}}}
		if _, waits := WaitingSince(pod); waits != c.waits {
			t.Errorf("%s: waits is %t", name, waits)
		}
	}
}
