package simulator

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

var _ planner.Extenders = (*Filters)(nil)

// AskExtenders implements planner.Extenders. It takes no lock, so no plan waits for an extender.
func (f *Filters) AskExtenders(pod *corev1.Pod, node *corev1.Node) (string, error) {
	info := framework.NewNodeInfo()
	info.SetNode(node)
	for _, extender := range f.extenders {
		if !extender.IsFilter() || !extender.IsInterested(pod) {
			continue
		}
		passed, failed, unresolvable, err := extender.Filter(pod, []fwk.NodeInfo{info})
		switch {
		case err != nil && !extender.IsIgnorable():
			return "", fmt.Errorf("extender %s: %w", extender.Name(), err)
		case err == nil && len(passed) == 0:
			return fmt.Sprintf("extender %s: %s", extender.Name(), cmp.Or(unresolvable[node.Name], failed[node.Name], "it gives no reason")), nil
		}
	}
	return "", nil
}
