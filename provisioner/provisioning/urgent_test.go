package provisioning

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// blockingFilters do not finish with a pod of the app "slow" until they are released. Like the real
// ones, they serve one caller at a time.
type blockingFilters struct {
	lenientFilters
	turn, released chan struct{}
}

func (filters blockingFilters) Verify(ctx context.Context, _ []cluster.Node, moves []planner.Assignment) ([]planner.Refusal, error) {
	filters.turn <- struct{}{}
	defer func() { <-filters.turn }()
	if slices.ContainsFunc(moves, func(move planner.Assignment) bool { return move.Pod.Labels["app"] == "slow" }) {
		select {
		case <-filters.released:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// blockSolves returns a check that a batch's solve is blocked, and the function that lets all solves end.
func (f *fixture) blockSolves() (wantBlocked, release func()) {
	released := make(chan struct{})
	ordinary := blockingFilters{turn: make(chan struct{}, 1), released: released}
	f.useFilters(ordinary)
	f.provisioner.UrgentFilters = blockingFilters{turn: make(chan struct{}, 1), released: released}
	return func() {
			f.Helper()
			f.check(len(ordinary.turn) == 1, "no solve is blocked")
		}, sync.OnceFunc(func() {
			close(released)
			f.pass(moment)
		})
}

func ofPriority(priority int32) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.Priority = &priority }
}

func (f *fixture) wantOpen(pods []*corev1.Pod, want int) {
	f.Helper()
	f.check(f.slotsOf(pods[0]).Open == want, "the group of %s has slots for %d pods, want %d", pods[0].Name, f.slotsOf(pods[0]).Open, want)
}

func TestDrainingPodsDoNotWaitForASlowBatch(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claim, displaced := f.running("web", 4)
		wantBlocked, release := f.blockSolves()
		slow := f.pending("slow", 4, ofPriority(1000))
		f.pass(moment)
		f.deleteClaim(claim.Name)
		f.pass(moment)
		wantBlocked()
		f.wantOpen(displaced, 4)
		f.wantClaims(2)
		release()
		f.wantOpen(slow, 4)
		f.wantClaims(3)
	})
}

func TestImportantPodDoesNotWaitForASlowBatch(t *testing.T) {
	for name, delay := range map[string]time.Duration{"that has closed": moment, "that it is part of": 0} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				wantBlocked, release := f.blockSolves()
				slow := f.pending("slow", 7)
				f.pass(delay)
				important := f.pending("important", 1, ofPriority(1000))
				f.pass(moment)
				ordinary := f.pending("ordinary", 1)
				f.pass(moment)
				wantBlocked()
				f.wantOpen(important, 1)
				f.wantOpen(ordinary, 0)
				f.wantClaims(1)
				release()
				f.wantOpen(important, 1)
				f.wantOpen(slow, 7)
				f.wantOpen(ordinary, 1)
				f.wantClaims(3)
			})
		})
	}
}

func TestSlowUrgentBatchIsOvertakenToo(t *testing.T) {
	runFixture(t, func(f *fixture) {
		wantBlocked, release := f.blockSolves()
		low, middle, high := f.pending("slow", 4), f.pending("slow", 4, ofPriority(10)), f.pending("important", 4, ofPriority(20))
		f.pass(2 * moment)
		wantBlocked()
		f.wantOpen(high, 4)
		release()
		f.wantOpen(low, 4)
		f.wantOpen(middle, 4)
		f.wantClaims(3)
	})
}

func TestOvertakenBatchKeepsToWhatIsLeft(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.editPool(func(pool *karpv1.NodePool) {
			pool.Spec.Limits = corev1.ResourceList{corev1.ResourceCPU: cpus("8")[corev1.ResourceCPU]}
		})
		f.running("web", 2)
		_, release := f.blockSolves()
		slow := f.pending("slow", 6)
		f.pass(moment)
		important := f.pending("important", 6, ofPriority(1000))
		f.pass(moment)
		release()
		f.wantOpen(important, 6)
		f.wantOpen(slow, 0)
		f.wantClaims(2)
	})
}

func TestImportantPodThatGetsNoNodeMayPreemptAtOnce(t *testing.T) {
	runFixture(t, func(f *fixture) {
		wantBlocked, _ := f.blockSolves()
		f.pending("slow", 1)
		huge := f.pending("important", 1, ofPriority(1000), func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("8") })[0]
		f.pass(moment)
		wantBlocked()
		f.check(f.state.PendingPods.AskToPreempt(huge) == slot.AnyVictims, "the pod may not preempt")
	})
}

func TestStreamOfUrgentPodsDoesNotStarveABatch(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.useFilters(slowFilters{each: 4 * moment})
		slow := f.pending("slow", 4)
		f.pass(moment)
		for i := range 4 {
			f.pending(fmt.Sprint("important-", i), 4, ofPriority(1000))
			f.pass(moment)
		}
		f.wantOpen(slow, 4)
		f.wantClaims(5)
	})
}
