package cluster

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type record struct{ pod *corev1.Pod }

func (r record) GetPod() *corev1.Pod { return r.pod }

func replica(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{"app": "web"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{}}, Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname}},
		}}},
	}
}

// spokesmen returns, for each of the node's pods, the name of the pod that answers for it.
func spokesmen(node *Node) (names []string) {
	for _, name := range NewBySignature(func(pod *corev1.Pod) string { return pod.Name }).On(node) {
		names = append(names, name)
	}
	return names
}

func TestOnlyKinShareAnAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*corev1.Pod)
		want []string
	}{
		"image":          {func(p *corev1.Pod) { p.Spec.Containers[0].Image = "new" }, []string{"a", "a", "a"}},
		"namespace":      {func(p *corev1.Pod) { p.Namespace = "bank" }, []string{"a", "b", "b"}},
		"label":          {func(p *corev1.Pod) { p.Labels["tier"] = "" }, []string{"a", "b", "b"}},
		"the same text":  {func(p *corev1.Pod) { p.Labels = map[string]string{"ap": "pweb"} }, []string{"a", "b", "b"}},
		"no affinity":    {func(p *corev1.Pod) { p.Spec.Affinity = nil }, []string{"a", "b", "b"}},
		"wider affinity": {func(p *corev1.Pod) { _, apart := RequiredAffinity(p); apart[0].TopologyKey = "zone" }, []string{"a", "b", "b"}},
		"host port":      {func(p *corev1.Pod) { p.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}} }, []string{"a", "b", "c"}},
		"volume claim": {func(p *corev1.Pod) {
			p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
		}, []string{"a", "b", "c"}},
	} {
		records := []record{{replica("a")}, {replica("b")}, {replica("c")}}
		c.edit(records[1].pod)
		c.edit(records[2].pod)
		var node Node
		node.Pods, node.PodIndex = NewPodIndex(records, PodIndex{})
		if got := spokesmen(&node); !slices.Equal(got, c.want) {
			t.Errorf("%s: %v answer, want %v", name, got, c.want)
		}
	}
}

func TestPodIndexDoesNotAnswerForPodsThatItHasNotSeen(t *testing.T) {
	var node Node
	node.Pods, node.PodIndex = NewPodIndex([]record{{replica("a")}, {replica("b")}}, PodIndex{})
	node.Pods = []*corev1.Pod{node.Pods[0], replica("c"), replica("d")}
	if got := spokesmen(&node); !slices.Equal(got, []string{"a", "c", "d"}) || node.PodInfo(0) == nil || node.PodInfo(1) != nil {
		t.Errorf("%v answer, and the records are %v and %v", got, node.PodInfo(0), node.PodInfo(1))
	}

	relabelled := replica("b")
	relabelled.Labels["app"] = "db"
	node.Pods, node.PodIndex = NewPodIndex([]record{{node.Pods[0]}, {relabelled}}, node.PodIndex)
	if got := spokesmen(&node); !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("after an edit, %v answer", got)
	}
}
