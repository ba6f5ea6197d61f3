package workload_test

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

func TestWhatProtectsAPod(t *testing.T) {
	const work, bare, named = workload.CauseRunsToCompletion, workload.CauseNoController, workload.CauseNodeName
	for name, c := range map[string]struct {
		kind, safeToEvict, nodeName string
		restart                     corev1.RestartPolicy
		want                        byMotive
	}{
		"a Deployment's":                      {kind: "ReplicaSet"},
		"an operator's":                       {kind: "RayCluster", want: byMotive{"", "", workload.CauseUnknownController}},
		"an operator's, opted in":             {kind: "RayCluster", safeToEvict: "true"},
		"a StatefulSet's, which is not found": {kind: "StatefulSet"},
		"a Job's":                             {kind: "Job", restart: corev1.RestartPolicyOnFailure, want: byMotive{"", work, work}},
		"a workflow's":                        {kind: "Workflow", restart: corev1.RestartPolicyNever, want: byMotive{"", work, work}},
		"a Job's, opted in":                   {kind: "Job", restart: corev1.RestartPolicyNever, safeToEvict: "true"},
		"bare":                                {want: byMotive{"", bare, bare}},
		"bare, opted in":                      {safeToEvict: "true"},
		"bare, with a typo":                   {safeToEvict: "yes", want: byMotive{"", bare, bare}},
		"opted out":                           {kind: "ReplicaSet", safeToEvict: "false", want: byMotive{"", "", workload.CauseNotSafeToEvict}},
		"a DaemonSet's":                       {kind: "DaemonSet", safeToEvict: "false"},
		"nodeName, even opted in":             {kind: "ReplicaSet", safeToEvict: "true", nodeName: "node", want: byMotive{"", named, named}},
	} {
		o := &objects{}
		o.replicaSet("web", 1, 1).Template.Spec.NodeName = c.nodeName
		pod := o.add(c.kind, "web", "R")
		pod.Spec.RestartPolicy, pod.Annotations = c.restart, map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": c.safeToEvict}
		if c.kind == "" {
			pod.OwnerReferences = nil
		}
		if got := ask(func(m workload.Motive) error { return o.view().Protection(pod, m) }); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyAPDBThatCoversItLetsAnUnknownControllersPodMove(t *testing.T) {
	for selected, want := range map[string]workload.Cause{"head": "", "worker": workload.CauseUnknownController} {
		o := &objects{pdbs: []*policyv1.PodDisruptionBudget{{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"role": selected}}}}}}
		pod := o.add("RayCluster", "train", "R")
		pod.Labels = map[string]string{"role": "head"}
		for _, motive := range []workload.Motive{workload.Saving, workload.MakingRoom} {
			if got := causeOf(o.view().Protection(pod, motive)); got != want {
				t.Errorf("with a budget for the %s and motive %d: got %q, want %q", selected, motive, got, want)
			}
		}
	}
}

func TestFirstRuleOfAFailurePolicyThatMatchesAnEvictionDecides(t *testing.T) {
	type rule = batchv1.PodFailurePolicyRule
	disruption := func(action batchv1.PodFailurePolicyAction) rule {
		return rule{Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget}}}
	}
	failOn := func(operator batchv1.PodFailurePolicyOnExitCodesOperator, code int32) rule {
		return rule{Action: batchv1.PodFailurePolicyActionFailJob, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: operator, Values: []int32{code}}}
	}
	ignore := disruption(batchv1.PodFailurePolicyActionIgnore)
	for name, c := range map[string]struct {
		rules []rule
		moves bool
	}{
		"no rule":                 {nil, false},
		"ignored":                 {[]rule{ignore}, true},
		"counted":                 {[]rule{disruption(batchv1.PodFailurePolicyActionCount), ignore}, false},
		"after another exit code": {[]rule{failOn("In", 42), ignore}, true},
		"after that of SIGKILL":   {[]rule{failOn("In", 137), ignore}, false},
		"after all but one":       {[]rule{failOn("NotIn", 42), ignore}, false},
		"before all but one":      {[]rule{ignore, failOn("NotIn", 42)}, true},
	} {
		job := &batchv1.Job{ObjectMeta: named("batch"), Spec: batchv1.JobSpec{PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: c.rules}}}
		o := &objects{controllers: []*workload.Controller{workload.FromJob(job)}}
		pod := o.add("Job", "batch", "R")
		if err := o.view().Protection(pod, workload.Saving); (err == nil) != c.moves {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAGangsMemberIsNeverMovedByChoiceToSaveMoney(t *testing.T) {
	const member = workload.CauseGang
	for name, c := range map[string]struct {
		safeToEvict string
		native      bool
		want        byMotive
	}{
		"a member":                  {want: byMotive{"", member, member}},
		"opted in":                  {safeToEvict: "true", want: byMotive{"", "", member}},
		"Kubernetes' own, opted in": {safeToEvict: "true", native: true, want: byMotive{"", member, member}},
	} {
		o := &objects{}
		o.replicaSet("web", 1, 1)
		pod := o.add("ReplicaSet", "web", "R")
		pod.Labels, pod.Annotations = map[string]string{coscheduling.LabelPodGroup: "train"}, map[string]string{workload.AnnotationSafeToEvict: c.safeToEvict}
		if c.native {
			pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("train")}
		}
		if got := ask(func(m workload.Motive) error { return o.view().Protection(pod, m) }); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
