package plugin

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// filter returns what the plugin's PreFilter and Filter say against a node, or "".
func filter(t *testing.T, p *Plugin, s *search, pod *corev1.Pod, node *corev1.Node) string {
	state := stateOf(s)
	if _, status := p.PreFilter(t.Context(), state, pod, nil); status.IsSkip() {
		return ""
	}
	return p.Filter(t.Context(), state, pod, infoOf(node)).Message()
}

func TestOnlyAPodWithNoOtherNodeIsBoundToOneThatIsMarkedForRemoval(t *testing.T) {
	in := func(key string, values ...string) []corev1.NodeSelectorRequirement {
		return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}
	}
	onAnyOf := func(terms ...corev1.NodeSelectorTerm) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}}
		}
	}
	selecting := func(key, value string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{key: value} }
	}
	byName := corev1.NodeSelectorTerm{MatchFields: in(metav1.ObjectNameField, "leaving")}
	for name, c := range map[string]struct {
		edit func(*corev1.Pod)
		want string
	}{
		"a replica":                   {selecting(karpv1.LabelNodePool, "default"), reasonNodeLeaving},
		"a DaemonSet's pod":           {ofDaemonSet, ""},
		"a selector for the hostname": {selecting(corev1.LabelHostname, "leaving"), ""},
		"an affinity to its name":     {onAnyOf(byName), ""},
		"an affinity to the host":     {onAnyOf(corev1.NodeSelectorTerm{MatchExpressions: in(corev1.LabelHostname, "leaving")}), ""},
		"an affinity to two hosts":    {onAnyOf(corev1.NodeSelectorTerm{MatchExpressions: in(corev1.LabelHostname, "leaving", "other")}), reasonNodeLeaving},
		"its name, or else its zone":  {onAnyOf(byName, corev1.NodeSelectorTerm{MatchExpressions: in(corev1.LabelTopologyZone, "zone-1")}), reasonNodeLeaving},
	} {
		for _, taint := range []corev1.Taint{karpv1.TaintDisrupted, cluster.TaintSurging} {
			node := newNode("leaving", taint)
			p, pod := newPlugin(t, &slot.Slots{}, node), newPod("web", "1", c.edit)
			if got := p.Reserve(t.Context(), nil, pod, node.Name).Message(); got != reasonNodeLeaving {
				t.Errorf("%s that does not tolerate %s: Reserve says %q", name, taint.Key, got)
			}
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			if got := filter(t, p, &search{slots: p.pending.Slots()}, pod, node); got != c.want {
				t.Errorf("%s, %s: Filter says %q, want %q", name, taint.Key, got, c.want)
			}
			if got := p.Reserve(t.Context(), nil, pod, node.Name).Message(); got != c.want {
				t.Errorf("%s, %s: Reserve says %q, want %q", name, taint.Key, got, c.want)
			}
			if got := filter(t, p, &search{slots: p.pending.Slots()}, pod, newNode("staying")); got != "" {
				t.Errorf("%s is kept off a node that stays: %s", name, got)
			}
		}
	}
}
