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
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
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

func (f cpuFilters) Screen(ctx context.Context, pod *corev1.Pod, nodes []*corev1.Node) ([]string, error) {
	f.source.screened.Add(1)
	if barrier := f.source.barrier.Load(); barrier != nil {
		<-*barrier
	}
	return f.lenientFilters.Screen(ctx, pod, nodes)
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

func bufferStory(t *testing.T, tell func(r *rig)) {
	t.Helper()
	story(t, func(r *rig) {
		r.bufferSource = &fakeBuffers{}
		r.start()
		tell(r)
	})
}

func (r *rig) buffer(app, cpu string, replicas int32) headroom.Buffer {
	template := &corev1.PodTemplate{}
	template.Template.Labels = map[string]string{"app": app}
	template.Template.Spec = corev1.PodSpec{SchedulerName: ours, Containers: make([]corev1.Container, 1)}
	template.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: cpus(cpu)[corev1.ResourceCPU]}
	b, err := headroom.Resolve(&autoscalingv1beta1.CapacityBuffer{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: app},
		Spec: autoscalingv1beta1.CapacityBufferSpec{PodTemplateRef: &autoscalingv1beta1.LocalObjectRef{Name: app}, Replicas: &replicas}},
		func(_, _, _ string) (runtime.Object, error) { return template, nil })
	r.must(err)
	return b
}

// setBuffers replaces the buffers, and lets the provisioner act.
func (r *rig) setBuffers(buffers ...headroom.Buffer) {
	r.bufferSource.mu.Lock()
	r.bufferSource.buffers = buffers
	r.bufferSource.mu.Unlock()
	r.bufferSource.changed()
	r.pass(moment)
}

// bootAll expects so many claims, and boots those that have no node.
func (r *rig) bootAll(count int) []*karpv1.NodeClaim {
	r.Helper()
	for _, claim := range r.wantClaims(count) {
		if r.env.Cache.NodeOf(claim) == nil {
			r.boot(claim.Name)
		}
	}
	r.pass(moment)
	return r.wantClaims(count)
}

func (r *rig) wantStatus(app string, ready, starting int, obstacle string) {
	r.Helper()
	r.bufferSource.mu.Lock()
	got := r.bufferSource.statuses["default/"+app]
	r.bufferSource.mu.Unlock()
	r.check(got.Ready == ready && got.Starting == starting && strings.Contains(got.Obstacle, obstacle) && (obstacle != "" || got.Obstacle == ""),
		"buffer %s has the status %+v, want %d ready, %d starting and the obstacle %q", app, got, ready, starting, obstacle)
}

func (r *rig) buffered() (names []string) {
	for _, claim := range r.claims() {
		if r.state.Buffered(claim) {
			names = append(names, claim.Name)
		}
	}
	return names
}

func (r *rig) headroomOn(claim *karpv1.NodeClaim) headroom.Counts {
	locked := r.state.Lock()
	defer locked.Unlock()
	return locked.State(state.ClaimID(claim.Name)).Headroom()
}

func (r *rig) choose(claim *karpv1.NodeClaim, reason karpv1.DisruptionReason) {
	r.editClaim(claim.Name, func(claim *karpv1.NodeClaim) {
		condition.Set(claim, karpv1.ConditionDisruptionReason, metav1.ConditionTrue, string(reason), "", time.Now())
	})
}

func TestSpareRoomIsBoughtTakenAndRestored(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.setBuffers(r.buffer("web", "1", 8))
		r.wantStatus("web", 0, 8, "")
		claims := r.bootAll(2)
		r.wantStatus("web", 8, 0, "")
		for _, claim := range claims {
			r.check(!r.state.Awaited(claim) && !r.isReserved(claim.Name) && r.state.PendingPods.Slots().OnNode(r.node(claim.Name)) == nil, "room on %s is held against pods", claim.Name)
		}

		solves := r.bufferSource.screened.Load()
		r.pass(time.Hour)
		r.check(r.bufferSource.screened.Load() == solves, "the planner was asked although all pods had their room")

		r.bind(claims[0].Name, r.pending("web", 3)...)
		r.pass(moment)
		r.wantStatus("web", 5, 3, "")
		r.bind(claims[1].Name, r.pending("web", 1)...)
		r.pass(time.Minute)
		r.bootAll(3)
		r.wantStatus("web", 8, 0, "")
	})
}

func TestPodsArePlannedOntoSpareRoomInFlight(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.setBuffers(r.buffer("web", "1", 4))
		first := r.wantClaims(1)[0]
		r.pending("api", 4)
		r.pass(2 * moment)
		r.wantStored(r.env.Cache.Claim(first.Name), 4)
		r.wantClaims(2)
		r.wantStatus("web", 0, 4, "")
	})
}

// Placed afresh, the largest first and each on the fullest node, these would not fit on two nodes.
func TestSpareRoomIsNotBoughtTwiceWhereverTheProcessDies(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.setBuffers(r.buffer("large", "1600m", 2), r.buffer("small", "1200m", 4))
		restart := func() {
			r.Helper()
			r.start()
			r.check(len(r.buffered()) == 2, "a new leader keeps only %v", r.buffered())
			r.pass(2 * moment)
			r.wantClaims(2)
		}
		restart()
		for _, step := range []func(string){func(name string) { r.register(name, "4") }, r.initialize} {
			for _, claim := range r.claims() {
				step(claim.Name)
			}
			restart()
		}
		r.wantStatus("large", 2, 0, "")
		r.wantStatus("small", 4, 0, "")
	})
}

func TestShrunkBufferFreesWholeNodes(t *testing.T) {
	bufferStory(t, func(r *rig) {
		busy, _ := r.running("api", 2)
		r.setBuffers(r.buffer("web", "1", 10))
		r.bootAll(3)
		r.setBuffers(r.buffer("web", "1", 6))
		r.check(len(r.buffered()) == 2, "%v are kept for six pods", r.buffered())
		r.setBuffers(r.buffer("web", "1", 2))
		r.check(fmt.Sprint(r.buffered()) == "["+busy.Name+"]", "%v are kept, want the node that stays anyway", r.buffered())
		r.setBuffers()
		r.check(len(r.buffered()) == 0, "%v are kept for no buffer", r.buffered())
		for _, claim := range r.claims() {
			r.check(claim.Annotations[slot.HeadroomAnnotation] == "", "%s still has stored headroom", claim.Name)
		}
	})
}

func TestHeadroomEndsWithTheFeatureGate(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.setBuffers(r.buffer("web", "1", 1))
		r.bootAll(1)
		r.bufferSource = nil
		r.start()
		r.pass(moment)
		r.check(len(r.buffered()) == 0 && r.claims()[0].Annotations[slot.HeadroomAnnotation] == "", "the headroom outlasts the feature")
	})
}

func TestPodsComeFirstUnderALimit(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.editPool(limitCPU("4"))
		r.options.BatchIdle = 5 * time.Second
		r.start()
		r.pending("api", 4)
		r.setBuffers(r.buffer("web", "1", 4))
		r.wantClaims(0)
		r.pass(time.Minute)
		r.wantStored(r.wantClaims(1)[0], 4)
		r.wantStatus("web", 0, 0, "limit")
	})
}

func TestBufferYieldsALimitToPodsThatCannotUseItsRoom(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.editPool(limitCPU("8"))
		r.setBuffers(r.buffer("web", "1", 8))
		for _, claim := range r.wantClaims(2) {
			r.register(claim.Name, "3")
			r.initialize(claim.Name)
		}
		r.pending("large", 1, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("4") })
		r.pass(time.Minute)
		kept := r.buffered()
		r.check(len(kept) == 1, "%v are kept, want one of the two", kept)
		for _, claim := range r.claims() {
			if claim.Name != kept[0] {
				r.wantEvent(claim.Name, "SpareRoomYielded", "pending pods")
				r.deleteClaim(claim.Name)
			}
		}
		r.pass(time.Minute)
		r.wantStored(r.wantClaims(3)[2], 1)
		r.wantStatus("web", 3, 0, "limit")
	})
}

func TestSlowBufferDelaysNoPodAndOverdrawsNoLimit(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.editPool(limitCPU("4"))
		barrier := make(chan struct{})
		r.bufferSource.barrier.Store(&barrier)
		r.setBuffers(r.buffer("web", "1", 4))
		r.pending("api", 4)
		r.pass(moment)
		claims := len(r.claims())
		close(barrier)
		r.check(claims == 1, "the pods have %d claims while the buffer is being planned", claims)
		r.pass(time.Minute)
		r.wantStored(r.wantClaims(1)[0], 4)
	})
}

func TestHugeAndBrokenBuffersHoldUpNothing(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.setBuffers(r.buffer("huge", "4", math.MaxInt32), r.buffer(poison, "1", 1))
		r.pass(moment)
		r.wantClaims(maxUnlaunched)
		r.wantStatus(poison, 0, 0, "planning failed")
		for _, claim := range r.claims()[:5] {
			r.launch(claim.Name, "4")
		}
		r.pass(moment)
		r.wantClaims(maxUnlaunched + 5)
	})
}

func TestNodesThatKeepRefusingABufferAreBoughtEverMoreSlowly(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.setBuffers(r.buffer("web", "4", 1))
		for n := range freeFailures + 1 {
			name := r.wantClaims(n + 1)[n].Name
			r.register(name, "3")
			r.initialize(name)
			r.pass(2 * moment)
		}
		r.pass(minScaleUpBackoff / 2)
		r.wantClaims(freeFailures + 1)
		r.wantStatus("web", 0, 0, "3 nodes in a row")
		r.pass(minScaleUpBackoff)
		r.wantClaims(freeFailures + 2)
	})
}

func TestBufferWhoseNodesNeverInitialiseGetsTwo(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.setBuffers(r.buffer("web", "4", 1))
		for n := range 2 {
			r.register(r.wantClaims(n + 1)[n].Name, "4")
			r.pass(state.StallTimeout + time.Minute)
		}
		r.wantClaims(2)
		r.wantStatus("web", 0, 0, "neither initialised")
	})
}

// drift begins a move, and returns the claims that it waits for.
func (r *rig) drift(source *karpv1.NodeClaim) []string {
	r.Helper()
	replacement, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
	r.must(err)
	r.choose(source, karpv1.DisruptionReasonDrifted)
	destinations, err := replacement.Reserve(r.Context(), map[string]string{provisioner.AnnotationMove: "drifted/1"})
	r.must(err)
	r.pass(moment)
	return destinations
}

func TestDriftWaitsOnlyForRealPodsAndTheRoomIsRestoredMeanwhile(t *testing.T) {
	for _, pods := range []int{0, 1} {
		bufferStory(t, func(r *rig) {
			r.setBuffers(r.buffer("web", "1", 3))
			source := r.bootAll(1)[0]
			r.bind(source.Name, r.pending("api", pods)...)
			r.pass(moment)
			destinations := r.drift(source)
			successor := r.wantClaims(2)[1]
			_, ofTheMove := successor.Annotations[provisioner.AnnotationMove]
			r.check(len(destinations) == pods && ofTheMove == (pods > 0), "for %d pods the move awaits %v, and has bought the successor: %t", pods, destinations, ofTheMove)
			r.check(r.headroomOn(successor)["default/web"] == 3, "the successor has the headroom %v", r.headroomOn(successor))
			r.wantStored(successor, pods)
		})
	}
}

func TestRefusedClaimForSpareRoomFailsNoDrift(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.setBuffers(r.buffer("web", "1", 3))
		source := r.bootAll(1)[0]
		r.createFault.Store(&createFault{err: apierrors.NewBadRequest("a policy objects")})
		r.check(len(r.drift(source)) == 0, "the move awaits a claim")
	})
}

// bootTooSmall boots the newest claim with too little room for four processors.
func (r *rig) bootTooSmall() {
	claims := r.claims()
	name := claims[len(claims)-1].Name
	r.register(name, "3")
	r.initialize(name)
	r.pass(2 * moment)
}

func TestDriftBuysNothingForAPausedBuffer(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.setBuffers(r.buffer("web", "4", 1))
		source := r.bootAll(1)[0]
		r.setBuffers(r.buffer("web", "4", 2))
		for range freeFailures + 1 {
			r.bootTooSmall()
		}
		r.wantStatus("web", 1, 0, "3 nodes in a row")
		r.drift(source)
		r.wantClaims(freeFailures + 2)
	})
}

func TestGoodNodeEndsABuffersRunOfFailedScaleUps(t *testing.T) {
	for _, used := range []bool{false, true} {
		bufferStory(t, func(r *rig) {
			r.setBuffers(r.buffer("web", "4", 1))
			for range freeFailures {
				r.bootTooSmall()
			}
			good := r.bootAll(freeFailures + 1)[freeFailures]
			if used {
				r.pending("api", 1, func(pod *corev1.Pod) { pod.Spec.NodeName = good.Name })
				r.pass(moment)
			} else {
				r.pass(state.NewNodeTime + headroomPeriod)
				r.setBuffers(r.buffer("web", "4", 2))
			}
			r.bootTooSmall()
			r.wantClaims(freeFailures + 3)
		})
	}
}

func TestBufferCountsOnNoNodeForPausedPods(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.pending("big", 1, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("3500m") })
		r.pass(moment)
		for range freeFailures + 1 {
			r.bootTooSmall()
		}
		for _, claim := range r.wantClaims(freeFailures + 1) {
			r.deleteClaim(claim.Name)
		}
		r.setBuffers(r.buffer("web", "500m", 1))
		r.wantStatus("web", 0, 1, "")
	})
}

// takeOver starts a leader beside an idle node on which no headroom is stored, and asks it for consolidation's snapshot.
func (r *rig) takeOver(buffers ...headroom.Buffer) (idle *karpv1.NodeClaim, snapshot chan planner.Input) {
	r.bufferSource, snapshot = &fakeBuffers{buffers: buffers}, make(chan planner.Input, 1)
	r.start()
	go func() {
		if in, _, err := r.state.SnapshotWithHeadroom(r.Context()); err == nil {
			snapshot <- in
		}
	}()
	return r.wantClaims(1)[0], snapshot
}

func TestConsolidationAwaitsTheFirstPlacement(t *testing.T) {
	story(t, func(r *rig) {
		_, pods := r.running("api", 1)
		r.remove(pods...)
		r.classIsPending.Store(true)
		_, snapshot := r.takeOver(r.buffer("web", "1", 2))
		r.pass(moment)
		r.check(len(snapshot) == 0, "consolidation has a snapshot before any pod is placed")
		r.classIsPending.Store(false)
		r.pass(moment)
		r.check(len(snapshot) == 1 && len((<-snapshot).Cluster.Nodes[0].Pods) == 2, "consolidation has no snapshot with the headroom")
	})
}

func TestUnfinishedPlacementKeepsAllNodesForAWhile(t *testing.T) {
	story(t, func(r *rig) {
		claim, pods := r.running("api", 1)
		r.remove(pods...)
		// The pods do not fit on the node, and claims for them are never launched, so no pass finishes.
		update(r, r.kubeClient.CoreV1().Nodes(), claim.Name, func(node *corev1.Node) { node.Status.Allocatable = cpus("3") })
		idle, snapshot := r.takeOver(r.buffer("web", "4", 2*maxSparePods))
		r.pass(firstPlacementTimeout - moment)
		r.wantStatus("web", 0, maxUnlaunched, "")
		r.check(r.state.Buffered(idle) && len(snapshot) == 0, "the node may go although pods are yet to be placed")
		r.pass(2 * moment)
		r.check(!r.state.Buffered(idle) && len(snapshot) == 1, "the node is held for ever")
	})
}

func TestSpareRoomWithNowhereToGoHoldsUpNoDrift(t *testing.T) {
	bufferStory(t, func(r *rig) {
		r.setBuffers(r.buffer("web", "1", 3))
		source := r.bootAll(1)[0]
		r.editPool(limitCPU("0"))
		replacement, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		r.must(err)
		_, err = replacement.Reserve(r.Context(), nil)
		r.must(err)
		r.deleteClaim(source.Name)
		r.pass(moment)
		r.wantStatus("web", 0, 0, "limit")

		r.editPool(limitCPU("4"))
		r.pass(moment)
		r.wantStatus("web", 0, 3, "")
	})
}

func TestConsolidationBringsHeadroomAlongOrBack(t *testing.T) {
	bufferStory(t, func(r *rig) {
		other, pods := r.running("api", 4)
		r.setBuffers(r.buffer("web", "1", 2))
		source := r.bootAll(2)[1]
		r.remove(pods[:2]...)
		r.pass(time.Minute)
		in, _, err := r.state.SnapshotWithHeadroom(r.Context())
		r.must(err)
		for _, node := range in.Cluster.Nodes {
			r.check(len(node.Pods) == 2 && workload.Movable(node.Pods[0]) && headroom.IsSpare(node.Pods[0]) == (node.Node.Name == source.Name), "node %s shows %v", node.Node.Name, node.Pods)
		}
		wantHeadroomOn := func(claim *karpv1.NodeClaim) {
			r.Helper()
			r.pass(time.Minute)
			r.wantClaims(2)
			r.check(fmt.Sprint(r.buffered()) == "["+claim.Name+"]" && r.headroomOn(claim)["default/web"] == 2, "the headroom is on %v, want %s", r.buffered(), claim.Name)
		}

		r.choose(source, karpv1.DisruptionReasonUnderutilized)
		wantHeadroomOn(source)
		replacement := r.replacer.PlanWith(karpv1.DisruptionReasonUnderutilized, []*karpv1.NodeClaim{source}, planner.Solve).WithHeadroom()
		destinations, err := replacement.Reserve(r.Context(), nil)
		r.must(err)
		r.check(fmt.Sprint(destinations) == "["+other.Name+"]" && !r.state.Awaited(other), "the destinations are %v, or one has slots", destinations)
		wantHeadroomOn(other)
		r.must(replacement.Release(r.Context()))
		wantHeadroomOn(source)
	})
}
