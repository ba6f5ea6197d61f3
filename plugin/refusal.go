package plugin

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// reportRefusals records the nodes on which a search failed for a cause that the planner cannot see: an
// extender, or a plugin that is not simulated. tried has the nodes of the pod's slots if the search was of those.
func (p *Plugin) reportRefusals(pod *corev1.Pod, tried []string, err error) {
	fit, noFit := errors.AsType[*framework.FitError](err)
	if !noFit || slot.TiedToNode(pod) {
		return
	}
	rejectors, statuses := fit.Diagnosis.UnschedulablePlugins, fit.Diagnosis.NodeToStatus
	byExtender := rejectors.Has(framework.ExtenderName)
	if !byExtender && !slices.ContainsFunc(p.Unsimulated, rejectors.Has) {
		return
	}
	key, explained := p.pending.Key(pod), map[string]bool{}
	refuse := func(node, reason string) { p.pending.Refusals.Add(key, node, slot.Refusal{Reason: reason}) }
	statuses.ForEachExplicitNode(func(node string, status *fwk.Status) {
		explained[node] = true
		if name := status.Plugin(); name == "" && byExtender {
			refuse(node, "an extender: "+status.Message())
		} else if slices.Contains(p.Unsimulated, name) {
			refuse(node, fmt.Sprintf("filter %s: %s", name, status.Message()))
		}
	})
	for _, node := range tried {
		if byExtender && !explained[node] {
			refuse(node, "an extender leaves it out, and gives no reason")
		}
	}
}
