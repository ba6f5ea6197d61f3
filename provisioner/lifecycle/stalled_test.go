package lifecycle_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

const oneSlot = `{"version":1,"slots":[{"group":"web","count":1,"since":"2000-01-01T00:00:00Z"}]}`

func withStartupTaint(pool *karpv1.NodePool) {
	pool.Spec.Template.Spec.StartupTaints = []corev1.Taint{starting}
}

func liftStartupTaint(node *corev1.Node) { provisioner.RemoveTaint(node, starting) }

func annotated(key, value string) func(*karpv1.NodeClaim) {
	return func(claim *karpv1.NodeClaim) { metav1.SetMetaDataAnnotation(&claim.ObjectMeta, key, value) }
}

// registered adds a claim whose node keeps its startup taint, and returns once that node has registered.
func registered(w *fake.World, pool *karpv1.NodePool, changes ...func(*karpv1.NodeClaim)) fake.Machine {
	w.Helper()
	claim := w.Claim(pool, append(changes, func(claim *karpv1.NodeClaim) { claim.Spec.StartupTaints = []corev1.Taint{starting} })...)
	w.Within(time.Minute, "the node registers", func() bool { return w.Has(claim, karpv1.ConditionRegistered) })
	return w.MachineOf(fake.Now(w, claim))
}

func timeouts(w *fake.World, pool *karpv1.NodePool) int {
	return provisioner.LaunchHistoryOf(fake.Now(w, pool)).Timeouts()
}

func TestNodeThatNeverInitializesGoes(t *testing.T) {
	for name, c := range map[string]struct {
		key, value     string
		static, noPool bool
		after          time.Duration
	}{
		"nothing waits":    {after: 15 * time.Minute},
		"no slot is left":  {key: slot.Annotation, value: `{"version":1,"slots":[]}`, after: 15 * time.Minute},
		"a pod waits":      {key: slot.Annotation, value: oneSlot, after: time.Hour},
		"unreadable slots": {key: slot.Annotation, value: `{"version":2}`, after: time.Hour},
		"a buffer waits":   {key: slot.HeadroomAnnotation, value: `{"version":1,"buffers":{"shop/spare":1}}`, after: time.Hour},
		"its pool waits":   {static: true, after: time.Hour},
		"its author waits": {noPool: true, after: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				var pool *karpv1.NodePool
				if !c.noPool {
					pool = w.Pool(fake.Budgets(karpv1.Budget{Nodes: "0"}), func(pool *karpv1.NodePool) {
						if c.static {
							pool.Spec.Replicas = new(int64(1))
						}
					})
				}
				m := registered(w, pool)
				if c.key != "" {
					fake.Edit(w, m.Claim, annotated(c.key, c.value))
				}
				m.Pod("agent", fake.OwnedBy("DaemonSet"))
				w.Pass(10 * time.Minute)
				w.Start()
				w.Pass(c.after - 10*time.Minute - fake.Moment)
				w.Check(m.Untouched(), "the node was not given %s", c.after)
				w.Within(2*fake.Moment, "the claim is deleted", m.Deleted)
				w.Within(time.Minute, "the machine is gone", m.Gone)
				w.WantEvent(m.Claim.Name, karpv1.ConditionInitialized, "the Node still has the startup taint "+starting.ToString())
				w.Check(c.noPool || timeouts(w, pool) == 1, "the pool does not have one timeout in its history")
			})
		})
	}
}

func TestStartingNodeGoesOnceItsPodsNoLongerWait(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := registered(w, w.Pool(), annotated(slot.Annotation, oneSlot))
		w.Pass(20 * time.Minute)
		w.Check(m.Untouched(), "the node went while a pod waited for it")
		fake.Edit(w, m.Claim, func(claim *karpv1.NodeClaim) { delete(claim.Annotations, slot.Annotation) })
		w.Within(fake.Moment, "the claim is deleted", m.Deleted)
	})
}

func TestSlowNodeThatIsAwaitedComesUp(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(withStartupTaint)
		m := registered(w, pool, annotated(slot.Annotation, oneSlot))
		w.Pass(25 * time.Minute)
		fake.Edit(w, m.Node, liftStartupTaint)
		w.Pass(2 * time.Hour)
		w.Check(m.Untouched() && w.Has(m.Claim, karpv1.ConditionReady), "the slow node is not Ready")
		w.Check(condition.IsTrue(fake.Now(w, pool), karpv1.ConditionNodeRegistrationHealthy), "the slow pool is not healthy")
	})
}

func TestStartingNodeStaysWhileItIsInUse(t *testing.T) {
	for name, use := range map[string]func(*fake.World, fake.Machine) (end func()){
		"a pod runs": func(w *fake.World, m fake.Machine) func() {
			pod := m.Pod("operator", fake.OwnedBy("ReplicaSet"), fake.TolerateAll)
			return func() { w.Delete(pod) }
		},
		"a pod that the cache lacks runs": func(w *fake.World, m fake.Machine) func() {
			w.Lag("pods", 5*time.Minute)
			pod := m.Pod("operator", fake.OwnedBy("ReplicaSet"), fake.TolerateAll)
			return func() { w.Lag("pods", 0); w.Delete(pod) }
		},
		"a DaemonSet's pod is protected": func(w *fake.World, m fake.Machine) func() {
			pod := m.Pod("agent", fake.OwnedBy("DaemonSet"), fake.DoNotDisrupt("true"))
			return func() { w.Delete(pod) }
		},
		"the node is protected": func(w *fake.World, m fake.Machine) func() {
			w.Lag("nodes", 5*time.Minute)
			fake.Edit(w, m.Node, fake.Annotate(karpv1.AnnotationDoNotDisrupt))
			w.Pass(fake.Moment)
			w.Lag("nodes", 0)
			return func() { fake.Edit(w, m.Node, func(node *corev1.Node) { clear(node.Annotations) }) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				pool := w.Pool()
				m := registered(w, pool)
				w.Pass(14 * time.Minute)
				end := use(w, m)
				w.Pass(3 * time.Hour)
				w.Check(m.Untouched() && timeouts(w, pool) == 0, "the node was given up")
				end()
				w.Within(2*time.Minute, "the claim is deleted", m.Deleted)
			})
		})
	}
}

func TestNodeThatWasOnceInitializedIsNeverGivenUp(t *testing.T) {
	for name, forget := range map[string]func(*fake.World, fake.Machine){
		"both say so": func(*fake.World, fake.Machine) {},
		"only the claim says so": func(w *fake.World, m fake.Machine) {
			fake.Edit(w, m.Node, func(node *corev1.Node) { delete(node.Labels, karpv1.LabelInitialized) })
		},
		"only the Node says so": func(w *fake.World, m fake.Machine) {
			fake.Edit(w, m.Claim, func(claim *karpv1.NodeClaim) {
				condition.SetUnknown(claim, karpv1.ConditionInitialized, "NodeNotReady", "", time.Now())
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				m := w.Machine(w.Pool())
				w.Stop()
				forget(w, m)
				fake.Edit(w, m.Node, fake.Ready(corev1.ConditionUnknown))
				w.Pass(2 * time.Hour)
				w.Start()
				w.Pass(2 * time.Hour)
				w.Check(m.Untouched() && w.Has(m.Claim, karpv1.ConditionInitialized), "the node was taken for one that never initialised")
			})
		})
	}
}

func TestCrashAtEachWriteOfGivingUpCountsItOnceAtMost(t *testing.T) {
	for n, crashed := 1, true; crashed && !t.Failed(); n++ {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			pool := w.Pool()
			m := registered(w, pool)
			w.Pass(14 * time.Minute)
			hasCrashed := w.CrashBefore(n)
			w.Pass(2 * time.Minute)
			if crashed = hasCrashed(); !crashed {
				w.Check(n > 4, "giving up took only %d writes", n-1)
				w.CrashBefore(-1)
			}
			w.Start()
			w.Within(time.Minute, "the machine is gone", m.Gone)
			w.Check(timeouts(w, pool) <= 1, "crash %d: one launch counts %d times", n, timeouts(w, pool))
		})
	}
}
