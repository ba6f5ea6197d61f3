package kube_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

func drift(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"release": "2"} }

func everywhere(*corev1.Node) bool { return true }

func withRecords(text string) func(*karpv1.NodePool) {
	return func(pool *karpv1.NodePool) { pool.Annotations = map[string]string{workload.Annotation: text} }
}

func TestRecordsThatOthersOverwriteAreStoredAgain(t *testing.T) {
	for name, overwrite := range map[string]func(*karpv1.NodePool){
		"removed":       func(pool *karpv1.NodePool) { pool.Annotations = nil },
		"damaged":       withRecords("{"),
		"an older copy": withRecords(`{"shop/ReplicaSet/web":{"ready":1,"since":"1999-12-31T00:00:00Z"}}`),
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				pool := w.Pool(fake.Budgets(karpv1.Budget{Nodes: "1"}))
				web := w.ReplicaSet("web", w.Machines(pool, 4))
				web.Set(fake.ReplicaBehaviour{FailsOn: everywhere})
				w.EditPool(pool, drift)
				w.Within(5*time.Minute, "a replica is lost", func() bool { return web.Ready() == 3 })
				for range 3 {
					w.Pass(5 * time.Minute)
					fake.Edit(w, pool, overwrite)
					w.Pass(time.Minute)
					w.Start()
				}
				w.Pass(5 * time.Minute)
				w.Check(web.FewestReady() == 3, "%d of 4 replicas were left, want 3", web.FewestReady())
			})
		})
	}
}

func TestRecordThatTheLeaderEndsIsGoneForEveryProcess(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		shared := informers.NewSharedInformerFactory(w.Env.Kube, 0)
		standby, err := kube.NewCluster(w.Env.Clients, shared)
		w.Must(err)
		ctx, stop := context.WithCancel(w.Process)
		defer stop()
		standby.Start(ctx)

		pool := w.Pool(withRecords(`{"shop/ReplicaSet/gone":{"ready":4,"since":"2000-01-01T00:00:00Z"}}`))
		w.Within(time.Second, "the record is read", func() bool { return len(standby.Workloads.View().Records) == 1 })
		w.Within(time.Minute, "the record ends", func() bool { return fake.Now(w, pool).Annotations[workload.Annotation] == "" })
		w.Pass(time.Second)
		w.Check(len(w.Env.Workloads.View().Records) == 0, "the leader keeps the record")
		w.Check(len(standby.Workloads.View().Records) == 0, "the standby keeps the record")
	})
}
