package scheduler

import (
	"fmt"
	"reflect"
	"runtime"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/randfill"
)

// runningReplica is a pod as the API server sends it, with what admission and the kubelet add.
func runningReplica(n int) *corev1.Pod {
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("1Gi")}
	resources, token := corev1.ResourceRequirements{Requests: requests, Limits: requests}, fmt.Sprint("kube-api-access-", n)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("web-", n), Labels: map[string]string{"app": "web"},
			OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", UID: "web", Controller: new(true)}}},
		Spec: corev1.PodSpec{
			Containers:  []corev1.Container{{Name: "web", Resources: resources, VolumeMounts: []corev1.VolumeMount{{Name: token}}}},
			Tolerations: []corev1.Toleration{{Key: corev1.TaintNodeNotReady}, {Key: corev1.TaintNodeUnreachable}},
			Volumes: []corev1.Volume{{Name: token, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
				Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}}}}}},
		},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "web", Resources: &resources, AllocatedResources: requests}}},
	}
	return pod.DeepCopy()
}

func transformed(t testing.TB, transform cache.TransformFunc, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	object, err := transform(pod)
	if err != nil {
		t.Fatal(err)
	}
	return object.(*corev1.Pod)
}

func TestReplicasShareWhatIsEqual(t *testing.T) {
	transform := SharingAmongReplicas()
	first, second := transformed(t, transform, runningReplica(1)), transformed(t, transform, runningReplica(2))
	address := func(resources corev1.ResourceList) uintptr { return reflect.ValueOf(resources).Pointer() }
	requests := address(first.Spec.Containers[0].Resources.Requests)
	if status := second.Status.ContainerStatuses[0]; address(status.AllocatedResources) != requests || address(status.Resources.Requests) != requests {
		t.Error("the second replica's status has requests of its own")
	}
	if first.Spec.Volumes[0].Projected != second.Spec.Volumes[0].Projected {
		t.Error("the replicas' token volumes are not shared")
	}
}

func TestSharingChangesNoPod(t *testing.T) {
	transform, filler := SharingAmongReplicas(), randfill.NewWithSeed(1).NilChance(0.3).NumElements(1, 2).MaxDepth(9)
	var cached, sent []*corev1.Pod
	for n := range 200 {
		// Each pod differs from the one before in one part, or in all.
		pod := runningReplica(n)
		switch n % 5 {
		case 0:
			filler.Fill(pod)
			pod.OwnerReferences = runningReplica(n).OwnerReferences
		case 1:
			pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("2")
		case 2:
			pod.Status.ContainerStatuses[0].AllocatedResources[corev1.ResourceCPU] = resource.MustParse("2")
		case 3:
			pod.Labels["app"] = "relabelled"
		}
		sent = append(sent, pod.DeepCopy())
		sent[n].ManagedFields = nil
		cached = append(cached, transformed(t, transform, pod))
	}
	for n := range cached {
		if !reflect.DeepEqual(cached[n], sent[n]) {
			t.Errorf("pod %d was sent as %v, and is cached as %v", n, sent[n], cached[n])
		}
	}
}

// BenchmarkCachedPods reports the heap that replicas take with sharing, as a share of that without.
func BenchmarkCachedPods(b *testing.B) {
	heapOf := func(transform cache.TransformFunc) float64 {
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		pods := make([]*corev1.Pod, 10_000)
		for n := range pods {
			pods[n] = transformed(b, transform, runningReplica(n))
		}
		runtime.GC()
		runtime.ReadMemStats(&after)
		runtime.KeepAlive(pods)
		return float64(after.HeapAlloc) - float64(before.HeapAlloc)
	}
	for b.Loop() {
		b.ReportMetric(heapOf(SharingAmongReplicas())/heapOf(func(object any) (any, error) { return object, nil }), "of-unshared-heap")
	}
}
