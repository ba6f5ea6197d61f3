package aws

import (
	"errors"
	"testing"
	"time"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/instance"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

func TestOnlyOurRunningInstancesAreRebooted(t *testing.T) {
	withClass(t, func(w *world) {
		add := func(cluster string) awssim.Instance {
			added, err := w.sim.AddInstance(awssim.Instance{Type: "m5.large", Zone: zoneA, Tags: map[string]string{
				"kubernetes.io/cluster/" + cluster: "owned", awsv1.TagEKSClusterName: cluster, awsv1.TagNodePool: "general", awsv1.TagEC2NodeClass: "default",
			}})
			w.must(err)
			return added
		}
		ours, stopped, foreign := add("sandbox"), add("sandbox"), add("other")
		w.pass(time.Minute)
		w.must(w.sim.Stop(stopped.ID))
		err := w.Reboot(w.process, foreign.ProviderID())
		w.check(errors.Is(err, cloud.ErrInstanceNotFound), "another cluster's instance: %v", err)
		err = w.Reboot(w.process, stopped.ProviderID())
		w.check(errors.Is(err, cloud.ErrRebootRefused), "a stopped instance: %v", err)

		w.must(w.Reboot(w.process, ours.ProviderID()))
		rebooted, _ := w.sim.Instance(ours.ID)
		w.check(rebooted.Reboots == 1 && w.sim.Calls()["ec2:RebootInstances"] == 1, "%d reboots, and the calls %v", rebooted.Reboots, w.sim.Calls())

		w.sim.Deny("ec2:RebootInstances")
		err = w.Reboot(w.process, ours.ProviderID())
		w.check(errors.Is(err, cloud.ErrRebootRefused), "without the permission: %v", err)
	})
}

func TestFaultsThatARebootMayClear(t *testing.T) {
	for reason, want := range map[string]bool{"NvidiaXID48Error": true, "NvidiaXID158Error": true, "NvidiaXID79Error": false, "NvidiaXID480Error": false, "NeuronDMAError": false} {
		var got bool
		for _, policy := range instance.RepairPolicies() {
			got = got || policy.Rebootable != nil && policy.Rebootable.MatchString(reason)
		}
		if got != want {
			t.Errorf("%s is rebooted: %t", reason, got)
		}
	}
}
