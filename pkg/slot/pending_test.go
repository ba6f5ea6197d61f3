package slot

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

const (
	ours           = "karpenter-scheduler"
	slotWait       = 2 * time.Minute
	preemptionWait = 5 * time.Minute
)

// fixture is a running PendingPods in virtual time. It plays the scheduler.
type fixture struct {
	*testing.T
	*PendingPods
	store cache.Indexer
	// nodes has a cluster.Node for each name.
	nodes sync.Map

	wokenMu sync.Mutex
	woken   []string
}

func runFixture(t *testing.T, test func(f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, store: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)}
		policy := Policy{Others: []string{corev1.DefaultSchedulerName}, Wait: slotWait, PreemptionWait: preemptionWait}
		f.PendingPods = NewPendingPods(policy, f, corelisters.NewPodLister(f.store))
		f.setNode("a")
		go f.PendingPods.Run(t.Context())
		f.Publish(&Slots{})
		test(f)
	})
}

func (f *fixture) Serves(name string) bool { return name == ours }

func (f *fixture) Node(name string) (cluster.Node, bool) {
	node, exists := f.nodes.Load(name)
	if !exists {
		return cluster.Node{}, false
	}
	return node.(cluster.Node), true
}

func (f *fixture) setNode(name string, pods ...*corev1.Pod) {
	f.nodes.Store(name, cluster.Node{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, Pods: pods})
}

func (f *fixture) Wake(pods []*corev1.Pod) {
	f.wokenMu.Lock()
	defer f.wokenMu.Unlock()
	for _, pod := range pods {
		f.woken = append(f.woken, pod.Name)
	}
}

func (f *fixture) takeWoken() []string {
	f.wokenMu.Lock()
	defer f.wokenMu.Unlock()
	woken := f.woken
	f.woken = nil
	slices.Sort(woken)
	return slices.Compact(woken)
}

func (f *fixture) wantWoken(want ...string) {
	f.Helper()
	if got := f.takeWoken(); !slices.Equal(got, want) {
		f.Errorf("woke %v, want %v", got, want)
	}
}

func newPod(app string, n int, edits ...func(*corev1.Pod)) *corev1.Pod {
	name := fmt.Sprintf("%s-%d", app, n)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name), Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{SchedulerName: ours},
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

// addPods adds pods of one group, each a moment after the other.
func (f *fixture) addPods(app string, count int, edits ...func(*corev1.Pod)) ([]*corev1.Pod, nodeless.Key) {
	pods := make([]*corev1.Pod, count)
	for n := range pods {
		pods[n] = newPod(app, n, edits...)
		f.Observe(pods[n])
		time.Sleep(time.Millisecond)
	}
	return pods, nodeless.KeyOf(pods[0])
}

func (f *fixture) publishGroup(key nodeless.Key, groupSlots GroupSlots) {
	f.Publish(&Slots{Groups: map[nodeless.Key]*GroupSlots{key: &groupSlots}})
}

// pass lets time pass while the provisioner stays alive and has no news.
func (f *fixture) pass(d time.Duration) {
	for ; d > 0; d -= time.Second {
		time.Sleep(min(d, time.Second))
		f.Publish(f.Slots())
	}
	synctest.Wait()
}

func (f *fixture) wantAwaiting(pods []*corev1.Pod, want ...bool) {
	f.Helper()
	for i, pod := range pods {
		if got := f.AssignRoute(pod).AwaitsNode; got != want[i] {
			f.Errorf("%s awaits its node: %t", pod.Name, got)
		}
	}
}

func TestOneFailureCountsForTheWholeGroup(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 5)
		_, other := f.addPods("api", 2)
		f.Rejected(pods[0], Rejection{})
		if f.Demand()[key].Stuck {
			f.Error("an error that no node would mend made the group stuck")
		}
		f.Rejected(pods[0], Rejection{NoRoom: true})
		if demand := f.Demand(); !demand[key].Stuck || demand[key].Count != 5 || demand[other].Stuck {
			f.Errorf("demand is %+v", demand)
		}
	})
}

func TestWhoseDemandCounts(t *testing.T) {
	ownedBy := func(kind string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Controller: new(true)}}
		}
	}
	for name, c := range map[string]struct {
		edit func(*corev1.Pod)
		want bool
	}{
		"ours":               {ownedBy("ReplicaSet"), true},
		"listed scheduler":   {func(p *corev1.Pod) { p.Spec.SchedulerName = corev1.DefaultSchedulerName }, true},
		"unlisted scheduler": {func(p *corev1.Pod) { p.Spec.SchedulerName = "batch" }, false},
		"gated":              {func(p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "wait"}} }, false},
		"terminating":        {func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }, false},
		"nominated":          {func(p *corev1.Pod) { p.Status.NominatedNodeName = "a" }, false},
		"bound":              {func(p *corev1.Pod) { p.Spec.NodeName = "a" }, false},
		"daemon":             {ownedBy("DaemonSet"), false},
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				_, key := f.addPods("web", 1, c.edit, func(pod *corev1.Pod) {
					pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
				})
				if got := f.Demand()[key].Stuck; got != c.want {
					f.Errorf("a node is wanted: %t", got)
				}
			})
		})
	}
}

func TestPodThatTheInformerHasYetToReport(t *testing.T) {
	runFixture(t, func(f *fixture) {
		early, gone := newPod("web", 0), newPod("web", 1)
		if err := f.store.Add(early); err != nil {
			f.Fatal(err)
		}
		f.Rejected(early, Rejection{NoRoom: true})
		f.Rejected(gone, Rejection{NoRoom: true})
		f.Observe(early)
		if d := f.Demand()[f.Key(early)]; !d.Stuck || d.Count != 1 {
			f.Errorf("demand is %+v", d)
		}
		f.Forget(early)
		if len(f.pods.byUID)+len(f.pods.groups) > 0 {
			f.Error("a pod that is gone is remembered")
		}
	})
}

func TestAssumedPodWantsNoNodeUntilItsBindingFails(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 2)
		f.Assume(pods[0], "a")
		if count := f.Demand()[key].Count; count != 1 || !f.Binding(pods[0]) {
			f.Errorf("%d pods want a node", count)
		}
		f.Unassume(pods[0], "a")
		if count := f.Demand()[key].Count; count != 2 {
			f.Errorf("%d pods want a node", count)
		}
	})
}

func TestBoundPodKeepsItsGroup(t *testing.T) {
	runFixture(t, func(f *fixture) {
		_, key := f.addPods("web", 1)
		bound := newPod("web", 0, func(pod *corev1.Pod) { pod.Spec.NodeName, pod.Labels["role"] = "a", "leader" })
		f.Observe(bound)
		if f.Key(bound) != key || f.Binding(bound) {
			f.Error("a label reopened the pod's slot")
		}
	})
}

func TestNoMorePodsWaitThanThereAreSlots(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 4)
		f.publishGroup(key, GroupSlots{Open: 3, Since: time.Now()})
		f.wantAwaiting(pods, true, true, true, false)
		f.wantWoken()

		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		f.wantAwaiting(pods, true, false, false, false)

		f.publishGroup(key, GroupSlots{})
		f.wantWoken("web-0", "web-1", "web-2", "web-3")
	})
}

func TestReadyNodeWakesAsManyOfTheOldestPodsAsItHolds(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 6)
		f.publishGroup(key, GroupSlots{Open: 6, Since: time.Now()})
		f.publishGroup(key, GroupSlots{Open: 6, Since: time.Now(), Ready: 2, ReadyNodes: []string{"a"}})
		f.wantWoken("web-0", "web-1")
		if route := f.AssignRoute(pods[0]); !route.AwaitsNode || !slices.Equal(route.Nodes, []string{"a"}) {
			f.Errorf("the route is %+v", route)
		}
		f.pass(readySlotRetryInterval / 2)
		f.wantWoken()
		f.pass(readySlotRetryInterval / 2)
		f.wantWoken("web-0", "web-1")
	})
}

func TestWaitIsBoundedAcrossReplans(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 1)
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		f.pass(slotWait - time.Second)
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		f.wantAwaiting(pods, true)
		f.wantWoken()
		f.pass(time.Second)
		f.wantWoken("web-0")
		f.wantAwaiting(pods, false)
	})
}

func TestWaitIsBoundedAcrossRestarts(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 1)
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now().Add(time.Second - slotWait)})
		f.wantAwaiting(pods, true)
		f.pass(time.Second)
		f.wantWoken("web-0")
	})
}

func TestSilentProvisionerHoldsNobody(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 1)
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		f.wantAwaiting(pods, true)
		time.Sleep(slotsLifetime + time.Second)
		f.wantWoken("web-0")
		f.wantAwaiting(pods, false)
		if f.AskToPreempt(pods[0]) != AnyVictims {
			f.Error("the pod may not preempt, though nothing will be bought")
		}
	})
}

func TestEditedPodIsNotLeftParked(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 1)
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		f.wantAwaiting(pods, true)
		f.Observe(newPod("web", 0, func(pod *corev1.Pod) { pod.Labels["role"] = "leader" }))
		f.pass(time.Second)
		f.wantWoken("web-0")
	})
}

func TestReleasedRoomWakesThePodsThatItWasHeldAgainst(t *testing.T) {
	held := OpenSlot{Slot: Slot{Group: "other", Count: 2}}
	fewer, lapsed := held, held
	fewer.Count, lapsed.Lapsed = 1, true
	before := &NodeSlots{AsPlannedSince: time.Now(), Starting: true, AwaitsVolumeLimits: true, Slots: []OpenSlot{held}, Daemons: []Daemon{{}}}
	for name, release := range map[string]func(*NodeSlots){
		"initialised":   func(h *NodeSlots) { h.Starting = false },
		"volume limits": func(h *NodeSlots) { h.AwaitsVolumeLimits = false },
		"room freed":    func(h *NodeSlots) { h.AsPlannedSince = time.Time{} },
		"daemon came":   func(h *NodeSlots) { h.Daemons = nil },
		"slot released": func(h *NodeSlots) { h.Slots = []OpenSlot{fewer} },
		"slot lapsed":   func(h *NodeSlots) { h.Slots = []OpenSlot{lapsed} },
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				pods, _ := f.addPods("web", 2)
				f.Publish(&Slots{Nodes: map[string]*NodeSlots{"a": before}})
				f.Rejected(pods[0], Rejection{NoRoom: true, RoomWasHeld: true})
				f.Rejected(pods[1], Rejection{NoRoom: true})
				f.pass(time.Second)
				f.wantWoken()
				after := *before
				release(&after)
				f.Publish(&Slots{Nodes: map[string]*NodeSlots{"a": &after}})
				f.wantWoken("web-0")
			})
		})
	}
}

func TestHigherPriorityIsWokenWithTheNodesOwnPods(t *testing.T) {
	runFixture(t, func(f *fixture) {
		_, key := f.addPods("web", 1)
		f.addPods("peer", 1)
		f.addPods("vip", 1, func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(1000)) })
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		f.wantWoken()
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now(), Ready: 1, ReadyNodes: []string{"a"}})
		f.wantWoken("vip-0", "web-0")
	})
}

func TestPendingPodsLeaveTheSlotsOfAMove(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.publishGroup(nodeless.KeyOf(newPod("web", 0)), GroupSlots{Open: 1, Ready: 4, ReadyNodes: []string{"a"}})
		pods, _ := f.addPods("web", 2)
		if first, second := f.AssignRoute(pods[0]), f.AssignRoute(pods[1]); first.SlotsTaken || len(first.Nodes) != 1 || !second.SlotsTaken || len(second.Nodes) != 0 {
			f.Errorf("the routes are %+v and %+v", first, second)
		}
	})
}

func TestAnySchedulerIsBoughtFor(t *testing.T) {
	if policy := (Policy{Others: []string{AnyScheduler}}); !policy.BuysFor("volcano") || (Policy{}).BuysFor("volcano") {
		t.Error("the list is not obeyed")
	}
}
