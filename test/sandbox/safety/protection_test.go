package safety

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

func TestProtection(t *testing.T) {
	pod := func(doNotDisrupt string) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{karpv1.AnnotationDoNotDisrupt: doNotDisrupt}},
			Spec:       corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(300))},
			Status: corev1.PodStatus{
				StartTime:  new(metav1.NewTime(mondayNoon.Add(-time.Hour))),
				Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			},
		}
	}
	allowing := func(disruptions int32) []policyv1.PodDisruptionBudget {
		return []policyv1.PodDisruptionBudget{{
			Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
			Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: disruptions},
		}}
	}
	deadlineIn := func(left time.Duration) *karpv1.NodeClaim {
		return &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{
			Annotations: map[string]string{karpv1.AnnotationTerminationTimestamp: mondayNoon.Add(left).Format(time.RFC3339)},
		}}
	}
	finished, preempted := pod("true"), pod("true")
	finished.Status.Phase = corev1.PodSucceeded
	preempted.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: corev1.PodReasonPreemptionByScheduler}}
	for name, test := range map[string]struct {
		pod       *corev1.Pod
		budgets   []policyv1.PodDisruptionBudget
		claim     *karpv1.NodeClaim
		protected bool
	}{
		"annotated":                      {pod("true"), nil, nil, true},
		"within its duration":            {pod("2h"), nil, nil, true},
		"past its duration":              {pod("30m"), nil, nil, false},
		"invalid value":                  {pod("yes"), nil, nil, false},
		"exhausted PDB":                  {pod(""), allowing(0), nil, true},
		"PDB with room":                  {pod(""), allowing(1), nil, false},
		"well before the deadline":       {pod("true"), nil, deadlineIn(6 * time.Minute), true},
		"a grace period before deadline": {pod("true"), allowing(0), deadlineIn(5 * time.Minute), false},
		"finished":                       {finished, nil, nil, false},
		"preempted":                      {preempted, nil, nil, false},
	} {
		if by := protection(test.pod, test.budgets, test.claim, mondayNoon); (by != "") != test.protected {
			t.Errorf("%s: protected by %q, want protection to be %t", name, by, test.protected)
		}
	}
}

func TestPodsThatTolerateTheDrain(t *testing.T) {
	claim := claimOn("node")
	claim.DeletionTimestamp = new(ago(time.Minute))
	tolerant := func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	late := func(pod *corev1.Pod) {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodScheduled, LastTransitionTime: ago(30 * time.Second)})
	}
	for name, test := range map[string]struct {
		pod         *corev1.Pod
		stays, owed bool
	}{
		"a replica":                  {replica("web", tolerant), false, true},
		"one that came in the drain": {replica("web", tolerant, late), false, false},
		"one that is terminating":    {replica("web", tolerant, terminating), false, false},
		"a DaemonSet's":              {replica("agent", tolerant, controlledBy("DaemonSet")), true, false},
		"one that does not tolerate": {replica("agent", controlledBy("DaemonSet")), false, false},
		"a static pod":               {replica("proxy", controlledBy("Node")), true, false},
	} {
		if stays, owed := staysToTheEnd(test.pod), owedEviction(test.pod, claim, mondayNoon); stays != test.stays || owed != test.owed {
			t.Errorf("%s: stays is %t and owed an eviction is %t, want %t and %t", name, stays, owed, test.stays, test.owed)
		}
	}
}
