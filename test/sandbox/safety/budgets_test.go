package safety

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

func notReady(node string) map[string]corev1.NodeCondition {
	return map[string]corev1.NodeCondition{node: {Status: corev1.ConditionFalse, LastTransitionTime: ago(time.Minute)}}
}

func TestBudgetBreach(t *testing.T) {
	// Of eleven nodes one is being disrupted already, and a second is about to be.
	claims := make([]karpv1.NodeClaim, 11)
	for i := range claims {
		claims[i].Name, claims[i].Status.NodeName = fmt.Sprint(i), fmt.Sprint("node-", i)
		condition.SetTrue(&claims[i], karpv1.ConditionInitialized, mondayNoon)
	}
	starting := claims[1].DeepCopy()
	for _, claim := range []*karpv1.NodeClaim{&claims[0], starting} {
		condition.Set(claim, karpv1.ConditionDisruptionReason, metav1.ConditionTrue, "Drifted", "", mondayNoon)
	}
	for name, test := range map[string]struct {
		budgets   []karpv1.Budget
		readiness map[string]corev1.NodeCondition
		breach    bool
	}{
		"percentages round up":  {[]karpv1.Budget{{Nodes: "10%"}}, nil, false},
		"the tightest wins":     {[]karpv1.Budget{{Nodes: "100%"}, {Nodes: "1"}}, nil, true},
		"another reason":        {[]karpv1.Budget{{Nodes: "0", Reasons: []karpv1.DisruptionReason{"Empty"}}}, nil, false},
		"within a schedule":     {[]karpv1.Budget{{Nodes: "0", Schedule: "0 9 * * mon-fri", Duration: "8h"}}, nil, true},
		"a schedule just ended": {[]karpv1.Budget{{Nodes: "0", Schedule: "0 9 * * mon-fri", Duration: "3h"}}, nil, false},
		"a node is not ready":   {[]karpv1.Budget{{Nodes: "2"}}, notReady("node-5"), true},
	} {
		pool := &karpv1.NodePool{Spec: karpv1.NodePoolSpec{Disruption: karpv1.Disruption{Budgets: test.budgets}}}
		if got := budgetBreach(pool, starting, poolState{claims: claims, readiness: test.readiness}, mondayNoon); (got != "") != test.breach {
			t.Errorf("%s: got %q, want a breach to be %t", name, got, test.breach)
		}
	}
}

func TestDisruptionsAreJudgedInTheOrderOfTheirChoice(t *testing.T) {
	chosen := func(reason string, before time.Duration) *karpv1.NodeClaim {
		claim := claimOn(reason)
		claim.Name = reason
		condition.SetTrue(claim, karpv1.ConditionInitialized, mondayNoon)
		condition.Set(claim, karpv1.ConditionDisruptionReason, metav1.ConditionTrue, reason, "", mondayNoon.Add(-before))
		return claim
	}
	blocked := claimOn("blocked", drains(drainBlocked))
	blocked.DeletionTimestamp = new(ago(time.Minute))
	condition.SetTrue(blocked, karpv1.ConditionInitialized, mondayNoon)
	pool := &karpv1.NodePool{Spec: karpv1.NodePoolSpec{Disruption: karpv1.Disruption{Budgets: []karpv1.Budget{{Nodes: "2"}}}}}
	// The blocked drain counts against every reason but Empty. The write that arrives was chosen 4 seconds ago.
	for name, test := range map[string]struct {
		other  *karpv1.NodeClaim
		breach bool
	}{
		"an empty node was chosen before":  {chosen("Empty", 6*time.Second), true},
		"an empty node was chosen after":   {chosen("Empty", time.Second), false},
		"a drifted node was chosen after":  {chosen("Drifted", time.Second), true},
		"a drifted node was chosen before": {chosen("Drifted", 6*time.Second), true},
	} {
		state := poolState{claims: []karpv1.NodeClaim{*blocked, *test.other}}
		if got := budgetBreach(pool, chosen("Underutilized", 4*time.Second), state, mondayNoon); (got != "") != test.breach {
			t.Errorf("%s: got %q, want a breach to be %t", name, got, test.breach)
		}
	}
}

func TestWhatSpendsABudget(t *testing.T) {
	draining := func(reason string, length time.Duration) *karpv1.NodeClaim {
		claim := claimOn("node", drains(reason))
		claim.DeletionTimestamp = new(ago(length))
		return claim
	}
	unblocked := func(before time.Duration) poolState {
		var history drainHistory
		history.observe(draining(drainBlocked, time.Hour), false, mondayNoon.Add(-time.Hour))
		history.observe(draining("Draining", time.Hour), false, mondayNoon.Add(-before))
		return poolState{pastDrains: history.recent(mondayNoon)}
	}
	const all = "Empty Underutilized Drifted Expired Unhealthy"
	for name, test := range map[string]struct {
		claim *karpv1.NodeClaim
		state poolState
		want  string
	}{
		"at work":                   {claimOn("node"), poolState{}, ""},
		"draining":                  {draining("Draining", 9*time.Minute), poolState{mends: true}, all},
		"draining for long":         {draining("Draining", 11*time.Minute), poolState{}, "Underutilized Drifted Expired Unhealthy"},
		"blocked":                   {draining(drainBlocked, time.Minute), poolState{mends: true}, "Underutilized Drifted Expired Unhealthy"},
		"blocked a moment ago":      {draining("Draining", time.Minute), unblocked(2 * time.Second), "Underutilized Drifted Expired Unhealthy"},
		"blocked a while ago":       {draining("Draining", time.Minute), unblocked(20 * time.Second), all},
		"awaiting successors":       {draining(awaitingSuccessors, time.Minute), poolState{}, "Underutilized Drifted Expired Unhealthy"},
		"the same, for a sick node": {draining(awaitingSuccessors, time.Minute), poolState{mends: true}, "Underutilized"},
		"not ready":                 {claimOn("node"), poolState{readiness: notReady("node")}, "Underutilized Drifted Expired"},
	} {
		got := slices.DeleteFunc(strings.Fields(all), func(reason string) bool {
			return !test.state.spends(test.claim, karpv1.DisruptionReason(reason), mondayNoon)
		})
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: it spends the budgets for %q, want %q", name, got, test.want)
		}
	}
}
