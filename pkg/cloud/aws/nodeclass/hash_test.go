package nodeclass

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

func newClass(edit func(*awsv1.EC2NodeClassSpec)) *awsv1.EC2NodeClass {
	discovery := map[string]string{"karpenter.sh/discovery": "sandbox"}
	class := &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{
		Role:                       "KarpenterNodeRole-sandbox",
		AMISelectorTerms:           []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}},
		SubnetSelectorTerms:        []awsv1.SubnetSelectorTerm{{Tags: discovery}},
		SecurityGroupSelectorTerms: []awsv1.SecurityGroupSelectorTerm{{Tags: discovery}},
	}}
	if edit != nil {
		edit(&class.Spec)
	}
	return class
}

func everySetting(s *awsv1.EC2NodeClassSpec) {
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
	whole.Spec.CapacityReservationSelectorTerms = []awsv1.CapacityReservationSelectorTerm{{ID: "cr-1"}}
	hash := hashOf(whole, "Y2E=")
	compared := []string{"SubnetSelectorTerms", "SecurityGroupSelectorTerms", "AMISelectorTerms", "CapacityReservationSelectorTerms", "PlacementGroupSelector", "IPPrefixCount", "AMIFamily", "EnclaveOptions"}
	for field := range reflect.TypeFor[awsv1.EC2NodeClassSpec]().Fields() {
		without := whole.DeepCopy()
		reflect.ValueOf(&without.Spec).Elem().FieldByName(field.Name).SetZero()
		if same := hashOf(without, "Y2E=") == hash; same != slices.Contains(compared, field.Name) {
			t.Errorf("without %s, is the hash the same? %t", field.Name, same)
		}
	}

	respelt := whole.DeepCopy()
	slices.Reverse(respelt.Spec.BlockDeviceMappings)
	slices.Reverse(respelt.Spec.NetworkInterfaces)
	respelt.Spec.BlockDeviceMappings[0].EBS.VolumeSize, respelt.Spec.MetadataOptions.HTTPEndpoint = new(resource.MustParse("1024Gi")), "enabled"
	if hashOf(respelt, "Y2EK") != hash {
		t.Error("order, spelling or a stated default changes the hash")
	}
	respelt.Spec.AMIFamily = awsv1.AMIFamilyCustom
	if hashOf(respelt, "Y2E=") == hash || hashOf(whole, "bmV3") == hash {
		t.Error("another family or certificate authority leaves the hash as it is")
	}
}

// A change of these values replaces every node on upgrade, unless HashVersion changes with them.
func TestGoldenHashes(t *testing.T) {
	got := []string{HashVersion, hashOf(newClass(nil), "Y2E="), hashOf(newClass(everySetting), "Y2E=")}
	if want := []string{"karpenter-scheduler/v1", "17cb60c54de8a224", "1a4417a71dbcfedb"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAddedSettingsChangeOnlyTheSecondHash(t *testing.T) {
	plain := newClass(everySetting)
	enclaves, kubelet, stated := plain.DeepCopy(), plain.DeepCopy(), plain.DeepCopy()
	enclaves.Spec.EnclaveOptions, stated.Spec.EnclaveOptions = &awsv1.EnclaveOptions{Enabled: true}, &awsv1.EnclaveOptions{}
	kubelet.Spec.Kubelet.Other = map[string]json.RawMessage{"serializeImagePulls": json.RawMessage("false")}
	var got []string
	for _, class := range []*awsv1.EC2NodeClass{plain, stated, enclaves, kubelet} {
		if got = append(got, addedHashOf(class)); hashOf(class, "Y2E=") != hashOf(plain, "Y2E=") {
			t.Errorf("the first hash changes with %+v", class.Spec)
		}
	}
	// A change of these values replaces every node on upgrade.
	if want := []string{"0e1e7848a57170e7", "0e1e7848a57170e7", "246e2ad039610efa", "48aab2f1d55e7c95"}; !slices.Equal(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
