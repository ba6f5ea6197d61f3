package main

import (
	"bytes"
	"encoding/xml"
	"reflect"
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/replay"
)

func TestEachDefaultRunHasItsSettings(t *testing.T) {
	runs, err := choose(defaultRuns)
	if err != nil {
		t.Fatal(err)
	}
	got := map[string][]string{}
	for _, r := range runs {
		script, err := r.script(options{seed: 1, length: time.Minute})
		if err != nil {
			t.Fatal(err)
		}
		for _, word := range []string{"KWOKNodeClass", "EC2NodeClass", "Balanced", "schedulerName"} {
			if bytes.Contains(script.Cluster, []byte(word)) {
				got[r.name] = append(got[r.name], word)
			}
		}
	}
	want := map[string][]string{
		"karpenter": {"KWOKNodeClass"}, "tuned": {"KWOKNodeClass", "Balanced"},
		"handed-over": {"EC2NodeClass", "schedulerName"}, "not-handed-over": {"EC2NodeClass"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTableHasARowForEachRun(t *testing.T) {
	got := table([]run{{contenders[0], replay.Result{
		TotalCost: 5.004, Evictions: 95, PendingPodSeconds: 9000, PendingPodSecondsAfter90s: 3305, Jobs: 20, FailedJobs: 2, FewestReadyShare: 0.5, NodesLaunched: 61,
	}}})
	const want = `| | $ spent | Evictions | Pod-seconds pending | Failed Jobs | Fewest ready share | Nodes launched |
|---|--:|--:|--:|--:|--:|--:|
| Karpenter | 5.00 | 95 | 3305 | 2 of 20 | 0.50 | 61 |
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestPictureHasACurveForEachRunAndPanel(t *testing.T) {
	curve := func(cost float64, evictions, pending int) replay.Result {
		return replay.Result{Curve: []replay.Sample{{Pending: pending}, {Seconds: 100, HourlyCost: cost, Evictions: evictions}}}
	}
	var picture struct {
		Lines []struct {
			Points string `xml:"points,attr"`
		} `xml:"polyline"`
	}
	if err := xml.Unmarshal(draw([]run{{contenders[0], curve(20, 300, 5)}, {contenders[1], curve(10, 0, 1)}}), &picture); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, line := range picture.Lines {
		got = append(got, line.Points)
	}
	want := []string{
		"56.0,322.0 736.0,92.0", "56.0,322.0 736.0,207.0", "56.0,481.0 736.0,366.0", "56.0,481.0 736.0,481.0",
		"56.0,640.0 736.0,525.0", "56.0,640.0 736.0,617.0",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the curves are %q, want %q", got, want)
	}
}
