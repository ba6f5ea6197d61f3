package app

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
)

func TestPlanSaysHowFullNodesAndPoolsAre(t *testing.T) {
	daemon := strings.NewReplacer("Deployment", "DaemonSet", "replicas: 1, ", "").Replace(deploymentYAML("agent", "replicas: 1", "", "cpu: 430m"))
	documents := []string{poolYAML("fixed", "replicas: 1", "m6i.large", "on-demand"), poolYAML("general", "weight: 1", "m6i.large", "on-demand"),
		poolYAML("idle", "", "r6i.large", "on-demand"), daemon, deploymentYAML("web", "replicas: 3", "", "cpu: 1, memory: 3452Mi")}
	got := planned(t, documents, "")
	for _, node := range got.Nodes {
		wantEqual(t, fmt.Sprint(node.Requested.Cpu(), node.Allocatable.Cpu(), node.Requested.Pods()), "1430m 1930m 2")
	}
	general := got.Pools[1]
	wantEqual(t, fmt.Sprint(len(got.Pools), general.Nodes, general.Pods, general.HourlyCost, general.Requested.Cpu(), general.Allocatable.Cpu()), "3 2 2 0.192 2860m 3860m")

	table, _, _ := planFor(t, "---\n"+strings.Join(documents, "\n---\n"), "-f", "-")
	wantIn(t, regexp.MustCompile(" +").ReplaceAllString(table, " "),
		"on-demand 0.0960 74% 50% 0 1: default/web", "\nfixed 1 1 74% 50% 0.0960 70\ngeneral 2 2 74% 50% 0.1920 140\nidle 0 0 - - 0.0000 0\n")
}

func TestPlanSaysWhatElseFillsANode(t *testing.T) {
	planned(t, []string{packingPoolYAML("general", "m6i.large"), deploymentYAML("web", "replicas: 29", "", "cpu: 1m")}, "", "at its limit of 29 pods")
	planned(t, []string{packingPoolYAML("gpu", "g4dn.12xlarge"), deploymentYAML("web", "replicas: 3", "", "nvidia.com/gpu: 1")}, "", "3 of 4 nvidia.com/gpu")
}

func TestPlanSaysWhichNodesAnOverlayTouches(t *testing.T) {
	got := planned(t, []string{poolYAML("general", "", "c6i.large, m6i.large", "on-demand"), deploymentYAML("web", "replicas: 1", "", "cpu: 1"),
		overlayYAML("deal", "c6i.large", `priceAdjustment: "-1%"`), overlayYAML("fee", "m6i.large", `priceAdjustment: "+1"`)},
		"", "NodeOverlay deal is applied to 1 node.", "NodeOverlay fee touches no node of this plan")
	wantEqual(t, got.Overlays[1], report.PlannedOverlay{Status: overlay.Status{Name: "fee", State: overlay.Applied}})
}

// requiringPoolYAML takes requirements such as "kubernetes.io/arch In amd64,arm64".
func requiringPoolYAML(requirements ...string) string {
	var list []string
	for _, r := range requirements {
		parts := strings.Split(r, " ")
		values, _ := json.Marshal(strings.FieldsFunc(parts[2], func(r rune) bool { return r == ',' }))
		list = append(list, fmt.Sprintf("{key: %s, operator: %s, values: %s}", parts[0], parts[1], values))
	}
	return `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: general}, spec: {template: {spec: {
  nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}, requirements: [` + strings.Join(list, ", ") + `]}}}}`
}

func TestPlanWarnsOfWhatNobodyAskedFor(t *testing.T) {
	const (
		amd64    = "kubernetes.io/arch In amd64"
		onDemand = "karpenter.sh/capacity-type In on-demand"
		category = "karpenter.k8s.aws/instance-category "
		general  = category + "In c,m,r"
	)
	// The built-in table has no old family, so c6a, its cheapest for these pods, is made one.
	aged := filepath.Join(t.TempDir(), "catalog.json")
	if err := os.WriteFile(aged, []byte(strings.ReplaceAll(string(must(json.Marshal(builtin.Catalog()))), "c6a", "c4")), 0o600); err != nil {
		t.Fatal(err)
	}
	web := deploymentYAML("web", "replicas: 2", "", "cpu: 1, memory: 1Gi")
	selecting := func(selector string) string {
		return strings.Replace(web, "spec: {containers", "spec: {nodeSelector: {"+selector+"}, containers", 1)
	}
	for name, c := range map[string]struct{ pool, pods, catalog, want string }{
		"sound":                   {requiringPoolYAML(amd64, onDemand, general), web, "", ""},
		"sound on spot and arm64": {requiringPoolYAML("kubernetes.io/arch In amd64,arm64", "karpenter.sh/capacity-type In spot,on-demand", general), web, "", ""},
		"no category":             {requiringPoolYAML(amd64, onDemand), web, "", "burstable"},
		"only GPUs ruled out":     {requiringPoolYAML(amd64, onDemand, category+"NotIn g,p"), web, "", "burstable"},
		"allowed, but not bought": {requiringPoolYAML(amd64, onDemand), deploymentYAML("web", "replicas: 1", "", "cpu: 12"), "", ""},
		"the pool names t":        {requiringPoolYAML(amd64, onDemand, category+"In t,m"), web, "", ""},
		"the pods name t":         {requiringPoolYAML(amd64, onDemand), selecting("karpenter.k8s.aws/instance-family: t3"), "", ""},
		"no generation":           {requiringPoolYAML(amd64, onDemand, general), web, aged, "old-generation"},
		"a generation":            {requiringPoolYAML(amd64, onDemand, general, "karpenter.k8s.aws/instance-generation Gt 2"), web, aged, ""},
		"no architecture":         {requiringPoolYAML(onDemand, general), web, "", "arm64"},
		"the pods name arm64":     {requiringPoolYAML(onDemand, general), selecting("kubernetes.io/arch: arm64"), "", ""},
		"no capacity type":        {requiringPoolYAML(amd64, general), web, "", "spot"},
		"all but on-demand":       {requiringPoolYAML(amd64, general, "karpenter.sh/capacity-type NotIn on-demand"), web, "", ""},
		"GPUs for a web server":   {requiringPoolYAML(amd64, onDemand, category+"In g"), web, "", "idle-accelerator"},
		"GPUs in use":             {requiringPoolYAML(amd64, onDemand, category+"In g"), deploymentYAML("web", "replicas: 1", "", "nvidia.com/gpu: 1"), "", ""},
		"sent to the GPU pool":    {requiringPoolYAML(amd64, onDemand, category+"In g"), selecting("karpenter.sh/nodepool: general"), "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			out, _, err := planFor(t, "---\n"+c.pool+"\n---\n"+c.pods, "-f", "-", "-o", "json", "--catalog", c.catalog)
			var got report.Plan
			if err != nil || json.Unmarshal([]byte(out), &got) != nil || len(got.Nodes) == 0 {
				t.Fatalf("got %v and %s", err, out)
			}
			var kinds []string
			for _, warning := range got.Warnings {
				kinds = append(kinds, string(warning.Kind))
			}
			wantEqual(t, strings.Join(kinds, " "), c.want)
		})
	}
	planned(t, []string{requiringPoolYAML(amd64, onDemand), web}, "",
		"\nWarning: NodePool general buys burstable types for 2 of its 2 nodes, such as t3a.", "instance-category In [c, m, r]")
}
