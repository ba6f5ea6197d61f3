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
	runFixture(t, func(f *fixture) {
		f.useFilters(stallingFilters{})
		served := func(pod *corev1.Pod) bool { return f.slotsOf(pod).Open > 0 }
		slow, neighbour := f.pending("slow", 1, ofTenant)[0], f.pending("web", 1, ofTenant)[0]
		var others []*corev1.Pod
		for i := range 9 {
			others = append(others, f.pending("web", 1, func(pod *corev1.Pod) { pod.Namespace = fmt.Sprint("other-", i) })...)
		}
		f.pass(solveTimeout + 4*trialTimeout + moment)
		for _, pod := range others {
			f.check(served(pod), "pod %s/%s has the slots %+v", pod.Namespace, pod.Name, f.slotsOf(pod))
		}
		f.wantEvent(slow.Name, "FailedScheduling", "take too long to plan")

		for i := range 4 {
			f.pending("slow", 1, ofTenant)
			late := f.pending(fmt.Sprint("late-", i), 1)[0]
			f.pass(2*trialTimeout + moment)
			f.check(served(late), "the namespace holds up batch %d as well", i)
		}
		f.pass(2 * (maxRequeueDelay + trialTimeout + moment))
		f.check(served(neighbour), "the slow pod stands before its namespace's others for ever")
	})
}

// slowFilters take this long for each pod of the app "slow".
type slowFilters struct {
	lenientFilters
	each time.Duration
}

func (filters slowFilters) Verify(ctx context.Context, _ []cluster.Node, moves []planner.Assignment) ([]planner.Refusal, error) {
	slow := slices.DeleteFunc(slices.Clone(moves), func(move planner.Assignment) bool { return move.Pod.Labels["app"] != "slow" })
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(len(slow)) * filters.each):
	}
	return nil, ctx.Err()
}

func TestGroupThatOutlastsATrialIsPlannedInTheEnd(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.useFilters(slowFilters{each: 2 * trialTimeout})
		f.provisioner.setThrottle("tenant", throttle{}.tightened(nil))
		slow := f.pending("slow", 1, ofTenant)[0]
		for i := range 4 {
			f.pending(fmt.Sprint("quick-", i), 1, ofTenant)
			f.pass(throttleTime/4 + maxRequeueDelay)
		}
		f.check(f.slotsOf(slow).Open > 0, "the pod has the slots %+v", f.slotsOf(slow))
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
	runFixture(t, func(f *fixture) {
		f.useFilters(clashingFilters{})
		pods := slices.Concat(f.pending("clash", 1), f.pending("clash", 1, ofTenant), f.pending("web", 1, func(pod *corev1.Pod) { pod.Namespace = "bystander" }))
		f.pass(2*solveTimeout + 2*maxRequeueDelay)
		for _, pod := range pods {
			f.check(f.slotsOf(pod).Open > 0, "pod %s/%s has the slots %+v", pod.Namespace, pod.Name, f.slotsOf(pod))
		}
	})
}

func TestBatchThatStaysSlowLetsNobodyPreempt(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.useFilters(clashingFilters{})
		bystander := f.pending("web", 1, func(pod *corev1.Pod) { pod.Namespace = "bystander" })[0]
		for i := range 4 {
			f.pending("clash", 1, func(pod *corev1.Pod) { pod.Namespace = fmt.Sprint("tenant-", i) })
		}
		for range 240 {
			f.pass(time.Second)
			f.check(f.slotsOf(bystander).Unschedulable == "", "the bystander may preempt: %s", f.slotsOf(bystander).Unschedulable)
		}
	})
}

func TestThrottleGrowsAndEnds(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.provisioner.setThrottle("tenant", throttle{}.tightened(nil))
		var pods []*corev1.Pod
		for i := range 7 {
			pods = append(pods, f.pending(fmt.Sprint("app-", i), 1, ofTenant)...)
		}
		waiting := func() int {
			return len(slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return f.slotsOf(pod).Open > 0 }))
		}
		f.pass(f.options.BatchIdle + minRequeueDelay/2)
		f.check(waiting() == 6, "%d of 7 groups wait after a batch with a limit of one", waiting())
		for _, pod := range pods {
			f.check(f.slotsOf(pod).Unschedulable == "", "pod %s may preempt while it only awaits its turn", pod.Name)
		}
		f.pass(2*maxRequeueDelay + 2*moment)
		f.check(waiting() == 0, "%d groups wait after limits of one, two and four", waiting())
		f.check(len(f.provisioner.activeThrottles(time.Now().Add(throttleTime))) == 0, "the namespace is throttled for ever")
	})
}

func TestPodCannotPassForAnotherNamespacesDaemon(t *testing.T) {
	runFixture(t, func(f *fixture) {
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "agent", UID: "agent"}}
		f.must(f.kubeClient.Tracker().Add(set))
		f.pending("agent", 1, func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
			pod.Spec.Containers[0].Resources.Requests = cpus("1000")
		})
		f.pending("web", 4)
		f.pass(moment)
		f.wantClaims(1)
	})
}

func TestPodCannotWriteASlot(t *testing.T) {
	runFixture(t, func(f *fixture) {
		victim := f.pending("web", 1)[0]
		forged, err := slot.Encode([]slot.Slot{{Group: f.state.Key(victim), Count: 3}, {Group: headroom.Key("default/spare"), Purpose: slot.ForBuffer, Count: 2}})
		f.must(err)
		twin := f.pending("web", 1, ofTenant, func(pod *corev1.Pod) {
			pod.Name = victim.Name
			pod.Annotations = forged
		})[0]
		f.pass(moment)
		claim := f.wantClaims(1)[0]
		f.wantStored(claim, 2)
		f.check(claim.Annotations[slot.HeadroomAnnotation] == "", "the claim has the headroom %s", claim.Annotations[slot.HeadroomAnnotation])
		f.check(f.state.Key(twin) != f.state.Key(victim) && f.slotsOf(victim).Open == 1, "the pods share the slots %+v", f.slotsOf(victim))
	})
}
