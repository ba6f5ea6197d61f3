package provisioner_test

import (
	"encoding/json"
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

func TestLaunchHistoryKeepsItsStoredForm(t *testing.T) {
	const stored = `{"poolGeneration":3,"classGeneration":7,"timedOut":[false,false,true,true],"pauses":1,"pausedUntil":"2030-01-01T00:05:00Z"}`
	now := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	history := provisioner.LaunchHistory{PoolGeneration: 3, ClassGeneration: 7}
	for _, timedOut := range []bool{false, false, false, true, true} {
		history = history.With(timedOut, now)
	}
	if text, err := json.Marshal(history); err != nil || string(text) != stored {
		t.Errorf("stored as %s (error %v), want %s", text, err, stored)
	}
	for text, paused := range map[string]bool{stored: true, "": false, "{": false, `{"pausedUntil":"soon"}`: false} {
		pool := &karpv1.NodePool{}
		pool.Annotations = map[string]string{"karpenter-scheduler/launches.v1": text}
		if why := provisioner.LaunchBackoff(pool, now); (why != "") != paused {
			t.Errorf("%q: paused because %q, want paused to be %t", text, why, paused)
		}
	}
}
