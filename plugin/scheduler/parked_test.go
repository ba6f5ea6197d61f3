package scheduler

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	schedulerqueue "k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/queuesort"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

func TestManyParkedPodsLeaveTheQueueAndNoneIsLost(t *testing.T) {
	schedulermetrics.Register()
	ctx, logger := t.Context(), klog.Background()
	store, routes := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), map[types.UID]slot.Route{}
	l := &parkedPods{queue: schedulerqueue.NewTestQueue(ctx, (&queuesort.PrioritySort{}).Less), pods: corelisters.NewPodLister(store), outOfQueue: sets.New[cache.ObjectName](),
		route: func(pod *corev1.Pod) slot.Route { return routes[pod.UID] }, ours: func(string) bool { return true }}
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	reject := func(name string, route slot.Route) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)}}
		routes[pod.UID] = route
		check(store.Add(pod))
		l.queue.Add(ctx, pod)
		entity, err := l.queue.Pop(logger)
		check(err)
		info := entity.(*framework.QueuedPodInfo)
		info.UnschedulablePlugins = sets.New("NodeResourcesFit")
		check(l.queue.AddUnschedulablePodIfNotPresent(logger, info, l.queue.SchedulingCycle()))
		return pod
	}
	want := func(what string, pods []*corev1.Pod, uids ...types.UID) {
		t.Helper()
		var got []types.UID
		for _, pod := range pods {
			got = append(got, pod.UID)
		}
		if slices.Sort(got); !slices.Equal(got, uids) {
			t.Fatalf("%s: %v, want %v", what, got, uids)
		}
	}

	reject("no-slot", slot.Route{})
	reject("has-a-node", slot.Route{Parked: true, Nodes: []string{"a"}})
	var pods []*corev1.Pod
	for n := range maxUnschedulableInQueue - 2 {
		pods = append(pods, reject(fmt.Sprint("web-", n), slot.Route{Parked: true}))
	}
	if l.sweep(ctx); len(l.queue.UnschedulablePods()) != maxUnschedulableInQueue {
		t.Fatalf("%d pods have left the queue before it was full", len(l.outOfQueue))
	}
	reject("one-more", slot.Route{Parked: true})
	l.sweep(ctx)
	want("in the queue", l.queue.UnschedulablePods(), "has-a-node", "no-slot")

	l.wake(ctx, map[string]*corev1.Pod{"": pods[0]})
	want("woken", l.queue.PodsInActiveQ(), "web-0")

	routes[pods[1].UID] = slot.Route{}
	check(store.Delete(pods[2]))
	bound, recreated := pods[3].DeepCopy(), pods[4].DeepCopy()
	bound.Spec.NodeName, recreated.UID = "a", "recreated"
	check(store.Update(bound))
	check(store.Update(recreated))
	l.sweep(ctx)
	want("put back", l.queue.PodsInActiveQ(), "recreated", "web-0", "web-1")
	if len(l.outOfQueue) != maxUnschedulableInQueue-1-5 {
		t.Errorf("%d pods wait, want %d", len(l.outOfQueue), maxUnschedulableInQueue-1-5)
	}
}
