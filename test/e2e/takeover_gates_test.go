package e2e

import (
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

func TestTakeoverIsRefusedWhileAGateIsOff(t *testing.T) {
	env := harness.Serial(t)
	env.Pool()
	k := inPlaceOfProduct(env)
	k.launch("steady", "m6i.large")
	static := env.Name + "-static"
	env.CreatePool(harness.Suffix("static"), func(pool *karpv1.NodePool) { pool.Spec.Replicas = new(int64(0)) })
	k.hold("")
	lease, calls := k.read(k.leasePath()), env.AWS.Calls()

	env.RestartProduct(sandbox.ProductOptions{Flags: []string{"--take-over", "--feature-gates=StaticCapacity=false"}})
	env.Await("the state to name the gate", func() bool {
		return env.Metric("karpenter_scheduler_provisioner_state", `state="awaiting_lease"`, `gate="StaticCapacity"`) == 1
	})
	env.Deploy("web", 1, harness.CPU("1"))
	env.AwaitRunning("web", 1)
	env.Holds("the lease stays free, and AWS is not called", twoLooks, func() bool {
		return k.read(k.leasePath()) == lease && maps.Equal(calls, env.AWS.Calls())
	})
	if !logged(env, "refusing to take over", "--feature-gates=StaticCapacity=true", static) {
		t.Error("the log does not name the gate and the pool that needs it")
	}

	env.Must(env.Karpenter.KarpenterV1().NodePools().Delete(env.Ctx, static, metav1.DeleteOptions{}))
	awaitState(env, takeover.Active)
}
