package app

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
)

// stalledNode adds a node that registered some time ago and has not initialised.
func (c *testCluster) stalledNode(name string, age time.Duration, podCPUs ...string) *karpv1.NodeClaim {
	at := len(c.core)
	claim := c.node(name, podCPUs...)
	node, then := c.core[at].(*corev1.Node), metav1.NewTime(time.Now().Add(-age))
	claim.CreationTimestamp, node.CreationTimestamp, claim.Status.Conditions = then, then, nil
	delete(node.Labels, karpv1.LabelInitialized)
	condition.SetTrue(claim, karpv1.ConditionLaunched, then.Time)
	condition.SetTrue(claim, karpv1.ConditionRegistered, then.Time)
	return claim
}

func TestExplainPromisesNoConsolidationWhileAPoolAwaitsAReplacement(t *testing.T) {
	c := newTestCluster(karpv1.Budget{Nodes: "100%"})
	c.node("a", "300m")
	c.node("b", "300m")
	c.node("empty")
	c.node("first").DeletionTimestamp = new(metav1.Now())
	c.pool.Annotations = map[string]string{disruption.AnnotationTerminatedFirst: `{"nodeClaim": "first", "node": "first"}`}
	got := must(c.view(t).Savings(t.Context()))
	if len(got.Moves) != 1 || got.Moves[0].Remove[0].Node != "empty" {
		t.Errorf("only the empty node can go, got\n%s", got.Text())
	}
	wantIn(t, must(c.view(t).Node(t.Context(), "a")).Message, "node first of NodePool general was terminated first")
}

func TestOutlookReplacesNoDriftedNodeWhileItsPoolStartsNone(t *testing.T) {
	c := newKarpenterCluster(livePool, "1500m")
	condition.Set(c.custom[2].(*karpv1.NodeClaim), karpv1.ConditionDrifted, metav1.ConditionTrue, "AMIDrift", "", time.Now())
	c.stalledNode("stalled", 2*time.Hour, "1500m")
	view := c.view(t)
	wantEqual(t, outlookOf(t, view, "").Evictions, 0)

	// An edit that drifts the stalled node too may have mended the pool.
	wantEqual(t, outlookOf(t, view, strings.Replace(livePool, "m6i.large", "m6a.large", 1)).Evictions, 1)
}

func TestExplainPodSaysThatNoThirdNodeIsBought(t *testing.T) {
	c := newTestCluster()
	pod := c.pod("web", "1")
	for name, age := range map[string]time.Duration{"first": 40 * time.Minute, "second": 20 * time.Minute} {
		held := slot.Slot{Group: nodeless.KeyOf(pod), Purpose: slot.ForPending, Count: 1, Since: time.Now().Add(-age)}
		c.stalledNode(name, age).Annotations = must(slot.Encode([]slot.Slot{held}))
	}
	got := must(c.view(t).Pod(t.Context(), "shop", "web"))
	wantEqual(t, []any{got.State, len(got.Nodes)}, []any{report.Unplaceable, 2})
	wantIn(t, got.Text(), "neither initialised")
}
