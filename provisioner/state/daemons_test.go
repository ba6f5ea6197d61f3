package state

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	appslisters "k8s.io/client-go/listers/apps/v1"
	"k8s.io/client-go/tools/cache"
)

func TestSampleOfAForgedOwnerGoesWithItsPod(t *testing.T) {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "agent", UID: "agent"}}
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	if err := indexer.Add(set); err != nil {
		t.Fatal(err)
	}
	tracker := &daemonTracker{lister: appslisters.NewDaemonSetLister(indexer)}
	forged := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent",
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}}}
	tracker.onPod(nil, forged)
	tracker.onPod(forged, nil)
	for id := range tracker.samples.Range {
		t.Errorf("the sample of %v is kept", id)
	}
}
