package slots

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func TestPodIsPlannedForAnewEachTimeItIsNoLongerBlocked(t *testing.T) {
	n := &state.Node{NodeState: &state.NodeState{}, Phase: state.Draining}
	web := state.DisplacedPod{Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "web"}}, Group: "web"}
	for _, pass := range []struct {
		name               string
		blocked, due, want bool
	}{
		{name: "blocked", blocked: true},
		{name: "free to go", due: true},
		{name: "planned for", want: true},
		{name: "other pods of its group are pending", due: true, want: true},
		{name: "blocked again", blocked: true},
		{name: "free again", due: true},
	} {
		if n.Displaced = nil; !pass.blocked {
			n.Displaced = []state.DisplacedPod{web}
		}
		updateLeaving(n, nil, map[nodeless.Key]bool{web.Group: pass.due})
		if got := n.PlannedPods.Has(web.Pod.UID); got != pass.want || !n.DrainPlanned {
			t.Errorf("%s: the pod is planned for: %t, and the drain: %t", pass.name, got, n.DrainPlanned)
		}
	}
}
