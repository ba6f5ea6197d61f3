package main

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/manifest"
)

func TestScenariosAreValidAndRepeatable(t *testing.T) {
	scenarios, err := choose(nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range scenarios {
		s.pods = min(s.pods, 500)
		t.Run(s.name, func(t *testing.T) {
			c := s.generate(1)
			if !reflect.DeepEqual(c, s.generate(1)) {
				t.Error("one seed gave two scenarios")
			}
			data, err := json.Marshal(c.list())
			if err != nil {
				t.Fatal(err)
			}
			set, err := manifest.Load([]string{"-"}, bytes.NewReader(data))
			if err != nil {
				t.Fatal(err)
			}
			if pods := len(slices.Collect(set.Pods())); pods != c.pods() || len(set.Notes) > 0 {
				t.Errorf("got %d pods and notes %q, want %d and none", pods, set.Notes, c.pods())
			}
		})
	}
}

func TestScenarioNames(t *testing.T) {
	for name, pods := range map[string]int{"mixed-300": 300, "spot-services-2k": 2000, "mixed": 0, "mixed-0": 0, "mixed-k": 0, "other-5": 0, "5": 0} {
		if s, err := parseScenario(name); s.pods != pods || (err == nil) != (pods > 0) {
			t.Errorf("%s: got %d pods and %v, want %d", name, s.pods, err, pods)
		}
	}
}

func TestPlanMustListEachPodOnce(t *testing.T) {
	plan := []byte(`{"solveCPUSeconds": 2, "nodes": [{"price": 1, "pods": ["a"]}, {"price": 0.5, "pods": ["b"]}], "unplaced": [{"pod": "c"}]}`)
	if got, err := parsePlan(plan, 3); err != nil || got != (result{nodes: 2, unplaced: 1, hourlyCost: 1.5, cpuSeconds: 2}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := parsePlan(plan, 4); err == nil {
		t.Error("a plan that loses a pod was accepted")
	}
	if _, err := parsePlan(bytes.Replace(plan, []byte(`"b"`), []byte(`"a"`), 1), 3); err == nil {
		t.Error("a plan that repeats a pod was accepted")
	}
}

func TestSummaryLeavesIncompletePlansOutOfTheCost(t *testing.T) {
	var out strings.Builder
	printSummary(&out, []row{
		{scenario: smallMix, ours: result{hourlyCost: 3, cpuSeconds: 1}, peer: &result{hourlyCost: 4, cpuSeconds: 2}},
		{scenario: largeMix, ours: result{hourlyCost: 1, cpuSeconds: 5, unplaced: 1}, peer: &result{hourlyCost: 9, cpuSeconds: 40}},
	})
	const want = `
Cost: 0.750 of Karpenter's (geometric mean of 1).
Speed: 4.0 times Karpenter's (geometric mean of 2).
Scaling: ten times the pods take 5.0 times the CPU.
`
	if out.String() != want {
		t.Errorf("got %s\nwant %s", out.String(), want)
	}
}
