package slot

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

func (f *fixture) wantGroupSizes(when string, pods []*corev1.Pod, want ...int) {
	f.Helper()
	demand := f.Demand()
	for i, pod := range pods {
		if got := demand[f.Key(pod)].Count; got != want[i] {
			f.Errorf("%s, %s is in a group of %d, want %d", when, pod.Name, got, want[i])
		}
	}
}

func TestPodLeavesItsGroupWhileItsOrdinalIsSelected(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("db", 3, func(p *corev1.Pod) { p.Labels[appsv1.StatefulSetPodNameLabel] = p.Name })
		running := newPod("db", 3, func(p *corev1.Pod) { p.Labels[appsv1.StatefulSetPodNameLabel], p.Spec.NodeName = p.Name, "a" })
		f.Observe(running)
		follower := newPod("follower", 0, func(p *corev1.Pod) {
			p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
					{Key: appsv1.StatefulSetPodNameLabel, Operator: metav1.LabelSelectorOpIn, Values: []string{"db-2", "db-3"}}}}}}}}
		})
		f.Observe(follower)
		f.wantGroupSizes("beside the follower", pods, 2, 2, 1)
		if f.Key(running) != key || f.SuccessorKey(running) == key {
			f.Error("a bound pod must stay in its group, and its successor must not")
		}
		f.Forget(follower)
		f.wantGroupSizes("without it", pods, 3, 3, 3)
	})
}

func TestPodJoinsItsGroupOnceItHasItsEphemeralClaim(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claims := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
		f.ReadVolumesFrom(cluster.Listers{VolumeClaims: corelisters.NewPersistentVolumeClaimLister(claims),
			StorageClasses: storagelisters.NewStorageClassLister(cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil))}, func(string) bool { return true })
		pods, _ := f.addPods("w", 3, func(p *corev1.Pod) {
			p.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
		})
		for _, pod := range pods[1:] {
			if err := claims.Add(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name + "-tmp",
				OwnerReferences: []metav1.OwnerReference{{UID: pod.UID, Controller: new(true)}}}}); err != nil {
				f.Fatal(err)
			}
		}
		f.wantGroupSizes("with two of the claims", pods, 1, 2, 2)
	})
}

// Room for a group is planned at the size of any one of its pods, so they must all have the same.
func TestSuccessorOfAResizedPodIsInAGroupOfItsNewSize(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pod := newPod("web", 0, func(p *corev1.Pod) { p.Spec.NodeName = "a" })
		f.Observe(pod)
		key, resized := f.Key(pod), pod.DeepCopy()
		resized.Generation++
		resized.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("7")}}}}
		f.Observe(resized)
		if f.Key(resized) != key || f.SuccessorKey(resized) == key || f.SuccessorKey(resized) != f.KeyOfEdited(resized) {
			f.Error("the pod must stay in its group, and its successor must be in that of its new size")
		}
	})
}
