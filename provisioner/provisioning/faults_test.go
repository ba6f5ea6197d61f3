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
func (f *fixture) reserve(source *karpv1.NodeClaim) *Replacement {
	planned, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
	f.must(err)
	f.editClaim(source.Name, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionDisruptionReason, time.Now()) })
	_, err = planned.Reserve(f.Context(), nil)
	f.must(err)
	f.pass(time.Second)
	return planned.(*Replacement)
}

func TestDaemonSetCountsAtTheSizeOfItsPods(t *testing.T) {
	runFixture(t, func(f *fixture) {
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent", UID: "agent"}}
		f.must(f.kubeClient.Tracker().Add(set))
		f.pending("agent", 1, func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
		})
		f.pending("web", 4)
		f.pass(moment)
		f.wantClaims(2)
	})
}

func TestNodesThatKeepRefusingAPodAreBoughtEverMoreSlowly(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pod := f.pending("big", 1, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("4")
		})[0]
		f.pass(moment)
		for bought, pause := range []time.Duration{0, 0, minScaleUpBackoff, 2 * minScaleUpBackoff} {
			f.register(f.wantClaims(bought + 1)[bought].Name, "3")
			if pause > 0 {
				f.pass(pause - time.Second)
				f.wantClaims(bought + 1)
			}
			f.pass(moment)
		}
		f.wantClaims(5)
		f.wantEvent(pod.Name, "FailedScheduling", "3 nodes in a row")
	})
}

func TestBackoffAfterRefusingNodesOutlastsItsPod(t *testing.T) {
	runFixture(t, func(f *fixture) {
		big := func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("4")
		}
		first := f.pending("big", 1, big)
		f.pass(moment)
		for bought, pause := range []time.Duration{0, 0, minScaleUpBackoff, 0} {
			f.register(f.wantClaims(bought + 1)[bought].Name, "3")
			f.pass(pause + moment)
		}
		f.remove(first...)
		f.pass(maxRequeueDelay + moment)
		f.pending("big", 1, big)
		f.pass(moment)
		f.wantClaims(4)
		f.pass(minScaleUpBackoff)
		f.wantClaims(5)
	})
}

func TestStallsCountOnlyAgainstThePodsThatTheyWereFor(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods := f.pending("web", 4)
		f.pass(moment)
		f.register(f.wantClaims(1)[0].Name, "4")
		f.pass(state.StallTimeout + moment)
		f.remove(pods[1:]...)
		f.deleteClaim(f.wantClaims(2)[1].Name)
		f.pass(moment)
		f.register(f.wantClaims(3)[2].Name, "4")
		f.pass(state.StallTimeout + moment)
		f.wantClaims(3)
		f.wantEvent(pods[0].Name, "FailedScheduling", "neither initialised")

		f.editPool(func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"mended": "true"} })
		f.pass(moment)
		f.wantClaims(4)
	})
}

func TestMoveThatIsRolledBackUnannounced(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, pods := f.running("web", 4)
		f.reserve(source)
		f.check(f.state.PendingPods.Slots().Groups[f.state.Key(pods[0])] != nil && f.slotsOf(pods[0]).Open == 0, "pending pods may take the move's slots")
		f.editClaim(source.Name, func(claim *karpv1.NodeClaim) {
			claim.Status.Conditions = slices.DeleteFunc(claim.Status.Conditions, func(c metav1.Condition) bool { return c.Type == karpv1.ConditionDisruptionReason })
		})
		f.pass(surplusTimeout + moment)
		f.check(!f.state.PendingPods.Slots().DueForReplacement[source.Name] && !f.state.AwaitsPods(f.wantClaims(2)[1]), "the move is still under way")
	})
}

func TestMoveOntoExistingRoom(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.editPool(limitCPU("8"))
		source, _ := f.running("web", 4)
		other, pods := f.running("api", 4)
		f.remove(pods...)
		move := f.reserve(source)
		// The source may yet stay, so its share of the limit is not for these.
		f.pending("batch", 4)
		f.pass(moment)
		f.wantClaims(2)
		f.must(move.Holds())

		update(f, f.kubeClient.CoreV1().Nodes(), other.Name, func(node *corev1.Node) { node.Spec.Unschedulable = true })
		f.pass(time.Second)
		f.check(move.Holds() != nil, "pods would be evicted towards a cordoned node")
	})
}

func TestEndingPodOfALeavingNodeIsInNobodysWay(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claim, pods := f.running("web", 1)
		f.deleteClaim(claim.Name)
		update(f, f.kubeClient.CoreV1().Pods("default"), pods[0].Name, func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
		snapshot, err := f.state.Snapshot(f.Context())
		f.must(err)
		f.check(len(snapshot.Cluster.Nodes[0].Pods) == 0, "the planner sees the pod")
	})
}

func TestAnotherControllersDrainIsNotBoughtFor(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claim, _ := f.running("web", 4)
		f.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { claim.Spec.NodeClassRef.Group = "eks.amazonaws.com" })
		f.deleteClaim(claim.Name)
		f.pass(moment)
		f.wantClaims(0)
	})
}

func TestMendedClassGivesStalledPodsAnotherNode(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.pending("web", 4)
		f.pass(moment)
		for i := range 2 {
			f.register(f.wantClaims(i + 1)[i].Name, "4")
			f.pass(state.StallTimeout + moment)
		}
		for _, claim := range f.wantClaims(2) {
			f.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionDrifted, time.Now()) })
		}
		f.pass(moment)
		f.wantClaims(3)
	})
}

func TestGoodNodeEndsARunOfFailedScaleUps(t *testing.T) {
	large := func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("3500m") }
	runFixture(t, func(f *fixture) {
		for i := 0; i < 2*(freeFailures+1); i += 2 {
			pod := f.pending("web", 1, large)[0]
			f.pass(moment)
			f.register(f.wantClaims(i + 1)[i].Name, "3")
			f.pass(moment)
			good := f.wantClaims(i + 2)[i+1].Name
			f.boot(good)
			f.bind(good, pod)
			f.pass(moment)
		}
	})
}
