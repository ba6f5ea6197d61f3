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
	story(t, func(r *rig) {
		r.pending("web", 1)
		r.pass(900 * time.Millisecond)
		r.pending("api", 1)
		r.pass(990 * time.Millisecond)
		r.wantClaims(0)
		r.pass(20 * time.Millisecond)
		r.wantStored(r.wantClaims(1)[0], 2)
	})
}

func TestBatchClosesDespiteATrickle(t *testing.T) {
	story(t, func(r *rig) {
		for range 12 {
			r.wantClaims(0)
			r.pending("web", 1)
			r.pass(900 * time.Millisecond)
		}
		r.wantClaims(3)
	})
}

func urgent(pod *corev1.Pod) { pod.Spec.Priority = new(int32(1000)) }

func TestBatchClosesInHalfTheTime(t *testing.T) {
	small := func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = nil }
	for name, begin := range map[string]func(*rig){
		"when it is large":     func(r *rig) { r.pending("api", largeBatch, small) },
		"for an important pod": func(r *rig) { r.pending("db", 1, urgent) },
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				begin(r)
				for range 6 {
					r.wantClaims(0)
					r.pending("web", 1)
					r.pass(900 * time.Millisecond)
				}
				r.check(len(r.claims()) > 0, "the batch is still open")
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
			story(t, func(r *rig) {
				r.createTime.Store(int64(time.Second))
				r.pending("web", rounds*writers, whole)
				r.pass(lateBy)
				group := string(r.state.Key(r.pending("db", 1, whole, urgent)[0]))
				r.pass(2500 * time.Millisecond)
				claims := r.claims()
				r.check(len(claims) < rounds*writers, "the burst is over already")
				r.check(slices.ContainsFunc(claims, func(claim *karpv1.NodeClaim) bool { return strings.Contains(claim.Annotations[slot.Annotation], group) }),
					"none of %d claims is the important pod's", len(claims))
				r.pass(rounds * time.Second)
				r.wantClaims(rounds*writers + 1)
			})
		})
	}
}

func TestClaimRecordsItsPlan(t *testing.T) {
	story(t, func(r *rig) {
		pods := r.pending("web", 3)
		r.pass(moment)
		claim := r.wantClaims(1)[0]
		for name, want := range map[string]string{
			"karpenter-scheduler/slots": fmt.Sprintf(`{"version":1,"slots":[{"group":%q,"count":3,"since":"2000-01-01T00:00:01Z"}]}`, r.state.Key(pods[0])),
			"karpenter-scheduler/purchase": `{"version":1,"instanceType":"m6i.xlarge","zone":"zone-1","capacityType":"on-demand","price":0.192,` +
				`"charge":{"cpu":"4","memory":"16Gi","nodes":"1","pods":"50"}}`,
		} {
			r.check(claim.Annotations[name] == want, "%s is %s", name, claim.Annotations[name])
		}
		r.wantEvent(pods[2].Name, "Nominated", claim.Name+", a new node of pool default: m6i.xlarge, on-demand, in zone-1, at $0.1920")
	})
}

func TestNothingIsBoughtTwiceWhereverTheProcessDies(t *testing.T) {
	story(t, func(r *rig) {
		pods := r.pending("web", 4)
		r.pass(moment)
		name := r.wantClaims(1)[0].Name
		for _, step := range []func(){
			func() {},
			func() { r.launch(name, "4") },
			func() { r.register(name, "4") },
			func() { r.initialize(name) },
			func() { r.bind(name, pods[:3]...) },
		} {
			step()
			r.start()
			r.pass(20 * time.Second)
			r.wantClaims(1)
		}
		r.check(r.slotsOf(pods[3]).Ready == 1, "the last pod has the slots %+v", r.slotsOf(pods[3]))
	})
}

func TestNewLeaderAwaitsEachOfItsPredecessorsWrites(t *testing.T) {
	story(t, func(r *rig) {
		claim, _ := r.running("web", 4)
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
			r.karpenter.PrependReactor("list", "nodeclaims", func(clienttesting.Action) (bool, runtime.Object, error) {
				return true, &karpv1.NodeClaimList{Items: []karpv1.NodeClaim{*live}}, nil
			})
			ctx, cancel := context.WithTimeout(r.Context(), moment)
			scheduler := &host{env: r.env}
			leader, err := state.New(r.env, slot.NewPendingPods(slot.Policy{}, scheduler, r.env.Cache.Pods), scheduler, state.Options{})
			r.must(err)
			leader.Run(ctx)
			err = leader.WaitForSync(ctx)
			cancel()
			r.check((err == nil) == (write == nil), "with %s missing from the cache, catching up ends with %v", name, err)
		}
	})
}

func TestStalledClaimOfAnotherHashVersionIsNotOutdated(t *testing.T) {
	story(t, func(r *rig) {
		r.pending("web", 4)
		r.pass(moment)
		for i := range 2 {
			name := r.wantClaims(i + 1)[i].Name
			r.register(name, "4")
			r.editClaim(name, func(claim *karpv1.NodeClaim) {
				claim.Annotations[karpv1.AnnotationNodePoolHash], claim.Annotations[karpv1.AnnotationNodePoolHashVersion] = "1234", "v3"
			})
			r.pass(state.StallTimeout + time.Minute)
		}
		r.wantClaims(2)
	})
}

func TestRoomInFlightIsUsedBeforeBuying(t *testing.T) {
	story(t, func(r *rig) {
		r.pending("web", 2)
		r.pass(moment)
		r.start()
		late := r.pending("api", 2)
		r.pass(moment)
		r.wantStored(r.wantClaims(1)[0], 4)
		r.wantEvent(late[0].Name, "Nominated", "which has room")
		r.pending("api", 1)
		r.pass(moment)
		r.wantClaims(2)
	})
}

func TestRoomIsHeldForDaemonSets(t *testing.T) {
	story(t, func(r *rig) {
		agent := r.pending("agent", 1)[0]
		r.remove(agent)
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent", UID: "agent"}}
		set.Spec.Template.Spec = agent.Spec
		r.must(r.kubeClient.Tracker().Add(set))
		claim, _ := r.running("web", 3)
		node := r.node(claim.Name)
		r.check(len(r.state.PendingPods.Slots().OnNode(node).Daemons) == 1, "no room is held for the DaemonSet")
		r.pending("web", 1)
		r.pass(moment)
		r.wantClaims(2)
		r.pass(state.NewNodeTime)
		r.check(r.state.PendingPods.Slots().OnNode(node) == nil, "room is held for ever for a pod that does not come")
	})
}

func TestLimitInFlight(t *testing.T) {
	story(t, func(r *rig) {
		r.editPool(limitCPU("10"))
		pods := r.pending("web", 20, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("3")
		})
		r.pass(time.Minute)
		r.launch(r.wantClaims(2)[0].Name, "4")
		r.start()
		r.pass(10 * time.Minute)
		r.wantClaims(2)
		r.wantEvent(pods[19].Name, "FailedScheduling", "limit")
		r.check(r.slotsOf(pods[0]).Open == 2, "the slots are %+v", r.slotsOf(pods[0]))

		r.editPool(limitCPU("12"))
		r.pass(moment)
		r.wantClaims(3)
	})
}

func TestStaleUnschedulableResultLetsNobodyPreempt(t *testing.T) {
	story(t, func(r *rig) {
		r.editPool(limitCPU("0"))
		first := r.pending("vip", 1)[0]
		r.pass(moment)
		r.check(r.slotsOf(first).Unschedulable != "", "the pod beyond the limit is not unschedulable")
		r.remove(first)
		r.editPool(limitCPU("4"))
		second := r.pending("vip", 1)[0]
		r.pass(syncPeriod)
		r.check(r.state.PendingPods.AskToPreempt(second) == slot.NoVictims, "the pod may preempt although the limit was raised")
		r.pass(moment)
		r.wantClaims(1)
	})
}

func TestFailedLaunchIsReplannedAtOnce(t *testing.T) {
	story(t, func(r *rig) {
		r.pending("web", 4)
		r.pass(moment)
		r.deleteClaim(r.wantClaims(1)[0].Name)
		r.pass(2 * minBatchTime)
		r.wantStored(r.wantClaims(2)[1], 4)
	})
}

func TestSmallerNodeThanPlanned(t *testing.T) {
	for name, shrink := range map[string]func(*rig, string){
		"by Fleet's answer":    func(r *rig, claim string) { r.launch(claim, "3") },
		"by the node's report": func(r *rig, claim string) { r.register(claim, "3") },
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				r.pending("web", 4)
				r.pass(moment)
				shrink(r, r.wantClaims(1)[0].Name)
				r.pass(moment)
				claims := r.wantClaims(2)
				r.wantStored(claims[0], 3)
				r.wantStored(claims[1], 1)
			})
		})
	}
}

func TestNodeThatNeverInitialisesIsReplacedOnce(t *testing.T) {
	story(t, func(r *rig) {
		r.pending("web", 4)
		r.pass(moment)
		r.register(r.wantClaims(1)[0].Name, "4")
		r.pass(state.StallTimeout - time.Second)
		r.wantClaims(1)
		r.pass(moment)
		r.register(r.wantClaims(2)[1].Name, "4")
		r.pass(state.StallTimeout + time.Minute)
		r.wantClaims(2)
	})
}

func TestRefusedClaimIsExplained(t *testing.T) {
	story(t, func(r *rig) {
		r.createFault.Store(&createFault{err: apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("a policy denies it"))})
		pod := r.pending("web", 1)[0]
		r.pass(2 * moment)
		r.wantEvent(pod.Name, "FailedScheduling", "a policy denies it")
		r.createFault.Store(nil)
		r.pass(maxRequeueDelay + moment)
		r.wantClaims(1)
	})
}

func TestCreationInDoubt(t *testing.T) {
	for _, takesEffect := range []bool{true, false} {
		story(t, func(r *rig) {
			r.createFault.Store(&createFault{err: errors.New("connection reset"), takesEffect: takesEffect})
			r.pending("web", 1)
			r.pass(moment)
			r.createFault.Store(nil)
			r.pass(2 * assumeUnknownFor)
			r.wantClaims(1)
		})
	}
}

func TestPodThatBreaksThePlannerHoldsUpNoOther(t *testing.T) {
	story(t, func(r *rig) {
		pod := r.pending(poison, 1)[0]
		for _, app := range []string{"a", "b", "c", "d"} {
			r.pending(app, 1)
		}
		r.pass(moment)
		r.wantEvent(pod.Name, "FailedScheduling", "planning failed")
		r.wantStored(r.wantClaims(1)[0], 4)
		r.pending("later", 1)
		r.pass(moment)
		r.wantClaims(2)
	})
}

func TestNewClassIsAwaitedButNotForEver(t *testing.T) {
	story(t, func(r *rig) {
		r.classIsPending.Store(true)
		pod := r.pending("web", 1)[0]
		r.pass(classTimeout - time.Second)
		r.check(r.slotsOf(pod).Unschedulable == "", "the pod was given up before its class was looked up")
		r.pass(moment)
		r.check(strings.Contains(r.slotsOf(pod).Unschedulable, "EC2 does not answer"), "the slots are %+v", r.slotsOf(pod))
	})
}

func TestDamagedSlotsArePlannedAfresh(t *testing.T) {
	story(t, func(r *rig) {
		r.pending("web", 4)
		r.pass(moment)
		claim := r.editClaim(r.wantClaims(1)[0].Name, func(claim *karpv1.NodeClaim) { claim.Annotations[slot.Annotation] = "{" })
		r.start()
		r.pass(moment)
		r.wantEvent(claim.Name, "InvalidSlots", slot.Annotation)
		r.wantStored(r.wantClaims(1)[0], 4)
	})
}
