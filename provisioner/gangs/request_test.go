package gangs_test

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestARequestsRoomIsHeldUntilItsPodsTakeIt(t *testing.T) {
	run(t, 10, func(w *world) {
		request := w.request("train", 3)
		w.await(fake.Moment, request, autoscalingv1.ConditionProvisioned, "False/NodesStarting")
		w.Check(w.conditionOf(request, autoscalingv1.ConditionAccepted) == "True/Accepted", "it is not accepted")
		w.awaitProvisioned(ready, request)
		w.Check(fake.Now(w.World, request).Status.ProvisioningClassDetails[gang.DetailZone] == fake.Zone, "its status lacks the zone")
		for _, claim := range w.claims() {
			w.Check(cluster.GangClaimOf(claim).FleetSize == 3 && provisioner.Initialized(claim), "claim %s has %v", claim.Name, claim.Annotations)
			boughtFor := spend.BoughtForOf(claim).String()
			w.Check(boughtFor == "1 gang member of ProvisioningRequest shop/train", "claim %s was bought for %q", claim.Name, boughtFor)
		}

		// Every timer for ordinary slots runs out, and a small pod comes that would fit beside a member.
		small := w.pods("small", 1, func(pod *corev1.Pod) { pod.Spec = podSpec("100m") })
		w.Pass(booking / 2)
		w.WantInstances(4, 4)
		w.Check(w.reservedNodes() == 3, "%d nodes are kept from other schedulers", w.reservedNodes())
		for _, claim := range w.claims() {
			w.Check(cluster.GangClaimOf(claim).Gang.IsZero() || w.state.AwaitsPods(claim), "claim %s may be removed as empty", claim.Name)
		}
		w.Delete(small[0])

		// The leader comes first, and the workers only once it runs.
		w.awaitBound(fake.Moment, w.pods("leader", 1, consuming("train")))
		w.Pass(time.Minute)
		w.Check(w.reservedNodes() == 2, "%d nodes are kept from other schedulers", w.reservedNodes())
		w.awaitBound(fake.Moment, w.pods("worker", 2, consuming("train")))
		w.await(fake.Moment, request, autoscalingv1.ConditionBookingExpired, "True/CapacityConsumed")
		w.Pass(time.Minute)
		w.WantInstances(4, 4)
		w.Check(w.reservedNodes() == 0, "%d nodes are kept from other schedulers", w.reservedNodes())
	})
}

func TestPodsThatComeWithTheirRequestAreNotBoughtForTwice(t *testing.T) {
	run(t, 10, func(w *world) {
		early := w.pods("train", 1, consuming("train"))
		w.Pass(5 * time.Second)
		w.request("train", 3)
		w.Pass(5 * time.Second)
		w.awaitBound(ready, append(early, w.pods("train", 2, consuming("train"))...))
		w.WantInstances(3, 3)
	})
}

func TestPodsThatAdmissionHasEnlargedStillGetAllOfTheirRoom(t *testing.T) {
	run(t, 4, func(w *world) {
		fake.Add(w.World, &corev1.PodTemplate{ObjectMeta: named("half"), Template: corev1.PodTemplateSpec{Spec: podSpec("1")}})
		request := w.request("train", 4, func(r *autoscalingv1.ProvisioningRequest) { r.Spec.PodSets[0].PodTemplateRef.Name = "half" })
		w.awaitProvisioned(ready, request)
		w.WantInstances(2, 2)
		first := w.pods("train", 1, consuming("train"))
		w.Pass(5 * time.Second)
		w.WantInstances(4, 4)
		w.Check(w.schedule(first) == 0, "the first pod was bound before the others had room")
		w.awaitBound(ready, append(first, w.pods("train", 3, consuming("train"))...))
		w.WantInstances(4, 4)
	})
}

func TestTheTaintGivesWayToAnotherSchedulersMembersAndToDaemons(t *testing.T) {
	run(t, 10, func(w *world) {
		stock := func(pod *corev1.Pod) { pod.Spec.SchedulerName = corev1.DefaultSchedulerName }
		set := fake.Add(w.World, &appsv1.DaemonSet{ObjectMeta: named("plugin"), Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: podSpec("10m")}}},
			func(set *appsv1.DaemonSet) { set.Spec.Template.Spec.SchedulerName = corev1.DefaultSchedulerName })
		w.awaitProvisioned(ready, w.request("train", 2))
		w.Pass(fake.Moment)
		w.Check(w.reservedNodes() == 0, "the DaemonSet is kept off %d nodes", w.reservedNodes())
		for _, node := range fake.List[*corev1.Node](w.World) {
			w.pods("plugin", 1, func(pod *corev1.Pod) {
				pod.Spec, pod.OwnerReferences = podSpec("10m"), []metav1.OwnerReference{{Kind: "DaemonSet", Name: set.Name, UID: set.UID, Controller: new(true)}}
				pod.Spec.NodeName = node.Name
			})
		}
		w.Within(fake.Moment, "the taint is back", func() bool { return w.reservedNodes() == 2 })
		w.pods("train", 1, consuming("train"), stock)
		w.Pass(fake.Moment)
		w.Check(w.reservedNodes() == 1, "%d nodes are tainted, want the one whose pod has not come", w.reservedNodes())
		w.WantInstances(2, 2)
	})
}

func TestTheTaintStaysUntilADaemonSetsLabelHasCome(t *testing.T) {
	run(t, 10, func(w *world) {
		const key = "nvidia.com/gpu.present"
		label := func(node *corev1.Node) { node.Labels[key] = "true" }
		fake.Add(w.World, &appsv1.DaemonSet{ObjectMeta: named("plugin"), Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: podSpec("10m")}}},
			func(set *appsv1.DaemonSet) {
				set.Spec.Template.Spec.SchedulerName, set.Spec.Template.Spec.NodeSelector = corev1.DefaultSchedulerName, map[string]string{key: "true"}
			})
		w.awaitProvisioned(ready, w.request("train", 2))
		fake.Edit(w.World, fake.List[*corev1.Node](w.World)[0], label)
		w.Pass(fake.Moment)
		_, err := w.state.Snapshot(w.Context())
		w.Must(err)
		w.Pass(fake.Moment)
		w.Check(w.reservedNodes() == 1, "%d nodes are tainted, want the one without the label", w.reservedNodes())
	})
}

func TestNothingIsBoughtUnderALimitForFewer(t *testing.T) {
	run(t, 3, func(w *world) {
		request, pods := w.request("train", 4), w.pods("train", 4, consuming("train"))
		w.Pass(5 * time.Minute)
		w.WantInstances(0, 0)
		w.Check(w.conditionOf(request, autoscalingv1.ConditionProvisioned) == "False/CapacityIsNotFound", "%+v", fake.Now(w.World, request).Status)
		w.WantEvent(pods[0].Name, "FailedScheduling", "for 3 of the 4 pods")
		w.WantEvent("train", "GangWaiting", "limit")
		w.EditPool(w.pool, limitOf(4))
		w.awaitBound(ready, pods)
		w.WantInstances(4, 4)
	})
}

func TestUnusedRoomIsGivenBack(t *testing.T) {
	for name, end := range map[string]func(*world, *autoscalingv1.ProvisioningRequest){
		"the booking ends": func(w *world, request *autoscalingv1.ProvisioningRequest) {
			w.Pass(booking - fake.Moment)
			w.WantInstances(2, 2)
			w.await(2*fake.Moment, request, autoscalingv1.ConditionBookingExpired, "True/CapacityReservationTimeExpired")
		},
		"the request is deleted": func(w *world, request *autoscalingv1.ProvisioningRequest) { w.Delete(request) },
		"it is deleted while no process runs": func(w *world, request *autoscalingv1.ProvisioningRequest) {
			w.Stop()
			w.Delete(request)
			w.Start()
		},
		"a node is lost, and none can be had": func(w *world, request *autoscalingv1.ProvisioningRequest) {
			w.sellOutAfter(0)
			w.Delete(w.claims()[0])
			w.await(time.Minute, request, autoscalingv1.ConditionCapacityRevoked, "True/CapacityLost")
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 10, func(w *world) {
				request := w.request("train", 2)
				w.awaitProvisioned(ready, request)
				end(w, request)
				w.awaitNothingLeft(time.Minute)
			})
		})
	}
}

func TestACheckBooksWhatExistsAndBuysNothing(t *testing.T) {
	check := func(r *autoscalingv1.ProvisioningRequest) {
		r.Spec.ProvisioningClassName = autoscalingv1.ClassCheckCapacity
	}
	noRetry := func(r *autoscalingv1.ProvisioningRequest) {
		r.Spec.Parameters = map[string]autoscalingv1.Parameter{autoscalingv1.ParameterNoRetry: "true"}
	}
	run(t, 10, func(w *world) {
		w.Machines(w.pool, 2)
		first := w.request("first", 2, check)
		w.await(fake.Moment, first, autoscalingv1.ConditionProvisioned, "True/CapacityIsFound")
		second, third := w.request("second", 1, check), w.request("third", 1, check, noRetry)
		w.await(fake.Moment, third, autoscalingv1.ConditionFailed, "True/CapacityIsNotFound")
		w.await(fake.Moment, second, autoscalingv1.ConditionProvisioned, "False/CapacityIsNotFound")
		w.Check(w.reservedNodes() == 2, "%d nodes are kept from other schedulers", w.reservedNodes())
		w.Delete(first)
		w.await(10*time.Second, second, autoscalingv1.ConditionProvisioned, "True/CapacityIsFound")
		w.WantInstances(2, 2)
	})
}

func TestRequestsThatCannotBeServed(t *testing.T) {
	run(t, 1, func(w *world) {
		large := w.request("large", 101)
		missing := w.request("missing", 1, func(r *autoscalingv1.ProvisioningRequest) { r.Spec.PodSets[0].PodTemplateRef.Name = "other" })
		brief := w.request("brief", 2, func(r *autoscalingv1.ProvisioningRequest) {
			r.Spec.Parameters = map[string]autoscalingv1.Parameter{autoscalingv1.ParameterValidUntilSeconds: "30"}
		})
		foreign := w.request("foreign", 1, func(r *autoscalingv1.ProvisioningRequest) { r.Spec.ProvisioningClassName = "queued.example.com" })
		pods := w.pods("large", 1, consuming("large"))
		w.await(fake.Moment, large, autoscalingv1.ConditionFailed, "True/Invalid")
		w.await(fake.Moment, missing, autoscalingv1.ConditionAccepted, "False/PodTemplateNotFound")
		w.await(time.Minute, brief, autoscalingv1.ConditionFailed, "True/Expired")
		w.await(3*time.Minute, missing, autoscalingv1.ConditionFailed, "True/Invalid")
		w.WantEvent(pods[0].Name, "FailedScheduling", "--max-request-pods allows 100")
		w.Check(len(fake.Now(w.World, foreign).Status.Conditions) == 0, "another controller's request was written to")
		w.WantInstances(0, 0)
	})
}

func TestKindsAreServedOnceTheirCRDsCome(t *testing.T) {
	run(t, 10, func(w *world) {
		w.Pass(fake.Moment)
		w.Intercept(func(action clienttesting.Action) error {
			if r := action.GetResource(); r.Resource == "provisioningrequests" || r.Resource == "podgroups" {
				return apierrors.NewNotFound(r.GroupResource(), "")
			}
			return nil
		})
		w.Start()
		w.awaitBound(ready, w.pods("labelled", 1, inGroup("none")))
		w.Intercept(nil)
		waiting := w.pods("short", 1, inGroup("short"))
		w.podGroup("short", 2)
		w.awaitProvisioned(ready+10*time.Second, w.request("train", 2))
		w.Check(w.schedule(waiting) == 0, "a pod was bound without its group")
		w.WantInstances(3, 3)
	})
}

func TestACrashAtAnyStepBuysNothingTwice(t *testing.T) {
	for step, crashes := 1, true; crashes && !t.Failed(); step++ {
		run(t, 10, func(w *world) {
			w.Pass(fake.Moment)
			crashed := w.CrashBefore(step)
			request := w.request("train", 2)
			var pods []*corev1.Pod
			crashes = false
			w.Within(3*ready, fmt.Sprintf("after a crash before write %d, the booking is consumed", step), func() bool {
				if crashed() && !crashes {
					crashes = true
					w.Start()
				}
				if pods == nil && w.conditionOf(request, autoscalingv1.ConditionProvisioned) == "True/CapacityIsProvisioned" {
					pods = w.pods("train", 2, consuming("train"))
				}
				w.schedule(pods)
				return w.conditionOf(request, autoscalingv1.ConditionBookingExpired) == "True/CapacityConsumed"
			})
			if crashed() && !crashes {
				crashes = true
				w.Start()
			}
			w.Pass(20 * time.Second)
			_, running := w.Cloud.Counts()
			w.Check(running == 2 && len(w.claims()) == 2, "after a crash before write %d, %d instances run for %d claims", step, running, len(w.claims()))
		})
	}
}
