package e2e

import (
	"bytes"
	"slices"
	"testing"
	"time"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// The field case no-leaks. The process dies in the middle of a move, with its replacement launched
// and not yet recorded. Collection and status checks run at the start, so one restart shows them too.
func TestSuccessorRollsBackCollectsAndLeaksNothing(t *testing.T) {
	env := harness.Serial(t)
	env.Pool(harness.Types("m6i.large"))
	env.Pool(harness.Suffix("sick"), harness.Taint("sick"))
	env.Deploy("web", 1, harness.CPU("1500m"))
	env.Deploy("job", 1, harness.Tolerate("sick"), harness.Select(karpv1.LabelNodePool, env.Name+"-sick"))
	moving, sick := env.ClaimOf(env.AwaitRunning("web", 1)[0].Spec.NodeName), env.ClaimOf(env.AwaitRunning("job", 1)[0].Spec.NodeName)
	pod := env.Running("web")[0]

	t.Cleanup(env.AWS.ClearFaults)
	env.AWS.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 1, Delay: time.Minute})
	env.EditPool(env.Name, newRelease)
	env.Await("the replacement's launch", func() bool { return len(env.Launches()) == 3 && closed(env, moving) })
	env.StopProduct()
	env.EditPool(env.Name, func(pool *karpv1.NodePool) { delete(pool.Spec.Template.Labels, "release") })
	env.Must(env.AWS.FailStatusCheck(instanceOf(sick), awssim.SystemCheck, time.Now().Add(-3*time.Minute)))
	stray := func(cluster string) string {
		instance, err := env.AWS.AddInstance(awssim.Instance{Type: "m6i.large", Zone: "us-east-1a", LaunchTime: time.Now().Add(-time.Hour), Tags: map[string]string{
			awsv1.TagClusterPrefix + cluster: awsv1.TagClusterOwned, awsv1.TagEKSClusterName: cluster, awsv1.TagNodePool: "gone", awsv1.TagEC2NodeClass: "gone",
		}})
		env.Must(err)
		t.Cleanup(func() { env.Must(env.AWS.Terminate(instance.ID)) })
		return instance.ID
	}
	ours, theirs, unrecorded := stray(sandbox.ClusterName), stray("another"), env.Launches()[2].ID
	lives := func(id string) bool {
		return slices.ContainsFunc(env.AWS.LiveInstances(), func(instance awssim.Instance) bool { return instance.ID == id })
	}

	env.RestartProduct(sandbox.ProductOptions{Flags: []string{"--feature-gates=NodeRepair=true"}})
	env.Await("the move to be rolled back", func() bool { return !closed(env, moving) && !lives(unrecorded) && len(env.Leaks()) == 0 })
	env.Await("the instance without a claim to be terminated", func() bool { return !lives(ours) })
	awaitRemoved(env, sick)
	if running := env.Running("web"); len(running) != 1 || running[0].UID != pod.UID || !lives(theirs) {
		t.Errorf("the pod was moved, or another cluster's instance terminated (it lives: %t)", lives(theirs))
	}
	// No node can be unhealthy for long enough here, but this shows that the gate turns the search on.
	env.Await("the search for unhealthy nodes", func() bool {
		page, err := env.Product().Metrics(env.Ctx)
		return err == nil && bytes.Contains(page, []byte(`karpenter_voluntary_disruption_eligible_nodes{reason="unhealthy"}`))
	})
}
