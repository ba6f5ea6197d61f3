package buffer

import (
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kubefake "k8s.io/client-go/kubernetes/fake"

	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
)

func TestOnlyAWorkloadsOwnPodsAreSampled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		named := func(name, owner string) metav1.ObjectMeta {
			meta := metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)}
			if owner != "" {
				meta.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: owner, UID: types.UID(owner), Controller: new(true)}}
			}
			return meta
		}
		template := func(disk string) corev1.PodTemplateSpec {
			return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "web"}}, Spec: corev1.PodSpec{NodeSelector: map[string]string{"disk": disk}}}
		}
		deployment := func(name, disk string) runtime.Object {
			return &appsv1.Deployment{ObjectMeta: named(name, ""), Spec: appsv1.DeploymentSpec{Template: template(disk)}}
		}
		set := func(name, owner, disk string) runtime.Object {
			s := &appsv1.ReplicaSet{ObjectMeta: named(name, owner), Spec: appsv1.ReplicaSetSpec{Template: template(disk)}}
			s.Spec.Template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = name
			return s
		}
		stateful := func(revision string) runtime.Object {
			return &appsv1.StatefulSet{ObjectMeta: named("db", ""), Status: appsv1.StatefulSetStatus{UpdateRevision: revision}}
		}
		born := time.Now()
		pod := func(name, owner, disk string) runtime.Object {
			p := &corev1.Pod{ObjectMeta: named(name, owner), Spec: template(disk).Spec}
			born = born.Add(time.Minute)
			p.CreationTimestamp, p.Labels = metav1.NewTime(born), map[string]string{"app": "web", appsv1.StatefulSetRevisionLabel: disk}
			return p
		}
		c, _ := start(t, kubefake.NewSimpleClientset(
			set("web-1", "web", "ssd"), set("web-2", "web", "hdd"), set("canary-1", "canary", "ssd"),
			pod("oldest", "web-1", "ssd"), pod("first", "web-1", "ssd"), pod("second", "web-2", "hdd"),
			pod("db-0", "db", "ssd"), pod("db-1", "db", "hdd"), pod("sibling", "canary-1", "ssd"), pod("bare", "", "ssd")), karpfake.NewSimpleClientset())
		for name, want := range map[string]struct {
			workload runtime.Object
			pod      string
			current  bool
		}{
			"a Deployment":                {deployment("web", "hdd"), "second", true},
			"one that was rolled back":    {deployment("web", "ssd"), "first", true},
			"one that is yet to roll out": {deployment("web", "nvme"), "second", false},
			"one without pods":            {deployment("idle", "ssd"), "", false},
			"a ReplicaSet":                {set("web-1", "web", "ssd"), "first", true},
			"one that was edited":         {set("web-1", "web", "nvme"), "first", false},
			"a StatefulSet":               {stateful("ssd"), "db-0", true},
			"one that awaits its update":  {stateful("nvme"), "db-1", false},
		} {
			var got string
			sample, current := samplePod(c.api)(want.workload)
			if sample != nil {
				got = sample.Name
			}
			if got != want.pod || current != want.current {
				t.Errorf("%s: sampled %q, current %t; want %q, %t", name, got, current, want.pod, want.current)
			}
		}
	})
}
