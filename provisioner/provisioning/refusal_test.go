package provisioning

import (
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func ofReplicaSet(pod *corev1.Pod) {
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: pod.Labels["app"], UID: "replicas"}}
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
}

func ofStockScheduler(pod *corev1.Pod) { pod.Spec.SchedulerName = corev1.DefaultSchedulerName }

func deniedToStockScheduler(pod *corev1.Pod) {
	ofStockScheduler(pod)
	pod.Status.Conditions[0].Reason, pod.Status.Conditions[0].Message = corev1.PodReasonSchedulerError, errDenied.Error()
}

// denyBinding plays a binding that admission denies.
func (f *fixture) denyBinding(pod *corev1.Pod, node string) {
	f.state.PendingPods.Unassume(pod, node)
	f.state.PendingPods.Rejected(pod, slot.Rejection{Denial: "not on " + node})
	f.pass(moment)
}

// emptyNodes buys nodes that then lose their pods.
func (f *fixture) emptyNodes(count int) (names []string) {
	var fillers []*corev1.Pod
	for range count {
		claim, pods := f.running("filler", 4)
		names, fillers = append(names, claim.Name), append(fillers, pods...)
	}
	f.remove(fillers...)
	return names
}

func (f *fixture) newest() *karpv1.NodeClaim { return f.claims()[len(f.claims())-1] }

// plannedAs returns a node as plans are given it.
func (f *fixture) plannedAs(name string) cluster.Node {
	snapshot, err := f.state.Snapshot(f.Context())
	f.must(err)
	return snapshot.Cluster.Nodes[slices.IndexFunc(snapshot.Cluster.Nodes, func(n cluster.Node) bool { return n.Node.Name == name })]
}

func TestPodWhoseBindingIsDeniedIsPlannedElsewhere(t *testing.T) {
	runFixture(t, func(f *fixture) {
		node := f.emptyNodes(1)[0]
		pod := f.pending("web", 1)[0]
		f.pass(moment)
		f.check(slices.Equal(f.slotsOf(pod).ReadyNodes, []string{node}), "the slots are %+v", f.slotsOf(pod))
		f.denyBinding(pod, node)
		f.wantStored(f.wantClaims(2)[1], 1)
		f.check(f.plannedAs(node).Refuses[string(f.state.Key(pod))] == "not on "+node, "other plans do not see the refusal")

		update(f, f.kubeClient.CoreV1().Nodes(), node, func(node *corev1.Node) { node.Labels["licensed"] = "yes" })
		f.check(f.plannedAs(node).Refuses == nil, "the refusal outlives a change of the node's labels")
	})
}

func TestNewNodeHasTimeToPassAFilterThatPlansLeaveOut(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pod := f.pending("web", 1)[0]
		f.pass(moment)
		node := f.wantClaims(1)[0].Name
		f.boot(node)
		f.state.PendingPods.Refusals.Add(f.state.Key(pod), node, slot.Refusal{Reason: "no licence"})
		f.pass(slotWait - moment)
		f.wantClaims(1)
		f.pass(2 * moment)
		f.wantStored(f.wantClaims(2)[1], 1)
	})
}

func TestPodThatNeverTakesItsSlotGetsANodeAfterOneWait(t *testing.T) {
	for name, c := range map[string]struct {
		edit      func(*corev1.Pod)
		rejection *slot.Rejection
		bought    int
	}{
		"another scheduler's":        {ofStockScheduler, nil, 1},
		"another's, which is denied": {deniedToStockScheduler, nil, 1},
		"ours, which fits nowhere":   {ofReplicaSet, &slot.Rejection{NoRoom: true}, 1},
		"ours, which meets an error": {ofReplicaSet, &slot.Rejection{}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				f.emptyNodes(3)
				pod := f.pending("web", 1, c.edit)[0]
				f.pass(slotWait - moment)
				if f.wantClaims(3); c.rejection != nil {
					f.state.PendingPods.Rejected(pod, *c.rejection)
				}
				f.pass(3 * moment)
				f.wantClaims(3 + c.bought)
			})
		})
	}
}

func TestPodThatAwaitsThoseItFollowsIsNotRefused(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claim, _ := f.running("filler", 3)
		f.pending("follower", 1, ofStockScheduler, func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "leader"}}}}}}
		})
		f.pending("leader", 1, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("4") })
		f.pass(moment)
		f.wantStored(f.env.Cache.Claim(claim.Name), 1)
		f.pass(2 * slotWait)
		f.wantClaims(2)
	})
}

func TestAnotherSchedulersPodsMayQueueInABurst(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.pending("web", 4, ofStockScheduler)
		f.pass(moment)
		node := f.wantClaims(1)[0].Name
		f.boot(node)
		for range burstSize/50 + 1 {
			f.pending("batch", 50, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = nil })
			f.pass(minSyncPause)
		}
		f.pass(2 * slotWait)
		f.check(f.slots.InBurst() && f.plannedAs(node).Refuses == nil, "the node counts as refusing pods that await their turn")
	})
}

func TestPoolWhoseNodesAllRefuseAPodIsBoughtFromEverMoreSlowly(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pod := f.pending("web", 1)[0]
		f.pass(moment)
		began := time.Now()
		for time.Since(began) < 3*time.Hour {
			if claim := f.newest(); claim.Status.ProviderID == "" {
				f.boot(claim.Name)
				f.denyBinding(pod, claim.Name)
			} else if nodes := f.slotsOf(pod).ReadyNodes; len(nodes) > 0 {
				f.denyBinding(pod, nodes[0])
			} else {
				f.pass(10 * time.Second)
			}
		}
		// Three come at once, five after pauses of 1 to 16 minutes, and then one every half an hour.
		f.wantClaims(12)
		f.wantEvent(pod.Name, "FailedScheduling", "3 nodes in a row were bought for the pod and refused it (not on ")
	})
}

func TestAnotherPoolHelpsAPodThatOnePoolsNodesRefuse(t *testing.T) {
	runFixture(t, func(f *fixture) {
		other, err := f.env.Cache.NodePools.Get("default")
		f.must(err)
		other = other.DeepCopy()
		other.Name = "other"
		f.must(f.karpenter.Tracker().Add(other))
		f.editPool(func(pool *karpv1.NodePool) { pool.Spec.Weight = new(int32(10)) })
		pod := f.pending("web", 1)[0]
		f.pass(moment)
		for _, want := range []string{"default", "default", "default", "other"} {
			claim := f.newest()
			f.check(claim.Labels[karpv1.LabelNodePool] == want, "claim %s is not of pool %s", claim.Name, want)
			f.boot(claim.Name)
			f.denyBinding(pod, claim.Name)
		}
	})
}

func TestNewNodeThatTakesAPodEndsItsPoolsBackoff(t *testing.T) {
	runFixture(t, func(f *fixture) {
		for range 2 {
			pods := f.pending("web", 4)
			f.pass(moment)
			for range freeFailures {
				f.boot(f.newest().Name)
				f.denyBinding(pods[0], f.newest().Name)
			}
			f.check(f.newest().Status.ProviderID == "", "the pool is paused")
			f.boot(f.newest().Name)
			f.bind(f.newest().Name, pods...)
			f.pass(moment)
		}
	})
}

func TestPlansGetTheRealCSINodeOnceANodeIsNoLongerNew(t *testing.T) {
	runFixture(t, func(f *fixture) {
		nodes := f.emptyNodes(2)
		f.must(f.kubeClient.Tracker().Add(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: nodes[0]},
			Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "files"}}}}))
		lacks := func(name string) bool { node := f.plannedAs(name); return node.LacksDriver("files") }
		f.check(!lacks(nodes[1]), "a new node's drivers are not awaited")
		f.pass(state.NewNodeTime)
		f.check(!lacks(nodes[0]) && lacks(nodes[1]), "the drivers are made up")
	})
}

func TestNodesWhoseDriverNeverComesAreNotBoughtInALoop(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.useFilters(strictFilters{driver: "files"})
		locked := f.state.Lock()
		f.state.PendingPods.Wait = 2 * state.NewNodeTime
		locked.Unlock()
		pod := f.pending("web", 1)[0]
		f.pass(moment)
		for bought := range freeFailures + 1 {
			f.boot(f.wantClaims(bought + 1)[bought].Name)
			// The pod is first tried once the node is no longer new, so its slot is revalidated before it can expire.
			f.pass(state.NewNodeTime)
			f.state.PendingPods.Rejected(pod, slot.Rejection{NoRoom: true})
			f.pass(2 * state.RevalidateAfter)
		}
		f.wantClaims(freeFailures + 1)
	})
}

func TestPodThatToleratesEveryTaintIsNotPlannedOntoANodeThatIsToGo(t *testing.T) {
	runFixture(t, func(f *fixture) {
		update(f, f.kubeClient.CoreV1().Nodes(), f.emptyNodes(1)[0], func(node *corev1.Node) { node.Spec.Taints = []corev1.Taint{cluster.TaintSurging} })
		f.pending("web", 1, func(pod *corev1.Pod) {
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		})
		f.pass(moment)
		f.wantClaims(2)
	})
}

func TestFruitlessTriesAtPreemptionDoNotRestartTheWaitForARefusal(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.emptyNodes(1)
		// A critical pod tries to preempt at each attempt, whether or not it has a slot.
		pod := f.pending("dns", 1, func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(2_000_000_000)) })[0]
		f.pass(moment)
		for began := time.Now(); time.Since(began) < slotWait+2*moment; {
			f.check(f.state.PendingPods.AskToPreempt(pod) == slot.AnyVictims, "the pod may not preempt")
			f.pass(syncPeriod + minSyncPause)
			f.state.PendingPods.Rejected(pod, slot.Rejection{NoRoom: true})
			f.pass(moment)
		}
		f.wantClaims(2)
	})
}
