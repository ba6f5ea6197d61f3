package provisioning

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func limitCPU(limit string) func(*karpv1.NodePool) {
	return func(pool *karpv1.NodePool) {
		pool.Spec.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(limit)}
	}
}

func TestBatchClosesWhenIdle(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.pending("web", 1)
		f.pass(900 * time.Millisecond)
		f.pending("api", 1)
		f.pass(990 * time.Millisecond)
		f.wantClaims(0)
		f.pass(20 * time.Millisecond)
		f.wantStored(f.wantClaims(1)[0], 2)
	})
}

func TestBatchClosesDespiteATrickle(t *testing.T) {
	runFixture(t, func(f *fixture) {
		for range 12 {
			f.wantClaims(0)
			f.pending("web", 1)
			f.pass(900 * time.Millisecond)
		}
		f.wantClaims(3)
	})
}

func urgent(pod *corev1.Pod) { pod.Spec.Priority = new(int32(1000)) }

func TestBatchClosesInHalfTheTime(t *testing.T) {
	small := func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = nil }
	for name, begin := range map[string]func(*fixture){
		"when it is large":     func(f *fixture) { f.pending("api", largeBatch, small) },
		"for an important pod": func(f *fixture) { f.pending("db", 1, urgent) },
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				begin(f)
				for range 6 {
					f.wantClaims(0)
					f.pending("web", 1)
					f.pass(900 * time.Millisecond)
				}
				f.check(len(f.claims()) > 0, "the batch is still open")
			})
		})
	}
}

func TestImportantPodDoesNotWaitForABurstsClaims(t *testing.T) {
	const rounds = 10
	whole := func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("4")
	}
	for name, lateBy := range map[string]time.Duration{"in its batch": 0, "after its batch": 1500 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				f.createTime.Store(int64(time.Second))
				f.pending("web", rounds*writers, whole)
				f.pass(lateBy)
				group := string(f.state.Key(f.pending("db", 1, whole, urgent)[0]))
				f.pass(2500 * time.Millisecond)
				claims := f.claims()
				f.check(len(claims) < rounds*writers, "the burst is over already")
				f.check(slices.ContainsFunc(claims, func(claim *karpv1.NodeClaim) bool { return strings.Contains(claim.Annotations[slot.Annotation], group) }),
					"none of %d claims is the important pod's", len(claims))
				f.pass(rounds * time.Second)
				f.wantClaims(rounds*writers + 1)
			})
		})
	}
}

func TestClaimRecordsItsPlan(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods := f.pending("web", 3)
		f.pass(moment)
		claim := f.wantClaims(1)[0]
		for name, want := range map[string]string{
			"karpenter-scheduler/slots": fmt.Sprintf(`{"version":1,"slots":[{"group":%q,"count":3,"since":"2000-01-01T00:00:01Z"}]}`, f.state.Key(pods[0])),
			"karpenter-scheduler/purchase": `{"version":1,"instanceType":"m6i.xlarge","zone":"zone-1","capacityType":"on-demand","price":0.192,` +
				`"charge":{"cpu":"4","memory":"16Gi","nodes":"1","pods":"50"}}`,
		} {
			f.check(claim.Annotations[name] == want, "%s is %s", name, claim.Annotations[name])
		}
		f.wantEvent(pods[2].Name, "Nominated", claim.Name+", a new node of pool default: m6i.xlarge, on-demand, in zone-1, at $0.1920")
	})
}

func TestNothingIsBoughtTwiceWhereverTheProcessDies(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods := f.pending("web", 4)
		f.pass(moment)
		name := f.wantClaims(1)[0].Name
		for _, step := range []func(){
			func() {},
			func() { f.launch(name, "4") },
			func() { f.register(name, "4") },
			func() { f.initialize(name) },
			func() { f.bind(name, pods[:3]...) },
		} {
			step()
			f.start()
			f.pass(20 * time.Second)
			f.wantClaims(1)
		}
		f.check(f.slotsOf(pods[3]).Ready == 1, "the last pod has the slots %+v", f.slotsOf(pods[3]))
	})
}

func TestNewLeaderAwaitsEachOfItsPredecessorsWrites(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claim, _ := f.running("web", 4)
		for name, write := range map[string]func(*karpv1.NodeClaim){
			"nothing":    nil,
			"a creation": func(c *karpv1.NodeClaim) { c.Name = "unseen" },
			"slots":      func(c *karpv1.NodeClaim) { c.Annotations[slot.Annotation] = "unseen" },
			"a choice":   func(c *karpv1.NodeClaim) { condition.SetTrue(c, karpv1.ConditionDisruptionReason, time.Now()) },
			"a deletion": func(c *karpv1.NodeClaim) { c.DeletionTimestamp = new(metav1.Now()) },
		} {
			live := claim.DeepCopy()
			if write != nil {
				write(live)
			}
			f.karpenter.PrependReactor("list", "nodeclaims", func(clienttesting.Action) (bool, runtime.Object, error) {
				return true, &karpv1.NodeClaimList{Items: []karpv1.NodeClaim{*live}}, nil
			})
			ctx, cancel := context.WithTimeout(f.Context(), moment)
			scheduler := &fakeScheduler{env: f.env}
			leader, err := state.New(f.env, slot.NewPendingPods(slot.Policy{}, scheduler, f.env.Cache.Pods), scheduler, state.Options{})
			f.must(err)
			leader.Run(ctx)
			err = leader.WaitForSync(ctx)
			cancel()
			f.check((err == nil) == (write == nil), "with %s missing from the cache, catching up ends with %v", name, err)
		}
	})
}

func TestStalledClaimOfAnotherHashVersionIsNotOutdated(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.pending("web", 4)
		f.pass(moment)
		for i := range 2 {
			name := f.wantClaims(i + 1)[i].Name
			f.register(name, "4")
			f.editClaim(name, func(claim *karpv1.NodeClaim) {
				claim.Annotations[karpv1.AnnotationNodePoolHash], claim.Annotations[karpv1.AnnotationNodePoolHashVersion] = "1234", "v3"
			})
			f.pass(state.StallTimeout + time.Minute)
		}
		f.wantClaims(2)
	})
}

func TestRoomInFlightIsUsedBeforeBuying(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.pending("web", 2)
		f.pass(moment)
		f.start()
		late := f.pending("api", 2)
		f.pass(moment)
		f.wantStored(f.wantClaims(1)[0], 4)
		f.wantEvent(late[0].Name, "Nominated", "which has room")
		f.pending("api", 1)
		f.pass(moment)
		f.wantClaims(2)
	})
}

func TestRoomIsHeldForDaemonSets(t *testing.T) {
	runFixture(t, func(f *fixture) {
		agent := f.pending("agent", 1)[0]
		f.remove(agent)
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent", UID: "agent"}}
		set.Spec.Template.Spec = agent.Spec
		f.must(f.kubeClient.Tracker().Add(set))
		claim, _ := f.running("web", 3)
		node := f.node(claim.Name)
		f.check(len(f.state.PendingPods.Slots().OnNode(node).Daemons) == 1, "no room is held for the DaemonSet")
		f.pending("web", 1)
		f.pass(moment)
		f.wantClaims(2)
		f.pass(state.NewNodeTime)
		f.check(f.state.PendingPods.Slots().OnNode(node) == nil, "room is held for ever for a pod that does not come")
	})
}

func TestLimitInFlight(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.editPool(limitCPU("10"))
		pods := f.pending("web", 20, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("3")
		})
		f.pass(time.Minute)
		f.launch(f.wantClaims(2)[0].Name, "4")
		f.start()
		f.pass(10 * time.Minute)
		f.wantClaims(2)
		f.wantEvent(pods[19].Name, "FailedScheduling", "limit")
		f.check(f.slotsOf(pods[0]).Open == 2, "the slots are %+v", f.slotsOf(pods[0]))

		f.editPool(limitCPU("12"))
		f.pass(moment)
		f.wantClaims(3)
	})
}

func TestStaleUnschedulableResultLetsNobodyPreempt(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.editPool(limitCPU("0"))
		first := f.pending("vip", 1)[0]
		f.pass(moment)
		f.check(f.slotsOf(first).Unschedulable != "", "the pod beyond the limit is not unschedulable")
		f.remove(first)
		f.editPool(limitCPU("4"))
		second := f.pending("vip", 1)[0]
		f.pass(syncPeriod)
		f.check(f.state.PendingPods.AskToPreempt(second) == slot.NoVictims, "the pod may preempt although the limit was raised")
		f.pass(moment)
		f.wantClaims(1)
	})
}

func TestFailedLaunchIsReplannedAtOnce(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.pending("web", 4)
		f.pass(moment)
		f.deleteClaim(f.wantClaims(1)[0].Name)
		f.pass(2 * minBatchTime)
		f.wantStored(f.wantClaims(2)[1], 4)
	})
}

func TestSmallerNodeThanPlanned(t *testing.T) {
	for name, shrink := range map[string]func(*fixture, string){
		"by Fleet's answer":    func(f *fixture, claim string) { f.launch(claim, "3") },
		"by the node's report": func(f *fixture, claim string) { f.register(claim, "3") },
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				f.pending("web", 4)
				f.pass(moment)
				shrink(f, f.wantClaims(1)[0].Name)
				f.pass(moment)
				claims := f.wantClaims(2)
				f.wantStored(claims[0], 3)
				f.wantStored(claims[1], 1)
			})
		})
	}
}

func TestNodeThatNeverInitialisesIsReplacedOnce(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.pending("web", 4)
		f.pass(moment)
		f.register(f.wantClaims(1)[0].Name, "4")
		f.pass(state.StallTimeout - time.Second)
		f.wantClaims(1)
		f.pass(moment)
		f.register(f.wantClaims(2)[1].Name, "4")
		f.pass(state.StallTimeout + time.Minute)
		f.wantClaims(2)
	})
}

func TestRefusedClaimIsExplained(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.createFault.Store(&createFault{err: apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("a policy denies it"))})
		pod := f.pending("web", 1)[0]
		f.pass(2 * moment)
		f.wantEvent(pod.Name, "FailedScheduling", "a policy denies it")
		f.createFault.Store(nil)
		f.pass(maxRequeueDelay + moment)
		f.wantClaims(1)
	})
}

func TestCreationInDoubt(t *testing.T) {
	for _, takesEffect := range []bool{true, false} {
		runFixture(t, func(f *fixture) {
			f.createFault.Store(&createFault{err: errors.New("connection reset"), takesEffect: takesEffect})
			f.pending("web", 1)
			f.pass(moment)
			f.createFault.Store(nil)
			f.pass(2 * assumeUnknownFor)
			f.wantClaims(1)
		})
	}
}

func TestPodThatBreaksThePlannerHoldsUpNoOther(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pod := f.pending(panicking, 1)[0]
		for _, app := range []string{"a", "b", "c", "d"} {
			f.pending(app, 1)
		}
		f.pass(moment)
		f.wantEvent(pod.Name, "FailedScheduling", "planning failed")
		f.wantStored(f.wantClaims(1)[0], 4)
		f.pending("later", 1)
		f.pass(moment)
		f.wantClaims(2)
	})
}

// wantClassAwaitedFor makes the class pending, and checks how long a pod waits for it.
func (f *fixture) wantClassAwaitedFor(timeout time.Duration) {
	f.Helper()
	f.classIsPending.Store(true)
	pod := f.pending("web", 1)[0]
	f.pass(timeout - time.Second)
	f.check(f.slotsOf(pod).Unschedulable == "", "the pod was given up before its class was looked up")
	f.pass(moment)
	f.check(strings.Contains(f.slotsOf(pod).Unschedulable, "EC2 does not answer"), "the slots are %+v", f.slotsOf(pod))
}

func TestNewLeaderAwaitsTheClassesButNotForEver(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.wantClassAwaitedFor(firstClassTimeout)
	})
}

func TestNewLeaderDoesNotWaitLongForAClassWhoseLookupFails(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.classIsPending.Store(true)
		f.lookupFailed.Store(true)
		pod := f.pending("web", 1)[0]
		f.pass(classTimeout + moment)
		f.check(f.slotsOf(pod).Unschedulable != "", "no plan was made")
	})
}

func TestEditedClassIsAwaitedButNotForEver(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.pass(firstClassTimeout)
		f.wantClassAwaitedFor(classTimeout)
	})
}

func TestDamagedSlotsArePlannedAfresh(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.pending("web", 4)
		f.pass(moment)
		claim := f.editClaim(f.wantClaims(1)[0].Name, func(claim *karpv1.NodeClaim) { claim.Annotations[slot.Annotation] = "{" })
		f.start()
		f.pass(moment)
		f.wantEvent(claim.Name, "InvalidSlots", slot.Annotation)
		f.wantStored(f.wantClaims(1)[0], 4)
	})
}
