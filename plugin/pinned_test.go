package plugin

import (
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

func overZones(pod *corev1.Pod) {
	pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelTopologyZone, MaxSkew: 1,
		WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}}}
}

func TestAReplicaKeepsOutOfTheZoneOfOneWhoseBindingHasFailed(t *testing.T) {
	chosen, neighbour, elsewhere := newNode("chosen"), newNode("neighbour"), newNode("elsewhere")
	elsewhere.Labels[corev1.LabelTopologyZone] = "zone-2"
	failed, replica := newPod("db", "1", withVolume, overZones), newPod("db", "1", withVolume, overZones)
	replica.Name = "db-1"
	for name, c := range map[string]struct {
		failed, pod      *corev1.Pod
		node             *corev1.Node
		deleted, rebound bool
		want             string
	}{
		"its zone":                {failed: failed, pod: replica, node: neighbour, want: reasonPinnedReplica},
		"another zone":            {failed: failed, pod: replica, node: elsewhere},
		"the pod itself":          {failed: failed, pod: failed, node: neighbour},
		"another workload":        {failed: failed, pod: newPod("web", "1", overZones), node: neighbour},
		"it has no volume":        {failed: newPod("db", "1", overZones), pod: replica, node: neighbour},
		"it has no spread":        {failed: newPod("db", "1", withVolume), pod: replica, node: neighbour},
		"it has been deleted":     {failed: failed, pod: replica, node: neighbour, deleted: true},
		"it has found a new node": {failed: failed, pod: replica, node: neighbour, rebound: true},
	} {
		t.Run(name, func(t *testing.T) {
			p, pods := newPlugin(t, &slot.Slots{}, chosen, neighbour), cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
			if p.pods = corelisters.NewPodLister(pods); !c.deleted {
				if err := pods.Add(c.failed); err != nil {
					t.Fatal(err)
				}
			}
			if p.Unreserve(t.Context(), nil, c.failed, chosen.Name); c.rebound {
				p.Reserve(t.Context(), nil, c.failed, neighbour.Name)
			}
			if got := filterReason(t, p, &search{}, c.pod, infoOf(c.node)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestANewReplicaKeepsOutOfTheZoneOfOneThatHasLeftItsNode(t *testing.T) {
	replica := func(name, kind string) *corev1.Pod {
		return newPod("db", "1", overZones, func(pod *corev1.Pod) {
			pod.Name, pod.OwnerReferences = name, []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: "db", UID: "db", Controller: new(true)}}
			pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}}
		})
	}
	for name, c := range map[string]struct {
		kind, pod string
		back      bool
		// edit changes what the listers have of the set, of three replicas, and of the claim of the replica that has left.
		edit func(*appsv1.StatefulSet, *corev1.PersistentVolumeClaim)
		want string
	}{
		"a new replica":           {kind: "StatefulSet", pod: "db-1", want: reasonPinnedReplica},
		"one that has its volume": {kind: "StatefulSet", pod: "db-2"},
		"the successor":           {kind: "StatefulSet", pod: "db-0"},
		"the successor is back":   {kind: "StatefulSet", pod: "db-1", back: true},
		"not of a StatefulSet":    {kind: "ReplicaSet", pod: "db-1"},
		"the set is gone":         {kind: "StatefulSet", pod: "db-1", edit: func(set *appsv1.StatefulSet, _ *corev1.PersistentVolumeClaim) { set.Name = "other" }},
		"it is scaled down":       {kind: "StatefulSet", pod: "db-1", edit: func(set *appsv1.StatefulSet, _ *corev1.PersistentVolumeClaim) { *set.Spec.Replicas = 0 }},
		"it starts at a later ordinal": {kind: "StatefulSet", pod: "db-1", edit: func(set *appsv1.StatefulSet, _ *corev1.PersistentVolumeClaim) {
			set.Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: 1}
		}},
		"the volume is in no zone": {kind: "StatefulSet", pod: "db-1", edit: func(_ *appsv1.StatefulSet, claim *corev1.PersistentVolumeClaim) { claim.Spec.VolumeName = "files" }},
		"a shared volume is yet to be made": {kind: "StatefulSet", pod: "db-1", edit: func(_ *appsv1.StatefulSet, claim *corev1.PersistentVolumeClaim) {
			claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			claims, volumes := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
			sets := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
			set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db"}, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(3))}}
			claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db-0"}}
			if c.edit != nil {
				c.edit(set, claim)
			}
			if err := errors.Join(
				sets.Add(set), claims.Add(claim), volumes.Add(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "files"}}),
				claims.Add(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db-2"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "made"}}),
				volumes.Add(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "made"}, Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{}}}),
			); err != nil {
				t.Fatal(err)
			}
			node, left := newNode("node"), replica("db-0", c.kind)
			p := newPlugin(t, &slot.Slots{}, node)
			p.volumes.VolumeClaims, p.volumes.Volumes = corelisters.NewPersistentVolumeClaimLister(claims), corelisters.NewPersistentVolumeLister(volumes)
			p.statefulSets, left.Spec.NodeName = appslisters.NewStatefulSetLister(sets), node.Name
			if p.PodLeaves(left); c.back {
				p.Reserve(t.Context(), nil, replica("db-0", c.kind), node.Name)
			}
			if got := filterReason(t, p, &search{}, replica(c.pod, c.kind), infoOf(node)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
