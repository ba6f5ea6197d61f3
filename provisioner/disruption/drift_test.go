package disruption_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

var frozen = fake.Budgets(only("0"))

func wantDrift(w *fake.World, m fake.Machine, want string) {
	w.Helper()
	w.Pass(fake.Moment)
	got := ""
	if drift := condition.Get(fake.Now(w, m.Claim), karpv1.ConditionDrifted); drift != nil {
		got = drift.Reason
	}
	w.Check(got == want, "the drift is %q, want %q", got, want)
}

func require(key string, operator corev1.NodeSelectorOperator, values ...string) func(*karpv1.NodePool) {
	return func(pool *karpv1.NodePool) {
		pool.Spec.Template.Spec.Requirements = []karpv1.Requirement{{Key: key, Operator: operator, Values: values}}
	}
}

func TestEditsOfAPool(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*karpv1.NodePool)
		want string
	}{
		"label":        {relabel, "NodePoolDrifted"},
		"grace period": {fake.GracePeriod("1h"), "NodePoolDrifted"},
		"weight, limits and disruption": {func(pool *karpv1.NodePool) {
			pool.Spec.Weight, pool.Spec.Limits, pool.Spec.Disruption.ConsolidateAfter = new(int32(5)), corev1.ResourceList{corev1.ResourceCPU: {}}, "1h"
		}, ""},
		"requirement that is met":     {require(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, fake.Zone, "us-east-1b"), ""},
		"the same by an alias":        {require(corev1.LabelFailureDomainBetaZone, corev1.NodeSelectorOpIn, fake.Zone), ""},
		"requirement that is not met": {require(corev1.LabelInstanceTypeStable, corev1.NodeSelectorOpNotIn, fake.InstanceType), "RequirementsDrifted"},
		"label that the node lacks":   {require("team", corev1.NodeSelectorOpExists), "RequirementsDrifted"},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				pool := w.Pool(frozen)
				m := w.Machine(pool)
				w.EditPool(pool, c.edit)
				wantDrift(w, m, c.want)
				w.EditPool(pool, func(edited *karpv1.NodePool) { edited.Spec = *pool.Spec.DeepCopy() })
				wantDrift(w, m, "")
			})
		})
	}
}

func TestFailedLookupNeitherDriftsNorClears(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(frozen))
		for _, step := range []struct {
			drift cloud.Drift
			want  string
		}{
			{cloud.Drift{}, ""},
			{cloud.Drift{Known: true, Reason: "AMIDrift", Message: "there is a newer image"}, "AMIDrift"},
			{cloud.Drift{}, "AMIDrift"},
			{cloud.Drift{Known: true}, ""},
		} {
			w.Cloud.Set(func(b *fake.Behaviour) { b.Drift = step.drift })
			wantDrift(w, m, step.want)
		}
		w.WantEvent(m.Claim.Name, karpv1.ConditionDrifted, "there is a newer image")
	})
}

func TestTypeThatIsNoLongerOfferedDriftsAfterAnHour(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(frozen))
		offer := func(zone string, err error) {
			w.Cloud.Set(func(b *fake.Behaviour) {
				b.Types, b.TypesErr = []offering.InstanceType{{Name: fake.InstanceType, Offerings: []offering.Offering{{Zone: zone}}}}, err
			})
		}
		offer("us-east-1b", nil)
		w.Pass(58 * time.Minute)
		wantDrift(w, m, "")
		w.Pass(7 * time.Minute)
		wantDrift(w, m, "InstanceTypeNotFound")
		offer(fake.Zone, nil)
		wantDrift(w, m, "")
		offer("us-east-1b", errors.New("throttled"))
		wantDrift(w, m, "")
	})
}

func TestTakingOverDriftsNoNodeAndForgetsNoDrift(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(frozen)
		machines := w.Machines(pool, 3)
		w.Stop()
		for _, m := range machines[:2] {
			fake.Edit(w, m.Claim, func(claim *karpv1.NodeClaim) {
				claim.Annotations[karpv1.AnnotationNodePoolHash], claim.Annotations[karpv1.AnnotationNodePoolHashVersion] = "6821555240594823858", "v3"
			})
		}
		fake.Edit(w, machines[1].Claim, func(claim *karpv1.NodeClaim) {
			condition.Set(claim, karpv1.ConditionDrifted, metav1.ConditionTrue, "NodePoolDrifted", "", time.Now())
		})
		fake.Edit(w, machines[2].Claim, func(claim *karpv1.NodeClaim) { claim.Annotations = nil })
		w.Start()
		for i, want := range []string{"", "NodePoolDrifted", ""} {
			wantDrift(w, machines[i], want)
		}
		w.Check(fake.Now(w, machines[0].Claim).Annotations[karpv1.AnnotationNodePoolHash] == provisioner.PoolHash(pool), "the claim was not restamped")
		w.EditPool(pool, relabel)
		wantDrift(w, machines[0], "NodePoolDrifted")
	})
}

func TestEmptyNodesGoFirstAndThenTheLongestDrifted(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(frozen)
		early := busyMachines(w, pool, 1)[0]
		w.EditPool(pool, relabel)
		late, idle := busyMachines(w, pool, 1)[0], w.Machine(pool)
		w.EditPool(pool, fake.GracePeriod("1h"))
		w.Pass(fake.Moment)
		w.EditPool(pool, fake.Budgets(only("1")))
		w.Pass(10 * time.Minute)
		w.Check(late.Gone() && idle.TerminatedAt().Before(early.TerminatedAt()) && early.TerminatedAt().Before(late.TerminatedAt()),
			"empty at %s, early at %s, late at %s", idle.TerminatedAt(), early.TerminatedAt(), late.TerminatedAt())
		w.WantInstances(5, 2)
	})
}

func TestAPoolOfALaterKarpenterLosesNoNode(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool, other := w.Pool(), w.Pool(func(pool *karpv1.NodePool) { pool.Name = "other" })
		kept, emptied := w.Machine(pool), w.Machine(other)
		w.EditPool(pool, func(pool *karpv1.NodePool) {
			require("karpenter.k8s.aws/nitro-sandbox", corev1.NodeSelectorOpExists)(pool)
			fake.ConsolidateAfter("0s")(pool)
		})
		w.EditPool(other, fake.ConsolidateAfter("0s"))
		w.Pass(time.Hour)
		w.Check(!kept.Gone() && emptied.Gone(), "the nodes are gone: %t and %t", kept.Gone(), emptied.Gone())
		wantDrift(w, kept, "")
		w.WantEvent(pool.Name, karpv1.ConditionValidationSucceeded, "this release does not know the label")

		w.EditPool(pool, require(corev1.LabelTopologyZone, corev1.NodeSelectorOpExists))
		w.Within(time.Minute, "the empty node goes once its pool is understood", kept.Gone)
	})
}
