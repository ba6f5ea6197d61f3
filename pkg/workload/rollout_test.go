package workload_test

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// rollouts build a workload of three under a budget, from the states of its pods of the old and of the new template.
var rollouts = map[string]func(old, updated string) *objects{
	"Deployment": func(old, updated string) *objects {
		o := &objects{}
		o.replicaSet("old", int32(len(old)), 3)
		o.replicaSet("new", int32(len(updated)), 3)
		o.add("ReplicaSet", "old", old)
		o.add("ReplicaSet", "new", updated)
		return o
	},
	"StatefulSet": func(old, updated string) *objects {
		set := &appsv1.StatefulSet{ObjectMeta: named("db"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(3)), PodManagementPolicy: appsv1.ParallelPodManagement}}
		set.Status.UpdateRevision = "new"
		o := &objects{controllers: []*workload.Controller{workload.FromStatefulSet(set)}}
		o.add("StatefulSet", "db", old+updated)
		for _, pod := range o.pods[len(old):] {
			pod.Labels = map[string]string{appsv1.ControllerRevisionHashLabelKey: "new"}
		}
		return o
	},
}

// allowing lets so many of the pods that the budget expects be unavailable.
func allowing(unavailable, expected int32) func(*objects) {
	return func(o *objects) {
		o.pdbs[0].Status = policyv1.PodDisruptionBudgetStatus{ExpectedPods: expected, DesiredHealthy: expected - unavailable, DisruptionsAllowed: unavailable}
	}
}

// firstReady also gives the workload a budget that allows one of its three pods to be unavailable.
func firstReady(o *objects) *corev1.Pod {
	o.pdbs = []*policyv1.PodDisruptionBudget{{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}}}
	allowing(1, 3)(o)
	for _, pod := range o.pods {
		if workload.Serves(pod) {
			return pod
		}
	}
	return nil
}

func TestADrainDoesNotEvictAtTheMomentWhenARolloutDeletesAPod(t *testing.T) {
	const waits = workload.CauseUnavailable
	for kind, build := range rollouts {
		for name, c := range map[string]struct {
			old, updated string
			want         workload.Cause
		}{
			"a new replica has just turned Ready":   {"RR", "r", waits},
			"the rollout has just deleted the next": {"Rt", "r", waits},
			"the rollout has just deleted the last": {"t", "Rr", waits},
			"a new replica is starting":             {"RRR", "s", waits},
			"the rollout is paused":                 {"RR", "R", ""},
			"a replica turns Ready after a rollout": {"", "RRr", ""},
		} {
			o := build(c.old, c.updated)
			if got := brakeOn(o, firstReady(o)); got != (byMotive{c.want, c.want, c.want}) {
				t.Errorf("%s, %s: got %q, want %q", kind, name, got, c.want)
			}
		}
	}
}

func TestADrainThatIsOutOfTimeDoesNotWaitForARollout(t *testing.T) {
	for name, drain := range map[string]workload.Drain{
		"a spot warning":      {Motive: workload.Forced, Began: now, ForcedAt: now, ReclaimedAt: now.Add(2 * time.Minute)},
		"a long forced drain": {Motive: workload.Forced, Began: now, ForcedAt: now.Add(-workload.ForcedBrakeTimeout)},
	} {
		o := rollouts["StatefulSet"]("RR", "r")
		pod := firstReady(o)
		if err := o.view().Brake(pod, drain); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestARolloutHoldsADrainBackOnlyWhileItAdvancesAndNoReplicaIsToSpare(t *testing.T) {
	readyFor := func(length time.Duration) func(*objects) {
		return func(o *objects) {
			set := &appsv1.ReplicaSet{ObjectMeta: named("new"), Spec: appsv1.ReplicaSetSpec{MinReadySeconds: 30}}
			set.OwnerReferences = controlledBy("Deployment", "web")
			o.controllers[1] = workload.FromReplicaSet(set)
			o.pods[2].Status.Conditions[0].LastTransitionTime = metav1.NewTime(now.Add(-length))
		}
	}
	// For a number, Kubernetes expects as many pods as there are, the rollout's extra one included.
	minAvailable := func(needed int32) func(*objects) {
		return func(o *objects) {
			pods := int32(len(o.pods))
			o.pdbs[0].Spec.MinAvailable = new(intstr.FromInt32(needed))
			o.pdbs[0].Status = policyv1.PodDisruptionBudgetStatus{ExpectedPods: pods, CurrentHealthy: pods, DesiredHealthy: needed, DisruptionsAllowed: pods - needed}
		}
	}
	for name, c := range map[string]struct {
		old, updated string
		edit         func(*objects)
		waits        bool
	}{
		"minReadySeconds have just passed": {"RR", "r", readyFor(30 * time.Second), true},
		"they passed a while ago":          {"RR", "r", readyFor(time.Minute), false},
		"the rollout is stuck":             {"RRR", "u", func(o *objects) { o.pods[3].CreationTimestamp = metav1.NewTime(now.Add(-time.Hour)) }, false},
		"the budget allows two":            {"RR", "r", allowing(2, 3), false},
		"two replicas have turned Ready":   {"R", "rr", allowing(2, 3), true},
		"minAvailable leaves one to spare": {"RRR", "r", minAvailable(3), true},
		"minAvailable leaves two":          {"RRR", "r", minAvailable(2), false},
		"other workloads share the budget": {"RR", "r", allowing(5, 10), false},
		"one of those two is down":         {"Rt", "r", allowing(2, 3), true},
	} {
		o := rollouts["Deployment"](c.old, c.updated)
		pod := firstReady(o)
		c.edit(o)
		if err := o.view().Brake(pod, workload.Drain{Motive: workload.Renewal, Began: now}); (err != nil) != c.waits {
			t.Errorf("%s: got %v, want a wait to be %t", name, err, c.waits)
		}
	}
}

func TestPodsThatGoTogetherLeaveARolloutItsPod(t *testing.T) {
	o := rollouts["Deployment"]("RR", "r")
	firstReady(o)
	allowing(2, 3)(o)
	for together, want := range map[int]workload.Cause{1: "", 2: workload.CauseUnavailable} {
		if got := causeOf(o.view().BrakeTogether(o.pods[:together], workload.Drain{Motive: workload.Renewal, Began: now})); got != want {
			t.Errorf("%d pods: got %q, want %q", together, got, want)
		}
	}
}
