package state

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

func TestOnlySlotsOfNewReplicasInAPinnedPodsZoneCeaseToCount(t *testing.T) {
	claims, volumes := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	inZoneA := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{"a"}}}}
	if err := errors.Join(
		claims.Add(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "made"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "made"}}),
		volumes.Add(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "made"}, Spec: corev1.PersistentVolumeSpec{
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{inZoneA}}}}}),
	); err != nil {
		t.Fatal(err)
	}
	replica := func(app, claim, node string) *corev1.Pod {
		labels := map[string]string{"app": app}
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Labels: labels}, Spec: corev1.PodSpec{NodeName: node,
			Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}}},
			TopologySpreadConstraints: []corev1.TopologySpreadConstraint{
				{TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: labels}}},
		}}
	}
	for name, c := range map[string]struct {
		claim, zone string
		other       *corev1.Pod
		counts      bool
	}{
		"a new replica":          {"made", "a", replica("db", "new", ""), false},
		"in another zone":        {"made", "b", replica("db", "new", ""), true},
		"one that is bound":      {"made", "a", replica("db", "new", "node"), true},
		"one that is pinned too": {"made", "a", replica("db", "made", ""), true},
		"another workload":       {"made", "a", replica("web", "new", ""), true},
		"the pod is not pinned":  {"new", "a", replica("db", "new", ""), true},
	} {
		shared := []*corev1.Pod{c.other}
		var r Request
		r.Cluster.Listers = cluster.Listers{VolumeClaims: corelisters.NewPersistentVolumeClaimLister(claims), Volumes: corelisters.NewPersistentVolumeLister(volumes)}
		r.Cluster.Nodes = []cluster.Node{{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelTopologyZone: c.zone}}}, Pods: shared}}
		r.PutBeforeNewReplicas(replica("db", c.claim, ""))
		if counts := r.Cluster.Nodes[0].Pods[0].Labels != nil; counts != c.counts || shared[0].Labels == nil {
			t.Errorf("%s: it counts: %t, and the original has the labels %v", name, counts, shared[0].Labels)
		}
	}
}
