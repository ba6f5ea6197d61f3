package aws

import (
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

func (w *world) expectDrift(claim *karpv1.NodeClaim, reason string) {
	w.Helper()
	drift := w.Drift(w.stored(claim))
	w.check(drift.Known && drift.Reason == reason, "drift is %+v, want %q", drift, reason)
}

func TestDrift(t *testing.T) {
	edit := func(change func(*spec)) func(*world) {
		return func(w *world) { w.changeClass(func(c *awsv1.EC2NodeClass) { change(&c.Spec) }) }
	}
	discovery := map[string]string{awssim.DiscoveryTag: "sandbox"}
	for name, test := range map[string]struct {
		change func(*world)
		reason string
	}{
		"restart":    {(*world).start, ""},
		"new subnet": {func(w *world) { _, _ = w.sim.AddSubnet(awssim.Subnet{Zone: zoneA, FreeAddresses: 9, Tags: discovery}) }, ""},
		"same by ID": {func(w *world) {
			edit(func(s *spec) { s.SubnetSelectorTerms[0] = awsv1.SubnetSelectorTerm{ID: w.subnetIn(zoneA)} })(w)
		}, ""},
		"user data":     {edit(func(s *spec) { s.UserData = "#!/bin/sh" }), "NodeClassDrift"},
		"new image":     {func(w *world) { w.sim.ReleaseImages() }, "AMIDrift"},
		"new group":     {func(w *world) { w.sim.AddSecurityGroup(awssim.SecurityGroup{Name: "more", Tags: discovery}) }, "SecurityGroupDrift"},
		"subnet leaves": {func(w *world) { w.sim.RemoveSubnet(w.subnetIn(zoneA)) }, "SubnetDrift"},
		"placement": {func(w *world) {
			id := w.sim.AddPlacementGroup(awssim.PlacementGroup{Name: "apart", Strategy: "spread"})
			edit(func(s *spec) { s.PlacementGroupSelector = &awsv1.PlacementGroupSelector{ID: id} })(w)
		}, "PlacementGroupDrift"},
	} {
		t.Run(name, func(t *testing.T) {
			withClass(t, func(w *world) {
				claim := w.node(ofType("g5.xlarge"), inZone(zoneA), onDemand)
				w.expectDrift(claim, "")
				var told atomic.Bool
				w.OnChange(func(string) { told.Store(true) })
				test.change(w)
				w.pass(time.Minute)
				w.expectDrift(claim, test.reason)
				w.check(told.Load() || test.reason == "", "nobody was told")
			})
		})
	}
}

func TestAFailedOrPartialLookupIsNeverDrift(t *testing.T) {
	fail := func(action string, skip int) func(*world, *karpv1.NodeClaim) {
		return func(w *world, _ *karpv1.NodeClaim) {
			w.sim.Inject(awssim.Fault{Action: action, Skip: skip, Code: "ThrottlingException"})
		}
	}
	for name, spoil := range map[string]func(*world, *karpv1.NodeClaim){
		"subnets": fail("ec2:DescribeSubnets", 0), "groups": fail("ec2:DescribeSecurityGroups", 0), "images": fail("ec2:DescribeImages", 0),
		"later parameters": fail("ssm:GetParameter", 2),
		"a later page": func(w *world, claim *karpv1.NodeClaim) {
			w.sim.SetPageSize(2)
			fail("ec2:DescribeSubnets", 2)(w, claim)
		},
		"denied": func(w *world, _ *karpv1.NodeClaim) { w.sim.Deny("ec2:DescribeSecurityGroups") },
		"invisible image": func(w *world, _ *karpv1.NodeClaim) {
			w.sim.SetParameter("/aws/service/eks/optimized-ami/1.37/amazon-linux-2023/x86_64/nvidia/recommended/image_id", "ami-0123456789abcdef0")
		},
		"no group at all": func(w *world, _ *karpv1.NodeClaim) { w.sim.RemoveSecurityGroup(w.sim.SecurityGroups()[0].ID) },
	} {
		t.Run(name, func(t *testing.T) {
			withClass(t, func(w *world) {
				claim := w.node(ofType("g5.xlarge"), onDemand)
				spoil(w, claim)
				for range 2 {
					w.pass(3 * time.Minute)
					w.check(w.Drift(claim) == cloud.Drift{}, "drift is %+v", w.Drift(claim))
					// A type that left the list would count as drift too.
					w.check(!w.Class("default").Ready || len(w.typeNamed("g5.xlarge").Offerings) == 6, "the type has gone")
					w.start()
				}
			})
		})
	}
}

func TestTakingOverDriftsNothingAndForgetsNothing(t *testing.T) {
	withClass(t, func(w *world) {
		sound, drifted := w.node(ofType("m5.large"), onDemand), w.node(ofType("m5.large"), onDemand)
		w.stop()
		for _, claim := range []*karpv1.NodeClaim{sound, drifted} {
			w.edit(claim, func(c *karpv1.NodeClaim) {
				c.Annotations = map[string]string{awsv1.AnnotationEC2NodeClassHash: "1234567890", awsv1.AnnotationEC2NodeClassHashVersion: "v5"}
				if claim == drifted {
					condition.Set(c, karpv1.ConditionDrifted, metav1.ConditionTrue, "NodeClassDrift", "", time.Now())
				}
			})
		}
		lift := w.limitWrites(0)
		w.start()
		w.check(w.Drift(w.stored(sound)) == cloud.Drift{}, "before the new hash is written: %+v", w.Drift(w.stored(sound)))
		lift()
		w.pass(time.Minute)
		w.expectDrift(sound, "")
		w.expectDrift(drifted, "NodeClassDrift")
		w.changeClass(func(c *awsv1.EC2NodeClass) { c.Spec.DetailedMonitoring = new(true) })
		w.expectDrift(sound, "NodeClassDrift")
	})
}

func TestADeselectedReservationDrifts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.reserve(awssim.Reservation{Available: 1})
		w.ready(selectReservations)
		claim := w.node(ofType("m5.large"))
		w.changeClass(func(c *awsv1.EC2NodeClass) { c.Spec.CapacityReservationSelectorTerms = nil })
		w.pass(3 * time.Minute)
		w.expectDrift(claim, "CapacityReservationDrift")
	})
}

func TestAnEndedReservationRelabelsItsNodes(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.reserve(awssim.Reservation{Available: 1})
		w.ready(selectReservations)
		claim := w.edit(w.node(ofType("m5.large")), func(c *karpv1.NodeClaim) { c.Status.NodeName = "node" })
		w.must(w.kube.Tracker().Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: claim.Labels}, Spec: corev1.NodeSpec{ProviderID: claim.Status.ProviderID}}))
		w.pass(2*time.Minute + 10*time.Second)
		w.must(w.sim.CancelReservation(id))
		for range 24 {
			w.pass(10 * time.Second)
			w.check(w.Drift(w.stored(claim)).Reason == "", "drift is %+v", w.Drift(w.stored(claim)))
		}
		node, err := w.kube.CoreV1().Nodes().Get(w.Context(), "node", metav1.GetOptions{})
		w.must(err)
		for _, labels := range []map[string]string{node.Labels, w.stored(claim).Labels} {
			w.check(labels[karpv1.LabelCapacityType] == "on-demand" && labels[awsv1.LabelCapacityReservationID] == "", "labels: %v", labels)
		}
	})
}
