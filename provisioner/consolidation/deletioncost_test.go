package consolidation

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kubefake "k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

type ranks = map[string]consolidate.ScaleDownRank

func TestCostEdits(t *testing.T) {
	const theirs, ours = "controller.kubernetes.io/pod-deletion-cost", "karpenter-scheduler/deletion-cost.v1"
	type annotations = map[string]string
	written := annotations{theirs: "-7", ours: "-7"}
	pod := func(kind, owner, node string, a annotations) *corev1.Pod {
		return &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, ObjectMeta: metav1.ObjectMeta{Annotations: a,
			OwnerReferences: []metav1.OwnerReference{{Kind: kind, UID: types.UID(owner), Controller: new(true)}}}}
	}
	usersSibling := pod("ReplicaSet", "web", "other", annotations{theirs: "100"})
	stranger := usersSibling.DeepCopy()
	stranger.Namespace = "other"
	foreign := pod("ReplicaSet", "web", "a", written)
	foreign.Spec.SchedulerName = "other"
	for name, tt := range map[string]struct {
		pod, sibling *corev1.Pod
		// want is nil if nothing is written.
		want annotations
	}{
		"new pod":                     {pod: pod("ReplicaSet", "web", "a", nil), want: written},
		"up to date":                  {pod: pod("ReplicaSet", "web", "a", written)},
		"another band":                {pod: pod("ReplicaSet", "web", "a", annotations{theirs: "-1", ours: "-1"}), want: written},
		"cost removed":                {pod: pod("ReplicaSet", "web", "a", annotations{ours: "-7"}), want: written},
		"node has no cost":            {pod: pod("ReplicaSet", "web", "b", written), want: annotations{}},
		"another scheduler's":         {pod: foreign, want: annotations{}},
		"StatefulSet":                 {pod: pod("StatefulSet", "db", "a", nil)},
		"user's cost":                 {pod: pod("ReplicaSet", "web", "a", annotations{theirs: "5"})},
		"user overwrote ours":         {pod: pod("ReplicaSet", "web", "a", annotations{theirs: "5", ours: "-7"}), want: annotations{theirs: "5"}},
		"user's cost on a sibling":    {pod: pod("ReplicaSet", "web", "a", written), sibling: usersSibling, want: annotations{}},
		"a sibling's pretender":       {pod: pod("ReplicaSet", "web", "a", nil), sibling: stranger, want: written},
		"user's cost on another set ": {pod: pod("ReplicaSet", "api", "a", nil), sibling: usersSibling, want: written},
	} {
		// Two more replicas, on nodes that keep their pods, are the last to go.
		pods := []*corev1.Pod{tt.pod, tt.pod.DeepCopy(), tt.pod.DeepCopy()}
		for i, node := range []string{"last-1", "last-2"} {
			pods[i+1].UID, pods[i+1].Spec.NodeName, pods[i+1].Annotations = types.UID(node), node, nil
		}
		tt.pod.UID = "judged"
		if tt.sibling != nil {
			pods = append(pods, tt.sibling)
		}
		switch edits := costEdits(pods, ranks{"a": {Cost: -7}}, func(name string) bool { return name == "" }); {
		case tt.want == nil && len(edits) == 0:
		case tt.want == nil || len(edits) != 1:
			t.Errorf("%s: %d edits", name, len(edits))
		case !maps.Equal(edits[0].apply().Annotations, tt.want):
			t.Errorf("%s: got %v, want %v", name, edits[0].apply().Annotations, tt.want)
		}
	}
}

func TestForbiddenCostsAreNotWrittenAgainAndAgain(t *testing.T) {
	const noRole, guarded = `User "u" cannot patch resource "pods"`, "a policy objects"
	for name, tt := range map[string]struct {
		steers          func(string) bool
		pods, forbidden int
		why             string
		// patches are those of the first 15 minutes, with a pass every minute.
		patches int
	}{
		"no role, steering off": {pods: 100, forbidden: 100, why: noRole, patches: 1},
		"no role, steering on":  {steers: func(string) bool { return true }, pods: 100, forbidden: 100, why: noRole, patches: 2},
		"one guarded pod":       {pods: 100, forbidden: 1, why: guarded, patches: 100},
		"many guarded pods":     {steers: func(string) bool { return true }, pods: 200, forbidden: 150, why: guarded, patches: 200},
	} {
		synctest.Test(t, func(t *testing.T) {
			pods, kubeClient := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), &kubefake.Clientset{}
			podName := func(i int) string { return fmt.Sprintf("%03d", i) }
			for i := range tt.pods {
				_ = pods.Add(&corev1.Pod{Spec: corev1.PodSpec{NodeName: "a"}, ObjectMeta: metav1.ObjectMeta{Name: podName(i), UID: types.UID(podName(i)), ResourceVersion: "1",
					Annotations:     map[string]string{corev1.PodDeletionCost: "-7", consolidate.AnnotationDeletionCost: "-7"},
					OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", UID: "web", Controller: new(true)}}}})
			}
			kubeClient.AddReactor("patch", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
				pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: action.(clienttesting.PatchAction).GetName()}}
				if pod.Name < podName(tt.forbidden) {
					return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), pod.Name, errors.New(tt.why))
				}
				return true, pod, pods.Update(pod)
			})
			w := newDeletionCostWriter(&provisioner.Env{Cluster: &kube.Cluster{Clients: kube.Clients{Kube: kubeClient}, Cache: &kube.Cache{Pods: corelisters.NewPodLister(pods)}}}, tt.steers)
			go w.run(t.Context())
			for range 15 {
				w.want(nil)
				time.Sleep(time.Minute)
			}
			if got := len(kubeClient.Actions()); got != tt.patches {
				t.Errorf("%s: %d patches were sent, want %d", name, got, tt.patches)
			}
		})
	}
}

func TestInstalmentsAreCountedOnce(t *testing.T) {
	var s savings
	before := testutil.ToFloat64(saved.WithLabelValues("merged"))
	s.add("merged", -0.25)
	s.add("merged", 1)
	if got := testutil.ToFloat64(saved.WithLabelValues("merged")) - before; got != 0.75 {
		t.Errorf("saved %v, want 0.75", got)
	}
}

func TestUsersCostIsHeededWithoutAPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, kubeClient := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), &kubefake.Clientset{}
		replica := func(node string, annotations map[string]string) *corev1.Pod {
			pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, ObjectMeta: metav1.ObjectMeta{Name: node, UID: types.UID(node), ResourceVersion: "1",
				Annotations: annotations, OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", UID: "web", Controller: new(true)}}}}
			_ = pods.Add(pod)
			return pod
		}
		plain := replica("a", nil)
		replica("b", nil)
		replica("c", map[string]string{corev1.PodDeletionCost: "-7", consolidate.AnnotationDeletionCost: "-7"})
		w := newDeletionCostWriter(&provisioner.Env{Cluster: &kube.Cluster{Clients: kube.Clients{Kube: kubeClient}, Cache: &kube.Cache{Pods: corelisters.NewPodLister(pods)}}},
			func(string) bool { return true })
		go w.run(t.Context())
		w.want(ranks{"c": {Cost: -7}})
		synctest.Wait()
		before := len(kubeClient.Actions())
		w.podUpdated(plain, replica("a", map[string]string{corev1.PodDeletionCost: "-1"}))
		synctest.Wait()
		if after := len(kubeClient.Actions()); before != 0 || after != 1 {
			t.Errorf("%d pods were patched before the user set a cost and %d after, want 0 and 1", before, after)
		}
	})
}
