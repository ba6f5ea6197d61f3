package app

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
)

func TestPlanHasAGangWholeOrNotAtAll(t *testing.T) {
	const containers = `containers: [{name: app, image: app, resources: {limits: {nvidia.com/gpu: 8}}}]`
	job := func(metadata, spec string) string {
		return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: {parallelism: 4, template: {metadata: {%s}, spec: {%s restartPolicy: Never, %s}}}}`, metadata, spec, containers)
	}
	request := []string{
		`{apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: train}, spec: {
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io, podSets: [{podTemplateRef: {name: shape}, count: 4}]}}`,
		`{apiVersion: v1, kind: PodTemplate, metadata: {name: shape}, template: {spec: {` + containers + `}}}`,
	}
	for name, documents := range map[string][]string{
		"a request alone":       request,
		"a request and its Job": append(request[:2:2], job("annotations: {autoscaling.x-k8s.io/consume-provisioning-request: train}", "")),
		"coscheduling": {job("labels: {scheduling.x-k8s.io/pod-group: train}", ""),
			`{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train}, spec: {minMember: 4}}`},
		"Kubernetes' own": {job("", "schedulingGroup: {podGroupName: train},"),
			`{apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {name: train}, spec: {schedulingPolicy: {gang: {minCount: 4}}}}`},
	} {
		under := func(gpus string) []string {
			return append([]string{poolYAML("gpu", "limits: {nvidia.com/gpu: "+gpus+"}", "p4d.24xlarge", "on-demand")}, documents...)
		}
		if plan := planned(t, under("24"), "", "default/train gets no room: room can be had for 3 of the 4 pods"); len(plan.Nodes) > 0 {
			t.Errorf("%s: %d nodes under a limit for three", name, len(plan.Nodes))
		}
		plan := planned(t, under("32"), "", "default/train gets room for 4 pods at once, in ")
		if len(plan.Nodes) != 4 || len(plan.Unplaced) > 0 || slices.ContainsFunc(plan.Nodes, func(n report.PlannedNode) bool { return !slices.Equal(n.Zones, []string{plan.Gangs[0].Zone}) }) {
			t.Errorf("%s: got %+v", name, plan)
		}
	}
	if _, _, err := planFor(t, "---\n"+request[0], "-f", "-"); err == nil || !strings.Contains(err.Error(), "spec.podSets[0].podTemplateRef: PodTemplate shape does not exist") {
		t.Errorf("without the template, got %v", err)
	}
}
