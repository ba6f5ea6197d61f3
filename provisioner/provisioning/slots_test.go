package provisioning

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/metrics/testutil"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func (f *fixture) isReserved(name string) bool {
	return provisioner.HasTaint(f.node(name), slot.TaintReserved)
}

// losses returns a function that counts the pods whose room is lost from now on.
func (f *fixture) losses(reason state.LossReason) func() int {
	read := func() int {
		families, err := legacyregistry.DefaultGatherer.Gather()
		f.must(err)
		for _, family := range families {
			for _, series := range family.GetMetric() {
				if family.GetName() == "karpenter_scheduler_slots_lost_total" && testutil.LabelsMatch(series, map[string]string{"reason": string(reason)}) {
					return int(series.GetCounter().GetValue())
				}
			}
		}
		f.Fatalf("no series counts the slots that were %s", reason)
		return 0
	}
	before := read()
	return func() int { return read() - before }
}

func TestLifeOfASlot(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods := f.pending("web", 3)
		f.pass(moment)
		claim := f.wantClaims(1)[0]
		f.register(claim.Name, "4")
		f.pass(moment)
		f.check(f.state.PendingPods.Slots().OnNode(f.node(claim.Name)).Starting && f.slotsOf(pods[0]).Ready == 0, "the node takes pods before it is initialised")

		f.initialize(claim.Name)
		f.pass(5 * minSyncPause)
		f.check(slices.Equal(f.slotsOf(pods[0]).ReadyNodes, []string{claim.Name}), "the slots are %+v", f.slotsOf(pods[0]))
		f.bind(claim.Name, pods[:2]...)
		f.pass(moment)
		f.check(f.state.AwaitsPods(claim) && f.isReserved(claim.Name) && f.slotsOf(pods[2]).Open == 1, "the last pod's room is not held")

		f.bind(claim.Name, pods[2])
		f.pass(moment)
		f.check(!f.state.AwaitsPods(claim) && !f.isReserved(claim.Name), "the filled node is still kept")
		f.wantStored(f.claims()[0], 0)
		f.remove(pods[0])
		f.pass(time.Second)
		f.check(!f.state.AwaitsPods(claim), "a closed slot has opened again")
	})
}

func TestSlotOutlivesItsPodButNotForLong(t *testing.T) {
	runFixture(t, func(f *fixture) {
		lost := f.losses(state.Released)
		pods := f.pending("web", 4)
		f.pass(moment)
		f.remove(pods[:3]...)
		f.pass(surplusTimeout / 2)
		f.pending("web", 1)
		f.pass(surplusTimeout + moment)
		f.wantStored(f.wantClaims(1)[0], 2)
		f.check(lost() == 2, "the slots of %d pods count as released", lost())
	})
}

func TestUnneededRoomYieldsBeforeMoreIsBought(t *testing.T) {
	for _, idle := range []time.Duration{time.Second, 0} {
		runFixture(t, func(f *fixture) {
			f.options.BatchIdle = idle
			f.start()
			pods := f.pending("v1", 4)
			f.pass(moment)
			f.remove(pods...)
			f.pending("v2", 4)
			f.pass(moment)
			f.wantStored(f.wantClaims(1)[0], 4)
		})
	}
}

func TestSlotExpiresIfItsPodsDoNotCome(t *testing.T) {
	runFixture(t, func(f *fixture) {
		lost := f.losses(state.Expired)
		f.pending("web", 2)
		f.pass(moment)
		f.boot(f.wantClaims(1)[0].Name)
		f.pass(slotWait - moment)
		f.check(lost() == 0, "the slot expired early")
		f.pass(2 * moment)
		f.check(lost() == 2, "the slots of %d pods expired", lost())
		f.wantClaims(1)
	})
}

func TestNewSlotDoesNotInheritTheWaitOfAFilledOne(t *testing.T) {
	runFixture(t, func(f *fixture) {
		lost := f.losses(state.Expired)
		first := f.pending("web", 1, ofStockScheduler)
		f.pass(moment)
		name := f.wantClaims(1)[0].Name
		f.boot(name)
		f.bind(name, first...)
		f.pass(2 * slotWait)

		second := f.pending("api", 1, ofStockScheduler)[0]
		f.pass(2 * moment)
		f.check(lost() == 0 && f.slotsOf(second).Ready == 1, "the slots of %d pods expired, and the pod has the slots %+v", lost(), f.slotsOf(second))
		f.wantClaims(1)
	})
}

func TestSlotsOutlastTheQueueOfABurst(t *testing.T) {
	runFixture(t, func(f *fixture) {
		lost := f.losses(state.Expired)
		f.pending("web", 2)
		f.pass(moment)
		f.boot(f.wantClaims(1)[0].Name)
		for range burstSize/50 + 1 {
			f.pending("batch", 50, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = nil })
			f.pass(minSyncPause)
		}
		f.pass(burstTimeoutFactor*slotWait - 2*moment)
		f.check(f.slots.InBurst() && lost() == 0, "the slots of %d pods expired while their pods awaited their turn", lost())
		f.pass(4 * moment)
		f.check(lost() > 0, "the slots are held for ever")
	})
}

func TestIdleSlotsAreRevalidatedOnceAPodHasBeenRefused(t *testing.T) {
	for _, scheduler := range []string{ours, corev1.DefaultSchedulerName} {
		runFixture(t, func(f *fixture) {
			lost := f.losses(state.Broken)
			pods := f.pending("web", 2, func(pod *corev1.Pod) { pod.Spec.SchedulerName = scheduler })
			f.pass(moment)
			name := f.wantClaims(1)[0].Name
			f.boot(name)
			update(f, f.kubeClient.CoreV1().Nodes(), name, func(node *corev1.Node) { node.Spec.Unschedulable = true })
			f.pass(2 * state.RevalidateAfter)
			// Another scheduler does not report its attempts.
			if scheduler == ours {
				f.check(lost() == 0, "the slot was revalidated while its pods awaited their turn")
				f.state.PendingPods.Rejected(pods[0], slot.Rejection{NoRoom: true})
				f.pass(moment)
			}
			f.check(lost() == 2, "the slots of %d pods of %s were given up", lost(), scheduler)
		})
	}
}

func TestPodsThatNothingCanBeBoughtForAreNoBurst(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.editPool(limitCPU("8"))
		for range burstSize/50 + 1 {
			f.pending("web", 50)
			f.pass(minSyncPause)
		}
		f.pass(f.options.BatchIdle / 2)
		f.check(f.slots.InBurst(), "%d pending pods are no burst", f.pods)
		f.pass(moment)
		f.wantClaims(2)
		f.check(!f.slots.InBurst(), "pods beyond the pool's limit are a burst")
	})
}

func TestSlotsOfANodeWithoutAClaim(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.must(f.kubeClient.Tracker().Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "own", UID: "own"}, Status: corev1.NodeStatus{Allocatable: cpus("4")}}))
		pods := f.pending("web", 2)
		f.pass(moment)
		f.wantStored(f.node("own"), 2)
		f.start()
		f.pass(syncPeriod)
		f.check(f.slotsOf(pods[0]).Ready == 2, "the slots are %+v", f.slotsOf(pods[0]))
		f.bind("own", pods...)
		f.pass(moment)
		f.wantStored(f.node("own"), 0)
		f.wantClaims(0)
	})
}

func TestWhichNodesAreReserved(t *testing.T) {
	for name, c := range map[string]struct {
		arrange   func(*fixture)
		scheduler string
		want      bool
	}{
		"for our pods":       {func(*fixture) {}, ours, true},
		"for their pods":     {func(*fixture) {}, corev1.DefaultSchedulerName, false},
		"as the replacement": {func(f *fixture) { f.replacement = true }, ours, false},
		"turned off":         {func(f *fixture) { f.options.Reservation = 0 }, ours, false},
		"in an exclusive pool": {func(f *fixture) {
			f.editPool(func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.Taints = []corev1.Taint{slot.TaintExclusive} })
		}, ours, false},
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				c.arrange(f)
				f.start()
				f.pending("web", 1, func(pod *corev1.Pod) { pod.Spec.SchedulerName = c.scheduler })
				f.pass(moment)
				taints := f.wantClaims(1)[0].Spec.Taints
				f.check(slices.ContainsFunc(taints, slot.IsReserved) == c.want, "the claim's taints are %v", taints)
			})
		})
	}
}

func TestReservationEndsOnTimeUnderASuccessor(t *testing.T) {
	for bound, turnsReady := range map[time.Duration]bool{reservation: true, notReadyReservation: false} {
		runFixture(t, func(f *fixture) {
			f.pending("web", 1)
			f.pass(moment)
			name := f.wantClaims(1)[0].Name
			if f.register(name, "4"); turnsReady {
				f.initialize(name)
			}
			f.pass(bound / 2)
			f.start()
			f.pass(bound/2 - time.Second)
			f.check(f.isReserved(name), "lifted before %s", bound)
			f.pass(2 * time.Second)
			f.check(!f.isReserved(name), "not lifted after %s", bound)
		})
	}
}

func TestReservationIsNotLiftedWhileAPodIsBeingBound(t *testing.T) {
	runFixture(t, func(f *fixture) {
		planned := f.pending("web", 1)
		f.pass(moment)
		name := f.wantClaims(1)[0].Name
		f.boot(name)
		other := f.pending("api", 1)[0]
		f.state.PendingPods.Assume(other, name)
		assumed := other.DeepCopy()
		assumed.Spec.NodeName = name
		f.assumed.Store(assumed)
		f.bind(name, planned...)
		f.pass(moment)
		f.check(f.isReserved(name), "lifted during a binding")
		f.assumed.Store(nil)
		f.bind(name, other)
		f.pass(moment)
		f.check(!f.isReserved(name), "not lifted after the binding")
	})
}

func TestNodesDueForReplacement(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.editPool(func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.ExpireAfter = "100s" })
		expiring, _ := f.running("web", 4)
		drifted, _ := f.running("api", 4)
		f.check(len(f.state.PendingPods.Slots().DueForReplacement) == 0, "new nodes are due for replacement")
		f.editClaim(drifted.Name, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionDrifted, time.Now()) })
		f.pass(time.Second)
		f.check(f.state.PendingPods.Slots().DueForReplacement[drifted.Name] && !f.state.PendingPods.Slots().DueForReplacement[expiring.Name], "due for replacement: %v", f.state.PendingPods.Slots().DueForReplacement)
		f.pass(80 * time.Second)
		f.check(f.state.PendingPods.Slots().DueForReplacement[expiring.Name], "a node in the last tenth of its life is not due for replacement")
	})
}

func TestDrainIsPlannedForOnceAndSuccessorsInherit(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.editPool(limitCPU("4"))
		claim, pods := f.running("web", 4)
		f.deleteClaim(claim.Name)
		f.pass(minBatchTime / 2)
		f.check(!f.state.DrainPlanned(claim), "the drain may begin before room is planned")
		f.pass(2 * minBatchTime)
		f.check(f.state.DrainPlanned(claim), "the drain is held up")
		f.remove(pods...)
		successors := f.pending("web", 4)
		f.pass(time.Minute)
		f.boot(f.wantClaims(2)[1].Name)
		f.check(f.slotsOf(successors[0]).Ready == 4, "the slots are %+v", f.slotsOf(successors[0]))
	})
}

func TestReplicasThatMustShareAZoneGetTheirNodeInThatOfTheDrain(t *testing.T) {
	for soldOut, want := range map[string]string{"": `"zone-1"`, "it is sold out": `"zone-2"`} {
		runFixture(t, func(f *fixture) {
			pods := f.pending("web", 2, func(pod *corev1.Pod) {
				pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
					{TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}}}}}
			})
			f.pass(moment)
			name := f.wantClaims(1)[0].Name
			f.boot(name)
			f.bind(name, pods...)
			here := instanceType.Offerings[0]
			here.Unavailable = soldOut
			f.offerings.Store(&[]offering.Offering{{Zone: "zone-2", CapacityType: offering.OnDemand, Price: 0.1}, here})
			f.pass(moment)
			f.deleteClaim(name)
			f.pass(moment)
			bought := f.wantClaims(2)[1]
			f.check(strings.Contains(bought.Annotations[state.AnnotationPurchase], want), "the purchase is %s", bought.Annotations[state.AnnotationPurchase])
		})
	}
}

func TestReplacement(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, pods := f.running("web", 4)
		planned, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		f.must(err)
		f.pass(moment)
		f.wantClaims(1)

		names, err := planned.Reserve(f.Context(), map[string]string{"move": "1"})
		f.must(err)
		f.pass(moment)
		bought := f.wantClaims(2)[1]
		f.check(slices.Equal(names, []string{bought.Name}) && bought.Annotations["move"] == "1", "reserved %v", names)
		f.boot(bought.Name)
		lapsed := func() bool { return f.state.PendingPods.Slots().OnNode(f.node(bought.Name)).Slots[0].Lapsed }
		f.pass(slotWait - moment)
		f.check(!lapsed(), "the slot lapsed early")
		f.pass(2 * moment)
		f.check(lapsed() && f.slotsOf(pods[0]).Ready == 4, "the slot must still guide its pods, but no longer hold against unschedulable ones")

		f.must(planned.Release(f.Context()))
		f.pass(moment)
		f.wantStored(f.claims()[1], 0)
	})
}

func TestPoolAtItsLimitKeepsAChosenNodesShareForItsReplacement(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.editPool(limitCPU("4"))
		source, _ := f.running("web", 4)
		f.pending("batch", 4)
		planned, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		f.must(err)
		f.editClaim(source.Name, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionDisruptionReason, time.Now()) })
		f.pass(moment)
		f.wantClaims(1)
		_, err = planned.Reserve(f.Context(), nil)
		f.must(err)
		f.pass(2 * time.Minute)
		f.wantClaims(2)
	})
}

func TestPodWithNowhereToGo(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, pods := f.running("web", 1)
		f.editPool(limitCPU("0"))
		_, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		f.check(err != nil && strings.Contains(err.Error(), pods[0].Name) && strings.Contains(err.Error(), "limit"), "got %v", err)
	})
}

func TestReplacementThatBecameDearerIsRefused(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, _ := f.running("web", 4)
		other, pods := f.running("api", 4)
		f.remove(pods...)
		planned, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		f.must(err)
		f.bind(other.Name, f.pending("late", 1)...)
		_, err = planned.Reserve(f.Context(), nil)
		f.check(err != nil && strings.Contains(err.Error(), "now costs"), "got %v", err)
		f.wantClaims(2)
	})
}

func TestReplanOfAConsolidationUsesOtherRoomButBuysNone(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, _ := f.running("web", 4)
		first, firstPods := f.running("api", 4)
		second, secondPods := f.running("db", 4)
		f.remove(firstPods...)
		// Like the search's own, this solver places nothing anew.
		var solved bool
		planned := f.replacer.PlanWith(karpv1.DisruptionReasonUnderutilized, []*karpv1.NodeClaim{source}, func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
			if solved {
				return nil, errors.New("the move no longer holds")
			}
			solved = true
			return planner.Solve(ctx, in)
		})
		_, err := planned.Reserve(f.Context(), nil)
		f.must(err)

		f.bind(first.Name, f.pending("intruder", 4)...)
		f.remove(secondPods...)
		f.pass(time.Second)
		destinations, err := planned.Replan(f.Context(), nil)
		f.check(err == nil && slices.Equal(destinations, []string{second.Name}), "the pods go to %v: %v", destinations, err)

		f.bind(second.Name, f.pending("another", 4)...)
		f.pass(time.Second)
		_, err = planned.Replan(f.Context(), nil)
		f.check(err != nil, "a node was bought for the move")
		f.wantClaims(3)
	})
}

// One search may choose an empty node for removal, and at once plan for a drifted one.
func TestMoveAvoidsANodeThatWasChosenJustNow(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, _ := f.running("web", 4)
		empty, pods := f.running("api", 4)
		f.remove(pods...)
		mark := func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionDisruptionReason, time.Now()) }
		cached := f.editClaim(empty.Name, func(claim *karpv1.NodeClaim) { claim.ResourceVersion = "1" })
		// The write succeeds, but never reaches the cache.
		f.karpenter.PrependReactor("patch", "nodeclaims", func(action clienttesting.Action) (bool, runtime.Object, error) {
			written := cached.DeepCopy()
			mark(written)
			written.ResourceVersion = "2"
			return action.GetSubresource() == "status", written, nil
		})
		_, err := f.env.Writer.EditClaimStatus(f.Context(), cached, mark)
		f.must(err)
		planned, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		f.must(err)
		destinations, err := planned.Reserve(f.Context(), nil)
		f.check(err == nil && !slices.Contains(destinations, empty.Name), "the pods go to %v: %v", destinations, err)
	})
}

func TestReplanBuysANodeForTheRoomThatAMoveHasLost(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, _ := f.running("web", 4)
		other, pods := f.running("api", 4)
		f.remove(pods...)
		planned, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		f.must(err)
		_, err = planned.Reserve(f.Context(), nil)
		f.must(err)
		f.bind(other.Name, f.pending("intruder", 4)...)
		f.pass(time.Second)
		f.check(planned.Holds() != nil, "the move holds although its room is taken")

		destinations, err := planned.Replan(f.Context(), map[string]string{"move": "1"})
		f.must(err)
		f.pass(time.Second)
		bought := f.wantClaims(3)[2]
		f.check(slices.Equal(destinations, []string{bought.Name}) && bought.Annotations["move"] == "1", "the pods go to %v", destinations)
		f.wantStored(bought, 4)
		f.wantStored(f.env.Cache.Claim(other.Name), 0)
		f.must(planned.Holds())
	})
}

func TestPlanOfTheCallersOwn(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, _ := f.running("web", 4)
		other, pods := f.running("api", 4)
		f.remove(pods...)
		snapshot, err := f.state.Snapshot(f.Context())
		f.must(err)
		f.check(len(snapshot.Cluster.Nodes) == 2 && snapshot.Pools[0].Used.Cpu().Value() == 8, "the snapshot is %+v", snapshot)

		sources, outdated := []*karpv1.NodeClaim{source}, errors.New("outdated")
		_, err = f.replacer.PlanWith(karpv1.DisruptionReasonUnderutilized, sources, func(context.Context, planner.Input) (*planner.Plan, error) { return nil, outdated }).Reserve(f.Context(), nil)
		f.check(errors.Is(err, outdated) && !f.state.AwaitsPods(other), "got %v", err)

		move := f.replacer.PlanWith(karpv1.DisruptionReasonUnderutilized, sources, func(_ context.Context, in planner.Input) (*planner.Plan, error) {
			return &planner.Plan{Existing: []planner.Placement{{NodeName: other.Name, Pods: []planner.Share{{Group: &in.Groups[0], Names: in.Groups[0].Names}}}}}, nil
		})
		_, err = move.Reserve(f.Context(), nil)
		f.must(err)
		f.pass(moment)
		f.wantStored(f.env.Cache.Claim(other.Name), 4)
		f.must(move.Holds())

		f.bind(other.Name, f.pending("intruder", 1)...)
		f.pass(time.Second)
		f.check(move.Holds() != nil, "the move holds although another scheduler has taken some of its room")
	})
}
