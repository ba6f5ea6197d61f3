package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

// The pool never gives its node back, and the second Deployment's pod fits no node.
const replayCluster = `
---
{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: small}, spec: {disruption: {consolidateAfter: Never}, template: {spec: {
  nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: example},
  requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [m6i.large]},
    {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 0, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: pause}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: huge}, spec: {replicas: 1, selector: {matchLabels: {app: huge}},
  template: {metadata: {labels: {app: huge}}, spec: {containers: [{name: app, image: pause, resources: {requests: {cpu: 64}}}]}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: report}, spec: {suspend: true, schedule: "@daily", jobTemplate: {spec: {template: {
  metadata: {annotations: {sandbox.karpenter-scheduler/run-for: 1s}}, spec: {restartPolicy: Never, containers: [{name: app, image: pause}]}}}}}}
`

func TestReplayReportsWhatWasSpent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	class, err := manifests.Examples.ReadFile("examples/ec2nodeclass.yaml")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "cluster.yaml"), append(class, replayCluster...), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "steps.json"), []byte(`[{"atSeconds": 0, "replicas": {"default/web": 2}, "jobs": ["default/report"]},
		{"atSeconds": 15, "rollouts": ["default/web"]}, {"atSeconds": 26, "replicas": {"default/web": 1}}, {"atSeconds": 900, "replicas": {}}]`), 0o600))

	var progress bytes.Buffer
	replay := exec.CommandContext(t.Context(), harness.Binary(t, "sandbox"), "replay", dir, "--hand-over", "--boot-time", "1s", "--until", "30s", "-o", "json")
	replay.Stderr = &progress
	output, err := replay.Output()
	if err != nil {
		t.Fatalf("%v:\n%s", err, &progress)
	}
	var got map[string]json.RawMessage
	must(t, json.Unmarshal(output, &got))
	for field, want := range map[string]string{
		"finalHourlyCost": "0.096", "peakHourlyCost": "0.096", "costAfterFall": "0.0001",
		"evictions": "0", "lastEvictionSeconds": "0", "nodesLaunched": "1", "pendingAtEnd": "1",
		"completedJobs": "1", "failedJobs": "0", "fewestReadyShare": "1", "deniedRequests": "0",
	} {
		if string(got[field]) != want {
			t.Errorf("%s is %s, want %s", field, got[field], want)
		}
	}
	if !bytes.Contains(progress.Bytes(), []byte(" pods ")) {
		t.Errorf("no progress was shown:\n%s", &progress)
	}
}
