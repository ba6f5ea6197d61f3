package manifest_test

import (
	"strings"
	"testing"
)

func TestWhatAnEKSAPIServerTakes(t *testing.T) {
	for name, document := range map[string]string{
		"a privileged container": workload("DaemonSet", "cni", "", `hostNetwork: true, volumes: [{name: host, hostPath: {path: /}}], containers: [{name: app, image: app,
      securityContext: {privileged: true}, volumeMounts: [{name: host, mountPath: /host, mountPropagation: Bidirectional}]}]`),
		"a Windows host process": workload("DaemonSet", "csi", "", "hostNetwork: true, securityContext: {windowsOptions: {hostProcess: true}}, "+containers),
		"a long generateName":    strings.Replace(job("a", ""), "name: a", "generateName: "+strings.Repeat("a", 62), 1),
	} {
		if _, err := read(document); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestLimitOnNoResourceIsNoted(t *testing.T) {
	set := load(t, `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: p}, spec: {limits: {cpus: 4, memory: 1Gi, nodes: 3, hugepages-2Mi: 1Gi},
    template: {spec: {requirements: [], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: c}}}}}`)
	wantNote(t, set, `spec.limits: Unsupported value: "cpus"`)
	equal(t, "the number of notes", len(set.Notes), 1)
}
