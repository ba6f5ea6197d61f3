package app

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	apiversion "k8s.io/apimachinery/pkg/version"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
)

func TestCheckRefusesBadInput(t *testing.T) {
	for args, want := range map[string]string{
		"-o table":                    `"table" is not one of`,
		"--image busybox":             "--image has no effect without --launch",
		"--launch --launch-timeout 0": "must be positive",
		"nodepool.yaml":               "files go after -f",
		"-f missing.yaml":             "missing.yaml: no such file",
		"-f " + repository + "manifests/examples/workload.yaml": "found no NodePool",
		"--kubeconfig missing": "reading the kubeconfig",
	} {
		cmd := newCheckCommand()
		cmd.SetArgs(strings.Fields(args))
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		if err := cmd.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestCheckReadsTheExamplesAndTheRenderedChart(t *testing.T) {
	f := &checkFlags{files: []string{repository + "manifests/examples", repository + "manifests/install"}}
	files, err := f.readFiles(newCheckCommand())
	if err != nil || len(files.Pools) != 1 || len(files.Classes) != 1 || files.Deployment == nil {
		t.Fatalf("got %+v and %v", files, err)
	}
	// A release may have any name, so the chart must keep the setting that ours is known by.
	files.Deployment.Name = "renamed"
	if _, has := check.NewInstallation(files.Deployment).Settings["provision-for-schedulers"]; !has {
		t.Error("the chart's Deployment would not be recognised")
	}
}

func TestCheckGoesByTheSchedulersOwnVersions(t *testing.T) {
	for minor, want := range map[string]string{"33+": "needs 1.34 or later", "34+": " <nil>", "99": "newer than"} {
		warning, err := scheduler.Supports(&apiversion.Info{Major: "1", Minor: minor})
		if got := fmt.Sprint(warning, " ", err); !strings.Contains(got, want) || want == " <nil>" && warning != "" {
			t.Errorf("1.%s: got %q, want %q", minor, got, want)
		}
	}
}

func TestCheckTriesKarpentersSettingsOnOurFlags(t *testing.T) {
	stock := map[string]string{
		"karpenter-service": "karpenter", "kubernetes-min-version": "1.19.0-0", "cluster-name": "shop", "batch-max-duration": "10s", "legacy-node-repair": "false",
		"feature-gates": "ReservedCapacity=true,NodeRepair=false,Later=false", "aws-feature-gates": "NodeClassCEL=false",
	}
	if refusals := refusedSettings(stock); len(refusals) > 0 {
		t.Errorf("got %q", refusals)
	}
	stock["legacy-node-repair"], stock["aws-feature-gates"], stock["feature-gates"] = "true", "NodeClassCEL=true", "NodeRepair=true,Later=true"
	wantIn(t, strings.Join(refusedSettings(stock), "\n"), "LEGACY_NODE_REPAIR: only", "AWS_FEATURE_GATES: gate NodeClassCEL", "FEATURE_GATES: gate Later is unknown")
}

func TestCheckExitsByTheWorstLine(t *testing.T) {
	for _, c := range []struct {
		id            check.ID
		status        check.Status
		strict, fails bool
	}{
		{check.Queue, check.Passed, true, false}, {check.Queue, check.Failed, false, true},
		{check.Queue, check.Warning, false, false}, {check.Queue, check.Warning, true, true},
		{check.Queue, check.NotChecked, false, false}, {check.Queue, check.NotChecked, true, true},
		{check.LaunchNode, check.NotChecked, false, true},
	} {
		report, line := &check.Report{}, check.Line{Topic: check.Topic{Check: c.id}, Status: c.status}
		report.Add(line, check.Topic{}.Pass("another"))
		var launched []check.Line
		if c.id == check.LaunchNode {
			launched = []check.Line{line}
		}
		if err := (&checkFlags{strict: c.strict}).exitError(report, launched); (err != nil) != c.fails || report.Result != c.status {
			t.Errorf("%+v: got %s and %v", c, report.Result, err)
		}
	}
}

func TestChecksTransportRefusesWrites(t *testing.T) {
	request := must(http.NewRequestWithContext(t.Context(), http.MethodDelete, "/api/v1/nodes/a", nil))
	if _, err := (getOnlyTransport{}).RoundTrip(request); err == nil { //nolint:bodyclose // There is no response.
		t.Error("a deletion was let through")
	}
}

func TestCheckFindsTheRenderedDeploymentUnderAnyName(t *testing.T) {
	rendered := func(metadata, variable string) string {
		return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {%s}, spec: {selector: {matchLabels: {a: b}},
 template: {metadata: {labels: {a: b}}, spec: {containers: [{name: controller, image: a, env: [{name: %s, value: a}]}]}}}}
---
`, metadata, variable)
	}
	ours := func(metadata string) string { return rendered(metadata, "PROVISION_FOR_SCHEDULERS") }
	for _, c := range []struct{ input, namespace, want string }{
		{ours("name: karpenter-scheduler, namespace: karpenter"), "", "karpenter/karpenter-scheduler"},
		{rendered("name: a", "KARPENTER_SERVICE") + ours("name: renamed"), "", "kube-system/renamed"},
		{ours("name: x, namespace: a") + ours("name: x, namespace: b"), "b", "b/x"},
	} {
		cmd := newCheckCommand()
		cmd.SetIn(strings.NewReader(c.input))
		files, err := (&checkFlags{files: []string{"-"}, given: check.Given{Namespace: c.namespace}}).readFiles(cmd)
		if err != nil || files.Deployment.Namespace+"/"+files.Deployment.Name != c.want {
			t.Errorf("got %v and %v, want %s", files.Deployment, err, c.want)
		}
	}
}
