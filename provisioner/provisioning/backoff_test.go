package provisioning

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// A plan is reported after its claims have been created, and a backoff may begin in between.
func TestPlanIsReportedAfterABackoffHasBegun(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pod := f.pending("big", 1, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("4") })[0]
		f.pass(moment)
		for bought := range freeFailures + 1 {
			f.register(f.wantClaims(bought + 1)[bought].Name, "3")
			f.pass(moment)
		}
		key := f.state.Key(pod)
		request := &state.Request{Pods: map[nodeless.Key]map[string]*corev1.Pod{key: {pod.Name: pod}}}
		unplaced := planner.Unplaced{Share: planner.Share{Group: &nodeless.Group{Key: key, Pod: pod}, Names: []string{pod.Name}}, Reason: "sold out"}
		f.provisioner.report(f.Context(), &state.CommittedPlan{Request: request, Plan: &planner.Plan{Unplaced: []planner.Unplaced{unplaced}}})
		f.pass(moment)
		f.wantEvent(pod.Name, "FailedScheduling", "sold out")
	})
}
