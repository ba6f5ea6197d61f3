package provisioning

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func TestNewNodesAreSizedForADaemonSetWhoseLabelComesLate(t *testing.T) {
	const key = "example.com/agent"
	for name, c := range map[string]struct {
		labelled, wantNew int
		restart           bool
	}{
		"both nodes have the label": {labelled: 2, wantNew: 2},
		"after a restart":           {labelled: 2, wantNew: 2, restart: true},
		"one node has the label":    {labelled: 1, wantNew: 1},
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				agent := f.pending("agent", 1, func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{key: "true"} })[0]
				f.remove(agent)
				f.running("web", 4)
				f.running("web", 4)
				for _, claim := range f.claims()[:c.labelled] {
					update(f, f.kubeClient.CoreV1().Nodes(), claim.Name, func(node *corev1.Node) { node.Labels[key] = "true" })
				}
				f.must(f.kubeClient.Tracker().Add(&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent", UID: "agent"},
					Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: agent.Spec}}}))
				f.pass(state.NewNodeTime)
				if c.restart {
					f.start()
				}

				// A node holds four pods, or three and the DaemonSet's.
				f.pending("web", 4)
				f.pass(moment)
				bought := f.wantClaims(2 + c.wantNew)[2].Name
				f.boot(bought)
				held := f.state.PendingPods.Slots().OnNode(f.node(bought)).Daemons
				f.check(len(held) == c.wantNew-1, "before the label has come, room is held for %d DaemonSets", len(held))
				f.wantClaims(2 + c.wantNew)
			})
		})
	}
}
