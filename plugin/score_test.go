package plugin

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	karplisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// scored is a node of eight CPUs, and how much of that its other pods request.
type scored struct{ zone, cpu string }

// placeByScore binds copies of a pod one by one to the node that scores highest under our score, the stock spread and
// the stock balance, and returns how many each node got. The nodes are called node-0, node-1 and so on.
func placeByScore(t *testing.T, published *slot.Slots, emptying []string, pool *karpv1.NodePool, layout []scored, count int, template *corev1.Pod) []int {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var nodes []*corev1.Node
	var pods []*corev1.Pod
	for i, n := range layout {
		node := newNode(fmt.Sprint("node-", i))
		node.Labels[corev1.LabelTopologyZone] = n.zone
		node.Status.Allocatable[corev1.ResourceCPU], node.Status.Allocatable[corev1.ResourceMemory] = resource.MustParse("8"), resource.MustParse("32Gi")
		nodes, pods = append(nodes, node), append(pods, newPod("other", n.cpu, func(pod *corev1.Pod) { pod.Spec.NodeName = node.Name }))
	}
	// The informers are never started. A Service is enough for the stock plugin to spread the pods that it selects.
	factory, selector := informers.NewSharedInformerFactory(nil, 0), &metav1.LabelSelector{MatchLabels: template.Labels}
	check(factory.Core().V1().Services().Informer().GetStore().Add(&corev1.Service{ObjectMeta: template.ObjectMeta, Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "served"}}}))
	check(factory.Apps().V1().ReplicaSets().Informer().GetStore().Add(&appsv1.ReplicaSet{ObjectMeta: template.ObjectMeta, Spec: appsv1.ReplicaSetSpec{Selector: selector}}))

	schedulermetrics.Register()
	defaults, err := latest.Default()
	check(err)
	profile, registry, ours := defaults.Profiles[0], plugins.NewInTreeRegistry(), newPlugin(t, published, nodes...)
	ours.pending.Emptying.Set(emptying)
	pools := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	check(pools.Add(pool))
	ours.Pools = karplisters.NewNodePoolLister(pools)
	registry[Name] = func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) { return ours, nil } //nolint:unparam // The registry sets the signature.
	profile.Plugins.MultiPoint.Enabled = append(slices.DeleteFunc(profile.Plugins.MultiPoint.Enabled, func(p config.Plugin) bool {
		return !slices.Contains([]string{names.PrioritySort, names.DefaultBinder, names.PodTopologySpread, names.NodeResourcesBalancedAllocation}, p.Name)
	}), config.Plugin{Name: Name, Weight: Weight})

	placed := make([]int, len(nodes))
	for range count {
		snapshot := schedulercache.NewSnapshot(pods, nodes)
		scorer, err := frameworkruntime.NewFramework(klog.NewContext(t.Context(), logr.Discard()), registry, &profile, frameworkruntime.WithInformerFactory(factory), frameworkruntime.WithSnapshotSharedLister(snapshot))
		check(err)
		var infos []fwk.NodeInfo
		for _, node := range nodes {
			info, err := snapshot.Get(node.Name)
			check(err)
			infos = append(infos, info)
		}
		state, pod := framework.NewCycleState(), template.DeepCopy()
		check(scorer.RunPreScorePlugins(t.Context(), state, pod, infos).AsError())
		scores, status := scorer.RunScorePlugins(t.Context(), state, pod, infos)
		check(status.AsError())
		best := 0
		for i := range scores {
			if scores[i].TotalScore > scores[best].TotalScore {
				best = i
			}
		}
		pod.Spec.NodeName = nodes[best].Name
		pods = append(pods, pod)
		placed[best]++
	}
	return placed
}

func controlledBy(apiVersion, kind string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: pod.Name, Controller: new(true)}}
	}
}

func TestScoreBesideTheStockScores(t *testing.T) {
	var (
		replica     = newPod("web", "100m", controlledBy("apps/v1", "ReplicaSet"))
		job         = newPod("batch", "100m", controlledBy("batch/v1", "Job"))
		requestless = newPod("batch", "0", controlledBy("batch/v1", "Job"), func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = nil })

		nearlyEmpty = []scored{{"a", "5"}, {"b", "500m"}, {"c", "500m"}}
		busy        = []scored{{"a", "6500m"}, {"b", "3"}, {"c", "3"}}
	)
	for name, c := range map[string]struct {
		slots    slot.Slots
		emptying []string
		// spread is the pool's annotation for the default spread.
		spread string
		layout []scored
		pod    *corev1.Pod
		want   []int
	}{
		"replicas spread, even over nearly empty nodes": {layout: nearlyEmpty, pod: replica, want: []int{1, 1, 1}},
		"and over busy ones":                            {layout: busy, pod: replica, want: []int{1, 1, 1}},
		"however many they are":                         {layout: nearlyEmpty, pod: replica, want: []int{20, 20, 20}},
		"over zones before nodes, to the fullest of each": {layout: []scored{{"a", "4"}, {"a", "6"}, {"b", "0"}, {"b", "3"}, {"c", "0"}},
			pod: replica, want: []int{0, 1, 0, 1, 1}},
		"over nodes, if there is one zone": {layout: []scored{{"a", "6"}, {"a", "0"}}, pod: replica, want: []int{1, 1}},
		"but not to a node that is to go":  {slots: slot.Slots{DueForReplacement: map[string]bool{"node-0": true}}, layout: nearlyEmpty, pod: replica, want: []int{0, 3, 3}},
		"unless all are":                   {slots: slot.Slots{DueForReplacement: map[string]bool{"node-0": true, "node-1": true, "node-2": true}}, layout: busy, pod: replica, want: []int{1, 1, 1}},
		"nor to one that is emptying":      {emptying: []string{"node-1"}, layout: nearlyEmpty, pod: replica, want: []int{3, 0, 3}},
		"unless one zone would be left":    {emptying: []string{"node-1", "node-2"}, layout: nearlyEmpty, pod: replica, want: []int{1, 1, 1}},
		"which does not matter to a Job":   {emptying: []string{"node-0", "node-1"}, layout: nearlyEmpty, pod: job, want: []int{0, 0, 3}},
		"a pool can turn that off":         {spread: "false", layout: nearlyEmpty, pod: replica, want: []int{3, 0, 0}},
		"a Job is packed":                  {layout: nearlyEmpty, pod: job, want: []int{3, 0, 0}},
		"even if a Service selects it":     {layout: nearlyEmpty, pod: newPod("served", "100m", controlledBy("batch/v1", "Job")), want: []int{2, 0, 0}},
		"which spreads an operator's pods": {layout: nearlyEmpty, pod: newPod("served", "100m", controlledBy("example.com/v1", "Database")), want: []int{1, 1, 1}},
		"no requests: the emptiest node":   {layout: nearlyEmpty, pod: requestless, want: []int{0, 8, 8}},
		// Ten pods even the nodes out, and the score has steps of 2% of a node.
		"for as long as it is the emptiest": {layout: []scored{{"a", "1"}, {"a", "2"}}, pod: requestless, want: []int{16, 4}},
	} {
		t.Run(name, func(t *testing.T) {
			var count int
			for _, n := range c.want {
				count += n
			}
			pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "default", Annotations: map[string]string{karpv1.AnnotationDefaultSpread: c.spread}}}
			if got := placeByScore(t, &c.slots, c.emptying, pool, c.layout, count, c.pod); !slices.Equal(got, c.want) {
				t.Errorf("the nodes got %v pods, want %v", got, c.want)
			}
		})
	}
}

func TestPodsWithoutRequestsFillANode(t *testing.T) {
	requestless := func(count int) []*corev1.Pod {
		return slices.Repeat([]*corev1.Pod{{Spec: corev1.PodSpec{Containers: []corev1.Container{{}}}}}, count)
	}
	p := newPlugin(t, &slot.Slots{})
	score := func(pods ...*corev1.Pod) int64 {
		score, _ := p.Score(t.Context(), framework.NewCycleState(), newPod("web", "1"), infoOf(newNode("a"), pods...))
		return score
	}
	if got, want := score(requestless(20)...), score(newPod("other", "2")); got != want {
		t.Errorf("a node with 20 pods without requests scores %d, and one with 20 times the default of 100m %d", got, want)
	}
	if got, empty := score(requestless(31)...), score(); got >= empty {
		t.Errorf("a node that they have filled scores %d, and an empty one %d", got, empty)
	}
}
