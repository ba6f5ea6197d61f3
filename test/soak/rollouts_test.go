package main

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAnEvictionAtTheMomentOfARolloutsStepIsABreach(t *testing.T) {
	for name, c := range map[string]struct {
		needed       int
		reason, node string
		after        time.Duration
		breach       bool
	}{
		"both go at once":          {2, reasonEvicted, "chosen", 0, true},
		"the budget allows both":   {1, reasonEvicted, "chosen", 0, false},
		"the eviction comes later": {2, reasonEvicted, "chosen", time.Second, false},
		"the node had to go":       {2, reasonEvicted, "interrupted", 0, false},
		"the pod is preempted":     {2, corev1.PodReasonPreemptionByScheduler, "chosen", 0, false},
	} {
		w := &rolloutWatcher{needed: func(string) int { return c.needed }, canWait: func(node string) bool { return node == "chosen" }}
		now, ready := time.Now(), atRest().pods[0].DeepCopy()
		for range 3 {
			w.observe(nil, ready, now)
		}
		w.observe(ready, nil, now)
		evicted := ready.DeepCopy()
		evicted.DeletionTimestamp, evicted.Spec.NodeName = &metav1.Time{}, c.node
		evicted.Status.Conditions = append(evicted.Status.Conditions, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: c.reason})
		w.observe(ready, evicted, now.Add(c.after))
		if err := w.err(); (err != nil) != c.breach {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
