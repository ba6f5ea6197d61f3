package aws

import (
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

func (w *world) expectTemplate(instance awssim.Instance, want map[string]string) {
	w.Helper()
	for key, value := range want {
		w.check(instance.Template.Data.Get(key) == value, "%s is %q, want %q", key, instance.Template.Data.Get(key), value)
	}
}

func TestEachFamilyGetsItsImageAndBootstrap(t *testing.T) {
	for _, test := range []struct{ alias, instanceType, image, bootstrap string }{
		{"al2023@latest", "m6g.large", "al2023-arm64-standard", "node.eks.aws"},
		{"al2023@latest", "g5.xlarge", "al2023-x86_64-nvidia", "node.eks.aws"},
		{"al2023@latest", "inf2.xlarge", "al2023-x86_64-neuron", "node.eks.aws"},
		{"al2023@v20250101", "m5.large", "standard-1.32-v20250101", "node.eks.aws"},
		{"al2@latest", "g5.xlarge", "gpu", "/etc/eks/bootstrap.sh"},
		{"bottlerocket@v1.40.0", "g5.xlarge", "nvidia", "[settings.kubernetes]"},
		{"windows2022@latest", "m5.large", "2022", "Start-EKSBootstrap.ps1"},
	} {
		t.Run(test.alias+"/"+test.instanceType, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.ready(func(s *spec) { s.AMISelectorTerms[0].Alias = test.alias })
				instance := w.instanceOf(w.node(ofType(test.instanceType), onDemand))
				w.check(strings.Contains(instance.Image.Name, test.image) && strings.Contains(instance.UserData, test.bootstrap), "image %s, user data:\n%s", instance.Image.Name, instance.UserData)
			}, func(c *awssim.Config) { c.Cluster.Version = "1.32" })
		})
	}
}

func TestTheNewestOwnImageIsSelected(t *testing.T) {
	inWorld(t, func(w *world) {
		now := time.Now()
		w.sim.AddImage(awssim.Image{Name: "node-1", Created: now.Add(-3 * time.Hour)})
		want := w.sim.AddImage(awssim.Image{Name: "node-2", Created: now.Add(-2 * time.Hour)})
		w.sim.AddImage(awssim.Image{Name: "node-3", Created: now.Add(-time.Hour), Deprecated: true})
		w.sim.AddImage(awssim.Image{Name: "node-4", Created: now, Owner: "999999999999"})
		w.ready(func(s *spec) {
			s.AMISelectorTerms[0], s.AMIFamily, s.UserData = awsv1.AMISelectorTerm{Name: "node-*"}, awsv1.AMIFamilyCustom, "mine alone"
			s.Kubelet = &awsv1.KubeletConfiguration{MaxPods: new(int32(8))}
		})
		w.expectCondition(awsv1.ConditionValidationSucceeded, metav1.ConditionTrue, "spec.userData must apply them")
		instance := w.instanceOf(w.node(ofType("m5.large", "m5.xlarge"), onDemand))
		w.check(instance.Image.ID == want && instance.UserData == "mine alone", "image %s, user data %q", instance.Image.Name, instance.UserData)
		w.check(w.typeNamed("m6g.large") == nil, "a type without an image is on offer")
	})
}

func TestAnImageFromAParameter(t *testing.T) {
	inWorld(t, func(w *world) {
		const parameter = "/karpenter/image"
		image := w.sim.AddImage(awssim.Image{Name: "golden"})
		w.sim.SetParameter(parameter, "ami-*")
		w.apply(func(s *spec) {
			s.AMISelectorTerms[0], s.AMIFamily = awsv1.AMISelectorTerm{SSMParameter: parameter}, awsv1.AMIFamilyAL2023
		})
		w.expectCondition(awsv1.ConditionAMIsReady, metav1.ConditionFalse, parameter+" does not hold an image's ID")
		w.sim.SetParameter(parameter, image+"\n")
		w.pass(time.Minute)
		w.check(w.node(ofType("m5.large"), onDemand).Status.ImageID == image, "another image was launched")
	}, func(c *awssim.Config) { c.KarpenterPolicy = false }) // That policy allows only AWS's parameters.
}

func TestSettingsReachTheInstance(t *testing.T) {
	inWorld(t, func(w *world) {
		tags := map[string]string{"team": `a "b", $(c)`, "Name": "worker"}
		w.ready(func(s *spec) {
			s.Tags, s.Context, s.InstanceStorePolicy = tags, "the-context", awsv1.InstanceStorePolicyRAID0
			s.DetailedMonitoring, s.AssociatePublicIPAddress, s.IPPrefixCount = new(true), new(false), new(int32(2))
			s.MetadataOptions = &awsv1.MetadataOptions{HTTPPutResponseHopLimit: new(int64(2))}
			s.ConnectionTracking = &awsv1.ConnectionTracking{UDPTimeout: new(int32(45))}
			s.Kubelet = &awsv1.KubeletConfiguration{MaxPods: new(int32(110)), KubeReserved: map[string]string{"cpu": "500m"}}
			s.BlockDeviceMappings = []awsv1.BlockDeviceMapping{{DeviceName: "/dev/xvda", EBS: &awsv1.BlockDevice{
				VolumeSize: new(resource.MustParse("100G")), VolumeType: "gp3", IOPS: new(int64(4000)), Encrypted: new(true), KMSKeyID: "key"}}}
		})
		claim := w.node(ofType("g5.xlarge"), spot)
		instance := w.instanceOf(claim)
		w.expectTemplate(instance, map[string]string{
			"Monitoring.Enabled": "true", "MetadataOptions.HttpPutResponseHopLimit": "2", "MetadataOptions.HttpTokens": "required",
			"NetworkInterface.1.AssociatePublicIpAddress": "false", "NetworkInterface.1.Ipv4PrefixCount": "2",
			"NetworkInterface.1.ConnectionTrackingSpecification.UdpTimeout": "45",
			"BlockDeviceMapping.1.Ebs.VolumeSize":                           "94", "BlockDeviceMapping.1.Ebs.Iops": "4000", "BlockDeviceMapping.1.Ebs.KmsKeyId": "key",
		})
		for _, want := range []string{"maxPods: 110", "cpu: 500m", "memory: 893Mi", "strategy: RAID0"} {
			w.check(strings.Contains(instance.UserData, want), "the user data lacks %q:\n%s", want, instance.UserData)
		}
		w.check(claim.Status.Allocatable.Cpu().String() == "3500m" && claim.Status.Capacity.StorageEphemeral().String() == "250G", "status: %+v", claim.Status)
		w.check(w.sim.Fleets()[0].Context == "the-context", "fleet: %+v", w.sim.Fleets()[0])

		claim.Status.NodeName = "the-node"
		_, err := w.Tag(w.process, claim)
		w.must(err)
		maps.Copy(tags, map[string]string{"kubernetes.io/cluster/sandbox": "owned", "eks:eks-cluster-name": "sandbox", "karpenter.sh/nodepool": "general", "karpenter.k8s.aws/ec2nodeclass": "default"})
		instance = w.instanceOf(claim)
		for key, want := range tags {
			w.check(instance.Tags[key] == want && instance.VolumeTags[key] == want && instance.InterfaceTags[key] == want, "tag %s is not %q everywhere: %v", key, want, instance.Tags)
		}
		w.check(instance.Tags["karpenter-scheduler/launch"] == w.sim.Fleets()[0].ClientToken, "tags: %v", instance.Tags)
	})
}

func TestReservationsInUserDataAreNotOverridden(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ready(func(s *spec) {
			s.AMISelectorTerms[0].Alias, s.UserData = "bottlerocket@latest", "[settings.kubernetes.kube-reserved]\nmemory = '2Gi'\n"
		})
		data := w.instanceOf(w.node(ofType("m5.large"), onDemand)).UserData
		w.check(strings.Contains(data, "2Gi"), "user data:\n%s", data)
	})
}

func TestAnIPv6Cluster(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ready(nil)
		instance := w.instanceOf(w.node(ofType("m5.large"), onDemand))
		w.expectTemplate(instance, map[string]string{"NetworkInterface.1.PrimaryIpv6": "true", "NetworkInterface.1.Ipv6AddressCount": "1"})
		w.check(strings.Contains(instance.UserData, "fd00:1::/108") && w.offering("m5.large", zoneA, offering.OnDemand).Addresses == nil, "user data:\n%s", instance.UserData)
	}, func(c *awssim.Config) { c.Cluster.ServiceCIDR = "fd00:1::/108" })
}

func TestEFAsAreAttachedOnRequest(t *testing.T) {
	withClass(t, func(w *world) {
		plain := w.node(ofType("p4d.24xlarge"), onDemand)
		_, promised := plain.Status.Allocatable[awsv1.ResourceEFA]
		w.check(!promised && w.instanceOf(plain).Interfaces == 1, "without a request: %v", plain.Status.Allocatable)
		claim := w.newClaim(ofType("p4d.24xlarge"), onDemand)
		claim.Spec.Resources = requests(string(awsv1.ResourceEFA), "1")
		claim = w.launch(w.create(claim))
		efas := claim.Status.Allocatable[awsv1.ResourceEFA]
		w.check(efas.Value() == 4 && w.instanceOf(claim).Interfaces == 4, "with a request: %v", claim.Status.Allocatable)

		w.changeClass(func(c *awsv1.EC2NodeClass) {
			c.Spec.NetworkInterfaces = []awsv1.NetworkInterface{{InterfaceType: awsv1.InterfaceTypeInterface}, {NetworkCardIndex: 1, InterfaceType: awsv1.InterfaceTypeEFAOnly}}
		})
		w.check(w.typeNamed("m5.large") == nil, "a type with one card is on offer")
		w.expectTemplate(w.instanceOf(w.node(ofType("p4d.24xlarge"), onDemand)), map[string]string{"NetworkInterface.2.InterfaceType": "efa-only"})
	})
}

func TestNestedVirtualizationNarrowsTheTypes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ready(func(s *spec) { s.CPUOptions = &awsv1.CPUOptions{NestedVirtualization: "enabled"} })
		w.check(w.typeNamed("m5.large") == nil, "a type that cannot nest is on offer")
		w.expectTemplate(w.instanceOf(w.node(onDemand)), map[string]string{"CpuOptions.NestedVirtualization": "enabled"})
	})
}

func TestDedicatedTenancyOnlyOnRequest(t *testing.T) {
	withClass(t, func(w *world) {
		w.check(len(w.typeNamed("m5.large").Offerings) == 6, "offerings: %+v", w.typeNamed("m5.large").Offerings)
		w.addPool(requires(awsv1.LabelInstanceTenancy, "dedicated"))
		w.check(len(w.typeNamed("m5.large").Offerings) == 9, "offerings: %+v", w.typeNamed("m5.large").Offerings)
		for want, allowed := range map[string][]string{"dedicated": {"dedicated"}, "default": {"dedicated", "default"}} {
			claim := w.node(ofType("m5.large"), onDemand, requires(awsv1.LabelInstanceTenancy, allowed...))
			w.check(w.instanceOf(claim).Tenancy == want && claim.Labels[awsv1.LabelInstanceTenancy] == want, "%v gave %s", allowed, w.instanceOf(claim).Tenancy)
		}
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 1, Code: "Unsupported"})
		w.expectOutcomes(w.launchAll(w.claim(ofType("m5.large"), requires(awsv1.LabelInstanceTenancy, "dedicated"))), map[string]int{"no capacity": 1})
		w.node(ofType("m5.large"), onDemand)
		w.must(w.sim.SellOut(awssim.Pool{InstanceType: "c5.large"}))
		fleets := len(w.sim.Fleets())
		w.expectOutcomes(w.launchAll(w.claim(ofType("c5.large"), onDemand)), map[string]int{"no capacity": 1})
		w.check(len(w.sim.Fleets()) == fleets+1, "dedicated tenancy was tried as a fallback")
	})
}

func TestPartitions(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.sim.AddPlacementGroup(awssim.PlacementGroup{Name: "racks", Strategy: "partition", Partitions: 3})
		w.ready(func(s *spec) { s.PlacementGroupSelector = &awsv1.PlacementGroupSelector{Name: "racks"} })
		pinned := w.node(ofType("m5.large"), onDemand, requires(awsv1.LabelPlacementGroupPartition, "2"))
		w.check(w.instanceOf(pinned).Partition == 2 && pinned.Labels[awsv1.LabelPlacementGroupID] == id, "labels: %v", pinned.Labels)
		used := sets.New[string]()
		for _, a := range w.launchAll(w.batch(20, ofType("m5.large"), onDemand)...) {
			w.must(a.err)
			used.Insert(a.Labels[awsv1.LabelPlacementGroupPartition])
		}
		w.check(used.Equal(sets.New("1", "2", "3")), "partitions: %v", used)
	})
}

func TestAClusterPlacementGroupKeepsToOneZone(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.sim.AddPlacementGroup(awssim.PlacementGroup{Name: "close", Strategy: "cluster"})
		w.ready(func(s *spec) { s.PlacementGroupSelector = &awsv1.PlacementGroupSelector{ID: id} })
		w.check(w.typeNamed("t3.large") == nil, "a type that cannot join the group is on offer")
		w.node(ofType("m5.large"), inZone(zoneB, zoneA), onDemand)
		w.pass(time.Second)
		second := w.node(ofType("m5.large"), inZone(zoneA, zoneB), onDemand)
		w.check(second.Labels[corev1.LabelTopologyZone] == zoneB && len(w.sim.Fleets()) == 2, "labels %v after %d fleets", second.Labels, len(w.sim.Fleets()))
	})
}

func TestUnknownBottlerocketSettingsAreLeftOutAndReported(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ready(func(s *spec) {
			s.AMISelectorTerms[0].Alias = "bottlerocket@latest"
			s.UserData = "[settings.kubernetes]\nmaxPods = 5\nimage-maximum-gc-age = '24h'\n[settings.later]\nkept = true"
		})
		data := w.instanceOf(w.node(ofType("m5.large"), onDemand)).UserData
		w.check(!strings.Contains(data, "maxPods") && strings.Contains(data, "image-maximum-gc-age") && strings.Contains(data, "kept"), "the user data is:\n%s", data)
		w.expectCondition(awsv1.ConditionFieldsHonored, metav1.ConditionFalse, "spec.userData: settings.kubernetes.maxPods is not")
	})
}
