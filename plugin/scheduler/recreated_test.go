package scheduler

import (
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
)

// podsByUID is a cache that, like the stock one, knows a pod by its UID.
type podsByUID struct {
	schedulercache.Cache
	nodes map[string]string
}

func (c podsByUID) AddPod(_ klog.Logger, pod *corev1.Pod) error {
	c.nodes[string(pod.UID)] = pod.Spec.NodeName
	return nil
}

func (c podsByUID) RemovePod(_ klog.Logger, pod *corev1.Pod) error {
	delete(c.nodes, string(pod.UID))
	return nil
}

func TestARecreatedPodIsNoUpdate(t *testing.T) {
	for node, want := range map[string]map[string]string{"b": {"new": "b"}, "": {}} {
		old := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "db-0", UID: "old"}, Spec: corev1.PodSpec{NodeName: "a"}}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "db-0", UID: "new"}, Spec: corev1.PodSpec{NodeName: node}}
		stock, queued := podsByUID{nodes: map[string]string{"old": "a"}}, false
		err := recreatedPodCache{stock, func(*corev1.Pod) { queued = true }}.UpdatePod(klog.Background(), old, pod)
		if err != nil || !maps.Equal(stock.nodes, want) || queued != (node == "") {
			t.Errorf("on node %q: the cache has %v, queued is %t, and the error is %v", node, stock.nodes, queued, err)
		}
	}
}
