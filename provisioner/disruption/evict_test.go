package disruption_test

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

// clearing is a move of some of a machine's pods to a new node.
func clearing(w *fake.World, m fake.Machine, pods ...*corev1.Pod) disruption.Move {
	return disruption.Move{Reason: workload.ReasonUndersized, Why: "room is needed", Claims: []*karpv1.NodeClaim{m.Claim}, Only: pods, Replacement: w.Room.Replacement(m.Claim, 1)}
}

func TestOnlySomePodsGoInTurnAndTheirNodeStays(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		web := w.ReplicaSet("web", slices.Repeat([]fake.Machine{m}, 4))
		kept := m.Pod("kept", fake.DoNotDisrupt("true"))
		w.Pass(2 * time.Minute)
		moved := web.Pods()[:3]
		w.Must(w.Executor.Start(w.Process, clearing(w, m, moved...)))
		node := fake.Now(w, m.Node)
		w.Check(provisioner.HasTaint(node, cluster.TaintSurging) && !provisioner.HasTaint(node, karpv1.TaintDisrupted), "the node must stay in its load balancers: %v", node.Spec.Taints)

		w.Within(5*time.Minute, "the node is unmarked", m.Untouched)
		w.Check(!slices.ContainsFunc(moved, func(pod *corev1.Pod) bool { return !w.Removal(pod).Evicted }), "the move ended before its pods had gone")
		w.Pass(time.Hour)
		stayed := slices.DeleteFunc(web.Pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != m.Node.Name })
		w.Check(len(stayed) == 1 && w.Removal(kept).At.IsZero() && m.Untouched(), "%d replicas are on the node, want 1 and the protected pod", len(stayed))
		w.Check(web.FewestReady() == 3 && web.Ready() == 4, "%d of 4 replicas were Ready at the worst, and %d are now", web.FewestReady(), web.Ready())
		w.WantEvent(moved[0].Name, "Evicted", "because room is needed")
	})
}

func TestClearingStops(t *testing.T) {
	for name, interfere := range map[string]func(w *fake.World, web *fake.ReplicaSet, enough *atomic.Bool){
		"when successors fail": func(_ *fake.World, web *fake.ReplicaSet, _ *atomic.Bool) {
			web.Set(fake.ReplicaBehaviour{FailsOn: everywhere})
		},
		"when there is room enough": func(_ *fake.World, _ *fake.ReplicaSet, enough *atomic.Bool) { enough.Store(true) },
		"when the process dies":     func(w *fake.World, _ *fake.ReplicaSet, _ *atomic.Bool) { w.Start() },
		"when the pods become protected": func(w *fake.World, web *fake.ReplicaSet, _ *atomic.Bool) {
			for _, pod := range web.Pods() {
				fake.Edit(w, pod, fake.DoNotDisrupt("true"))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				m := w.Machine(w.Pool())
				web := w.ReplicaSet("web", slices.Repeat([]fake.Machine{m}, 4))
				w.Pass(2 * time.Minute)
				var enough atomic.Bool
				move := clearing(w, m, web.Pods()[:3]...)
				move.Recheck = func(*karpv1.NodeClaim) error { return map[bool]error{true: errors.New("the pod runs")}[enough.Load()] }
				evicted := func() int {
					return len(slices.DeleteFunc(slices.Clone(move.Only), func(pod *corev1.Pod) bool { return !w.Removal(pod).Evicted }))
				}
				w.Must(w.Executor.Start(w.Process, move))
				w.Within(5*time.Minute, "the first eviction", func() bool { return evicted() > 0 })
				interfere(w, web, &enough)
				w.Pass(time.Hour)
				w.Check(evicted() == 1 && m.Untouched(), "%d pods were evicted, want 1; the node is unmarked: %t", evicted(), m.Untouched())
			})
		})
	}
}

func TestNothingGivesWayToMakeRoom(t *testing.T) {
	notSafe := func(pod *corev1.Pod) { pod.Annotations = map[string]string{workload.AnnotationSafeToEvict: "false"} }
	zero := func(reasons ...karpv1.DisruptionReason) karpv1.Budget {
		return karpv1.Budget{Nodes: "0", Reasons: reasons}
	}
	for name, c := range map[string]struct {
		pod     func(*corev1.Pod)
		budget  karpv1.Budget
		pdb     bool
		allowed bool
	}{
		"do-not-disrupt":                     {pod: fake.DoNotDisrupt("true"), budget: only("1")},
		"not safe to evict":                  {pod: notSafe, budget: only("1")},
		"a Job":                              {pod: fake.OfJob, budget: only("1")},
		"no controller":                      {pod: fake.Bare, budget: only("1")},
		"a PodDisruptionBudget":              {pdb: true, budget: only("1")},
		"a budget of zero":                   {budget: zero()},
		"a budget of zero for Drifted":       {budget: zero(drifted)},
		"a budget of zero for Underutilized": {budget: zero(underutilized), allowed: true},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				// A grace period would let drift overrule a pod's protection.
				m := w.Machine(w.Pool(fake.GracePeriod("1m"), fake.Budgets(c.budget)))
				if c.pdb {
					w.PDB(0)
				}
				pod := m.Pod("web", func(pod *corev1.Pod) {
					if c.pod != nil {
						c.pod(pod)
					}
				})
				w.Pass(fake.Moment)
				whole := w.Executor.Check(workload.ReasonUndersized, m.Claim)
				part := w.Executor.Start(w.Process, clearing(w, m, pod))
				w.Check((whole == nil) == c.allowed && (part == nil) == c.allowed, "replacing the node: %v; evicting the pod: %v", whole, part)
			})
		})
	}
}
