package lifecycle_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

var (
	dedicated = corev1.Taint{Key: "dedicated", Value: "ml", Effect: corev1.TaintEffectNoSchedule}
	starting  = corev1.Taint{Key: "cni.example.com/starting", Effect: corev1.TaintEffectNoExecute}
)

func neverJoin(b *fake.Behaviour) { b.Boot = func(*corev1.Node) bool { return false } }

func failLaunches(err error) func(*fake.Behaviour) {
	return func(b *fake.Behaviour) { b.Launch = func(context.Context, *karpv1.NodeClaim) error { return err } }
}

func gone(w *fake.World, claim *karpv1.NodeClaim) func() bool {
	return func() bool { return fake.Now(w, claim) == nil }
}

func TestNodeGetsWhatItsClaimPromised(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(func(pool *karpv1.NodePool) {
			pool.Spec.Template.Labels = map[string]string{"team": "ml"}
			pool.Spec.Template.Annotations = map[string]string{"owner": "ml", "karpenter-scheduler/slots": "ours"}
			pool.Spec.Template.Spec.Taints = []corev1.Taint{dedicated}
		})
		m := w.Machine(pool)

		for key, want := range map[string]string{
			"team": "ml", karpv1.LabelNodePool: pool.Name, corev1.LabelInstanceTypeStable: fake.InstanceType,
			karpv1.LabelRegistered: "true", karpv1.LabelInitialized: "true", "karpenter.k8s.aws/ec2nodeclass": "default",
		} {
			w.Check(m.Node.Labels[key] == want, "label %s is %q, want %q", key, m.Node.Labels[key], want)
		}
		w.Check(m.Node.Annotations["owner"] == "ml" && m.Node.Annotations["karpenter-scheduler/slots"] == "", "annotations: %v", m.Node.Annotations)
		w.Check(len(m.Node.Spec.Taints) == 1 && m.Node.Spec.Taints[0] == dedicated, "taints: %v", m.Node.Spec.Taints)
		w.Check(provisioner.HasFinalizer(m.Node) && provisioner.HasFinalizer(m.Claim), "a finalizer is missing")
		w.Check(len(m.Node.OwnerReferences) == 1 && m.Node.OwnerReferences[0].UID == m.Claim.UID, "owners: %v", m.Node.OwnerReferences)
		w.Check(m.Claim.Status.ImageID == "ami-1" && m.Claim.Annotations["tagged"] == "true", "claim: %+v", m.Claim)

		writes := w.Writes()
		w.Pass(time.Hour)
		w.Start()
		w.Pass(time.Hour)
		w.Check(w.Writes() == writes, "%d writes at rest", w.Writes()-writes)
		w.WantInstances(1, 1)
	})
}

func TestLaggingCacheCausesNoConflict(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		w.Lag("nodeclaims", 3*time.Second)
		w.Intercept(func(action clienttesting.Action) error {
			if action.GetVerb() == "get" {
				t.Errorf("%s were read again after a conflict", action.GetResource().Resource)
			}
			return nil
		})
		claim := w.Claim(w.Pool(fake.ConsolidateAfter("0s"), fake.Budgets(karpv1.Budget{Nodes: "0"})))
		w.Pass(time.Minute)
		w.Check(w.Has(claim, karpv1.ConditionConsolidatable), "the claim has not come all the way")
	})
}

func TestInitializationAwaitsReadinessTaintsAndDevices(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		readiness := corev1.Taint{Key: "readiness.k8s.io/network", Effect: corev1.TaintEffectNoSchedule}
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Boot = func(node *corev1.Node) bool {
				fake.Ready(corev1.ConditionFalse)(node)
				provisioner.AddTaint(node, readiness)
				return true
			}
		})
		w.Start()
		claim := w.Claim(w.Pool(), func(claim *karpv1.NodeClaim) {
			// Without this the node would be given up before its last step.
			claim.Annotations[karpv1.AnnotationDoNotDisrupt] = "true"
			claim.Spec.StartupTaints = []corev1.Taint{starting}
			claim.Spec.Resources.Requests = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
		})
		for _, step := range []struct {
			reason string
			cure   func(*corev1.Node)
		}{
			{"NodeNotReady", fake.Ready(corev1.ConditionTrue)},
			{"StartupTaintsExist", func(node *corev1.Node) { provisioner.RemoveTaint(node, starting) }},
			{"KnownEphemeralTaintsExist", func(node *corev1.Node) { provisioner.RemoveTaint(node, readiness) }},
			{"ResourceNotRegistered", func(node *corev1.Node) { node.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse("1") }},
		} {
			w.Pass(time.Hour)
			got := condition.Get(fake.Now(w, claim), karpv1.ConditionInitialized)
			w.Check(got.Status == metav1.ConditionUnknown && got.Reason == step.reason, "Initialized is %+v, want to wait with %s", got, step.reason)
			fake.Edit(w, w.NodeOf(claim), step.cure)
		}
		w.Within(100*time.Millisecond, "the claim is Ready", func() bool { return w.Has(claim, karpv1.ConditionReady) })
	})
}

func TestNodeThatJoinsOddly(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Boot = func(node *corev1.Node) bool {
				node.Spec.Taints, node.Labels = nil, map[string]string{karpv1.LabelDoNotSyncTaints: "true"}
				node.Status.Capacity[corev1.ResourceMemory] = resource.MustParse("4Gi")
				return true
			}
		})
		w.Start()
		claim := w.Claim(w.Pool(), func(claim *karpv1.NodeClaim) {
			claim.Spec.Taints = []corev1.Taint{dedicated}
			claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
		})
		w.Within(time.Minute, "the claim is Ready", func() bool { return w.Has(claim, karpv1.ConditionReady) })
		w.Check(len(w.NodeOf(claim).Spec.Taints) == 0, "taints were copied in spite of do-not-sync-taints")
		w.WantEvent(claim.Name, "UnregisteredTaintMissing", "karpenter.sh/unregistered:NoExecute")
		w.WantEvent(claim.Name, "FailedConsistencyCheck", "4Gi memory where 8Gi was expected")
	})
}

func TestClaimsWrittenByHandAndByOthers(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		byHand := w.Claim(nil, func(claim *karpv1.NodeClaim) {
			claim.Spec.Requirements = []karpv1.Requirement{{Key: "team", Operator: corev1.NodeSelectorOpIn, Values: []string{"ml"}}}
		})
		foreign := w.Claim(nil, func(claim *karpv1.NodeClaim) {
			claim.Spec.NodeClassRef = karpv1.NodeClassReference{Group: "eks.amazonaws.com", Kind: "NodeClass", Name: "default"}
		})
		w.Pass(time.Hour)
		w.Check(w.Has(byHand, karpv1.ConditionReady) && w.NodeOf(byHand).Labels["team"] == "ml", "the claim written by hand has no node of its team")
		w.Check(fake.Now(w, foreign).ResourceVersion == foreign.ResourceVersion, "another provider's claim was written to")
		w.WantInstances(1, 1)
	})
}

func TestFinalLaunchErrorsDeleteTheClaimAtOnce(t *testing.T) {
	for reason, err := range map[string]error{
		"InsufficientCapacityError": &cloud.CapacityError{Reason: "InsufficientInstanceCapacity", Message: "the cause"},
		"NodeClassNotReady":         &cloud.ClassNotReadyError{Class: "default", Message: "the cause"},
	} {
		t.Run(reason, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Cloud.Set(failLaunches(err))
				w.Start()
				claim := w.Claim(w.Pool())
				w.Within(time.Second, "the claim is gone", gone(w, claim))
				w.WantEvent(claim.Name, reason, "the cause")
			})
		})
	}
}

func TestOtherLaunchErrorsAreRetriedCalmlyForFiveMinutes(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		var calls atomic.Int32
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Launch = func(context.Context, *karpv1.NodeClaim) error {
				return errors.New("throttled" + strings.Repeat("!", int(calls.Add(1))))
			}
		})
		w.Start()
		claim := w.Claim(w.Pool())
		w.Pass(5*time.Minute - time.Second)
		launched := condition.Get(fake.Now(w, claim), karpv1.ConditionLaunched)
		w.Check(launched.Status == metav1.ConditionUnknown && strings.Contains(launched.Message, "throttled"), "Launched is %+v", launched)
		w.Check(calls.Load() > 5 && calls.Load() < 25, "%d launches in five minutes", calls.Load())
		w.Within(fake.Moment, "the claim is gone", gone(w, claim))
	})
}

func TestStuckClaimHoldsUpNoOther(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Launch = func(ctx context.Context, claim *karpv1.NodeClaim) error {
				switch claim.Name {
				case "hangs":
					<-ctx.Done()
				case "panics":
					panic("bug")
				}
				return nil
			}
		})
		w.Start()
		pool := w.Pool()
		hangs := w.Claim(pool, func(claim *karpv1.NodeClaim) { claim.Name = "hangs" })
		w.Claim(pool, func(claim *karpv1.NodeClaim) { claim.Name = "panics" })
		w.Machines(pool, 3)
		w.Within(8*time.Minute, "the hanging claim is given up", gone(w, hangs))
	})
}

func TestLaunchWaitsForAClassThatIsBeingResolved(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(func(b *fake.Behaviour) { b.Class.Pending = true })
		w.Start()
		claim := w.Claim(w.Pool())
		w.Pass(time.Minute)
		w.WantInstances(0, 0)
		w.Cloud.Set(func(b *fake.Behaviour) { b.Class.Pending = false })
		w.Within(time.Second, "the launch", func() bool { return w.Has(claim, karpv1.ConditionLaunched) })
	})
}

func TestClassThatIsNeverResolvedEndsTheLaunch(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(func(b *fake.Behaviour) { b.Class.Pending = true })
		w.Cloud.Set(failLaunches(errors.New("the class is being looked up")))
		w.Start()
		w.Within(5*time.Minute+fake.Moment, "the claim is gone", gone(w, w.Claim(w.Pool())))
	})
}

func TestFailuresOfEarlierSettingsDoNotPauseAPool(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(neverJoin)
		w.Start()
		pool := w.Pool()
		w.Claim(pool)
		last := w.Claim(pool)
		w.Pass(10 * time.Minute)
		w.EditPool(pool, fake.GracePeriod("1h"))
		w.Pass(6 * time.Minute)
		pause := provisioner.LaunchBackoff(fake.Now(w, pool), time.Now())
		w.Check(gone(w, last)() && pause == "", "the claim stays, or the pool is paused: %s", pause)
	})
}

func TestNodeThatNeverJoinsIsGivenUpAfterFifteenMinutes(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(neverJoin)
		w.Start()
		claim := w.Claim(w.Pool())
		w.Pass(10 * time.Minute)
		w.Start()
		w.Pass(5*time.Minute - time.Second)
		w.WantInstances(1, 1)
		w.Within(10*time.Second, "the claim is gone", gone(w, claim))
		w.WantInstances(1, 0)
		w.WantEvent(claim.Name, karpv1.ConditionRegistered, "within 15m")
	})
}

func TestExpirationHeedsNoBudgetButItsDrainHeedsProtection(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		expiring := func(after karpv1.Duration) *karpv1.NodePool {
			return w.Pool(fake.Budgets(karpv1.Budget{Nodes: "0"}), func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.ExpireAfter = after })
		}
		immortal, mortal := w.Machine(expiring(karpv1.Never)), w.Machine(expiring("12h"))
		pod := mortal.Pod("job", fake.DoNotDisrupt("true"))
		w.Pass(time.Until(mortal.Claim.CreationTimestamp.Add(12*time.Hour - time.Second)))
		w.Check(mortal.Untouched(), "the node expired early")
		w.Pass(fake.Moment)
		w.Check(mortal.Deleted() && mortal.Tainted(), "the node has not expired")
		w.Pass(10 * time.Minute)
		w.Check(mortal.Running() && w.Removal(pod).At.IsZero(), "the protected pod was removed")
		w.Check(immortal.Untouched(), "a node that never expires has")
	})
}

func TestCrashAtEachWriteOfALaunchLeavesOneInstance(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		for n, crashed := 1, true; crashed && !t.Failed(); n++ {
			fake.Run(t, func(w *fake.World) {
				pool := w.Pool()
				w.Start()
				w.Pass(fake.Moment)
				hasCrashed := w.CrashBefore(n)
				claim := w.Claim(pool)
				// Longer than a launch may take, which must not cost the instance that it started.
				w.Pass(6 * time.Minute)
				if crashed = hasCrashed(); !crashed {
					w.Check(n > 6, "a launch took only %d writes", n-1)
					w.CrashBefore(-1)
				}
				if deleted {
					w.Delete(claim)
				}
				w.Start()
				w.Pass(time.Minute)
				if deleted {
					_, running := w.Cloud.Counts()
					w.Check(running == 0 && gone(w, claim)(), "crash %d: the deleted claim or its instance is left", n)
					return
				}
				w.Check(w.Has(claim, karpv1.ConditionReady), "crash %d: the claim is not Ready", n)
				w.WantInstances(1, 1)
			})
		}
	}
}

func TestClaimDeletedDuringItsLaunchLeaksNothing(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Launch = func(context.Context, *karpv1.NodeClaim) error { time.Sleep(5 * time.Second); return nil }
		})
		w.Start()
		claim := w.Claim(w.Pool())
		w.Pass(time.Second)
		w.Delete(claim)
		w.Within(15*time.Second, "the claim is gone", gone(w, claim))
		w.WantInstances(1, 0)
	})
}
