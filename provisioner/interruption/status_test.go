package interruption_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	clienttesting "k8s.io/client-go/testing"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

const (
	// poll is long enough for the status checks to be read once and acted on.
	poll         = time.Minute + fake.Moment
	failedDetail = "the system status check fails"
)

var unreachable = fake.Ready(corev1.ConditionUnknown)

// failChecks has exactly these machines fail their status checks.
func failChecks(w *fake.World, machines ...fake.Machine) {
	var found []cloud.Interruption
	for _, m := range machines {
		found = append(found, cloud.Interruption{Kind: cloud.StatusCheckFailed, InstanceID: cloud.InstanceID(m.Claim.Status.ProviderID), Detail: failedDetail})
	}
	w.Cloud.Set(func(b *fake.Behaviour) { b.StatusChecks = found })
}

func TestFailedStatusCheckForcesAnUnreachableNodeOut(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(fake.GracePeriod("24h")))
		w.PDB(0)
		m.Pod("web", fake.DoNotDisrupt("true"))
		fake.Edit(w, m.Node, unreachable)
		failChecks(w, m)
		w.Within(time.Minute, "the machine is gone", m.Gone)
	})
}

func TestProtectionsHoldWhileANodeThatFailsChecksIsReady(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		free, protected := m.Pod("web", fake.OwnedBy("ReplicaSet")), m.Pod("job", fake.OwnedBy("Job"), fake.DoNotDisrupt("true"))
		failChecks(w, m)
		w.Pass(time.Hour)
		w.Check(m.Deleted() && w.Removal(free).Evicted, "the node is not being drained")
		w.Check(m.Running() && w.Removal(protected).At.IsZero(), "protected work was ended on a node that is Ready")
		w.WantEvent(m.Node.Name, "InstanceUnhealthy", failedDetail)
		fake.Edit(w, m.Node, unreachable)
		w.Within(poll+10*time.Second, "the machine is gone", m.Gone)
	})
}

func TestClaimThatOutlivesAFailedStatusCheckHasNoDeadline(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		w.Intercept(func(action clienttesting.Action) error {
			if action.Matches("delete", "nodeclaims") {
				return errors.New("the API server is down")
			}
			return nil
		})
		fake.Edit(w, m.Node, unreachable)
		failChecks(w, m)
		w.Pass(time.Minute)
		w.Check(fake.Now(w, m.Claim).Annotations[karpv1.AnnotationTerminationTimestamp] == "", "a later drain would overrule every protection")
	})
}

func TestBreakerKeepsNodesWhileManyFailChecks(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		machines, elsewhere := w.Machines(pool, 6), w.Machine(w.Pool())
		// A fifth of six rounds up to two.
		failChecks(w, machines[0], machines[1], machines[2], elsewhere)
		w.Pass(10 * time.Minute)
		w.Start()
		w.Pass(10 * time.Minute)
		w.Check(fake.Count(machines, fake.Machine.Untouched) == 6 && elsewhere.Gone(), "the breaker let a node go, or kept another pool's")
		w.WantEvent(pool.Name, "NodeRepairBlocked", "3 of the 6 nodes")
		w.WantEvent(machines[0].Node.Name, "NodeRepairBlocked", "3 of the 6 nodes")
		stored := func(m fake.Machine) string {
			return fake.Now(w, m.Claim).Annotations["karpenter-scheduler/status-check.v1"]
		}
		w.Check(stored(machines[2]) == failedDetail, "the failure is stored as %q", stored(machines[2]))

		// A node that is unhealthy counts as much as one that fails a check.
		fake.Edit(w, machines[3].Node, fake.Ready(corev1.ConditionFalse))
		failChecks(w, machines[0], machines[1])
		w.Pass(10 * time.Minute)
		w.Check(fake.Count(machines, fake.Machine.Untouched) == 6, "the breaker overlooked an unhealthy node")
		w.Check(stored(machines[2]) == "", "a node that has recovered still counts")

		fake.Edit(w, machines[3].Node, fake.Ready(corev1.ConditionTrue))
		w.Pass(2 * poll)
		w.Check(machines[0].Gone() && machines[1].Gone() && fake.Count(machines, fake.Machine.Untouched) == 4, "not exactly the two broken nodes went")
	})
}

func TestNoNodeGoesWhileTheFailuresCannotBeCounted(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 3)
		w.Intercept(func(action clienttesting.Action) error {
			if patch, patches := action.(clienttesting.PatchAction); patches && patch.GetName() != machines[0].Claim.Name {
				return errors.New("the API server is overloaded")
			}
			return nil
		})
		failChecks(w, machines...)
		w.Pass(10 * time.Minute)
		w.Check(fake.Count(machines, fake.Machine.Untouched) == 3, "a node went although all of its pool fails")
	})
}

func TestClaimWithoutAPoolIsWeighedAgainstTheCluster(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pooled, alone := w.Machines(w.Pool(), 3), w.Machine(nil)
		failChecks(w, append(pooled, alone)...)
		w.Pass(10 * time.Minute)
		w.Check(alone.Untouched(), "the node went although the whole cluster fails")
		failChecks(w, alone)
		w.Within(2*poll, "the machine is gone", alone.Gone)
	})
}

func TestDoNotRepairKeepsANodeThatFailsChecksButNotOneThatIsReclaimed(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		fake.Edit(w, m.Node, fake.Annotate(karpv1.AnnotationDoNotRepair))
		fake.Edit(w, m.Node, unreachable)
		failChecks(w, m)
		w.Pass(time.Hour)
		w.Check(m.Untouched(), "the node was removed")
		w.WantEvent(m.Node.Name, "NodeRepairBlocked", karpv1.AnnotationDoNotRepair)
		w.Cloud.Queue.Notify(cloud.SpotInterrupted, m.Claim.Status.ProviderID)
		w.Within(time.Second, "the claim is deleted", m.Deleted)
	})
}
