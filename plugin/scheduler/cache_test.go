package scheduler

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

func newStockCache(t testing.TB) schedulercache.Cache {
	schedulermetrics.Register()
	return schedulercache.New(t.Context(), nil, false, false)
}

func nodeNamed(name string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func podOn(node, name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: corev1.PodSpec{NodeName: node}}
}

// writeAtRandom makes one of the writes that the scheduler could make next, to a few nodes and pods.
func writeAtRandom(random *rand.Rand, cache schedulercache.Cache) error {
	logger, node := logr.Discard(), nodeNamed(fmt.Sprint("node-", random.IntN(6)))
	if random.IntN(4) == 0 {
		switch info, err := cache.GetNode(node.Name); {
		case err != nil || info.Node() == nil:
			cache.AddNode(logger, node)
		case random.IntN(2) == 0:
			cache.UpdateNode(logger, info.Node(), node)
		default:
			return cache.RemoveNode(logger, info.Node())
		}
		return nil
	}
	pod := podOn(node.Name, fmt.Sprint("pod-", random.IntN(12)))
	cached, err := cache.GetPod(pod)
	if err != nil {
		return []func(logr.Logger, *corev1.Pod) error{cache.AssumePod, cache.AddPod}[random.IntN(2)](logger, pod)
	}
	assumed, err := cache.IsAssumedPod(pod)
	switch choice := random.IntN(3); {
	case err != nil:
		return err
	case assumed && choice == 0:
		return cache.ForgetPod(logger, cached)
	case assumed && choice == 1:
		return cache.RemoveAssumedPod(logger, cached)
	case assumed:
		// It is bound, most often to another node than it was assumed on.
		return cache.AddPod(logger, pod)
	case choice == 0:
		return cache.UpdatePod(logger, cached, cached.DeepCopy())
	case choice == 1:
		return cache.RemovePod(logger, cached)
	default:
		// The informer has missed the binding as well as the deletion.
		return cache.RemovePod(logger, podOn("", pod.Name))
	}
}

func TestReadingOnlyChangesGivesWhatAFullCopyDoes(t *testing.T) {
	stock, random := newStockCache(t), rand.New(rand.NewPCG(1, 2))
	reader, tracked := TrackCache(stock)
	for step := range 3000 {
		for range random.IntN(4) {
			if err := writeAtRandom(random, tracked); err != nil {
				t.Fatal(err)
			}
		}
		switch random.IntN(20) {
		case 0:
			tracked.(*changeTrackingCache).changed = nil
		case 1, 2, 3:
			reader.Node(fmt.Sprint("node-", random.IntN(6)))
			continue
		}
		got, want := reader.Nodes(), stock.Dump().Nodes
		maps.DeleteFunc(want, func(_ string, info *framework.NodeInfo) bool { return info.Node() == nil })
		if !maps.EqualFunc(got, want, func(node cluster.Node, info *framework.NodeInfo) bool {
			pods, _ := cluster.NewPodIndex(info.Pods, cluster.PodIndex{})
			return node.Node == info.Node() && slices.Equal(node.Pods, pods)
		}) {
			t.Fatalf("at step %d the reader has %v, and the cache %v", step, got, want)
		}
	}
}

func TestOnlyChangedNodesAreCopied(t *testing.T) {
	cache := &changeTrackingCache{Cache: newStockCache(t)}
	cache.AddNode(logr.Discard(), nodeNamed("a"))
	cache.AddNode(logr.Discard(), nodeNamed("b"))
	if len(cache.changed) > 0 {
		t.Error("changes are kept for a reader that may never come")
	}
	cache.takeChanges()
	if err := cache.AssumePod(logr.Discard(), podOn("b", "web")); err != nil {
		t.Fatal(err)
	}
	if infos := cache.takeChanges().infos; len(infos) != 1 || len(infos["b"].Pods) != 1 {
		t.Errorf("copied %v", infos)
	}
	if infos := cache.takeChanges().infos; len(infos) > 0 {
		t.Errorf("copied %v, though nothing has changed", infos)
	}
}

// A write that is not tracked would leave the provisioner with a stale node.
func TestEveryMethodOfTheStockCacheIsKnown(t *testing.T) {
	tracked := []string{"AssumePod", "ForgetPod", "RemoveAssumedPod", "AddPod", "UpdatePod", "RemovePod", "AddNode", "UpdateNode", "RemoveNode"}
	changeNoNode := []string{
		"NodeCount", "PodCount", "GetNode", "GetPod", "IsAssumedPod", "UpdateSnapshot", "Dump", "BindPod",
		"PodGroupStates", "PodGroups", "AddPodGroup", "UpdatePodGroup", "RemovePodGroup", "AddPodGroupMember", "UpdatePodGroupMember", "RemovePodGroupMember",
		"CompositePodGroupStates", "CompositePodGroups", "AddCompositePodGroup", "UpdateCompositePodGroup", "RemoveCompositePodGroup",
		"BuildHierarchySnapshotFromPod", "GetRootKeyForGroup",
	}
	for method := range reflect.TypeFor[schedulercache.Cache]().Methods() {
		if !slices.Contains(tracked, method.Name) && !slices.Contains(changeNoNode, method.Name) {
			t.Errorf("%s is new: if it changes a node or its pods, changeTrackingCache must wrap it", method.Name)
		}
	}
}

func BenchmarkNodesAfterOneChange(b *testing.B) {
	reader, cache := TrackCache(newStockCache(b))
	for n := range 5000 {
		node := nodeNamed(fmt.Sprint("node-", n))
		cache.AddNode(logr.Discard(), node)
		for i := range 30 {
			if err := cache.AddPod(logr.Discard(), podOn(node.Name, fmt.Sprint("pod-", n, "-", i))); err != nil {
				b.Fatal(err)
			}
		}
	}
	copying := newCache(func() nodeChanges { return allNodes(cache) })
	for name, reader := range map[string]*Cache{"changes": reader, "full copy": copying} {
		reader.Nodes()
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				cache.UpdateNode(logr.Discard(), nodeNamed("node-0"), nodeNamed("node-0"))
				reader.Nodes()
			}
		})
	}
}
