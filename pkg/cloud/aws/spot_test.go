package aws

import (
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

var spotPlans = flag.String("plans", "", "`files` that plan -o json wrote for spot pools and the built-in catalogue, with commas between")

// This launches the nodes of plans where spot pools differ in depth, and logs the hourly cost planned and bought.
func TestSpotBought(t *testing.T) {
	if *spotPlans == "" {
		t.Skip("no -plans are given")
	}
	for file := range strings.SplitSeq(*spotPlans, ",") {
		withClass(t, func(w *world) { w.buyPlan(file) }, allTypes, func(c *awssim.Config) { c.UnevenSpot = true })
	}
}

func (w *world) buyPlan(file string) {
	data, err := os.ReadFile(file)
	w.must(err)
	var plan struct {
		Nodes []struct {
			Price                float64
			InstanceTypes, Zones []string
		}
	}
	w.must(json.Unmarshal(data, &plan))
	var claims []*karpv1.NodeClaim
	for _, node := range plan.Nodes {
		claims = append(claims, w.claim(ofType(node.InstanceTypes...), inZone(node.Zones...), spot))
	}
	var planned, bought, worst float64
	for i, launched := range w.launchAll(claims...) {
		price := w.instanceOf(w.record(claims[i], launched)).Price
		planned, bought, worst = planned+plan.Nodes[i].Price, bought+price, max(worst, price/plan.Nodes[i].Price)
	}
	w.expectInstances(len(plan.Nodes))
	w.Logf("%s: planned $%.2f, bought $%.2f, which is %.3f times as much; the worst node %.2f times", file, planned, bought, bought/planned, worst)
}
