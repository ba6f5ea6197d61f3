package provisioner_test

import (
	"encoding/json"
	"strings"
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

func TestLaunchHistoryStoresWhatNodesAwaited(t *testing.T) {
	const (
		earlier = `{"poolGeneration":3,"classGeneration":7,"timedOut":[false,true]}`
		stored  = `{"poolGeneration":3,"classGeneration":7,"timedOut":[false,true,true],"awaited":["","","the Node is not Ready"],"pauses":1,"pausedUntil":"2030-01-01T00:05:00Z"}`
	)
	now := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	read := func(text string) provisioner.LaunchHistory {
		pool := &karpv1.NodePool{}
		pool.Annotations = map[string]string{"karpenter-scheduler/launches.v1": text}
		return provisioner.LaunchHistoryOf(pool)
	}
	history := read(earlier).After(provisioner.LaunchResult{TimedOut: true, Awaited: "the Node is not Ready"}, now)
	if text, err := json.Marshal(history); err != nil || string(text) != stored {
		t.Errorf("stored as %s (error %v), want %s", text, err, stored)
	}
	history = read(stored)
	if want := "2 of its last 3 launches timed out, 1 before a node registered and 1 with a node that did not initialise (the Node is not Ready)"; !strings.HasPrefix(history.String(), want) {
		t.Errorf("described as %q, want %q", history, want)
	}
	for range 4 {
		history = history.With(true, now)
	}
	if history.Awaited != nil || !strings.HasPrefix(history.String(), "4 of its last 4 launches timed out before a node registered") {
		t.Errorf("a cause has outlasted its launch: %+v", history)
	}
	if count, _ := read(`{"timedOut":[true,true],"awaited":["a"]}`).Uninitialized(); count != 0 {
		t.Errorf("%d causes were read from a list that does not match the launches", count)
	}
}
