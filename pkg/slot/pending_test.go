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

// fixture is a running ledger in virtual time. It plays the scheduler.
type fixture struct {
	*testing.T
	*PendingPods
	store cache.Indexer
	// nodes has a cluster.Node for each name.
	nodes sync.Map

	wokenMu sync.Mutex
	woken   []string
}

func runFixture(t *testing.T, test func(r *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &fixture{T: t, store: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)}
		policy := Policy{Others: []string{corev1.DefaultSchedulerName}, Wait: slotWait, PreemptionWait: preemptionWait}
		r.PendingPods = NewPendingPods(policy, r, corelisters.NewPodLister(r.store))
		r.setNode("a")
		go r.PendingPods.Run(t.Context())
		r.Publish(&Slots{})
		test(r)
	})
}

func (r *fixture) Serves(name string) bool { return name == ours }

func (r *fixture) Node(name string) (cluster.Node, bool) {
	node, exists := r.nodes.Load(name)
	if !exists {
		return cluster.Node{}, false
	}
	return node.(cluster.Node), true
}

func (r *fixture) setNode(name string, pods ...*corev1.Pod) {
	r.nodes.Store(name, cluster.Node{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, Pods: pods})
}

func (r *fixture) Wake(pods []*corev1.Pod) {
	r.wokenMu.Lock()
	defer r.wokenMu.Unlock()
	for _, pod := range pods {
		r.woken = append(r.woken, pod.Name)
	}
}

func (r *fixture) takeWoken() []string {
	r.wokenMu.Lock()
	defer r.wokenMu.Unlock()
	woken := r.woken
	r.woken = nil
	slices.Sort(woken)
	return slices.Compact(woken)
}

func (r *fixture) wantWoken(want ...string) {
	r.Helper()
	if got := r.takeWoken(); !slices.Equal(got, want) {
		r.Errorf("woke %v, want %v", got, want)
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
func (r *fixture) addPods(app string, count int, edits ...func(*corev1.Pod)) ([]*corev1.Pod, nodeless.Key) {
	pods := make([]*corev1.Pod, count)
	for n := range pods {
		pods[n] = newPod(app, n, edits...)
		r.Observe(pods[n])
		time.Sleep(time.Millisecond)
	}
	return pods, nodeless.KeyOf(pods[0])
}

func (r *fixture) publishGroup(key nodeless.Key, groupSlots GroupSlots) {
	r.Publish(&Slots{Groups: map[nodeless.Key]*GroupSlots{key: &groupSlots}})
}

// pass lets time pass while the provisioner stays alive and has no news.
func (r *fixture) pass(d time.Duration) {
	for ; d > 0; d -= time.Second {
		time.Sleep(min(d, time.Second))
		r.Publish(r.Slots())
	}
	synctest.Wait()
}

func (r *fixture) wantAwaiting(pods []*corev1.Pod, want ...bool) {
	r.Helper()
	for i, pod := range pods {
		if got := r.Route(pod).AwaitsNode; got != want[i] {
			r.Errorf("%s awaits its node: %t", pod.Name, got)
		}
	}
}

func TestOneFailureCountsForTheWholeGroup(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 5)
		_, other := r.addPods("api", 2)
		r.Rejected(pods[0], Rejection{})
		if r.Demand()[key].Stuck {
			r.Error("an error that no node would mend made the group stuck")
		}
		r.Rejected(pods[0], Rejection{NoRoom: true})
		if demand := r.Demand(); !demand[key].Stuck || demand[key].Count != 5 || demand[other].Stuck {
			r.Errorf("demand is %+v", demand)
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
			runFixture(t, func(r *fixture) {
				_, key := r.addPods("web", 1, c.edit, func(pod *corev1.Pod) {
					pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
				})
				if got := r.Demand()[key].Stuck; got != c.want {
					r.Errorf("a node is wanted: %t", got)
				}
			})
		})
	}
}

func TestPodThatTheInformerHasYetToReport(t *testing.T) {
	runFixture(t, func(r *fixture) {
		early, gone := newPod("web", 0), newPod("web", 1)
		if err := r.store.Add(early); err != nil {
			r.Fatal(err)
		}
		r.Rejected(early, Rejection{NoRoom: true})
		r.Rejected(gone, Rejection{NoRoom: true})
		r.Observe(early)
		if d := r.Demand()[r.Key(early)]; !d.Stuck || d.Count != 1 {
			r.Errorf("demand is %+v", d)
		}
		r.Forget(early)
		if len(r.pending)+len(r.groups) > 0 {
			r.Error("a pod that is gone is remembered")
		}
	})
}

func TestAssumedPodWantsNoNodeUntilItsBindingFails(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 2)
		r.Assume(pods[0], true)
		if count := r.Demand()[key].Count; count != 1 || !r.Binding(pods[0]) {
			r.Errorf("%d pods want a node", count)
		}
		r.Assume(pods[0], false)
		if count := r.Demand()[key].Count; count != 2 {
			r.Errorf("%d pods want a node", count)
		}
	})
}

func TestBoundPodKeepsItsGroup(t *testing.T) {
	runFixture(t, func(r *fixture) {
		_, key := r.addPods("web", 1)
		bound := newPod("web", 0, func(pod *corev1.Pod) { pod.Spec.NodeName, pod.Labels["role"] = "a", "leader" })
		r.Observe(bound)
		if r.Key(bound) != key || r.Binding(bound) {
			r.Error("a label reopened the pod's slot")
		}
	})
}

func TestNoMorePodsWaitThanThereAreSlots(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 4)
		r.publishGroup(key, GroupSlots{Open: 3, Since: time.Now()})
		r.wantAwaiting(pods, true, true, true, false)
		r.wantWoken()

		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		r.wantAwaiting(pods, true, false, false, false)

		r.publishGroup(key, GroupSlots{})
		r.wantWoken("web-0", "web-1", "web-2", "web-3")
	})
}

func TestReadyNodeWakesAsManyOfTheOldestPodsAsItHolds(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 6)
		r.publishGroup(key, GroupSlots{Open: 6, Since: time.Now()})
		r.publishGroup(key, GroupSlots{Open: 6, Since: time.Now(), Ready: 2, ReadyNodes: []string{"a"}})
		r.wantWoken("web-0", "web-1")
		if route := r.Route(pods[0]); !route.AwaitsNode || !slices.Equal(route.Nodes, []string{"a"}) {
			r.Errorf("the route is %+v", route)
		}
		r.pass(readySlotRetryInterval / 2)
		r.wantWoken()
		r.pass(readySlotRetryInterval / 2)
		r.wantWoken("web-0", "web-1")
	})
}

func TestWaitIsBoundedAcrossReplans(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 1)
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		r.pass(slotWait - time.Second)
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		r.wantAwaiting(pods, true)
		r.wantWoken()
		r.pass(time.Second)
		r.wantWoken("web-0")
		r.wantAwaiting(pods, false)
	})
}

func TestWaitIsBoundedAcrossRestarts(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 1)
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now().Add(time.Second - slotWait)})
		r.wantAwaiting(pods, true)
		r.pass(time.Second)
		r.wantWoken("web-0")
	})
}

func TestSilentProvisionerHoldsNobody(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 1)
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		r.wantAwaiting(pods, true)
		time.Sleep(slotsLifetime + time.Second)
		r.wantWoken("web-0")
		r.wantAwaiting(pods, false)
		if r.AskToPreempt(pods[0]) != AnyVictims {
			r.Error("the pod may not preempt, though nothing will be bought")
		}
	})
}

func TestEditedPodIsNotLeftParked(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 1)
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		r.wantAwaiting(pods, true)
		r.Observe(newPod("web", 0, func(pod *corev1.Pod) { pod.Labels["role"] = "leader" }))
		r.pass(time.Second)
		r.wantWoken("web-0")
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
			runFixture(t, func(r *fixture) {
				pods, _ := r.addPods("web", 2)
				r.Publish(&Slots{Nodes: map[string]*NodeSlots{"a": before}})
				r.Rejected(pods[0], Rejection{NoRoom: true, RoomWasHeld: true})
				r.Rejected(pods[1], Rejection{NoRoom: true})
				r.pass(time.Second)
				r.wantWoken()
				after := *before
				release(&after)
				r.Publish(&Slots{Nodes: map[string]*NodeSlots{"a": &after}})
				r.wantWoken("web-0")
			})
		})
	}
}

func TestHigherPriorityIsWokenWithTheNodesOwnPods(t *testing.T) {
	runFixture(t, func(r *fixture) {
		_, key := r.addPods("web", 1)
		r.addPods("peer", 1)
		r.addPods("vip", 1, func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(1000)) })
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		r.wantWoken()
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now(), Ready: 1, ReadyNodes: []string{"a"}})
		r.wantWoken("vip-0", "web-0")
	})
}

func TestPendingPodsLeaveTheSlotsOfAMove(t *testing.T) {
	runFixture(t, func(r *fixture) {
		r.publishGroup(nodeless.KeyOf(newPod("web", 0)), GroupSlots{Open: 1, Ready: 4, ReadyNodes: []string{"a"}})
		pods, _ := r.addPods("web", 2)
		if first, second := r.Route(pods[0]), r.Route(pods[1]); first.SlotsTaken || len(first.Nodes) != 1 || !second.SlotsTaken || len(second.Nodes) != 0 {
			r.Errorf("the routes are %+v and %+v", first, second)
		}
	})
}

func TestAnySchedulerIsBoughtFor(t *testing.T) {
	if policy := (Policy{Others: []string{AnyScheduler}}); !policy.BuysFor("volcano") || (Policy{}).BuysFor("volcano") {
		t.Error("the list is not obeyed")
	}
}
