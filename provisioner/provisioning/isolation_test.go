package provisioning

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

func ofTenant(pod *corev1.Pod) { pod.Namespace = "tenant" }

// stallingFilters never finish with a pod of the app "slow".
type stallingFilters struct{ lenientFilters }

func (stallingFilters) Verify(ctx context.Context, _ []cluster.Node, moves []planner.Assignment) ([]planner.Refusal, error) {
	if slices.ContainsFunc(moves, func(move planner.Assignment) bool { return move.Pod.Labels["app"] == "slow" }) {
		<-ctx.Done()
	}
	return nil, ctx.Err()
}

func TestNamespaceThatStallsThePlannerIsThrottled(t *testing.T) {
	story(t, func(r *rig) {
		r.useFilters(stallingFilters{})
		served := func(pod *corev1.Pod) bool { return r.slotsOf(pod).Open > 0 }
		slow, neighbour := r.pending("slow", 1, ofTenant)[0], r.pending("web", 1, ofTenant)[0]
		var others []*corev1.Pod
		for i := range 9 {
			others = append(others, r.pending("web", 1, func(pod *corev1.Pod) { pod.Namespace = fmt.Sprint("other-", i) })...)
		}
		r.pass(solveTimeout + 4*trialTimeout + moment)
		for _, pod := range others {
			r.check(served(pod), "pod %s/%s has the slots %+v", pod.Namespace, pod.Name, r.slotsOf(pod))
		}
		r.wantEvent(slow.Name, "FailedScheduling", "take too long to plan")

		for i := range 4 {
			r.pending("slow", 1, ofTenant)
			late := r.pending(fmt.Sprint("late-", i), 1)[0]
			r.pass(2*trialTimeout + moment)
			r.check(served(late), "the namespace holds up batch %d as well", i)
		}
		r.pass(2 * (maxRequeueDelay + trialTimeout + moment))
		r.check(served(neighbour), "the slow pod stands before its namespace's others for ever")
	})
}

// dawdlingFilters take this long for each pod of the app "slow".
type dawdlingFilters struct {
	lenientFilters
	each time.Duration
}

func (f dawdlingFilters) Verify(ctx context.Context, _ []cluster.Node, moves []planner.Assignment) ([]planner.Refusal, error) {
	slow := slices.DeleteFunc(slices.Clone(moves), func(move planner.Assignment) bool { return move.Pod.Labels["app"] != "slow" })
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(len(slow)) * f.each):
	}
	return nil, ctx.Err()
}

func TestGroupThatOutlastsATrialIsPlannedInTheEnd(t *testing.T) {
	story(t, func(r *rig) {
		r.useFilters(dawdlingFilters{each: 2 * trialTimeout})
		r.provisioner.setThrottle("tenant", throttle{}.tightened(nil))
		slow := r.pending("slow", 1, ofTenant)[0]
		for i := range 4 {
			r.pending(fmt.Sprint("quick-", i), 1, ofTenant)
			r.pass(throttleTime/4 + maxRequeueDelay)
		}
		r.check(r.slotsOf(slow).Open > 0, "the pod has the slots %+v", r.slotsOf(slow))
	})
}

// clashingFilters never finish with the pods of two namespaces that both have the app "clash".
type clashingFilters struct{ lenientFilters }

func (clashingFilters) Verify(ctx context.Context, _ []cluster.Node, moves []planner.Assignment) ([]planner.Refusal, error) {
	namespaces := map[string]bool{}
	for _, move := range moves {
		if move.Pod.Labels["app"] == "clash" {
			namespaces[move.Pod.Namespace] = true
		}
	}
	if len(namespaces) > 1 {
		<-ctx.Done()
	}
	return nil, ctx.Err()
}

func TestNamespacesThatAreSlowOnlyTogetherTakeTurns(t *testing.T) {
	story(t, func(r *rig) {
		r.useFilters(clashingFilters{})
		pods := slices.Concat(r.pending("clash", 1), r.pending("clash", 1, ofTenant), r.pending("web", 1, func(pod *corev1.Pod) { pod.Namespace = "bystander" }))
		r.pass(2*solveTimeout + 2*maxRequeueDelay)
		for _, pod := range pods {
			r.check(r.slotsOf(pod).Open > 0, "pod %s/%s has the slots %+v", pod.Namespace, pod.Name, r.slotsOf(pod))
		}
	})
}

func TestBatchThatStaysSlowLetsNobodyPreempt(t *testing.T) {
	story(t, func(r *rig) {
		r.useFilters(clashingFilters{})
		bystander := r.pending("web", 1, func(pod *corev1.Pod) { pod.Namespace = "bystander" })[0]
		for i := range 4 {
			r.pending("clash", 1, func(pod *corev1.Pod) { pod.Namespace = fmt.Sprint("tenant-", i) })
		}
		for range 240 {
			r.pass(time.Second)
			r.check(r.slotsOf(bystander).Unschedulable == "", "the bystander may preempt: %s", r.slotsOf(bystander).Unschedulable)
		}
	})
}

func TestThrottleGrowsAndEnds(t *testing.T) {
	story(t, func(r *rig) {
		r.provisioner.setThrottle("tenant", throttle{}.tightened(nil))
		var pods []*corev1.Pod
		for i := range 7 {
			pods = append(pods, r.pending(fmt.Sprint("app-", i), 1, ofTenant)...)
		}
		waiting := func() int {
			return len(slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return r.slotsOf(pod).Open > 0 }))
		}
		r.pass(r.options.BatchIdle + minRequeueDelay/2)
		r.check(waiting() == 6, "%d of 7 groups wait after a batch with a limit of one", waiting())
		for _, pod := range pods {
			r.check(r.slotsOf(pod).Unschedulable == "", "pod %s may preempt while it only awaits its turn", pod.Name)
		}
		r.pass(2*maxRequeueDelay + 2*moment)
		r.check(waiting() == 0, "%d groups wait after limits of one, two and four", waiting())
		r.check(len(r.provisioner.activeThrottles(time.Now().Add(throttleTime))) == 0, "the namespace is throttled for ever")
	})
}

func TestPodCannotPassForAnotherNamespacesDaemon(t *testing.T) {
	story(t, func(r *rig) {
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "agent", UID: "agent"}}
		r.must(r.kubeClient.Tracker().Add(set))
		r.pending("agent", 1, func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
			pod.Spec.Containers[0].Resources.Requests = cpus("1000")
		})
		r.pending("web", 4)
		r.pass(moment)
		r.wantClaims(1)
	})
}

func TestPodCannotWriteASlot(t *testing.T) {
	story(t, func(r *rig) {
		victim := r.pending("web", 1)[0]
		forged, err := slot.Encode([]slot.Slot{{Group: r.state.Key(victim), Count: 3}, {Group: headroom.Key("default/spare"), Purpose: slot.ForBuffer, Count: 2}})
		r.must(err)
		twin := r.pending("web", 1, ofTenant, func(pod *corev1.Pod) {
			pod.Name = victim.Name
			pod.Annotations = forged
		})[0]
		r.pass(moment)
		claim := r.wantClaims(1)[0]
		r.wantStored(claim, 2)
		r.check(claim.Annotations[slot.HeadroomAnnotation] == "", "the claim has the headroom %s", claim.Annotations[slot.HeadroomAnnotation])
		r.check(r.state.Key(twin) != r.state.Key(victim) && r.slotsOf(victim).Open == 1, "the pods share the slots %+v", r.slotsOf(victim))
	})
}
