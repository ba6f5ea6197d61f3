package provisioning

import (
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// reserve begins a move as the disruption executor does.
func (r *rig) reserve(source *karpv1.NodeClaim) *Replacement {
	planned, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
	r.must(err)
	r.editClaim(source.Name, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionDisruptionReason, time.Now()) })
	_, err = planned.Reserve(r.Context(), nil)
	r.must(err)
	r.pass(time.Second)
	return planned.(*Replacement)
}

func TestDaemonSetCountsAtTheSizeOfItsPods(t *testing.T) {
	story(t, func(r *rig) {
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent", UID: "agent"}}
		r.must(r.kubeClient.Tracker().Add(set))
		r.pending("agent", 1, func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
		})
		r.pending("web", 4)
		r.pass(moment)
		r.wantClaims(2)
	})
}

func TestNodesThatKeepRefusingAPodAreBoughtEverMoreSlowly(t *testing.T) {
	story(t, func(r *rig) {
		pod := r.pending("big", 1, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("4")
		})[0]
		r.pass(moment)
		for bought, pause := range []time.Duration{0, 0, minScaleUpBackoff, 2 * minScaleUpBackoff} {
			r.register(r.wantClaims(bought + 1)[bought].Name, "3")
			if pause > 0 {
				r.pass(pause - time.Second)
				r.wantClaims(bought + 1)
			}
			r.pass(moment)
		}
		r.wantClaims(5)
		r.wantEvent(pod.Name, "FailedScheduling", "3 nodes in a row")
	})
}

func TestStallsCountOnlyAgainstThePodsThatTheyWereFor(t *testing.T) {
	story(t, func(r *rig) {
		pods := r.pending("web", 4)
		r.pass(moment)
		r.register(r.wantClaims(1)[0].Name, "4")
		r.pass(state.StallTimeout + moment)
		r.remove(pods[1:]...)
		r.deleteClaim(r.wantClaims(2)[1].Name)
		r.pass(moment)
		r.register(r.wantClaims(3)[2].Name, "4")
		r.pass(state.StallTimeout + moment)
		r.wantClaims(3)
		r.wantEvent(pods[0].Name, "FailedScheduling", "neither initialised")

		r.editPool(func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"mended": "true"} })
		r.pass(moment)
		r.wantClaims(4)
	})
}

func TestMoveThatIsRolledBackUnannounced(t *testing.T) {
	story(t, func(r *rig) {
		source, pods := r.running("web", 4)
		r.reserve(source)
		r.check(r.state.PendingPods.Slots().Groups[r.state.Key(pods[0])] != nil && r.slotsOf(pods[0]).Open == 0, "pending pods may take the move's slots")
		r.editClaim(source.Name, func(claim *karpv1.NodeClaim) {
			claim.Status.Conditions = slices.DeleteFunc(claim.Status.Conditions, func(c metav1.Condition) bool { return c.Type == karpv1.ConditionDisruptionReason })
		})
		r.pass(surplusTimeout + moment)
		r.check(!r.state.PendingPods.Slots().DueForReplacement[source.Name] && !r.state.Awaited(r.wantClaims(2)[1]), "the move is still under way")
	})
}

func TestMoveOntoExistingRoom(t *testing.T) {
	story(t, func(r *rig) {
		r.editPool(limitCPU("8"))
		source, _ := r.running("web", 4)
		other, pods := r.running("api", 4)
		r.remove(pods...)
		move := r.reserve(source)
		// The source may yet stay, so its share of the limit is not for these.
		r.pending("batch", 4)
		r.pass(moment)
		r.wantClaims(2)
		r.must(move.Holds())

		update(r, r.kubeClient.CoreV1().Nodes(), other.Name, func(node *corev1.Node) { node.Spec.Unschedulable = true })
		r.pass(time.Second)
		r.check(move.Holds() != nil, "pods would be evicted towards a cordoned node")
	})
}

func TestEndingPodOfALeavingNodeIsInNobodysWay(t *testing.T) {
	story(t, func(r *rig) {
		claim, pods := r.running("web", 1)
		r.deleteClaim(claim.Name)
		update(r, r.kubeClient.CoreV1().Pods("default"), pods[0].Name, func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
		snapshot, err := r.state.Snapshot(r.Context())
		r.must(err)
		r.check(len(snapshot.Cluster.Nodes[0].Pods) == 0, "the planner sees the pod")
	})
}

func TestAnotherControllersDrainIsNotBoughtFor(t *testing.T) {
	story(t, func(r *rig) {
		claim, _ := r.running("web", 4)
		r.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { claim.Spec.NodeClassRef.Group = "eks.amazonaws.com" })
		r.deleteClaim(claim.Name)
		r.pass(moment)
		r.wantClaims(0)
	})
}

func TestMendedClassGivesStalledPodsAnotherNode(t *testing.T) {
	story(t, func(r *rig) {
		r.pending("web", 4)
		r.pass(moment)
		for i := range 2 {
			r.register(r.wantClaims(i + 1)[i].Name, "4")
			r.pass(state.StallTimeout + moment)
		}
		for _, claim := range r.wantClaims(2) {
			r.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionDrifted, time.Now()) })
		}
		r.pass(moment)
		r.wantClaims(3)
	})
}

func TestGoodNodeEndsARunOfFailedScaleUps(t *testing.T) {
	large := func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("3500m") }
	story(t, func(r *rig) {
		for i := 0; i < 2*(freeFailures+1); i += 2 {
			pod := r.pending("web", 1, large)[0]
			r.pass(moment)
			r.register(r.wantClaims(i + 1)[i].Name, "3")
			r.pass(moment)
			good := r.wantClaims(i + 2)[i+1].Name
			r.boot(good)
			r.bind(good, pod)
			r.pass(moment)
		}
	})
}
