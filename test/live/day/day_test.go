package day

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/replay"
)

func generate(t *testing.T, o Options) *replay.Script {
	t.Helper()
	script, err := Generate(o)
	if err != nil {
		t.Fatal(err)
	}
	return script
}

func TestAllSidesPlayTheSameLoad(t *testing.T) {
	ours := generate(t, Options{Seed: 7, Length: 20 * time.Minute})
	theirs := generate(t, Options{Seed: 7, Length: 20 * time.Minute, KWOK: true, Balanced: true})
	ourPool, ourRest, _ := bytes.Cut(ours.Cluster, []byte("requirements:"))
	theirPool, theirRest, _ := bytes.Cut(theirs.Cluster, []byte("requirements:"))
	if len(ourRest) == 0 || !bytes.Equal(ourRest, theirRest) || !reflect.DeepEqual(ours.Steps, theirs.Steps) {
		t.Error("the sides differ in more than their node class and policy")
	}
	for _, word := range []string{"KWOKNodeClass", "Balanced"} {
		if bytes.Contains(ourPool, []byte(word)) || !bytes.Contains(theirPool, []byte(word)) {
			t.Errorf("%s should be in the second pool alone:\n%s\n%s", word, ourPool, theirPool)
		}
	}
	if reflect.DeepEqual(ours.Steps, generate(t, Options{Seed: 8, Length: 20 * time.Minute}).Steps) {
		t.Error("another seed gives the same steps")
	}
}

func TestLoadRisesAndFallsWithChurnJobsAndRollouts(t *testing.T) {
	for _, length := range []time.Duration{20 * time.Minute, 24 * time.Hour} {
		dir := t.TempDir()
		if err := generate(t, Options{Seed: 1, Length: length}).Write(dir); err != nil {
			t.Fatal(err)
		}
		script, err := replay.Load(dir)
		if err != nil {
			t.Fatal(err)
		}
		var totals []int32
		var total, created int32
		var jobs, rollouts int
		replicas := script.InitialReplicas()
		for _, step := range script.Steps {
			for name, count := range step.Replicas {
				total, created, replicas[name] = total+count-replicas[name], created+max(0, count-replicas[name]), count
			}
			totals, jobs, rollouts = append(totals, total), jobs+len(step.Jobs), rollouts+len(step.Rollouts)
		}
		t.Logf("%s: pods go from %d by %d to %d, and %d are created; %d Jobs, %d rollouts", length, totals[0], slices.Max(totals), total, created, jobs, rollouts)
		noon := totals[len(totals)/2]
		if script.Length() != length || noon < totals[0]*3/2 || noon < total*3/2 || created < slices.Max(totals)*5/4 || jobs < 5 || rollouts < 5 {
			t.Errorf("%s: want a rise and a fall, pods that come and go within them, and several Jobs and rollouts", length)
		}
	}
}

func TestAutoscalerGoesUpAtOnceAndDownAfterItsWindow(t *testing.T) {
	got := autoscale([]float64{0.4, 6.2, 3, 4, 3, 3, 9}, 2)
	if want := []int32{2, 6, 6, 6, 4, 4, 9}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLengthIsChecked(t *testing.T) {
	for _, length := range []time.Duration{0, -time.Hour, 25 * time.Hour} {
		if _, err := Generate(Options{Length: length}); err == nil {
			t.Errorf("a day of %s was generated", length)
		}
	}
}
