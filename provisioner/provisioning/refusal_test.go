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
func (r *rig) denyBinding(pod *corev1.Pod, node string) {
	r.state.PendingPods.Unassume(pod, node)
	r.state.PendingPods.Rejected(pod, slot.Rejection{Denial: "not on " + node})
	r.pass(moment)
}

// emptyNodes buys nodes that then lose their pods.
func (r *rig) emptyNodes(count int) (names []string) {
	var fillers []*corev1.Pod
	for range count {
		claim, pods := r.running("filler", 4)
		names, fillers = append(names, claim.Name), append(fillers, pods...)
	}
	r.remove(fillers...)
	return names
}

func (r *rig) newest() *karpv1.NodeClaim { return r.claims()[len(r.claims())-1] }

// plannedAs returns a node as plans are given it.
func (r *rig) plannedAs(name string) cluster.Node {
	snapshot, err := r.state.Snapshot(r.Context())
	r.must(err)
	return snapshot.Cluster.Nodes[slices.IndexFunc(snapshot.Cluster.Nodes, func(n cluster.Node) bool { return n.Node.Name == name })]
}

func TestPodWhoseBindingIsDeniedIsPlannedElsewhere(t *testing.T) {
	story(t, func(r *rig) {
		node := r.emptyNodes(1)[0]
		pod := r.pending("web", 1)[0]
		r.pass(moment)
		r.check(slices.Equal(r.slotsOf(pod).ReadyNodes, []string{node}), "the slots are %+v", r.slotsOf(pod))
		r.denyBinding(pod, node)
		r.wantStored(r.wantClaims(2)[1], 1)
		r.check(r.plannedAs(node).Refuses[string(r.state.Key(pod))] == "not on "+node, "other plans do not see the refusal")

		update(r, r.kubeClient.CoreV1().Nodes(), node, func(node *corev1.Node) { node.Labels["licensed"] = "yes" })
		r.check(r.plannedAs(node).Refuses == nil, "the refusal outlives a change of the node's labels")
	})
}

func TestNewNodeHasTimeToPassAFilterThatPlansLeaveOut(t *testing.T) {
	story(t, func(r *rig) {
		pod := r.pending("web", 1)[0]
		r.pass(moment)
		node := r.wantClaims(1)[0].Name
		r.boot(node)
		r.state.PendingPods.Refusals.Add(r.state.Key(pod), node, slot.Refusal{Reason: "no licence"})
		r.pass(slotWait - moment)
		r.wantClaims(1)
		r.pass(2 * moment)
		r.wantStored(r.wantClaims(2)[1], 1)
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
			story(t, func(r *rig) {
				r.emptyNodes(3)
				pod := r.pending("web", 1, c.edit)[0]
				r.pass(slotWait - moment)
				if r.wantClaims(3); c.rejection != nil {
					r.state.PendingPods.Rejected(pod, *c.rejection)
				}
				r.pass(3 * moment)
				r.wantClaims(3 + c.bought)
			})
		})
	}
}

func TestPodThatAwaitsThoseItFollowsIsNotRefused(t *testing.T) {
	story(t, func(r *rig) {
		claim, _ := r.running("filler", 3)
		r.pending("follower", 1, ofStockScheduler, func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "leader"}}}}}}
		})
		r.pending("leader", 1, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("4") })
		r.pass(moment)
		r.wantStored(r.env.Cache.Claim(claim.Name), 1)
		r.pass(2 * slotWait)
		r.wantClaims(2)
	})
}

func TestAnotherSchedulersPodsMayQueueInABurst(t *testing.T) {
	story(t, func(r *rig) {
		r.pending("web", 4, ofStockScheduler)
		r.pass(moment)
		node := r.wantClaims(1)[0].Name
		r.boot(node)
		for range burstSize/50 + 1 {
			r.pending("batch", 50, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = nil })
			r.pass(minSyncPause)
		}
		r.pass(2 * slotWait)
		r.check(r.slots.InBurst() && r.plannedAs(node).Refuses == nil, "the node counts as refusing pods that await their turn")
	})
}

func TestPoolWhoseNodesAllRefuseAPodIsBoughtFromEverMoreSlowly(t *testing.T) {
	story(t, func(r *rig) {
		pod := r.pending("web", 1)[0]
		r.pass(moment)
		began := time.Now()
		for time.Since(began) < 3*time.Hour {
			if claim := r.newest(); claim.Status.ProviderID == "" {
				r.boot(claim.Name)
				r.denyBinding(pod, claim.Name)
			} else if nodes := r.slotsOf(pod).ReadyNodes; len(nodes) > 0 {
				r.denyBinding(pod, nodes[0])
			} else {
				r.pass(10 * time.Second)
			}
		}
		// Three come at once, five after pauses of 1 to 16 minutes, and then one every half an hour.
		r.wantClaims(12)
		r.wantEvent(pod.Name, "FailedScheduling", "3 nodes in a row were bought for the pod and refused it (not on ")
	})
}

func TestAnotherPoolHelpsAPodThatOnePoolsNodesRefuse(t *testing.T) {
	story(t, func(r *rig) {
		other, err := r.env.Cache.NodePools.Get("default")
		r.must(err)
		other = other.DeepCopy()
		other.Name = "other"
		r.must(r.karpenter.Tracker().Add(other))
		r.editPool(func(pool *karpv1.NodePool) { pool.Spec.Weight = new(int32(10)) })
		pod := r.pending("web", 1)[0]
		r.pass(moment)
		for _, want := range []string{"default", "default", "default", "other"} {
			claim := r.newest()
			r.check(claim.Labels[karpv1.LabelNodePool] == want, "claim %s is not of pool %s", claim.Name, want)
			r.boot(claim.Name)
			r.denyBinding(pod, claim.Name)
		}
	})
}

func TestNewNodeThatTakesAPodEndsItsPoolsBackoff(t *testing.T) {
	story(t, func(r *rig) {
		for range 2 {
			pods := r.pending("web", 4)
			r.pass(moment)
			for range freeFailures {
				r.boot(r.newest().Name)
				r.denyBinding(pods[0], r.newest().Name)
			}
			r.check(r.newest().Status.ProviderID == "", "the pool is paused")
			r.boot(r.newest().Name)
			r.bind(r.newest().Name, pods...)
			r.pass(moment)
		}
	})
}

func TestPlansGetTheRealCSINodeOnceANodeIsNoLongerNew(t *testing.T) {
	story(t, func(r *rig) {
		nodes := r.emptyNodes(2)
		r.must(r.kubeClient.Tracker().Add(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: nodes[0]},
			Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "files"}}}}))
		lacks := func(name string) bool { node := r.plannedAs(name); return node.LacksDriver("files") }
		r.check(!lacks(nodes[1]), "a new node's drivers are not awaited")
		r.pass(state.NewNodeTime)
		r.check(!lacks(nodes[0]) && lacks(nodes[1]), "the drivers are made up")
	})
}

func TestNodesWhoseDriverNeverComesAreNotBoughtInALoop(t *testing.T) {
	story(t, func(r *rig) {
		r.useFilters(strictFilters{driver: "files"})
		locked := r.state.Lock()
		r.state.PendingPods.Wait = 2 * state.NewNodeTime
		locked.Unlock()
		pod := r.pending("web", 1)[0]
		r.pass(moment)
		for bought := range freeFailures + 1 {
			r.boot(r.wantClaims(bought + 1)[bought].Name)
			// The pod is first tried once the node is no longer new, so its slot is revalidated before it can expire.
			r.pass(state.NewNodeTime)
			r.state.PendingPods.Rejected(pod, slot.Rejection{NoRoom: true})
			r.pass(2 * state.RevalidateAfter)
		}
		r.wantClaims(freeFailures + 1)
	})
}

func TestPodThatToleratesEveryTaintIsNotPlannedOntoANodeThatIsToGo(t *testing.T) {
	story(t, func(r *rig) {
		update(r, r.kubeClient.CoreV1().Nodes(), r.emptyNodes(1)[0], func(node *corev1.Node) { node.Spec.Taints = []corev1.Taint{cluster.TaintSurging} })
		r.pending("web", 1, func(pod *corev1.Pod) {
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		})
		r.pass(moment)
		r.wantClaims(2)
	})
}

func TestFruitlessTriesAtPreemptionDoNotRestartTheWaitForARefusal(t *testing.T) {
	story(t, func(r *rig) {
		r.emptyNodes(1)
		// A critical pod tries to preempt at each attempt, whether or not it has a slot.
		pod := r.pending("dns", 1, func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(2_000_000_000)) })[0]
		r.pass(moment)
		for began := time.Now(); time.Since(began) < slotWait+2*moment; {
			r.check(r.state.PendingPods.AskToPreempt(pod) == slot.AnyVictims, "the pod may not preempt")
			r.pass(syncPeriod + minSyncPause)
			r.state.PendingPods.Rejected(pod, slot.Rejection{NoRoom: true})
			r.pass(moment)
		}
		r.wantClaims(2)
	})
}
