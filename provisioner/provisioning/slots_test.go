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
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/metrics/testutil"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func (r *rig) isReserved(name string) bool {
	return provisioner.HasTaint(r.node(name), slot.TaintReserved)
}

// losses returns a function that counts the pods whose room is lost from now on.
func (r *rig) losses(reason state.LossReason) func() int {
	read := func() int {
		families, err := legacyregistry.DefaultGatherer.Gather()
		r.must(err)
		for _, family := range families {
			for _, series := range family.GetMetric() {
				if family.GetName() == "karpenter_scheduler_slots_lost_total" && testutil.LabelsMatch(series, map[string]string{"reason": string(reason)}) {
					return int(series.GetCounter().GetValue())
				}
			}
		}
		r.Fatalf("no series counts the slots that were %s", reason)
		return 0
	}
	before := read()
	return func() int { return read() - before }
}

func TestLifeOfASlot(t *testing.T) {
	story(t, func(r *rig) {
		pods := r.pending("web", 3)
		r.pass(moment)
		claim := r.wantClaims(1)[0]
		r.register(claim.Name, "4")
		r.pass(moment)
		r.check(r.state.PendingPods.Slots().OnNode(r.node(claim.Name)).Starting && r.slotsOf(pods[0]).Ready == 0, "the node takes pods before it is initialised")

		r.initialize(claim.Name)
		r.pass(5 * minSyncPause)
		r.check(slices.Equal(r.slotsOf(pods[0]).ReadyNodes, []string{claim.Name}), "the slots are %+v", r.slotsOf(pods[0]))
		r.bind(claim.Name, pods[:2]...)
		r.pass(moment)
		r.check(r.state.Awaited(claim) && r.isReserved(claim.Name) && r.slotsOf(pods[2]).Open == 1, "the last pod's room is not held")

		r.bind(claim.Name, pods[2])
		r.pass(moment)
		r.check(!r.state.Awaited(claim) && !r.isReserved(claim.Name), "the filled node is still kept")
		r.wantStored(r.claims()[0], 0)
		r.remove(pods[0])
		r.pass(time.Second)
		r.check(!r.state.Awaited(claim), "a closed slot has opened again")
	})
}

func TestSlotOutlivesItsPodButNotForLong(t *testing.T) {
	story(t, func(r *rig) {
		lost := r.losses(state.Released)
		pods := r.pending("web", 4)
		r.pass(moment)
		r.remove(pods[:3]...)
		r.pass(surplusTimeout / 2)
		r.pending("web", 1)
		r.pass(surplusTimeout + moment)
		r.wantStored(r.wantClaims(1)[0], 2)
		r.check(lost() == 2, "the slots of %d pods count as released", lost())
	})
}

func TestUnneededRoomYieldsBeforeMoreIsBought(t *testing.T) {
	for _, idle := range []time.Duration{time.Second, 0} {
		story(t, func(r *rig) {
			r.options.BatchIdle = idle
			r.start()
			pods := r.pending("v1", 4)
			r.pass(moment)
			r.remove(pods...)
			r.pending("v2", 4)
			r.pass(moment)
			r.wantStored(r.wantClaims(1)[0], 4)
		})
	}
}

func TestSlotExpiresIfItsPodsDoNotCome(t *testing.T) {
	story(t, func(r *rig) {
		lost := r.losses(state.Expired)
		r.pending("web", 2)
		r.pass(moment)
		r.boot(r.wantClaims(1)[0].Name)
		r.pass(slotWait - moment)
		r.check(lost() == 0, "the slot expired early")
		r.pass(2 * moment)
		r.check(lost() == 2, "the slots of %d pods expired", lost())
		r.wantClaims(1)
	})
}

func TestNewSlotDoesNotInheritTheWaitOfAFilledOne(t *testing.T) {
	story(t, func(r *rig) {
		lost := r.losses(state.Expired)
		first := r.pending("web", 1, ofStockScheduler)
		r.pass(moment)
		name := r.wantClaims(1)[0].Name
		r.boot(name)
		r.bind(name, first...)
		r.pass(2 * slotWait)

		second := r.pending("api", 1, ofStockScheduler)[0]
		r.pass(2 * moment)
		r.check(lost() == 0 && r.slotsOf(second).Ready == 1, "the slots of %d pods expired, and the pod has the slots %+v", lost(), r.slotsOf(second))
		r.wantClaims(1)
	})
}

func TestSlotsOutlastTheQueueOfABurst(t *testing.T) {
	story(t, func(r *rig) {
		lost := r.losses(state.Expired)
		r.pending("web", 2)
		r.pass(moment)
		r.boot(r.wantClaims(1)[0].Name)
		for range burstSize/50 + 1 {
			r.pending("batch", 50, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = nil })
			r.pass(minSyncPause)
		}
		r.pass(burstTimeoutFactor*slotWait - 2*moment)
		r.check(r.slots.InBurst() && lost() == 0, "the slots of %d pods expired while their pods awaited their turn", lost())
		r.pass(4 * moment)
		r.check(lost() > 0, "the slots are held for ever")
	})
}

func TestIdleSlotsAreRevalidatedOnceAPodHasBeenRefused(t *testing.T) {
	for _, scheduler := range []string{ours, corev1.DefaultSchedulerName} {
		story(t, func(r *rig) {
			lost := r.losses(state.Broken)
			pods := r.pending("web", 2, func(pod *corev1.Pod) { pod.Spec.SchedulerName = scheduler })
			r.pass(moment)
			name := r.wantClaims(1)[0].Name
			r.boot(name)
			update(r, r.kubeClient.CoreV1().Nodes(), name, func(node *corev1.Node) { node.Spec.Unschedulable = true })
			r.pass(2 * state.RevalidateAfter)
			// Another scheduler does not report its attempts.
			if scheduler == ours {
				r.check(lost() == 0, "the slot was revalidated while its pods awaited their turn")
				r.state.PendingPods.Rejected(pods[0], slot.Rejection{NoRoom: true})
				r.pass(moment)
			}
			r.check(lost() == 2, "the slots of %d pods of %s were given up", lost(), scheduler)
		})
	}
}

func TestPodsThatNothingCanBeBoughtForAreNoBurst(t *testing.T) {
	story(t, func(r *rig) {
		r.editPool(limitCPU("8"))
		for range burstSize/50 + 1 {
			r.pending("web", 50)
			r.pass(minSyncPause)
		}
		r.pass(r.options.BatchIdle / 2)
		r.check(r.slots.InBurst(), "%d pending pods are no burst", r.pods)
		r.pass(moment)
		r.wantClaims(2)
		r.check(!r.slots.InBurst(), "pods beyond the pool's limit are a burst")
	})
}

func TestSlotsOfANodeWithoutAClaim(t *testing.T) {
	story(t, func(r *rig) {
		r.must(r.kubeClient.Tracker().Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "own", UID: "own"}, Status: corev1.NodeStatus{Allocatable: cpus("4")}}))
		pods := r.pending("web", 2)
		r.pass(moment)
		r.wantStored(r.node("own"), 2)
		r.start()
		r.pass(syncPeriod)
		r.check(r.slotsOf(pods[0]).Ready == 2, "the slots are %+v", r.slotsOf(pods[0]))
		r.bind("own", pods...)
		r.pass(moment)
		r.wantStored(r.node("own"), 0)
		r.wantClaims(0)
	})
}

func TestWhichNodesAreReserved(t *testing.T) {
	for name, c := range map[string]struct {
		arrange   func(*rig)
		scheduler string
		want      bool
	}{
		"for our pods":       {func(*rig) {}, ours, true},
		"for their pods":     {func(*rig) {}, corev1.DefaultSchedulerName, false},
		"as the replacement": {func(r *rig) { r.replacement = true }, ours, false},
		"turned off":         {func(r *rig) { r.options.Reservation = 0 }, ours, false},
		"in an exclusive pool": {func(r *rig) {
			r.editPool(func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.Taints = []corev1.Taint{slot.TaintExclusive} })
		}, ours, false},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				c.arrange(r)
				r.start()
				r.pending("web", 1, func(pod *corev1.Pod) { pod.Spec.SchedulerName = c.scheduler })
				r.pass(moment)
				taints := r.wantClaims(1)[0].Spec.Taints
				r.check(slices.ContainsFunc(taints, slot.IsReserved) == c.want, "the claim's taints are %v", taints)
			})
		})
	}
}

func TestReservationEndsOnTimeUnderASuccessor(t *testing.T) {
	for bound, turnsReady := range map[time.Duration]bool{reservation: true, notReadyReservation: false} {
		story(t, func(r *rig) {
			r.pending("web", 1)
			r.pass(moment)
			name := r.wantClaims(1)[0].Name
			if r.register(name, "4"); turnsReady {
				r.initialize(name)
			}
			r.pass(bound / 2)
			r.start()
			r.pass(bound/2 - time.Second)
			r.check(r.isReserved(name), "lifted before %s", bound)
			r.pass(2 * time.Second)
			r.check(!r.isReserved(name), "not lifted after %s", bound)
		})
	}
}

func TestDoomedNodes(t *testing.T) {
	story(t, func(r *rig) {
		r.editPool(func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.ExpireAfter = "100s" })
		expiring, _ := r.running("web", 4)
		drifted, _ := r.running("api", 4)
		r.check(len(r.state.PendingPods.Slots().DueForReplacement) == 0, "new nodes are doomed")
		r.editClaim(drifted.Name, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionDrifted, time.Now()) })
		r.pass(time.Second)
		r.check(r.state.PendingPods.Slots().DueForReplacement[drifted.Name] && !r.state.PendingPods.Slots().DueForReplacement[expiring.Name], "doomed: %v", r.state.PendingPods.Slots().DueForReplacement)
		r.pass(80 * time.Second)
		r.check(r.state.PendingPods.Slots().DueForReplacement[expiring.Name], "a node in the last tenth of its life is not doomed")
	})
}

func TestDrainIsPlannedForOnceAndSuccessorsInherit(t *testing.T) {
	story(t, func(r *rig) {
		r.editPool(limitCPU("4"))
		claim, pods := r.running("web", 4)
		r.deleteClaim(claim.Name)
		r.pass(minBatchTime / 2)
		r.check(!r.state.Planned(claim), "the drain may begin before room is planned")
		r.pass(2 * minBatchTime)
		r.check(r.state.Planned(claim), "the drain is held up")
		r.remove(pods...)
		successors := r.pending("web", 4)
		r.pass(time.Minute)
		r.boot(r.wantClaims(2)[1].Name)
		r.check(r.slotsOf(successors[0]).Ready == 4, "the slots are %+v", r.slotsOf(successors[0]))
	})
}

func TestReplacement(t *testing.T) {
	story(t, func(r *rig) {
		source, pods := r.running("web", 4)
		planned, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		r.must(err)
		r.pass(moment)
		r.wantClaims(1)

		names, err := planned.Reserve(r.Context(), map[string]string{"move": "1"})
		r.must(err)
		r.pass(moment)
		bought := r.wantClaims(2)[1]
		r.check(slices.Equal(names, []string{bought.Name}) && bought.Annotations["move"] == "1", "reserved %v", names)
		r.boot(bought.Name)
		lapsed := func() bool { return r.state.PendingPods.Slots().OnNode(r.node(bought.Name)).Slots[0].Lapsed }
		r.pass(slotWait - moment)
		r.check(!lapsed(), "the slot lapsed early")
		r.pass(2 * moment)
		r.check(lapsed() && r.slotsOf(pods[0]).Ready == 4, "the slot must still guide its pods, but no longer hold against unschedulable ones")

		r.must(planned.Release(r.Context()))
		r.pass(moment)
		r.wantStored(r.claims()[1], 0)
	})
}

func TestPoolAtItsLimitKeepsAChosenNodesShareForItsReplacement(t *testing.T) {
	story(t, func(r *rig) {
		r.editPool(limitCPU("4"))
		source, _ := r.running("web", 4)
		r.pending("batch", 4)
		planned, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		r.must(err)
		r.editClaim(source.Name, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionDisruptionReason, time.Now()) })
		r.pass(moment)
		r.wantClaims(1)
		_, err = planned.Reserve(r.Context(), nil)
		r.must(err)
		r.pass(2 * time.Minute)
		r.wantClaims(2)
	})
}

func TestPodWithNowhereToGo(t *testing.T) {
	story(t, func(r *rig) {
		source, pods := r.running("web", 1)
		r.editPool(limitCPU("0"))
		_, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		r.check(err != nil && strings.Contains(err.Error(), pods[0].Name) && strings.Contains(err.Error(), "limit"), "got %v", err)
	})
}

func TestReplacementThatBecameDearerIsRefused(t *testing.T) {
	story(t, func(r *rig) {
		source, _ := r.running("web", 4)
		other, pods := r.running("api", 4)
		r.remove(pods...)
		planned, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		r.must(err)
		r.bind(other.Name, r.pending("late", 1)...)
		_, err = planned.Reserve(r.Context(), nil)
		r.check(err != nil && strings.Contains(err.Error(), "now costs"), "got %v", err)
		r.wantClaims(2)
	})
}

func TestPlanOfTheCallersOwn(t *testing.T) {
	story(t, func(r *rig) {
		source, _ := r.running("web", 4)
		other, pods := r.running("api", 4)
		r.remove(pods...)
		snapshot, err := r.state.Snapshot(r.Context())
		r.must(err)
		r.check(len(snapshot.Cluster.Nodes) == 2 && snapshot.Pools[0].Used.Cpu().Value() == 8, "the snapshot is %+v", snapshot)

		sources, outdated := []*karpv1.NodeClaim{source}, errors.New("outdated")
		_, err = r.replacer.PlanWith(karpv1.DisruptionReasonUnderutilized, sources, func(context.Context, planner.Input) (*planner.Plan, error) { return nil, outdated }).Reserve(r.Context(), nil)
		r.check(errors.Is(err, outdated) && !r.state.Awaited(other), "got %v", err)

		move := r.replacer.PlanWith(karpv1.DisruptionReasonUnderutilized, sources, func(_ context.Context, in planner.Input) (*planner.Plan, error) {
			return &planner.Plan{Existing: []planner.Placement{{NodeName: other.Name, Pods: []planner.Share{{Group: &in.Groups[0], Names: in.Groups[0].Names}}}}}, nil
		})
		_, err = move.Reserve(r.Context(), nil)
		r.must(err)
		r.pass(moment)
		r.wantStored(r.env.Cache.Claim(other.Name), 4)
		r.must(move.Holds())

		r.bind(other.Name, r.pending("intruder", 1)...)
		r.pass(time.Second)
		r.check(move.Holds() != nil, "the move holds although another scheduler has taken some of its room")
	})
}
