package interruption_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	clienttesting "k8s.io/client-go/testing"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestNoticesEndTheNodeWhateverItsBudget(t *testing.T) {
	for kind, reason := range map[cloud.InterruptionKind]string{
		cloud.SpotInterrupted:        "SpotInterrupted",
		cloud.ScheduledChange:        "InstanceUnhealthy",
		cloud.Stopped:                "InstanceStopping",
		cloud.Terminated:             "InstanceTerminating",
		cloud.ReservationInterrupted: "CapacityReservationInstanceInterrupted",
	} {
		t.Run(string(kind), func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				m := w.Machine(w.Pool(fake.Budgets(karpv1.Budget{Nodes: "0"})))
				w.PDB(1)
				pods := []*corev1.Pod{m.Pod("a"), m.Pod("b")}
				w.Intercept(func(action clienttesting.Action) error {
					if action.Matches("delete", "nodeclaims") && !w.Cloud.Avoided(m.Claim.Name) {
						t.Error("the replacement could be planned on the offering that is being lost")
					}
					return nil
				})
				w.Cloud.Queue.Notify(kind, m.Claim.Status.ProviderID)
				w.Within(200*time.Millisecond, "the drain begins", func() bool { return w.Removal(pods[0]).Evicted })
				w.Pass(time.Minute)
				w.Check(m.Running() && w.Removal(pods[1]).At.IsZero(), "the drain broke the PodDisruptionBudget")
				w.Check(w.Cloud.Queue.Len() == 0, "the message is still queued")
				w.WantEvent(m.Node.Name, reason, string(kind))
			})
		})
	}
}

func TestReplicasThatDieWithTheirInstanceAreReplacedAtOnce(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		w.PDB(0)
		web, job := m.Pod("web", fake.OwnedBy("ReplicaSet")), m.Pod("job", fake.OwnedBy("Job"))
		w.Cloud.Queue.Notify(cloud.SpotInterrupted, m.Claim.Status.ProviderID)
		w.Pass(2 * time.Minute)
		w.Check(m.Running() && w.Removal(web).At.IsZero(), "the drain broke the PodDisruptionBudget")
		w.Must(w.Cloud.Terminate(w.Context(), m.Claim.Status.ProviderID))
		w.Within(15*time.Second, "the machine is gone, although its Node is Ready", m.Gone)
		w.Check(fake.Now(w, web) == nil && w.Removal(web).At.Sub(m.TerminatedAt()) >= fake.ShutdownTime, "the replica stays, or went before its instance")
		w.Check(w.Removal(job).At.IsZero(), "the Job's pod was not left to Kubernetes")
	})
}

func TestOtherMessagesDoNoHarm(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 2)
		stays, goes, queue := machines[0], machines[1], w.Cloud.Queue
		queue.Notify(cloud.RebalanceRecommended, stays.Claim.Status.ProviderID)
		queue.Notify(cloud.SpotInterrupted, "i-foreign")
		queue.Notify(cloud.SpotInterrupted, "")
		queue.Send(cloud.Message{Malformed: errors.New("not JSON")})
		for range 2 {
			for _, kind := range []cloud.InterruptionKind{cloud.Terminated, cloud.SpotInterrupted, cloud.SpotInterrupted, cloud.RebalanceRecommended} {
				queue.Notify(kind, goes.Claim.Status.ProviderID)
			}
			w.Pass(20 * time.Second)
			w.Check(goes.Gone() && stays.Untouched() && queue.Len() == 0, "gone: %t, untouched: %t, queued: %d", goes.Gone(), stays.Untouched(), queue.Len())
		}
		w.Check(!w.Cloud.Avoided(stays.Claim.Name), "mere advice took an offering out of use")
		w.WantEvent(stays.Node.Name, "SpotRebalanceRecommendation", "stays")
	})
}

func TestMessageStaysUntilItIsActedOn(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		w.Intercept(func(clienttesting.Action) error { return errors.New("the API server is down") })
		w.Cloud.Queue.Notify(cloud.SpotInterrupted, m.Claim.Status.ProviderID)
		w.Pass(time.Minute)
		w.Check(w.Cloud.Queue.Len() == 1, "the message was deleted without effect")
		w.Intercept(nil)
		w.Within(fake.Visibility+fake.Moment, "the message is acted on", func() bool { return m.Deleted() && w.Cloud.Queue.Len() == 0 })
	})
}

func TestWarningThatOvertakesItsLaunchIsNotLost(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Launch = func(context.Context, *karpv1.NodeClaim) error { time.Sleep(5 * time.Second); return nil }
		})
		w.Start()
		claim := w.Claim(w.Pool())
		w.Pass(time.Second)
		w.Cloud.Queue.Notify(cloud.SpotInterrupted, "i-0")
		w.Within(time.Minute, "the claim is gone", func() bool { return fake.Now(w, claim) == nil })
	})
}

// In virtual time this shows that the queue's latency is overlapped, not how fast the code is.
func TestStormOfWarningsIsNotTakenOneByOne(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		for i := range 500 {
			w.Cloud.Queue.Notify(cloud.SpotInterrupted, "i-"+strconv.Itoa(i))
		}
		w.Within(10*time.Second, "the queue is empty", func() bool { return w.Cloud.Queue.Len() == 0 })
	})
}
