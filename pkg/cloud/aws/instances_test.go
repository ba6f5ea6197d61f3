package aws

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/launch"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

func TestAnInstanceFromLaunchToTermination(t *testing.T) {
	withClass(t, func(w *world) {
		claim := w.node(ofType("m5.large"), inZone(zoneB, zoneA), onDemand)
		instance := w.instanceOf(claim)
		w.check(claim.Status.ProviderID == "aws:///us-east-1b/"+instance.ID, "provider ID %s", claim.Status.ProviderID)
		for key, want := range map[string]string{
			corev1.LabelInstanceTypeStable: "m5.large", corev1.LabelTopologyZone: zoneB, corev1.LabelTopologyRegion: "us-east-1",
			awsv1.LabelZoneID: instance.ZoneID, karpv1.LabelCapacityType: "on-demand", awsv1.LabelInstanceTenancy: "default",
			awsv1.LabelEC2NodeClass: "default", corev1.LabelArchStable: "amd64", awsv1.LabelInstanceCPU: "2",
		} {
			w.check(claim.Labels[key] == want, "label %s is %q, want %q", key, claim.Labels[key], want)
		}
		room := claim.Status.Allocatable
		w.check(room.Cpu().String() == "1930m" && room.Memory().String() == "6903Mi" && room.Pods().Value() == 29, "allocatable %v", room)
		w.check(claim.Status.ImageID == instance.Image.ID, "image %s, want %s", claim.Status.ImageID, instance.Image.ID)
		for _, want := range []string{"karpenter.sh/nodepool=general", "karpenter.sh/unregistered", "maxPods: 29"} {
			w.check(strings.Contains(instance.UserData, want), "the user data lacks %q:\n%s", want, instance.UserData)
		}

		w.pass(2 * time.Second)
		found, err := w.Find(w.process, claim)
		w.check(err == nil && found.State == cloud.InstanceRunning, "found %+v, %v", found, err)
		listed, err := w.List(w.process)
		w.check(err == nil && len(listed) == 1 && listed[0] == found, "listed %+v, %v", listed, err)

		claim.Status.NodeName = "the-node"
		annotations, err := w.Tag(w.process, claim)
		w.must(err)
		tags := w.instanceOf(claim).Tags
		w.check(tags["Name"] == "the-node" && tags[awsv1.TagNodeClaim] == claim.Name, "tags %v", tags)
		w.check(len(annotations[launch.Annotation]) < 60, "the record stays whole: %s", annotations[launch.Annotation])
		claim.Annotations = annotations
		annotations, err = w.Tag(w.process, claim)
		w.check(err == nil && len(annotations) == 0 && w.sim.Calls()["ec2:CreateTags"] == 1, "tagged again: %v, %v", annotations, err)

		w.must(w.Terminate(w.process, claim.Status.ProviderID))
		w.must(w.Terminate(w.process, claim.Status.ProviderID))
		w.check(w.sim.Calls()["ec2:TerminateInstances"] == 1, "calls: %v", w.sim.Calls())
		w.pass(11 * time.Second)
		err = w.Terminate(w.process, claim.Status.ProviderID)
		w.check(errors.Is(err, cloud.ErrInstanceNotFound), "after the shutdown: %v", err)
		listed, err = w.List(w.process)
		w.check(err == nil && len(listed) == 0, "listed %+v, %v", listed, err)
	})
}

func TestOtherInstancesAreNeitherListedNorTerminated(t *testing.T) {
	withClass(t, func(w *world) {
		for _, tags := range []map[string]string{
			{awsv1.TagEKSClusterName: "other", awsv1.TagNodePool: "general", awsv1.TagEC2NodeClass: "default"},
			{},
		} {
			foreign, err := w.sim.AddInstance(awssim.Instance{Type: "m5.large", Zone: zoneA, Tags: tags})
			w.must(err)
			err = w.Terminate(w.process, "aws:///"+zoneA+"/"+foreign.ID)
			w.check(errors.Is(err, cloud.ErrInstanceNotFound), "terminating an instance tagged %v: %v", tags, err)
		}
		for _, providerID := range []string{"aws:///us-east-1a/i-*", "kind://docker/node", ""} {
			err := w.Terminate(w.process, providerID)
			w.check(errors.Is(err, cloud.ErrInstanceNotFound), "terminating %q: %v", providerID, err)
		}
		_, err := w.sim.AddInstance(awssim.Instance{Type: "m5.large", Zone: zoneA, Tags: map[string]string{awsv1.TagEKSClusterName: "sandbox", awsv1.TagNodePool: "auto-mode"}})
		w.must(err)
		listed, err := w.List(w.process)
		w.check(err == nil && len(listed) == 0 && w.sim.Calls()["ec2:TerminateInstances"] == 0, "listed %+v, %v, calls %v", listed, err, w.sim.Calls())
	})
}

// A claim can name another cluster's instance, as when it is restored from that cluster's backup.
func TestAClaimDoesNotMakeAnInstanceOurs(t *testing.T) {
	withClass(t, func(w *world) {
		foreign, err := w.sim.AddInstance(awssim.Instance{Type: "m5.large", Zone: zoneA, Tags: map[string]string{awsv1.TagEKSClusterName: "other"}})
		w.must(err)
		claim := w.edit(w.claim(), func(claim *karpv1.NodeClaim) { claim.Status.ProviderID = "aws:///" + zoneA + "/" + foreign.ID })
		w.pass(10 * time.Minute)
		_, err = w.Find(w.process, claim)
		w.check(errors.Is(err, cloud.ErrInstanceNotFound), "finding: %v", err)

		w.sim.Inject(awssim.Fault{Action: "ec2:DescribeInstances", Code: "InternalError"})
		err = w.Terminate(w.process, claim.Status.ProviderID)
		w.check(w.sim.Calls()["ec2:TerminateInstances"] == 0, "a failing lookup let another cluster's instance be terminated: %v", w.sim.Calls())
		w.check(err != nil && !errors.Is(err, cloud.ErrInstanceNotFound), "terminating: %v", err)
		w.expectEvent("InstanceNotOwned: Instance " + foreign.ID)
	})
}

func TestAnErrorIsNeverAnEmptyList(t *testing.T) {
	withClass(t, func(w *world) {
		claims := w.batch(7, ofType("m5.large"), onDemand)
		claim := w.record(claims[0], w.launchAll(claims...)[0])
		w.pass(10 * time.Minute)
		w.sim.SetPageSize(2)
		listed, err := w.List(w.process)
		w.check(err == nil && len(listed) == 7, "over short pages: %d instances, %v", len(listed), err)

		w.sim.Inject(awssim.Fault{Action: "ec2:DescribeInstances", Skip: 2, Code: "InternalError"})
		listed, err = w.List(w.process)
		w.check(err != nil && listed == nil, "with a failing page: %d instances, %v", len(listed), err)
		_, err = w.Find(w.process, claim)
		w.check(err != nil && !errors.Is(err, cloud.ErrInstanceNotFound), "finding: %v", err)
		w.must(w.Terminate(w.process, claim.Status.ProviderID))
		w.check(w.instanceOf(claim).State == awssim.ShuttingDown, "a failing lookup stopped a termination")
	})
}

func TestOneProtectedInstanceHoldsUpNoOther(t *testing.T) {
	withClass(t, func(w *world) {
		answers := w.launchAll(w.batch(450, ofType("m5.large"), onDemand)...)
		protected := answers[123].ProviderID
		w.must(w.sim.Protect(cloud.InstanceID(protected), true))
		errs := make([]error, len(answers))
		var running sync.WaitGroup
		for i, a := range answers {
			running.Go(func() { errs[i] = w.Terminate(w.process, a.ProviderID) })
		}
		running.Wait()
		for i, err := range errs {
			w.check((err != nil) == (answers[i].ProviderID == protected) && !errors.Is(err, cloud.ErrInstanceNotFound), "instance %d: %v", i, err)
		}
		w.pass(time.Minute)
		w.expectInstances(1)
		w.check(w.sim.Calls()["ec2:TerminateInstances"] <= 20, "calls: %v", w.sim.Calls())
	})
}

func TestAVanishedInstanceIsNotFound(t *testing.T) {
	withClass(t, func(w *world) {
		claim := w.node(ofType("m5.large"), onDemand)
		w.must(w.sim.Terminate(w.instanceOf(claim).ID))
		w.stop()
		w.pass(2 * time.Hour)
		w.start()
		_, err := w.Find(w.process, claim)
		w.check(errors.Is(err, cloud.ErrInstanceNotFound), "%v", err)
	})
}
