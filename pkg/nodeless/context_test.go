package nodeless

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	featuretypes "k8s.io/component-helpers/nodedeclaredfeatures/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

func TestPodThatNeedsAKubeletFeatureHasItsOwnKey(t *testing.T) {
	needing := map[string]func(*corev1.Pod){
		"RestartAllContainersOnContainerExits": func(p *corev1.Pod) {
			p.Spec.InitContainers[0].RestartPolicyRules = []corev1.ContainerRestartRule{{Action: corev1.ContainerRestartRuleActionRestartAllContainers}}
		},
		"UserNamespacesHostNetworkSupport": func(p *corev1.Pod) { p.Spec.HostUsers = new(false) },
		"VolumeBindMountOptions": func(p *corev1.Pod) {
			p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{BindMountOptions: []string{"noexec"}}}
		},
	}
	if len(features.AllFeatures) != 9 {
		t.Error("Kubernetes' declared features have changed: see whether a pod can need a new one, and add that to the key")
	}
	original := KeyOf(podWith(t, func(*corev1.Pod) {}))
	for _, feature := range features.AllFeatures {
		if edit := needing[feature.Name()]; edit != nil {
			if pod := podWith(t, edit); !feature.InferForScheduling(&featuretypes.PodInfo{Spec: &pod.Spec}) || KeyOf(pod) == original {
				t.Errorf("%s is not needed, or changes no key", feature.Name())
			}
			delete(needing, feature.Name())
		}
	}
	if len(needing) > 0 {
		t.Errorf("%d of the features are gone", len(needing))
	}
}

func replica(namespace, app string, index int) *corev1.Pod {
	name := fmt.Sprint(app, "-", index)
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(namespace + name),
		Labels: map[string]string{"app": app, appsv1.PodIndexLabel: fmt.Sprint(index)}}}
}

func TestOnlySelectedOrdinalsChangeAKey(t *testing.T) {
	var c Context
	followers := []*corev1.Pod{replica("shop", "follower", 0), replica("shop", "follower", 1)}
	for _, follower := range followers {
		follower.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db", appsv1.PodIndexLabel: "2"}}}}}}
		c.AddTerms(follower)
		c.AddTerms(follower)
	}
	changed := func(pod *corev1.Pod) bool { return c.Refine(KeyOf(pod), pod) != KeyOf(pod) }
	if slices.ContainsFunc([]*corev1.Pod{replica("shop", "db", 1), replica("shop", "web", 2), replica("other", "db", 2)}, changed) {
		t.Error("a pod that no term can select has another key")
	}
	leader := replica("shop", "db", 2)
	groups := Groups(slices.Values([]*corev1.Pod{leader, replica("shop", "db", 0), replica("shop", "db", 1), followers[0]}))
	// Slots store this key.
	if key := c.Refine(KeyOf(leader), leader); key != "e206ba2cbc2d7e2d" || len(groups) != 3 || groups[1].Key != key {
		t.Errorf("the selected pod has the key %s, among the groups %+v", key, groups)
	}
	for i, follower := range followers {
		if c.RemoveTerms(follower.UID); changed(leader) != (i == 0) {
			t.Errorf("with %d of 2 followers gone, whether the key has changed is %t", i+1, changed(leader))
		}
	}
}

func indexerOf[T metav1.Object](t *testing.T, objects ...T) cache.Indexer {
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, object := range objects {
		if err := indexer.Add(object); err != nil {
			t.Fatal(err)
		}
	}
	return indexer
}

func TestEphemeralClaimsSetPodsApart(t *testing.T) {
	type claim = corev1.PersistentVolumeClaim
	class := func(name, provisioner string, mode storagev1.VolumeBindingMode) *storagev1.StorageClass {
		return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner, VolumeBindingMode: &mode}
	}
	volume := func(name, zone string) *corev1.PersistentVolume {
		return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelTopologyZone: zone}}}
	}
	listers := cluster.Listers{
		StorageClasses: storagelisters.NewStorageClassLister(indexerOf(t, class("delayed", "ebs", storagev1.VolumeBindingWaitForFirstConsumer),
			class("immediate", "ebs", storagev1.VolumeBindingImmediate), class("local", storagehelpers.NotSupportedProvisioner, storagev1.VolumeBindingWaitForFirstConsumer))),
		Volumes: corelisters.NewPersistentVolumeLister(indexerOf(t, volume("a1", "a"), volume("a2", "a"), volume("b1", "b"))),
	}
	// keyOf returns "" for a pod that keeps the key that it has alone.
	keyOf := func(class, node string, edit func(*claim)) Key {
		pod, spec := replica("shop", "w", 0), corev1.PersistentVolumeClaimSpec{StorageClassName: &class}
		pod.Spec.NodeName = node
		pod.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{
			Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: spec}}}}}
		own := &claim{Spec: spec, ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "w-0-tmp", OwnerReferences: []metav1.OwnerReference{{UID: pod.UID, Controller: new(true)}}}}
		edit(own)
		c := Context{Listers: listers, NodeExists: func(name string) bool { return name == "node" }}
		c.Listers.VolumeClaims = corelisters.NewPersistentVolumeClaimLister(indexerOf(t, own))
		if key := c.Refine(KeyOf(pod), pod); key != KeyOf(pod) {
			return key
		}
		return ""
	}
	bound := func(volume, node string) func(*claim) {
		return func(c *claim) {
			c.Spec.VolumeName, c.Annotations = volume, map[string]string{storagehelpers.AnnSelectedNode: node}
		}
	}
	larger := func(c *claim) { c.Spec.Resources.Requests = corev1.ResourceList{"storage": resource.MustParse("1Ti")} }
	inZoneA := keyOf("immediate", "", bound("a1", ""))
	for name, holds := range map[string]bool{
		"an unbound claim changes nothing":                          keyOf("delayed", "", larger) == "",
		"nor does its binding":                                      keyOf("delayed", "", bound("a1", "node")) == "",
		"nor a running pod's, for its successor":                    keyOf("delayed", "gone", bound("a1", "gone")) == "",
		"a missing claim does":                                      keyOf("delayed", "", func(c *claim) { c.Name = "other" }) != "",
		"so does another's":                                         keyOf("delayed", "", func(c *claim) { c.OwnerReferences = nil }) != "",
		"and a volume made for a node that is gone":                 keyOf("delayed", "", bound("a1", "gone")) != "",
		"volumes that bind at once go by their zone":                inZoneA == keyOf("immediate", "", bound("a2", "")) && inZoneA != keyOf("immediate", "", bound("b1", "")),
		"a successor's is expected in the same":                     inZoneA == keyOf("immediate", "node", bound("a1", "")),
		"the size counts where the storage is finite":               keyOf("local", "", larger) != keyOf("local", "", func(*claim) {}),
		"the key that slots store for a zone is " + string(inZoneA): inZoneA == "c8b2ce94ef0ed247",
	} {
		if !holds {
			t.Errorf("it is not so that %s", name)
		}
	}
}
