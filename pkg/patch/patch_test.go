package patch_test

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
)

type recorder struct {
	sent         string
	subresources []string
}

func (r *recorder) Patch(_ context.Context, _ string, _ types.PatchType, data []byte, _ metav1.PatchOptions, subresources ...string) (*corev1.Node, error) {
	r.sent, r.subresources = string(data), subresources
	return &corev1.Node{}, nil
}

func node() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: "n", UID: "u", ResourceVersion: "7", Annotations: map[string]string{"ours": "1"}, Finalizers: []string{"a"},
	}}
}

func TestObject(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*corev1.Node)
		options []patch.Option
		want    string
	}{
		"no change, no request": {func(n *corev1.Node) { n.ResourceVersion = "8" }, []patch.Option{patch.OptimisticLock}, ""},
		"only the difference": {
			func(n *corev1.Node) { n.Annotations["new"], n.Spec.Unschedulable = "2", true }, nil,
			`{"metadata":{"annotations":{"new":"2"},"uid":"u"},"spec":{"unschedulable":true}}`,
		},
		"the last key goes without its map": {
			func(n *corev1.Node) { n.Annotations = nil }, nil,
			`{"metadata":{"annotations":{"ours":null},"uid":"u"}}`,
		},
		"locked": {
			func(n *corev1.Node) { n.Finalizers = nil }, []patch.Option{patch.OptimisticLock},
			`{"metadata":{"finalizers":null,"resourceVersion":"7","uid":"u"}}`,
		},
		"large numbers are exact": {
			func(n *corev1.Node) { n.Generation = 1<<62 + 1 }, nil,
			`{"metadata":{"generation":4611686018427387905,"uid":"u"}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, after := &recorder{}, node()
			c.change(after)
			if _, err := patch.Object(t.Context(), client, node(), after, c.options...); err != nil {
				t.Fatal(err)
			}
			if client.sent != c.want || client.subresources != nil {
				t.Errorf("sent %s to %q, want %s", client.sent, client.subresources, c.want)
			}
		})
	}
}

func TestStatus(t *testing.T) {
	client, after := &recorder{}, node()
	after.Status.Phase = corev1.NodeRunning
	if _, err := patch.Status(t.Context(), client, node(), after); err != nil {
		t.Fatal(err)
	}
	const want = `{"metadata":{"uid":"u"},"status":{"phase":"Running"}}`
	if client.sent != want || !slices.Equal(client.subresources, []string{"status"}) {
		t.Errorf("sent %s to %q, want %s to status", client.sent, client.subresources, want)
	}
}
