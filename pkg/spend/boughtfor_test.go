package spend_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
)

func demand(name string, pods int, requests string) spend.Demand {
	return spend.Demand{Requests: list(requests), Workload: spend.Workload{Kind: "Job", Namespace: "a", Name: name, Purpose: spend.ForPending, Pods: pods}}
}

func stored(text string) *spend.BoughtFor {
	return spend.BoughtForOf(&metav1.ObjectMeta{Annotations: map[string]string{spend.AnnotationBoughtFor: text}})
}

func TestTheLargestSpendersAreNamed(t *testing.T) {
	demands := []spend.Demand{demand("many", 10, "cpu=1"), demand("gpu", 1, "nvidia.com/gpu=1"), demand("many", 2, "cpu=1")}
	for i := range 5 {
		demands = append(demands, demand(fmt.Sprint("small-", 4-i), 1, "cpu=100m"))
	}
	const want = "1 pending pod of Job a/gpu, 12 pending pods of Job a/many, 1 pending pod of Job a/small-0, 1 pending pod of Job a/small-1, " +
		"1 pending pod of Job a/small-2 and 2 more workloads"
	if got := stored(spend.NewBoughtFor(list("cpu=16 memory=64Gi nvidia.com/gpu=1"), demands, "").Encode()).String(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWhatVersion1StoredStillOpens(t *testing.T) {
	const text = `{"workloads":[{"kind":"NodePool","name":"fixed","purpose":"replicas"},{"kind":"Deployment","namespace":"shop","name":"web","purpose":"move","pods":2}],"more":1,"move":"drifted"}`
	const want = "a replica of NodePool fixed, 2 moved pods of Deployment shop/web and 1 more workload, in a move (drifted)"
	if got := stored(text); got.String() != want || got.Encode() != text {
		t.Errorf("got %q, stored as %s", got, got.Encode())
	}
	for _, damaged := range []string{"", "{", "{}", `{"workloads":3}`} {
		if got := stored(damaged); got != nil || got.String() != "" {
			t.Errorf("%q is read as %q", damaged, got)
		}
	}
}

func TestOddNamesStayShortAndPrintable(t *testing.T) {
	var demands []spend.Demand
	for i := range 100 {
		odd := fmt.Sprint(i, strings.Repeat("\n\x1b[2J\u202e", 1000))
		demands = append(demands, spend.Demand{Workload: spend.Workload{Kind: odd, Namespace: odd, Name: odd, Purpose: spend.ForGang, Pods: 1}})
	}
	boughtFor := spend.NewBoughtFor(nil, demands, "")
	if text := boughtFor.String(); len(boughtFor.Encode()) > 1400 || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Errorf("got %q", text)
	}
}
