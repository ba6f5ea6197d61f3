package safety

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

func TestWhatIsWork(t *testing.T) {
	bare := func(pod *corev1.Pod) { pod.OwnerReferences = nil }
	restart := func(policy corev1.RestartPolicy) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Spec.RestartPolicy = policy }
	}
	released := func(pod *corev1.Pod) { pod.OwnerReferences[0].Controller = new(false) }
	job := func(action batchv1.PodFailurePolicyAction, on corev1.PodConditionType) controller {
		return controller{failurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
			{Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: on}}},
		}}}
	}
	never, safe, unsafe := restart(corev1.RestartPolicyNever), annotated(annotationSafeToEvict, "true"), annotated(annotationSafeToEvict, "false")
	for name, test := range map[string]struct {
		pod                      *corev1.Pod
		owner                    controller
		fromSaving, fromDrifting bool
	}{
		"a replica":                     {replica("p"), controller{}, false, false},
		"never restarted":               {replica("p", never), controller{}, true, true},
		"restarted on failure":          {replica("p", restart(corev1.RestartPolicyOnFailure)), controller{}, true, true},
		"bare":                          {replica("p", bare), controller{}, true, true},
		"released by a surge":           {replica("p", released, annotated(annotationReleased, "{}")), controller{}, false, false},
		"bare, with a surge's record":   {replica("p", bare, annotated(annotationReleased, "{}")), controller{}, true, true},
		"bare and safe to evict":        {replica("p", bare, never, safe), controller{}, false, false},
		"not safe to evict":             {replica("p", unsafe), controller{}, true, false},
		"a Job that ignores evictions":  {replica("p", never), job("Ignore", corev1.DisruptionTarget), false, false},
		"the same, not safe to evict":   {replica("p", never, unsafe), job("Ignore", corev1.DisruptionTarget), true, false},
		"a Job that counts evictions":   {replica("p", never), job("Count", corev1.DisruptionTarget), true, true},
		"a Job that ignores other ills": {replica("p", never), job("Ignore", "ConfigIssue"), true, true},
		"pinned and safe to evict":      {replica("p", safe), controller{pinned: true}, true, true},
		"a request's":                   {replica("p", annotated(annotationConsume, "train")), controller{}, true, true},
		"a PodGroup's, safe to evict":   {replica("p", safe, func(pod *corev1.Pod) { pod.Labels = map[string]string{labelPodGroup: "train"} }), controller{}, true, false},
		"a DaemonSet's":                 {replica("p", controlledBy("DaemonSet"), unsafe), controller{}, false, false},
		"static":                        {replica("p", bare, annotated(corev1.MirrorPodAnnotationKey, "")), controller{}, false, false},
	} {
		for reason, want := range map[karpv1.DisruptionReason]bool{"Underutilized": test.fromSaving, "Drifted": test.fromDrifting} {
			if why := whyKept(test.pod, test.owner, reason); (why != "") != want {
				t.Errorf("%s, for the reason %s: kept because %q, want it kept to be %t", name, reason, why, want)
			}
		}
	}
}
