package surge_test

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

var causes = map[string]func(*fixture){"drift": (*fixture).drift, "expiration": (*fixture).expire}

func forEachCause(t *testing.T, test func(w *fake.World, cause func(*fixture))) {
	for name, cause := range causes {
		t.Run(name, func(t *testing.T) { fake.Run(t, func(w *fake.World) { test(w, cause) }) })
	}
}

// The field case only-replica.
func TestOnlyReplicaAlwaysServes(t *testing.T) {
	forEachCause(t, func(w *fake.World, cause func(*fixture)) {
		s := newFixture(w, 1).guard(1)
		w.Intercept(func(action clienttesting.Action) error {
			if action.GetResource().Group == appsv1.GroupName && action.GetVerb() != "list" {
				w.Errorf("the process sent %s for %s", action.GetVerb(), action.GetResource().Resource)
			}
			return nil
		})
		cause(s)
		s.wantMoved()
		w.Check(s.made == 1, "%d successors were made", s.made)
		w.WantEvent("first-0", "Surging", "until its successor is available")
	})
}

func TestReplicasOfOneNodeSurgeTogetherWithoutABudget(t *testing.T) {
	forEachCause(t, func(w *fake.World, cause func(*fixture)) {
		s := newFixture(w, 3)
		w.Lag("pods", 2*time.Second)
		cause(s)
		s.until(2*time.Minute, "all are released", func() bool { return s.released() == 3 })
		s.wantMoved()
		w.Check(s.made == 3, "%d successors were made", s.made)
	})
}

func TestClaimIsDeletedOnlyAfterMinReadySeconds(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1).guard(1)
		fake.Edit(w, s.set, func(set *appsv1.ReplicaSet) { set.Spec.MinReadySeconds = 30 })
		s.drift()
		s.until(5*time.Minute, "the successor is Ready", func() bool { return len(s.pods(surge.Ready)) == 2 })
		s.pass(28 * time.Second)
		w.Check(!s.old.Deleted(), "the claim was deleted too soon")
		s.wantMoved()
	})
}

func TestDriftGoesOnWhenASuccessorTakesAnotherPodsRoom(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1).guard(1)
		s.drift()
		s.until(2*time.Minute, "the pod is released", func() bool { return s.released() == 1 })
		w.Room.Refusal.Store(new(errors.New("the room is gone")))
		s.wantMoved()
		w.Check(s.made == 1 && w.Room.Refusal.Load() == nil, "%d successors were made, or no room was found anew", s.made)
	})
}

func TestDriftDoesNotDependOnANodeThatItsNewPlanLeavesOut(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1).guard(1)
		s.drift()
		s.until(2*time.Minute, "the pod is released", func() bool { return s.released() == 1 })
		planned := fake.List[*karpv1.NodeClaim](w)
		w.Room.Refusal.Store(new(errors.New("the room is gone")))
		s.until(time.Minute, "there is a new plan", func() bool { return len(fake.List[*karpv1.NodeClaim](w)) > len(planned) })
		for _, claim := range planned {
			if claim.Annotations[cluster.AnnotationMove] != "" {
				w.Delete(claim)
			}
		}
		s.pass(5 * time.Second)
		w.Check(!s.old.Untouched(), "the move was rolled back")
	})
}

func TestConsolidationFindsNewRoomIfItsSurgeTookWhatWasHeld(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1).guard(1)
		w.Must(w.Executor.Start(w.Process, disruption.Move{
			Reason: karpv1.DisruptionReasonUnderutilized, Claims: []*karpv1.NodeClaim{s.old.Claim}, Replacement: w.Room.Replacement(s.old.Claim, 1)}))
		s.until(2*time.Minute, "the pod is released", func() bool { return s.released() == 1 })
		w.Room.Refusal.Store(new(errors.New("the room is gone")))
		s.wantMoved()
		w.Check(s.made == 1, "%d successors were made", s.made)
	})
}

func TestConsolidationThatFailsAfterASurgeIsNotTriedAgainSoon(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1).guard(1)
		w.Must(w.Executor.Start(w.Process, disruption.Move{
			Reason: karpv1.DisruptionReasonUnderutilized, Claims: []*karpv1.NodeClaim{s.old.Claim}, Replacement: w.Room.Replacement(s.old.Claim, 1)}))
		s.until(2*time.Minute, "the pod is released", func() bool { return s.released() == 1 })
		w.Room.Full.Store(true)
		w.Room.Refusal.Store(new(errors.New("the room is gone")))
		s.pass(12 * time.Minute)
		w.Check(errors.Is(w.Executor.Check(karpv1.DisruptionReasonUnderutilized, s.old.Claim), disruption.ErrBusy), "the node may be consolidated again")
		w.Must(w.Executor.Check(karpv1.DisruptionReasonDrifted, s.old.Claim))
		s.pass(4 * time.Minute)
		w.Must(w.Executor.Check(karpv1.DisruptionReasonUnderutilized, s.old.Claim))
	})
}

func TestSuccessorMayTakeLongerThanAMove(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1).guard(1)
		fake.Edit(w, s.deployment, func(d *appsv1.Deployment) { d.Spec.ProgressDeadlineSeconds = new(int32(1200)) })
		s.startTime = 12 * time.Minute
		s.drift()
		s.pass(12 * time.Minute)
		s.wantMoved()
		w.Check(s.made == 1, "%d successors were made", s.made)
	})
}

func TestSuccessorThatNeverServesLeavesTheOldPod(t *testing.T) {
	forEachCause(t, func(w *fake.World, cause func(*fixture)) {
		s := newFixture(w, 1)
		s.startTime = never
		cause(s)
		for attempt, backoff := range []time.Duration{5 * time.Minute, 10 * time.Minute} {
			s.awaitSurge()
			s.until(patience+fake.Moment, "the surge is given up", func() bool { return s.released() == 0 })
			s.pass(backoff - 5*time.Second)
			s.wantKept()
			w.Check(s.made == attempt+1, "%d successors were made in %d attempts", s.made, attempt+1)
			if !s.old.Deleted() {
				w.Check(s.old.Untouched(), "the node is not as it was")
				w.WantEvent(s.old.Node.Name, "DisruptionBlocked", "was not available within 2m0s")
				w.WantInstances(attempt+2, 1)
			}
		}
		w.WantEvent("first-0", "SurgeAbandoned", "was not available within 2m0s")
		s.startTime = startTime
		s.wantMoved()
	})
}

func TestFullQuotaEndsTheSurgeAtOnce(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1)
		s.quotaIsFull = true
		s.drift()
		s.awaitSurge()
		s.pass(5 * time.Second)
		s.wantKept()
		w.Check(s.old.Untouched(), "the node is not as it was")
		w.WantEvent("first-0", "SurgeAbandoned", "cannot be created: exceeded quota")
	})
}

func TestRefusedReleaseIsNotRepeatedAtOnce(t *testing.T) {
	forEachCause(t, func(w *fake.World, cause func(*fixture)) {
		s := newFixture(w, 1)
		var patches atomic.Int32
		w.Intercept(func(action clienttesting.Action) error {
			if !action.Matches("patch", "pods") {
				return nil
			}
			patches.Add(1)
			return apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("labels are frozen"))
		})
		cause(s)
		s.pass(3 * time.Minute)
		s.wantKept()
		w.Check(patches.Load() == 1, "%d patches were sent", patches.Load())
	})
}

func TestRightsDeniedByAStartingAPIServerCostSeconds(t *testing.T) {
	forEachCause(t, func(w *fake.World, cause func(*fixture)) {
		s := newFixture(w, 1)
		var patches atomic.Int32
		w.Intercept(func(action clienttesting.Action) error {
			if !action.Matches("patch", "pods") || patches.Add(1) > 1 {
				return nil
			}
			return apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New(`User "us" cannot patch resource "pods"`))
		})
		cause(s)
		s.until(3*time.Minute, "the second try", func() bool { return patches.Load() > 1 })
		s.wantMoved()
	})
}

func TestPodThatIsAboutToBeDeletedIsNoSuccessor(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1)
		w.Machine(s.pool).Pod("surplus", s.ofTheSet)
		s.expire()
		// The ReplicaSet's controller is slow.
		w.Pass(time.Minute)
		w.Check(s.released() == 0 && w.Removal(s.first[0]).At.IsZero(), "the pod did not wait for its ReplicaSet")
		s.wantMoved()
	})
}

func TestGracePeriodEndsTheWait(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1, fake.GracePeriod("5m")).guard(1)
		s.startTime = never
		s.drift()
		s.awaitSurge()
		w.Check(s.old.Deleted(), "a node that has to go was kept for the surge")
		s.pass(4 * time.Minute)
		s.least = 0
		s.until(2*time.Minute, "the node goes", s.old.Gone)
	})
}

func TestCrashAtEveryStep(t *testing.T) {
	for name, cause := range causes {
		t.Run(name, func(t *testing.T) {
			var midSurge int
			for n, crashed := 1, true; crashed && !t.Failed(); n++ {
				fake.Run(t, func(w *fake.World) {
					s := newFixture(w, 1)
					s.startTime = 5 * time.Second
					hasCrashed := w.CrashBefore(n)
					cause(s)
					s.until(5*time.Minute, "the crash or the end", func() bool { return hasCrashed() || s.old.Gone() })
					if crashed = hasCrashed(); !crashed {
						return
					}
					midSurge += s.released()
					s.pass(time.Second)
					w.Start()
					s.wantMoved()
				})
			}
			if midSurge == 0 {
				t.Error("no crash came while a pod was released")
			}
		})
	}
}

func TestReleaseIsUndone(t *testing.T) {
	for name, c := range map[string]struct {
		happen func(*fixture)
		why    string
	}{
		"restart with surges off": {func(s *fixture) { s.Options.Surge = false; s.Start() }, "surges are off"},
		"drift taken back": {func(s *fixture) {
			s.EditPool(s.pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = nil })
		}, "stays"},
		"do-not-disrupt": {func(s *fixture) { fake.Edit(s.World, s.first[0], fake.DoNotDisrupt("true")) }, "stays"},
		"damaged record": {func(s *fixture) {
			fake.Edit(s.World, s.first[0], func(pod *corev1.Pod) { pod.Annotations[surge.AnnotationReleased] = "{" })
		}, "cannot be read"},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				s := newFixture(w, 1).guard(1)
				s.drift()
				s.awaitSurge()
				s.pass(time.Second)
				c.happen(s)
				s.pass(30 * time.Second)
				s.wantKept()
				w.Check(s.old.Untouched(), "the node is not as it was")
				w.WantEvent("first-0", "SurgeAbandoned", c.why)
			})
		})
	}
}

func TestNodeIsNotEmptyWhileItsPodCannotBePutBack(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1, fake.ConsolidateAfter("0s"))
		s.startTime = never
		s.drift()
		s.awaitSurge()
		w.Intercept(func(action clienttesting.Action) error {
			if action.Matches("patch", "pods") {
				return errors.New("a webhook is down")
			}
			return nil
		})
		w.Start()
		s.pass(2 * time.Minute)
		w.Check(s.old.Untouched() && s.released() == 1, "the node was taken for empty")
		w.Intercept(nil)
		s.until(time.Minute, "the pod is put back", func() bool { return s.released() == 0 })
	})
}

func TestScalingMeanwhileLeavesNoPodOver(t *testing.T) {
	for _, replicas := range []int{0, 1, 4} {
		forEachCause(t, func(w *fake.World, cause func(*fixture)) {
			s := newFixture(w, 2)
			cause(s)
			s.awaitSurge()
			s.scale(replicas)
			s.until(5*time.Minute, "the old node goes", s.old.Gone)
			s.wantSettled()
		})
	}
}

func TestPodThatCannotSurgeIsLikeAnyOther(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fixture)
		why    string
	}{
		"off": {func(s *fixture) { s.Options.Surge = false; s.Start() }, "turn them on with --surge"},
		"Recreate": {func(s *fixture) {
			fake.Edit(s.World, s.deployment, func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType })
		}, "Recreate"},
		"partner on the node": {func(s *fixture) {
			cache := map[string]string{"app": "cache"}
			s.old.Pod("cache", fake.TolerateAll, fake.OwnedBy("DaemonSet"), func(pod *corev1.Pod) { pod.Labels = cache })
			fake.Edit(s.World, s.first[0], func(pod *corev1.Pod) {
				pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
					{TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: cache}}}}}
			})
		}, "cache, which leaves the node with it"},
		"bad value": {func(s *fixture) {
			fake.Edit(s.World, s.first[0], func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, surge.Annotation, "yes") })
		}, `"yes" is neither`},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				s := newFixture(w, 1).guard(1)
				c.change(s)
				s.drift()
				s.pass(time.Minute)
				w.WantEvent(s.old.Node.Name, "DisruptionBlocked", c.why)
				s.expire()
				s.pass(time.Minute)
				w.WantEvent(s.old.Node.Name, "FailedDraining", c.why)
				s.wantKept()

				w.Delete(s.pdb)
				s.pdb, s.least = nil, 0
				s.until(time.Minute, "the pod is evicted", func() bool { return w.Removal(s.first[0]).Evicted })
				w.WantEvent("first-0", "SurgeSkipped", c.why)
			})
		})
	}
}

func TestNoSurgeBeginsThatCouldNotEnd(t *testing.T) {
	for name, block := range map[string]func(*fixture){
		"a budget that one more pod does not meet": func(s *fixture) { s.guard(2) },
		"do-not-disrupt": func(s *fixture) { fake.Edit(s.World, s.first[0], fake.DoNotDisrupt("true")) },
		"Deployments cannot be read": func(s *fixture) {
			s.Intercept(func(action clienttesting.Action) error {
				if action.Matches("list", "deployments") {
					return apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no"))
				}
				return nil
			})
			s.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachCause(t, func(w *fake.World, cause func(*fixture)) {
				s := newFixture(w, 1)
				block(s)
				cause(s)
				s.pass(2 * time.Minute)
				s.wantKept()
				w.Check(s.made == 0, "%d successors were made", s.made)
			})
		})
	}
}

func TestNodeStaysInLoadBalancersUntilTheSuccessorServes(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1)
		withdrawn := func() (labelled, deleted bool) {
			node := fake.Now(w, s.old.Node)
			return node.Labels[corev1.LabelNodeExcludeBalancers] != "", node.DeletionTimestamp != nil
		}
		s.startTime = never
		s.expire()
		s.awaitSurge()
		// Through a surge that fails, a rest and a restart.
		s.pass(patience + time.Minute)
		w.Start()
		s.startTime = startTime
		s.until(10*time.Minute, "the successor serves", func() bool {
			if len(s.pods(surge.Ready)) == 2 {
				return true
			}
			labelled, deleted := withdrawn()
			w.Check(s.old.Tainted() && !labelled && !deleted, "too soon, the node is labelled: %t, deleted: %t", labelled, deleted)
			return false
		})
		s.until(fake.Moment, "the node leaves its load balancers", func() bool {
			labelled, deleted := withdrawn()
			return labelled && deleted
		})
		s.wantMoved()
	})
}

// The AWS Load Balancer Controller drops a node at the taint karpenter.sh/disrupted.
func TestDisruptedTaintComesOnlyOnceTheSuccessorServes(t *testing.T) {
	for name, begin := range map[string]func(*fixture){"a move": (*fixture).drift, "a drain": (*fixture).expire} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				s := newFixture(w, 1)
				begin(s)
				s.until(5*time.Minute, "the successor serves", func() bool {
					node := fake.Now(w, s.old.Node)
					w.Check(!provisioner.HasTaint(node, karpv1.TaintDisrupted) && node.Labels[corev1.LabelNodeExcludeBalancers] == "", "the node has left the load balancers")
					return slices.ContainsFunc(s.pods(owned), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != node.Name && surge.Ready(pod) })
				})
				w.Check(provisioner.HasTaint(fake.Now(w, s.old.Node), cluster.TaintSurging), "the node takes new pods")
				s.until(time.Minute, "the node leaves the load balancers", func() bool { return provisioner.HasTaint(fake.Now(w, s.old.Node), karpv1.TaintDisrupted) })
			})
		})
	}
}
