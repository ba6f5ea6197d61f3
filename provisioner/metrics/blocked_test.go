package metrics_test

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
)

// runWorld runs a reporter beside the real loops. The fixture serves only to read the series.
func runWorld(t *testing.T, test func(*fake.World, *fixture)) {
	fake.Run(t, func(w *fake.World) {
		w.Options.StaticCapacity = true
		w.MoreLoops = func(env *provisioner.Env) []func(context.Context) {
			return []func(context.Context){func(ctx context.Context) {
				reporter, err := metrics.New(env, w.Executor, metrics.Options{})
				if err != nil {
					w.Error(err)
					return
				}
				reporter.Run(ctx)
			}}
		}
		w.Start()
		test(w, &fixture{T: w.T})
	})
}

func TestDriftedNodesAreCountedByWhatTheExecutorRefuses(t *testing.T) {
	classFails := func(w *fake.World) { w.Cloud.Set(func(b *fake.Behaviour) { b.Class.Ready = false }) }
	for cause, arrange := range map[string]func(*fake.World, *karpv1.NodePool, fake.Machine){
		"backoff": func(w *fake.World, _ *karpv1.NodePool, _ fake.Machine) {
			w.Room.Refusal.Store(new(errors.New("no type has enough memory")))
		},
		"pool_not_ready": func(w *fake.World, _ *karpv1.NodePool, _ fake.Machine) { classFails(w) },
		"budget": func(w *fake.World, pool *karpv1.NodePool, _ fake.Machine) {
			classFails(w)
			w.EditPool(pool, fake.Budgets(karpv1.Budget{Nodes: "0"}))
		},
		"vacancy": func(w *fake.World, pool *karpv1.NodePool, _ fake.Machine) {
			w.EditPool(pool, func(pool *karpv1.NodePool) {
				metav1.SetMetaDataAnnotation(&pool.ObjectMeta, disruption.AnnotationTerminatedFirst, "unreadable")
			})
		},
		"pool_limit": func(w *fake.World, pool *karpv1.NodePool, _ fake.Machine) {
			w.EditPool(pool, func(pool *karpv1.NodePool) {
				pool.Spec.Replicas, pool.Spec.Limits = new(int64(1)), corev1.ResourceList{karpv1.ResourceNodes: resource.MustParse("1")}
			})
		},
		"nodes_not_ready": func(w *fake.World, pool *karpv1.NodePool, _ fake.Machine) {
			fake.Edit(w, w.Machine(pool).Node, func(node *corev1.Node) {
				node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse}}
				// It is drifted too, and would otherwise be the first to go.
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, karpv1.AnnotationDoNotDisrupt, "true")
			})
		},
	} {
		t.Run(cause, func(t *testing.T) {
			runWorld(t, func(w *fake.World, s *fixture) {
				pool := w.Pool(fake.Budgets(karpv1.Budget{Nodes: "1"}))
				m := w.Machine(pool)
				m.Pod("web")
				arrange(w, pool, m)
				w.EditPool(pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"release": "2"} })
				w.Pass(8 * time.Minute)
				s.want(map[string]float64{"karpenter_scheduler_blocked_nodes reason=drifted cause=" + cause: 1})
				age, _ := s.read("karpenter_scheduler_nodepool_longest_drift_seconds nodepool=" + pool.Name)
				w.Check(age > 7*60 && age < 9*60, "the longest drift has lasted %v seconds", age)
			})
		})
	}
}

func TestDrainIsOnScheduleOnlyWithADeadlineAndNothingElseInItsWay(t *testing.T) {
	for name, c := range map[string]struct {
		grace karpv1.Duration
		pdb   bool
		want  float64
	}{"deadline": {"24h", false, 1}, "no deadline": {"", false, 0}, "a PDB too": {"24h", true, 0}} {
		t.Run(name, func(t *testing.T) {
			runWorld(t, func(w *fake.World, s *fixture) {
				m := w.Machine(w.Pool(fake.GracePeriod(c.grace)))
				m.Pod("job", fake.DoNotDisrupt("true"))
				m.Pod("web")
				if c.pdb {
					w.PDB(0)
				}
				w.Must(w.Env.Karpenter.KarpenterV1().NodeClaims().Delete(w.Context(), m.Claim.Name, metav1.DeleteOptions{}))
				w.Pass(2 * time.Hour)
				s.want(map[string]float64{
					"karpenter_scheduler_nodeclaim_drain_on_schedule name=" + m.Claim.Name:   c.want,
					"karpenter_scheduler_blocked_nodes reason=draining cause=do_not_disrupt": 1,
				})
			})
		})
	}
}
