package app

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
)

func poolYAML(name, spec, types, capacityTypes string) string {
	return fmt.Sprintf(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: %s}, spec: {template: {spec: {
  nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}, requirements: [
  {key: node.kubernetes.io/instance-type, operator: In, values: [%s]}, {key: karpenter.sh/capacity-type, operator: In, values: [%s]}]}}, %s}}`,
		name, types, capacityTypes, spec)
}

// packingPoolYAML is an on-demand pool that buys by price alone, without the default spread.
func packingPoolYAML(name, types string) string {
	return strings.Replace(poolYAML(name, "", types, "on-demand"), "metadata: {", `metadata: {annotations: {karpenter-scheduler/default-spread: "false"}, `, 1)
}

func deploymentYAML(name, spec, annotations, limits string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {%s, selector: {matchLabels: {app: %[1]s}}, template: {
  metadata: {labels: {app: %[1]s}, annotations: {%[3]s}}, spec: {containers: [{name: app, image: app, resources: {limits: {%[4]s}}}]}}}}`, name, spec, annotations, limits)
}

func overlayYAML(name, types, spec string) string {
	return fmt.Sprintf(`{apiVersion: karpenter.sh/v1alpha1, kind: NodeOverlay, metadata: {name: %s}, spec: {
  requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [%s]}], %s}}`, name, types, spec)
}

func bufferYAML(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: autoscaling.x-k8s.io/v1beta1, kind: CapacityBuffer, metadata: {name: %s}, spec: {%s}}`, name, spec)
}

// planned returns the plan for programs, and checks that the one for people has the fragments.
func planned(t *testing.T, documents []string, without string, fragments ...string) (plan report.Plan) {
	t.Helper()
	input, args := "---\n"+strings.Join(documents, "\n---\n"), []string{"-f", "-"}
	if without != "" {
		args = append(args, "--without", without)
	}
	table, _, err := planFor(t, input, args...)
	if err != nil {
		t.Fatal(err)
	}
	wantIn(t, table, fragments...)
	out, _, _ := planFor(t, input, append(args, "-o", "json")...)
	if err := json.Unmarshal([]byte(out), &plan); err != nil {
		t.Fatal(err)
	}
	return plan
}

func wantIn(t *testing.T, text string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			t.Errorf("%q is missing from:\n%s", fragment, text)
		}
	}
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestPlanWithOverlays(t *testing.T) {
	documents := []string{poolYAML("general", "", "c6i.large, m6i.large", "on-demand"), deploymentYAML("web", "replicas: 1", "", "cpu: 1"),
		overlayYAML("deal", "m6i.large", `priceAdjustment: "-50%"`), overlayYAML("clash", "c6i.large, m6i.large", `price: "0.01"`)}
	got := planned(t, documents, "", "overlaid by deal", "the same nodes cost $0.0960", "NodeOverlay clash is not applied: NodeOverlay deal has the same weight")
	node := got.Nodes[0]
	wantEqual(t, []any{node.InstanceType, node.Price, node.ListPrice, node.Overlays, got.HourlyCost, got.ListHourlyCost, got.Overlays[0].State},
		[]any{"m6i.large", 0.048, 0.096, []string{"deal"}, 0.048, 0.096, overlay.Conflict})
	wantEqual(t, planned(t, documents, "NodeOverlay").Nodes[0].InstanceType, "c6i.large")
}

func TestPlanWithAFeeForEachNode(t *testing.T) {
	const types = "m6i.large, m6i.2xlarge"
	documents := []string{packingPoolYAML("general", types), deploymentYAML("web", "replicas: 3", "", "cpu: 1500m"), overlayYAML("fee", types, `priceAdjustment: "+0.1"`)}
	wantEqual(t, []int{len(planned(t, documents, "NodeOverlay").Nodes), len(planned(t, documents, "").Nodes)}, []int{3, 1})
}

func TestPlanWithFreeNodesBuysNoMoreThanItNeeds(t *testing.T) {
	const types = "m6i.large, m6i.2xlarge, m6i.8xlarge"
	got := planned(t, []string{packingPoolYAML("general", types+", c6i.large"), deploymentYAML("web", "replicas: 5", "", "cpu: 1500m"), overlayYAML("paid", types, `price: "0"`)}, "")
	wantEqual(t, []float64{got.HourlyCost, got.ListHourlyCost}, []float64{0, 0.384})
}

func TestPlanSpreadsByDefault(t *testing.T) {
	const types = "c6i.large, c6i.xlarge"
	web, off := deploymentYAML("web", "replicas: 2", "", "cpu: 1500m"), packingPoolYAML("general", types)
	wantEqual(t, len(planned(t, []string{poolYAML("general", "", types, "on-demand"), web}, "").Nodes), 2)
	wantEqual(t, len(planned(t, []string{off, web}, "").Nodes), 1)
	table, notes, err := planFor(t, "---\n"+strings.Replace(off, `"false"`, `"off"`, 1)+"\n---\n"+web, "-f", "-")
	if err != nil {
		t.Fatal(err)
	}
	wantIn(t, table, "2 nodes")
	wantIn(t, notes, "general", `metadata.annotations[karpenter-scheduler/default-spread]: Unsupported value: "off": supported values: "true", "false"`)
}

func TestPlanWithExtraCapacity(t *testing.T) {
	documents := []string{poolYAML("general", "", "c6i.large, m6i.large", "on-demand"), deploymentYAML("web", "replicas: 3", "", "x.io/fuse: 1"),
		overlayYAML("fuse", "m6i.large", "capacity: {x.io/fuse: 2}")}
	got := planned(t, documents, "", "2 nodes for 3 pods", "overlaid by fuse")
	wantEqual(t, got.Nodes[0].InstanceTypes, []string{"m6i.large"})
	wantEqual(t, len(planned(t, documents, "NodeOverlay").Unplaced), 3)
}

func TestPlanWithBuffers(t *testing.T) {
	documents := []string{poolYAML("general", "", "m6i.large", "on-demand"), deploymentYAML("web", "replicas: 3", "", "cpu: 900m"),
		`{apiVersion: v1, kind: PodTemplate, metadata: {name: giant}, template: {spec: {containers: [{name: a, image: a, resources: {requests: {cpu: 9}}}]}}}`,
		bufferYAML("web", "scalableRef: {kind: Deployment, name: web}, percentage: 100"), bufferYAML("giant", "podTemplateRef: {name: giant}, replicas: 1"),
		bufferYAML("lost", "podTemplateRef: {name: lost}, replicas: 1")}
	got := planned(t, documents, "", "3 nodes for 3 pods", "1 spare for default/web", "0; 2 spare for default/web", "default/web gets room for 3 of its 3 pods.",
		"default/giant gets room for 0 of its 1 pods: NodePool general: the pod needs 9 cpu", "default/lost keeps no room: spec.podTemplateRef")
	wantEqual(t, []any{got.Buffers[0], got.Nodes[2].Pods, got.Nodes[2].Spare, len(got.Unplaced)},
		[]any{report.PlannedBuffer{Name: "default/web", Replicas: 3, Placed: 3}, []string{}, map[string]int{"default/web": 2}, 0})
	wantEqual(t, len(planned(t, documents, "CapacityBuffer").Nodes), 2)
}

func TestPlanWithStaticPools(t *testing.T) {
	documents := []string{poolYAML("fixed", "replicas: 3, limits: {nodes: 2}", "m6i.large", "on-demand"), poolYAML("void", "replicas: 1", "none.large", "on-demand"),
		poolYAML("general", "", "c6i.large", "on-demand"), deploymentYAML("web", "replicas: 3", "", "cpu: 1500m"), overlayYAML("deal", "m6i.large", `price: "0.05"`)}
	got := planned(t, documents, "", "3 nodes for 3 pods: $0.1850", "; static", "Static NodePool void gets 0 of its 1 nodes, for $0.0000 an hour: ")
	wantEqual(t, got.StaticPools[0], report.PlannedStaticPool{NodePool: "fixed", Replicas: 3, Nodes: 2, HourlyCost: 0.1, Reason: "limits.nodes allows 2"})
	wantEqual(t, planned(t, documents, "StaticCapacity").HourlyCost, 0.255)
}

func TestPlanWithSpotShares(t *testing.T) {
	web := deploymentYAML("web", "replicas: 10", `karpenter-scheduler/spot-percent: "60"`, "cpu: 1")
	got := planned(t, []string{poolYAML("general", "", "m6i.xlarge", "spot, on-demand"), web, deploymentYAML("bad", "replicas: 1", "karpenter-scheduler/spot-percent: most", "")},
		"", "default/Deployment/bad has no spot share: annotation karpenter-scheduler/spot-percent")
	wantEqual(t, got.SpotShares[0], report.SpotShare{Workload: "default/Deployment/web", Percent: 60, WantedSpot: 6, Spot: 6, OnDemand: 4})
	planned(t, []string{poolYAML("general", "", "m6i.xlarge", "on-demand"), web}, "", "which is 6 of 10 pods, and has 0 on spot and 10 on demand")
}

func TestPlanWithSurges(t *testing.T) {
	const asks = `karpenter-scheduler/surge: "true"`
	documents := []string{poolYAML("general", "", "m6i.large", "on-demand"), deploymentYAML("web", "replicas: 1", asks, ""), deploymentYAML("plain", "replicas: 1", "", ""),
		deploymentYAML("solo", "strategy: {type: Recreate}", asks, ""), deploymentYAML("bad", "replicas: 1", "karpenter-scheduler/surge: sure", "")}
	got := planned(t, documents, "", "default/Deployment/web surges", "solo cannot surge: the strategy of Deployment solo is Recreate", `bad cannot surge: karpenter-scheduler/surge: "sure"`)
	wantEqual(t, []any{len(got.Surges), got.Surges[0]}, []any{3, report.PlannedSurge{Workload: "default/Deployment/web", Surges: true}})
	wantEqual(t, planned(t, documents, "Surge").Surges, nil)
	if _, _, err := planFor(t, "", "-f", "-", "--without", "surges"); err == nil || !strings.Contains(err.Error(), "is not one of CapacityBuffer") {
		t.Errorf("for an unknown feature, got %v", err)
	}
}

func TestEachFeatureExampleShowsInAPlan(t *testing.T) {
	const manifests = "../../../manifests/"
	examples := must(filepath.Glob(manifests + "features/*.yaml"))
	if len(examples) == 0 {
		t.Fatal("no examples were found")
	}
	for _, example := range examples {
		out, _, err := planFor(t, "", "-f", manifests+"examples", "-f", example, "-o", "json")
		var got report.Plan
		if err != nil || json.Unmarshal([]byte(out), &got) != nil {
			t.Fatalf("%s: %v", example, err)
		}
		table, _, _ := planFor(t, "", "-f", manifests+"examples", "-f", example)
		// The features' lines are the paragraph after the total.
		_, afterTotal, _ := strings.Cut(table, " a month.")
		_, lines, _ := strings.Cut(afterTotal, "\n\n")
		// A line has a colon where it gives the reason for a fault.
		if lines == "" || strings.Contains(lines, ":") || len(got.Unplaced) > 0 {
			t.Errorf("%s leaves %v unplaced, and reports:\n%s", example, got.Unplaced, lines)
		}
	}
}
