package safety

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// besideBlockedDrain has a node "idle" with only a DaemonSet's pod, and a node "old" whose drain a PDB blocks.
func besideBlockedDrain() *clusterState {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}}
	pool.Spec.Disruption = karpv1.Disruption{ConsolidateAfter: "1m", Budgets: []karpv1.Budget{{Nodes: "10%"}}}
	solo := map[string]string{"app": "solo"}
	s := &clusterState{
		pools:  map[string]*karpv1.NodePool{"pool": pool},
		nodes:  map[string]*corev1.Node{},
		claims: []*karpv1.NodeClaim{claimOn("idle"), claimOn("old", drains(drainBlocked))},
		pdbs: []*policyv1.PodDisruptionBudget{{
			Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: solo}},
			Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 1, CurrentHealthy: 1},
		}},
		pods: map[string][]*corev1.Pod{
			"idle": {replica("agent", controlledBy("DaemonSet"))},
			"old":  {replica("solo", func(pod *corev1.Pod) { pod.Labels = solo }), replica("agent", controlledBy("DaemonSet"))},
		},
		lastChange: map[string]time.Time{"idle": ago(76 * time.Second).Time},
	}
	for _, name := range []string{"idle", "old"} {
		s.nodes[name] = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}}
	}
	return s
}

func TestWhenAnEmptyNodeIsOverdue(t *testing.T) {
	type edits = []func(*clusterState)
	slots := func(s *clusterState) { s.claims[0].Annotations[annotationSlots] = "{}" }
	pending := func(options ...func(*corev1.Pod)) func(*clusterState) {
		return func(s *clusterState) { s.pods[""] = []*corev1.Pod{replica("pending", options...)} }
	}
	huge := func(pod *corev1.Pod) {
		pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("500")}}}}
	}
	deadlineIn := func(left time.Duration) func(*clusterState) {
		return func(s *clusterState) {
			s.claims[1].Annotations[karpv1.AnnotationTerminationTimestamp] = mondayNoon.Add(left).Format(time.RFC3339)
		}
	}
	stalledFor := func(length time.Duration) func(*clusterState) {
		return func(s *clusterState) {
			s.claims[0].Status.Conditions = nil
			condition.SetTrue(s.claims[0], karpv1.ConditionRegistered, ago(length).Time)
		}
	}
	noPDB := func(s *clusterState) { s.pdbs = nil }
	for name, test := range map[string]struct {
		edits   edits
		overdue bool
	}{
		"empty":                  {nil, true},
		"not for long enough":    {edits{func(s *clusterState) { s.lastChange["idle"] = ago(74 * time.Second).Time }}, false},
		"with a terminating pod": {edits{func(s *clusterState) { s.pods["idle"][0] = replica("web", terminating) }}, false},
		"on its way":             {edits{func(s *clusterState) { chosenFor("Empty")(s.claims[0]) }}, false},
		"never consolidated":     {edits{func(s *clusterState) { s.pools["pool"].Spec.Disruption.ConsolidateAfter = karpv1.Never }}, false},
		"static":                 {edits{func(s *clusterState) { s.pools["pool"].Spec.Replicas = new(int64(1)) }}, false},
		"a budget of zero":       {edits{func(s *clusterState) { s.pools["pool"].Spec.Disruption.Budgets[0].Nodes = "0" }}, false},
		"waiting for its turn":   {edits{func(s *clusterState) { drains("Draining")(s.claims[1]) }}, false},
		"behind a long drain": {edits{func(s *clusterState) {
			drains("Draining")(s.claims[1])
			s.claims[1].DeletionTimestamp = new(ago(time.Hour))
		}}, true},
		"do-not-disrupt":            {edits{func(s *clusterState) { s.nodes["idle"].Annotations[karpv1.AnnotationDoNotDisrupt] = "true" }}, false},
		"headroom":                  {edits{func(s *clusterState) { s.claims[0].Annotations[annotationHeadroom] = "{}" }}, false},
		"a pod is nominated":        {edits{pending(func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "idle" })}, false},
		"held for a blocked pod":    {edits{slots}, true},
		"held for do-not-disrupt":   {edits{slots, noPDB, func(s *clusterState) { annotated(karpv1.AnnotationDoNotDisrupt, "true")(s.pods["old"][0]) }}, true},
		"held for a distant end":    {edits{slots, deadlineIn(12 * time.Minute)}, true},
		"held for a near end":       {edits{slots, deadlineIn(10 * time.Minute)}, false},
		"held for a moving pod":     {edits{slots, noPDB}, false},
		"held until a PDB recovers": {edits{slots, func(s *clusterState) { s.pdbs[0].Status.ExpectedPods = 2 }}, false},
		"held for a surge":          {edits{slots, func(s *clusterState) { s.nodes["old"].Spec.Taints = []corev1.Taint{{Key: taintSurging}} }}, false},
		"held for a pending pod":    {edits{slots, pending()}, false},
		"held for one too large":    {edits{slots, pending(huge)}, true},
		"held for another pool's":   {edits{slots, pending(func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"a": "b"} })}, true},
		"held for a successor":      {edits{slots, func(s *clusterState) { s.lost = []lostPod{{replica("gone"), mondayNoon}} }}, false},
		"bought after a pod ended": {edits{slots, func(s *clusterState) {
			s.lost, s.claims[0].CreationTimestamp = []lostPod{{replica("gone"), ago(3 * time.Minute).Time}}, ago(2*time.Minute)
		}}, true},
		"starting":             {edits{stalledFor(14 * time.Minute)}, false},
		"stalled":              {edits{stalledFor(16 * time.Minute)}, true},
		"stalled and awaited":  {edits{stalledFor(59 * time.Minute), pending()}, false},
		"awaited for too long": {edits{stalledFor(61 * time.Minute), pending()}, true},
	} {
		s := besideBlockedDrain()
		for _, edit := range test.edits {
			edit(s)
		}
		if why := s.overdue(s.claims[0], mondayNoon); (why != "") != test.overdue {
			t.Errorf("%s: overdue because %q, want overdue to be %t", name, why, test.overdue)
		}
	}
}

func TestASuccessorIsOwedForAWhile(t *testing.T) {
	for length, want := range map[time.Duration]int{14 * time.Minute: 1, 16 * time.Minute: 0} {
		var nodes emptyNodes
		var state clusterState
		nodes.observe(replica("gone"), true, ago(length).Time)
		nodes.observe(replica("running"), false, mondayNoon)
		if nodes.addHistory(&state, mondayNoon); len(state.lost) != want {
			t.Errorf("%s after a pod's end, %d successors are owed, want %d", length, len(state.lost), want)
		}
	}
}

func TestSlackRunsOutOnceAndOnlyWithoutABreak(t *testing.T) {
	nodes := emptyNodes{slack: 3 * lookEvery}
	var fired []int
	for look := 1; look <= 12; look++ {
		overdue := map[string]string{"claim": "it is empty"}
		if look == 4 {
			overdue = nil
		}
		if len(nodes.advance(overdue)) > 0 {
			fired = append(fired, look)
		}
	}
	if !slices.Equal(fired, []int{8}) {
		t.Errorf("the slack ran out at the looks %v, want only the fourth after the break", fired)
	}
}
