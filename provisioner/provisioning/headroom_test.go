package provisioning

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// fakeBuffers implements the Buffers of the headroom loop.
type fakeBuffers struct {
	mu       sync.Mutex
	buffers  []headroom.Buffer
	statuses map[string]headroom.Status
	changed  func()
	// screened counts the calls that only a solve makes to the filters, and barrier, if set, holds them up.
	screened atomic.Int32
	barrier  atomic.Pointer[chan struct{}]
}

func (w *fakeBuffers) OnChange(changed func()) { w.changed = changed }

func (w *fakeBuffers) Wanted() []headroom.Buffer {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.buffers
}

func (w *fakeBuffers) Report(statuses map[string]headroom.Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.statuses = statuses
}

// cpuFilters also refuse what exceeds a node's processors.
type cpuFilters struct {
	lenientFilters
	source *fakeBuffers
}

func (filters cpuFilters) Screen(ctx context.Context, pod *corev1.Pod, nodes []*corev1.Node) ([]string, error) {
	filters.source.screened.Add(1)
	if barrier := filters.source.barrier.Load(); barrier != nil {
		<-*barrier
	}
	return filters.lenientFilters.Screen(ctx, pod, nodes)
}

func (cpuFilters) Verify(_ context.Context, nodes []cluster.Node, moves []planner.Assignment) (refusals []planner.Refusal, _ error) {
	cpu := func(pod *corev1.Pod) int64 { return cluster.Requests(pod)[corev1.ResourceCPU] }
	taken := map[int]int64{}
	for i, move := range moves {
		free := nodes[move.Node].Node.Status.Allocatable.Cpu().MilliValue() - taken[move.Node]
		for _, pod := range nodes[move.Node].Pods {
			free -= cpu(pod)
		}
		fit := min(max(free, 0)/cpu(move.Pod), int64(move.Count))
		if taken[move.Node] += fit * cpu(move.Pod); int(fit) < move.Count {
			refusals = append(refusals, planner.Refusal{Assignment: i, Count: move.Count - int(fit), Reason: "too little CPU"})
		}
	}
	return refusals, nil
}

func runWithBuffers(t *testing.T, test func(f *fixture)) {
	t.Helper()
	runFixture(t, func(f *fixture) {
		f.bufferSource = &fakeBuffers{}
		f.start()
		test(f)
	})
}

func (f *fixture) buffer(app, cpu string, replicas int32) headroom.Buffer {
	template := &corev1.PodTemplate{}
	template.Template.Labels = map[string]string{"app": app}
	template.Template.Spec = corev1.PodSpec{SchedulerName: ours, Containers: make([]corev1.Container, 1)}
	template.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: cpus(cpu)[corev1.ResourceCPU]}
	b, err := headroom.Resolve(&autoscalingv1beta1.CapacityBuffer{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: app},
		Spec: autoscalingv1beta1.CapacityBufferSpec{PodTemplateRef: &autoscalingv1beta1.LocalObjectRef{Name: app}, Replicas: &replicas}},
		func(_, _, _ string) (runtime.Object, error) { return template, nil })
	f.must(err)
	return b
}

// setBuffers replaces the buffers, and lets the provisioner act.
func (f *fixture) setBuffers(buffers ...headroom.Buffer) {
	f.bufferSource.mu.Lock()
	f.bufferSource.buffers = buffers
	f.bufferSource.mu.Unlock()
	f.bufferSource.changed()
	f.pass(moment)
}

// bootAll expects so many claims, and boots those that have no node.
func (f *fixture) bootAll(count int) []*karpv1.NodeClaim {
	f.Helper()
	for _, claim := range f.wantClaims(count) {
		if f.env.Cache.NodeOf(claim) == nil {
			f.boot(claim.Name)
		}
	}
	f.pass(moment)
	return f.wantClaims(count)
}

func (f *fixture) wantStatus(app string, ready, starting int, obstacle string) {
	f.Helper()
	f.bufferSource.mu.Lock()
	got := f.bufferSource.statuses["default/"+app]
	f.bufferSource.mu.Unlock()
	f.check(got.Ready == ready && got.Starting == starting && strings.Contains(got.Obstacle, obstacle) && (obstacle != "" || got.Obstacle == ""),
		"buffer %s has the status %+v, want %d ready, %d starting and the obstacle %q", app, got, ready, starting, obstacle)
}

func (f *fixture) buffered() (names []string) {
	for _, claim := range f.claims() {
		if f.state.HoldsHeadroom(claim) {
			names = append(names, claim.Name)
		}
	}
	return names
}

func (f *fixture) headroomOn(claim *karpv1.NodeClaim) headroom.Counts {
	locked := f.state.Lock()
	defer locked.Unlock()
	return locked.State(state.ClaimID(claim.Name)).Headroom()
}

func (f *fixture) choose(claim *karpv1.NodeClaim, reason karpv1.DisruptionReason) {
	f.editClaim(claim.Name, func(claim *karpv1.NodeClaim) {
		condition.Set(claim, karpv1.ConditionDisruptionReason, metav1.ConditionTrue, string(reason), "", time.Now())
	})
}

func TestSpareRoomIsBoughtTakenAndRestored(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("web", "1", 8))
		f.wantStatus("web", 0, 8, "")
		claims := f.bootAll(2)
		f.wantStatus("web", 8, 0, "")
		for _, claim := range claims {
			f.check(!f.state.AwaitsPods(claim) && !f.isReserved(claim.Name) && f.state.PendingPods.Slots().OnNode(f.node(claim.Name)) == nil, "room on %s is held against pods", claim.Name)
		}

		solves := f.bufferSource.screened.Load()
		f.pass(time.Hour)
		f.check(f.bufferSource.screened.Load() == solves, "the planner was asked although all pods had their room")

		f.bind(claims[0].Name, f.pending("web", 3)...)
		f.pass(moment)
		f.wantStatus("web", 5, 3, "")
		f.bind(claims[1].Name, f.pending("web", 1)...)
		f.pass(time.Minute)
		f.bootAll(3)
		f.wantStatus("web", 8, 0, "")
	})
}

func TestPodsArePlannedOntoSpareRoomInFlight(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("web", "1", 4))
		first := f.wantClaims(1)[0]
		f.pending("api", 4)
		f.pass(2 * moment)
		f.wantStored(f.env.Cache.Claim(first.Name), 4)
		f.wantClaims(2)
		f.wantStatus("web", 0, 4, "")
	})
}

// Placed afresh, the largest first and each on the fullest node, these would not fit on two nodes.
func TestSpareRoomIsNotBoughtTwiceWhereverTheProcessDies(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("large", "1600m", 2), f.buffer("small", "1200m", 4))
		restart := func() {
			f.Helper()
			f.start()
			f.check(len(f.buffered()) == 2, "a new leader keeps only %v", f.buffered())
			f.pass(2 * moment)
			f.wantClaims(2)
		}
		restart()
		for _, step := range []func(string){func(name string) { f.register(name, "4") }, f.initialize} {
			for _, claim := range f.claims() {
				step(claim.Name)
			}
			restart()
		}
		f.wantStatus("large", 2, 0, "")
		f.wantStatus("small", 4, 0, "")
	})
}

func TestShrunkBufferFreesWholeNodes(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		busy, _ := f.running("api", 2)
		f.setBuffers(f.buffer("web", "1", 10))
		f.bootAll(3)
		f.setBuffers(f.buffer("web", "1", 6))
		f.check(len(f.buffered()) == 2, "%v are kept for six pods", f.buffered())
		f.setBuffers(f.buffer("web", "1", 2))
		f.check(fmt.Sprint(f.buffered()) == "["+busy.Name+"]", "%v are kept, want the node that stays anyway", f.buffered())
		f.setBuffers()
		f.check(len(f.buffered()) == 0, "%v are kept for no buffer", f.buffered())
		for _, claim := range f.claims() {
			f.check(claim.Annotations[slot.HeadroomAnnotation] == "", "%s still has stored headroom", claim.Name)
		}
	})
}

func TestHeadroomEndsWithTheFeatureGate(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("web", "1", 1))
		f.bootAll(1)
		f.bufferSource = nil
		f.start()
		f.pass(moment)
		f.check(len(f.buffered()) == 0 && f.claims()[0].Annotations[slot.HeadroomAnnotation] == "", "the headroom outlasts the feature")
	})
}

func TestPodsComeFirstUnderALimit(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.editPool(limitCPU("4"))
		f.options.BatchIdle = 5 * time.Second
		f.start()
		f.pending("api", 4)
		f.setBuffers(f.buffer("web", "1", 4))
		f.wantClaims(0)
		f.pass(time.Minute)
		f.wantStored(f.wantClaims(1)[0], 4)
		f.wantStatus("web", 0, 0, "limit")
	})
}

func TestBufferYieldsALimitToPodsThatCannotUseItsRoom(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.editPool(limitCPU("8"))
		f.setBuffers(f.buffer("web", "1", 8))
		for _, claim := range f.wantClaims(2) {
			f.register(claim.Name, "3")
			f.initialize(claim.Name)
		}
		f.pending("large", 1, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("4") })
		f.pass(time.Minute)
		kept := f.buffered()
		f.check(len(kept) == 1, "%v are kept, want one of the two", kept)
		for _, claim := range f.claims() {
			if claim.Name != kept[0] {
				f.wantEvent(claim.Name, "SpareRoomYielded", "pending pods")
				f.deleteClaim(claim.Name)
			}
		}
		f.pass(time.Minute)
		f.wantStored(f.wantClaims(3)[2], 1)
		f.wantStatus("web", 3, 0, "limit")
	})
}

func TestSlowBufferDelaysNoPodAndOverdrawsNoLimit(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.editPool(limitCPU("4"))
		barrier := make(chan struct{})
		f.bufferSource.barrier.Store(&barrier)
		f.setBuffers(f.buffer("web", "1", 4))
		f.pending("api", 4)
		f.pass(moment)
		claims := len(f.claims())
		close(barrier)
		f.check(claims == 1, "the pods have %d claims while the buffer is being planned", claims)
		f.pass(time.Minute)
		f.wantStored(f.wantClaims(1)[0], 4)
	})
}

func TestHugeAndBrokenBuffersHoldUpNothing(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("huge", "4", math.MaxInt32), f.buffer(panicking, "1", 1))
		f.pass(moment)
		f.wantClaims(maxUnlaunched)
		f.wantStatus(panicking, 0, 0, "planning failed")
		for _, claim := range f.claims()[:5] {
			f.launch(claim.Name, "4")
		}
		f.pass(moment)
		f.wantClaims(maxUnlaunched + 5)
	})
}

func TestNodesThatKeepRefusingABufferAreBoughtEverMoreSlowly(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("web", "4", 1))
		for n := range freeFailures + 1 {
			name := f.wantClaims(n + 1)[n].Name
			f.register(name, "3")
			f.initialize(name)
			f.pass(2 * moment)
		}
		f.pass(minScaleUpBackoff / 2)
		f.wantClaims(freeFailures + 1)
		f.wantStatus("web", 0, 0, "3 nodes in a row")
		f.pass(minScaleUpBackoff)
		f.wantClaims(freeFailures + 2)
	})
}

func TestBufferWhoseNodesNeverInitialiseGetsTwo(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("web", "4", 1))
		for n := range 2 {
			f.register(f.wantClaims(n + 1)[n].Name, "4")
			f.pass(state.StallTimeout + time.Minute)
		}
		f.wantClaims(2)
		f.wantStatus("web", 0, 0, "neither initialised")
	})
}

// drift begins a move, and returns the claims that it waits for.
func (f *fixture) drift(source *karpv1.NodeClaim) []string {
	f.Helper()
	replacement, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
	f.must(err)
	f.choose(source, karpv1.DisruptionReasonDrifted)
	destinations, err := replacement.Reserve(f.Context(), map[string]string{cluster.AnnotationMove: "drifted/1"})
	f.must(err)
	f.pass(moment)
	return destinations
}

func TestDriftWaitsOnlyForRealPodsAndTheRoomIsRestoredMeanwhile(t *testing.T) {
	for _, pods := range []int{0, 1} {
		runWithBuffers(t, func(f *fixture) {
			f.setBuffers(f.buffer("web", "1", 3))
			source := f.bootAll(1)[0]
			f.bind(source.Name, f.pending("api", pods)...)
			f.pass(moment)
			destinations := f.drift(source)
			successor := f.wantClaims(2)[1]
			_, ofTheMove := successor.Annotations[cluster.AnnotationMove]
			f.check(len(destinations) == pods && ofTheMove == (pods > 0), "for %d pods the move awaits %v, and has bought the successor: %t", pods, destinations, ofTheMove)
			f.check(f.headroomOn(successor)["default/web"] == 3, "the successor has the headroom %v", f.headroomOn(successor))
			f.wantStored(successor, pods)
		})
	}
}

func TestRefusedClaimForSpareRoomFailsNoDrift(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("web", "1", 3))
		source := f.bootAll(1)[0]
		f.createFault.Store(&createFault{err: apierrors.NewBadRequest("a policy objects")})
		f.check(len(f.drift(source)) == 0, "the move awaits a claim")
	})
}

// bootTooSmall boots the newest claim with too little room for four processors.
func (f *fixture) bootTooSmall() {
	claims := f.claims()
	name := claims[len(claims)-1].Name
	f.register(name, "3")
	f.initialize(name)
	f.pass(2 * moment)
}

func TestDriftBuysNothingForAPausedBuffer(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("web", "4", 1))
		source := f.bootAll(1)[0]
		f.setBuffers(f.buffer("web", "4", 2))
		for range freeFailures + 1 {
			f.bootTooSmall()
		}
		f.wantStatus("web", 1, 0, "3 nodes in a row")
		f.drift(source)
		f.wantClaims(freeFailures + 2)
	})
}

func TestGoodNodeEndsABuffersRunOfFailedScaleUps(t *testing.T) {
	for _, used := range []bool{false, true} {
		runWithBuffers(t, func(f *fixture) {
			f.setBuffers(f.buffer("web", "4", 1))
			for range freeFailures {
				f.bootTooSmall()
			}
			good := f.bootAll(freeFailures + 1)[freeFailures]
			if used {
				f.pending("api", 1, func(pod *corev1.Pod) { pod.Spec.NodeName = good.Name })
				f.pass(moment)
			} else {
				f.pass(state.NewNodeTime + headroomPeriod)
				f.setBuffers(f.buffer("web", "4", 2))
			}
			f.bootTooSmall()
			f.wantClaims(freeFailures + 3)
		})
	}
}

func TestBufferCountsOnNoNodeForPausedPods(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.pending("big", 1, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("3500m") })
		f.pass(moment)
		for range freeFailures + 1 {
			f.bootTooSmall()
		}
		for _, claim := range f.wantClaims(freeFailures + 1) {
			f.deleteClaim(claim.Name)
		}
		f.setBuffers(f.buffer("web", "500m", 1))
		f.wantStatus("web", 0, 1, "")
	})
}

// takeOver starts a leader beside an idle node on which no headroom is stored, and asks it for consolidation's snapshot.
func (f *fixture) takeOver(buffers ...headroom.Buffer) (idle *karpv1.NodeClaim, snapshot chan planner.Input) {
	f.bufferSource, snapshot = &fakeBuffers{buffers: buffers}, make(chan planner.Input, 1)
	f.start()
	go func() {
		if in, _, err := f.state.SnapshotWithHeadroom(f.Context()); err == nil {
			snapshot <- in
		}
	}()
	return f.wantClaims(1)[0], snapshot
}

func TestConsolidationAwaitsTheFirstPlacement(t *testing.T) {
	runFixture(t, func(f *fixture) {
		_, pods := f.running("api", 1)
		f.remove(pods...)
		f.classIsPending.Store(true)
		_, snapshot := f.takeOver(f.buffer("web", "1", 2))
		f.pass(moment)
		f.check(len(snapshot) == 0, "consolidation has a snapshot before any pod is placed")
		f.classIsPending.Store(false)
		f.pass(moment)
		f.check(len(snapshot) == 1 && len((<-snapshot).Cluster.Nodes[0].Pods) == 2, "consolidation has no snapshot with the headroom")
	})
}

func TestUnfinishedPlacementKeepsAllNodesForAWhile(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claim, pods := f.running("api", 1)
		f.remove(pods...)
		// The pods do not fit on the node, and claims for them are never launched, so no pass finishes.
		update(f, f.kubeClient.CoreV1().Nodes(), claim.Name, func(node *corev1.Node) { node.Status.Allocatable = cpus("3") })
		idle, snapshot := f.takeOver(f.buffer("web", "4", 2*maxSparePods))
		f.pass(firstPlacementTimeout - moment)
		f.wantStatus("web", 0, maxUnlaunched, "")
		f.check(f.state.HoldsHeadroom(idle) && len(snapshot) == 0, "the node may go although pods are yet to be placed")
		f.pass(2 * moment)
		f.check(!f.state.HoldsHeadroom(idle) && len(snapshot) == 1, "the node is held for ever")
	})
}

func TestSpareRoomWithNowhereToGoHoldsUpNoDrift(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("web", "1", 3))
		source := f.bootAll(1)[0]
		f.editPool(limitCPU("0"))
		replacement, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		f.must(err)
		_, err = replacement.Reserve(f.Context(), nil)
		f.must(err)
		f.deleteClaim(source.Name)
		f.pass(moment)
		f.wantStatus("web", 0, 0, "limit")

		f.editPool(limitCPU("4"))
		f.pass(moment)
		f.wantStatus("web", 0, 3, "")
	})
}

func TestConsolidationBringsHeadroomAlongOrBack(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		other, pods := f.running("api", 4)
		f.setBuffers(f.buffer("web", "1", 2))
		source := f.bootAll(2)[1]
		f.remove(pods[:2]...)
		f.pass(time.Minute)
		in, _, err := f.state.SnapshotWithHeadroom(f.Context())
		f.must(err)
		for _, node := range in.Cluster.Nodes {
			f.check(len(node.Pods) == 2 && workload.Movable(node.Pods[0]) && headroom.IsSpare(node.Pods[0]) == (node.Node.Name == source.Name), "node %s shows %v", node.Node.Name, node.Pods)
		}
		wantHeadroomOn := func(claim *karpv1.NodeClaim) {
			f.Helper()
			f.pass(time.Minute)
			f.wantClaims(2)
			f.check(fmt.Sprint(f.buffered()) == "["+claim.Name+"]" && f.headroomOn(claim)["default/web"] == 2, "the headroom is on %v, want %s", f.buffered(), claim.Name)
		}

		f.choose(source, karpv1.DisruptionReasonUnderutilized)
		wantHeadroomOn(source)
		replacement := f.replacer.PlanWith(karpv1.DisruptionReasonUnderutilized, []*karpv1.NodeClaim{source}, planner.Solve).WithHeadroom()
		destinations, err := replacement.Reserve(f.Context(), nil)
		f.must(err)
		f.check(fmt.Sprint(destinations) == "["+other.Name+"]" && !f.state.AwaitsPods(other), "the destinations are %v, or one has slots", destinations)
		wantHeadroomOn(other)
		f.must(replacement.Release(f.Context()))
		wantHeadroomOn(source)
	})
}
