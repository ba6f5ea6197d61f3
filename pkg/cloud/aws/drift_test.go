package aws

import (
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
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

func everySetting(s *spec) {
	s.Tags, s.UserData, s.Context, s.InstanceStorePolicy = map[string]string{"team": "a"}, "#!/bin/sh", "c", awsv1.InstanceStorePolicyRAID0
	s.AssociatePublicIPAddress, s.DetailedMonitoring, s.InstanceProfile = new(false), new(true), "profile"
	s.MetadataOptions = &awsv1.MetadataOptions{HTTPTokens: "optional"}
	s.ConnectionTracking = &awsv1.ConnectionTracking{TCPEstablishedTimeout: new(int32(60)), UDPStreamTimeout: new(int32(61)), UDPTimeout: new(int32(30))}
	s.CPUOptions = &awsv1.CPUOptions{NestedVirtualization: "enabled"}
	s.NetworkInterfaces = []awsv1.NetworkInterface{{InterfaceType: "interface"}, {NetworkCardIndex: 1, InterfaceType: "efa-only"}}
	s.BlockDeviceMappings = []awsv1.BlockDeviceMapping{{DeviceName: "/dev/xvdb"}, {DeviceName: "/dev/xvda", RootVolume: true, EBS: &awsv1.BlockDevice{
		VolumeSize: new(resource.MustParse("1Ti")), SnapshotID: "snap-1", VolumeType: "gp3", IOPS: new(int64(3000)), Throughput: new(int64(125)),
		Encrypted: new(true), KMSKeyID: "key", DeleteOnTermination: new(true), VolumeInitializationRate: new(int32(100)),
	}}}
	some := map[string]string{"memory": "1Gi"}
	s.Kubelet = &awsv1.KubeletConfiguration{
		ClusterDNS: []string{"10.0.0.10"}, MaxPods: new(int32(20)), PodsPerCore: new(int32(2)), SystemReserved: some, KubeReserved: some,
		EvictionHard: some, EvictionSoft: some, EvictionSoftGracePeriod: some, EvictionMaxPodGracePeriod: new(int32(3)),
		ImageGCHighThresholdPercent: new(int32(80)), ImageGCLowThresholdPercent: new(int32(50)), CPUCFSQuota: new(false),
	}
}

func TestWhatTheHashCovers(t *testing.T) {
	whole := newClass(everySetting)
	whole.Spec.IPPrefixCount, whole.Spec.PlacementGroupSelector = new(int32(1)), &awsv1.PlacementGroupSelector{Name: "g"}
	whole.Spec.AMIFamily = awsv1.AMIFamilyAL2023
	selectReservations(&whole.Spec)
	hash := classHash(whole, "Y2E=")
	compared := []string{"SubnetSelectorTerms", "SecurityGroupSelectorTerms", "AMISelectorTerms", "CapacityReservationSelectorTerms", "PlacementGroupSelector", "IPPrefixCount", "AMIFamily"}
	for field := range reflect.TypeFor[spec]().Fields() {
		without := whole.DeepCopy()
		reflect.ValueOf(&without.Spec).Elem().FieldByName(field.Name).SetZero()
		if same := classHash(without, "Y2E=") == hash; same != slices.Contains(compared, field.Name) {
			t.Errorf("without %s, is the hash the same? %t", field.Name, same)
		}
	}

	respelt := whole.DeepCopy()
	slices.Reverse(respelt.Spec.BlockDeviceMappings)
	slices.Reverse(respelt.Spec.NetworkInterfaces)
	respelt.Spec.BlockDeviceMappings[0].EBS.VolumeSize, respelt.Spec.MetadataOptions.HTTPEndpoint = new(resource.MustParse("1024Gi")), "enabled"
	if classHash(respelt, "Y2EK") != hash {
		t.Error("order, spelling or a stated default changes the hash")
	}
	respelt.Spec.AMIFamily = awsv1.AMIFamilyCustom
	if classHash(respelt, "Y2E=") == hash || classHash(whole, "bmV3") == hash {
		t.Error("another family or certificate authority leaves the hash as it is")
	}
}
