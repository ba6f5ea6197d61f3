package makeroom

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

type neverLapses struct{ provisioner.Replacement }

func (neverLapses) Renew() {}

// onExistingNodes finds room for a node's pods without buying any.
type onExistingNodes struct{ *fake.Room }

func (r onExistingNodes) PlanWithout(_ context.Context, _ karpv1.DisruptionReason, claims []*karpv1.NodeClaim) (provisioner.Replacement, error) {
	return r.Replacement(claims[0], 0), nil
}

// repackTest is a pool with a budget of one node, whose four nodes are being replaced by one so that it keeps within its limit.
type repackTest struct {
	*fake.World
	repacks *repacker
	old     []fake.Machine
	pods    []*corev1.Pod
}

func startRepack(w *fake.World, limit string) *repackTest {
	s := &repackTest{World: w}
	s.restart()
	pool := w.Pool(fake.Budgets(karpv1.Budget{Nodes: "1"}), func(pool *karpv1.NodePool) {
		pool.Spec.Limits = corev1.ResourceList{karpv1.ResourceNodes: resource.MustParse(limit)}
	})
	s.old = w.Machines(pool, 4)
	held := &sharedReplacement{renewable: neverLapses{w.Room.Replacement(s.old[0].Claim, 1)}, env: w.Env}
	move := disruption.Move{Reason: reason, Why: "room is needed", Replacement: held}
	for _, m := range s.old {
		move.Claims, s.pods = append(move.Claims, m.Claim), append(s.pods, m.Pod(m.Node.Name))
	}
	w.Pass(fake.Moment)
	w.Must(s.repacks.start(w.Process, pool.Name, move, held))
	return s
}

func (s *repackTest) restart() {
	s.Start()
	s.repacks = newRepacker(s.Env, s.Executor, onExistingNodes{s.Room})
}

// run plays the loop until the condition holds, and checks the budget throughout.
func (s *repackTest) run(what string, holds func() bool) {
	s.Helper()
	for began := time.Now(); !holds(); s.Pass(minPause) {
		s.Check(time.Since(began) < time.Hour, "after an hour, not yet: %s", what)
		s.repacks.advance(s.Process)
		draining := fake.Count(s.old, func(m fake.Machine) bool { return !m.Gone() && m.Running() && m.Tainted() })
		s.Check(draining <= 1, "%d nodes are disrupted at once", draining)
	}
}

func (s *repackTest) runFor(length time.Duration) {
	end := time.Now().Add(length)
	s.run("the time has passed", func() bool { return time.Now().After(end) })
}

func (s *repackTest) gone() int { return fake.Count(s.old, fake.Machine.Gone) }

func (s *repackTest) marked() int {
	return fake.Count(s.old, func(m fake.Machine) bool {
		return !m.Gone() && fake.Now(s.World, m.Claim).Annotations["karpenter-scheduler/over-limit.v1"] == "true"
	})
}

func TestNodesGoInTurnsOntoOneReplacement(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := startRepack(w, "1")
		w.Check(s.marked() == 4, "%d claims are marked, want all", s.marked())
		s.run("all have gone", func() bool { return s.gone() == 4 })
		w.WantInstances(5, 1)
		w.Check(w.Room.Held.Load() == 1 && len(s.repacks.byPool) == 0, "room was reserved %d times, and %d repacks are left", w.Room.Held.Load(), len(s.repacks.byPool))
	})
}

func TestNewLeaderGoesOnWithTheRoomThatIsHeld(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := startRepack(w, "1")
		s.run("the first is deleted", s.old[0].Deleted)
		s.restart()
		// Were the pods planned afresh, nodes would be bought for them.
		s.repacks.replacer = w.Room
		w.Must(s.repacks.resume(w.Process, func(claims []*karpv1.NodeClaim) (renewable, error) {
			w.Check(len(claims) == 3, "room is inherited for %d claims", len(claims))
			return neverLapses{w.Room.Replacement(claims[0], 0)}, nil
		}))
		s.run("all have gone", func() bool { return s.gone() == 4 })
		w.WantInstances(5, 1)
	})
}

func TestWithoutHeldRoomThePoolIsBroughtWithinItsLimitsAndNoFurther(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := startRepack(w, "2")
		s.run("the first is deleted", s.old[0].Deleted)
		s.restart()
		s.runFor(20 * time.Minute)
		w.WantInstances(5, 2)
		w.Check(s.marked() == 0, "%d claims are still marked", s.marked())
	})
}

func TestFailedFirstTurnLeavesThePoolAsItWas(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := startRepack(w, "4")
		w.Room.Refusal.Store(new(errors.New("the room is gone")))
		s.runFor(20 * time.Minute)
		w.Check(fake.Count(s.old, fake.Machine.Untouched) == 4 && s.marked() == 0, "%d nodes went, and %d are marked", s.gone(), s.marked())
		w.Check(w.Room.Held.Load() == 0 && len(fake.List[*karpv1.NodeClaim](w)) == 4, "the replacement or its room is left")
	})
}

func TestNodeThatBecomesProtectedWaitsAndThenGoes(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := startRepack(w, "1")
		fake.Edit(w, s.pods[1], fake.DoNotDisrupt("true"))
		s.runFor(2 * turnTimeout)
		w.Check(s.gone() == 3 && s.old[1].Untouched() && s.marked() == 1, "%d nodes went, and %d are marked", s.gone(), s.marked())
		w.WantEvent(s.old[1].Claim.Name, "DisruptionBlocked", "keeps its NodePool over its limits")
		fake.Edit(w, s.pods[1], fake.DoNotDisrupt("false"))
		s.run("it has gone", s.old[1].Gone)
	})
}
