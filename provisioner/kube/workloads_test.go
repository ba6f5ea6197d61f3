package kube_test

import (
	"errors"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clienttesting "k8s.io/client-go/testing"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func failEvictions(w *fake.World, err error) {
	w.Intercept(func(action clienttesting.Action) error {
		if action.GetSubresource() == "eviction" {
			return err
		}
		return nil
	})
}

func TestEvictionThatFailedInDoubtMeetsTheBrakeAgain(t *testing.T) {
	for name, only := range map[string]bool{"the node goes": false, "the node stays": true} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				machines := w.Machines(w.Pool(), 2)
				web := w.ReplicaSet("web", machines)
				web.Set(fake.ReplicaBehaviour{Unschedulable: true})
				pods := web.Pods()
				failEvictions(w, apierrors.NewInternalError(errors.New("failed calling webhook")))
				move := disruption.Move{Reason: karpv1.DisruptionReasonUnderutilized, Claims: []*karpv1.NodeClaim{fake.Now(w, machines[0].Claim)}}
				move.Replacement = w.Room.Replacement(machines[0].Claim, 1)
				if only {
					move.Reason, move.Only = workload.ReasonUndersized, pods[:1]
				}
				w.Must(w.Executor.Start(w.Process, move))
				w.Pass(2 * time.Minute)
				w.Check(w.Env.Workloads.View().Source.Evicted(pods[0]), "no eviction is in doubt")
				w.Delete(pods[1])
				w.Pass(2 * time.Minute)
				w.Intercept(nil)
				w.Pass(2 * time.Minute)
				w.Check(web.Ready() == 1, "the last Ready replica has been evicted")
				web.Set(fake.ReplicaBehaviour{})
				w.Within(time.Minute, "the eviction", func() bool { return w.Removal(pods[0]).Evicted })
			})
		})
	}
}

func TestEvictionWhoseReplyWasLostStillCountsAgainstOtherPods(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 2)
		web := w.ReplicaSet("web", []fake.Machine{machines[0], machines[0]})
		w.Lag("pods", 40*time.Second)
		failEvictions(w, fake.ErrReplyLost)
		web.Set(fake.ReplicaBehaviour{Unschedulable: true})
		w.Delete(machines[0].Claim)
		w.Pass(2 * time.Minute)
		w.Check(web.Ready() == 1, "%d replicas are Ready", web.Ready())
	})
}
