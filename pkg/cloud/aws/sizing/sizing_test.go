package sizing_test

import (
	"maps"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// class parses a spec, whose family is AL2023 unless it says otherwise.
func class(t *testing.T, spec string) *awsv1.EC2NodeClass {
	t.Helper()
	c := &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{AMIFamily: awsv1.AMIFamilyAL2023}}
	c.Name = "default"
	if err := yaml.UnmarshalStrict([]byte(spec), &c.Spec); err != nil {
		t.Fatal(err)
	}
	return c
}

func machine(t *testing.T, name string) sizing.Machine {
	t.Helper()
	for _, m := range builtin.Machines() {
		if m.Name == name {
			return m
		}
	}
	t.Fatalf("no built-in machine %s", name)
	return sizing.Machine{}
}

// expect checks "name=quantity" pairs. A resource that is absent reads as zero.
func expect(t *testing.T, got corev1.ResourceList, want string) {
	t.Helper()
	for pair := range strings.FieldsSeq(want) {
		name, quantity, _ := strings.Cut(pair, "=")
		if have := got[corev1.ResourceName(name)]; !have.Equal(resource.MustParse(quantity)) {
			t.Errorf("%s is %s, want %s", name, &have, quantity)
		}
	}
}

func TestAllocatable(t *testing.T) {
	for _, tc := range []struct {
		name, machine, spec string
		options             *sizing.Options
		want                string
	}{
		{name: "defaults", machine: "m5.large", want: "pods=29 cpu=1930m memory=6903Mi ephemeral-storage=17Gi vpc.amazonaws.com/pod-eni=9"},
		{name: "Graviton loses 64 MiB first", machine: "c6g.medium", want: "pods=8 cpu=940m memory=1392Mi"},
		{name: "many cores", machine: "m6i.32xlarge", want: "pods=737 cpu=127610m"},
		{name: "GPUs and EFA", machine: "p4d.24xlarge", want: "nvidia.com/gpu=8 vpc.amazonaws.com/efa=4"},
		{name: "Neuron", machine: "inf2.24xlarge", want: "aws.amazon.com/neuron=6 aws.amazon.com/neuroncore=12 nvidia.com/gpu=0"},
		{name: "never negative", machine: "t4g.nano", spec: "kubelet: {systemReserved: {memory: 1Gi}}", want: "memory=0"},

		{name: "AL2023 reserves for its interfaces", machine: "m5.large", spec: "kubelet: {maxPods: 110}", want: "pods=110 memory=6903Mi"},
		{name: "Bottlerocket reserves for its limit", machine: "m5.large", spec: "{amiFamily: Bottlerocket, kubelet: {maxPods: 110}}", want: "pods=110 memory=6012Mi"},
		{name: "pods per core caps", machine: "m5.large", spec: "kubelet: {maxPods: 110, podsPerCore: 4}", want: "pods=8"},
		{name: "pods per core never raises", machine: "m5.large", spec: "kubelet: {podsPerCore: 100}", want: "pods=29"},
		{name: "zero pods per core is off", machine: "m5.large", spec: "kubelet: {podsPerCore: 0}", want: "pods=29"},
		{name: "Bottlerocket has no pods per core", machine: "m5.large", spec: "{amiFamily: Bottlerocket, kubelet: {podsPerCore: 4}}", want: "pods=29"},
		{name: "Windows", machine: "m5.large", spec: "amiFamily: Windows2022", want: "pods=110 ephemeral-storage=44Gi vpc.amazonaws.com/PrivateIPv4Address=9"},
		{name: "reserved ENI", machine: "m5.large", options: &sizing.Options{MemoryOverhead: 0.075, ReservedENIs: 1}, want: "pods=20 memory=6903Mi"},
		{name: "every ENI reserved", machine: "m5.large", options: &sizing.Options{ReservedENIs: 5}, want: "pods=0"},
		{name: "no overhead", machine: "m5.large", options: &sizing.Options{}, want: "memory=7518Mi"},

		{name: "one reservation replaced", machine: "m5.large", spec: "kubelet: {kubeReserved: {cpu: 500m, pid: '1000'}}", want: "cpu=1500m memory=6903Mi pid=0"},
		{name: "system reservations add", machine: "m5.large", spec: "kubelet: {systemReserved: {cpu: 100m, memory: 3Mi, ephemeral-storage: 1Gi}}", want: "cpu=1830m memory=6900Mi ephemeral-storage=16Gi"},
		{name: "hard eviction", machine: "m5.large", spec: "kubelet: {evictionHard: {memory.available: 500Mi, nodefs.available: 25%}}", want: "memory=6503Mi ephemeral-storage=14Gi"},
		{name: "eviction turned off", machine: "m5.large", spec: "kubelet: {evictionHard: {memory.available: 100%}}", want: "memory=7003Mi ephemeral-storage=17Gi"},
		{name: "soft eviction is free", machine: "m5.large", spec: "kubelet: {evictionSoft: {memory.available: 1Gi}}", want: "memory=6903Mi"},

		{name: "larger root", machine: "m5.large", spec: "blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 100Gi}}]", want: "ephemeral-storage=89Gi"},
		{name: "decimal size rounds up", machine: "m5.large", spec: "blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 107G}}]", want: "ephemeral-storage=89Gi"},
		{name: "other volume", machine: "m5.large", spec: "blockDeviceMappings: [{deviceName: /dev/xvdb, ebs: {volumeSize: 100Gi}}]", want: "ephemeral-storage=17Gi"},
		{name: "flagged volume", machine: "m5.large", spec: "blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 30Gi}}, {deviceName: /dev/xvdb, rootVolume: true, ebs: {volumeSize: 100Gi}}]", want: "ephemeral-storage=89Gi"},
		{name: "snapshot without a size", machine: "m5.large", spec: "blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {snapshotID: snap-1}}]", want: "ephemeral-storage=17Gi"},
		{name: "Bottlerocket's data volume", machine: "m5.large", spec: "{amiFamily: Bottlerocket, blockDeviceMappings: [{deviceName: /dev/xvdb, ebs: {volumeSize: 100Gi}}, {deviceName: /dev/xvda, ebs: {volumeSize: 4Gi}}]}", want: "ephemeral-storage=89Gi"},
		{name: "custom image", machine: "m5.large", spec: "{amiFamily: Custom, blockDeviceMappings: [{deviceName: /dev/sda1, ebs: {volumeSize: 100Gi}}]}", want: "ephemeral-storage=89Gi"},
		{name: "RAID0", machine: "g4dn.xlarge", spec: "instanceStorePolicy: RAID0", want: "ephemeral-storage=111426258176"},
		{name: "RAID0 without disks", machine: "m5.large", spec: "instanceStorePolicy: RAID0", want: "ephemeral-storage=17Gi"},
		{name: "disks without RAID0", machine: "g4dn.xlarge", want: "ephemeral-storage=17Gi"},
		{
			name: "EFA-only interfaces", machine: "p4d.24xlarge", want: "vpc.amazonaws.com/efa=2 pods=688",
			spec: `networkInterfaces: [{interfaceType: interface}, {deviceIndex: 1, interfaceType: efa-only}, {networkCardIndex: 1, interfaceType: efa-only}]`,
		},
		{name: "interfaces without EFA", machine: "p4d.24xlarge", spec: "networkInterfaces: [{interfaceType: interface}]", want: "vpc.amazonaws.com/efa=0"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			options := sizing.DefaultOptions
			if tc.options != nil {
				options = *tc.options
			}
			sizer, err := sizing.New(class(t, tc.spec), options)
			if err != nil {
				t.Fatal(err)
			}
			expect(t, sizer.InstanceType(machine(t, tc.machine)).Allocatable, tc.want)
		})
	}
}

func TestObservedMemoryReplacesTheEstimate(t *testing.T) {
	m := machine(t, "c6g.medium")
	m.UsableMemory = 1783 << 20
	sized := sizing.Default().InstanceType(m)
	expect(t, sized.Capacity, "memory=1783Mi")
	expect(t, sized.Allocatable, "memory=1340Mi")
}

func TestKubeletIsToldWhatWasAssumed(t *testing.T) {
	sizer, err := sizing.New(class(t, "kubelet: {podsPerCore: 10, kubeReserved: {pid: '1000'}, systemReserved: {cpu: '1'}}"), sizing.DefaultOptions)
	if err != nil {
		t.Fatal(err)
	}
	kubelet := sizer.Kubelet(machine(t, "m5.large"))
	if kubelet.MaxPods != 20 {
		t.Errorf("the pod limit is %d, want 20", kubelet.MaxPods)
	}
	expect(t, kubelet.KubeReserved, "cpu=70m memory=574Mi ephemeral-storage=1Gi pid=1000")
	expect(t, kubelet.SystemReserved, "cpu=1")
}

func TestVolumeLimits(t *testing.T) {
	for _, tc := range []struct {
		machine, spec string
		want          int32
	}{
		{"m5.large", "", 25},
		{"m5.large", "amiFamily: Bottlerocket", 24},
		{"m5.large", "blockDeviceMappings: [{deviceName: /dev/xvda}, {deviceName: /dev/xvdf}]", 24},
		{"m5.large", "networkInterfaces: [{interfaceType: interface}, {deviceIndex: 1, interfaceType: interface}]", 24},
		{"m7i.large", "networkInterfaces: [{interfaceType: interface}, {deviceIndex: 1, interfaceType: interface}]", 31},
		{"m7i.48xlarge", "amiFamily: Custom", 127},
	} {
		sizer, err := sizing.New(class(t, tc.spec), sizing.DefaultOptions)
		if err != nil {
			t.Fatal(err)
		}
		if got := sizer.InstanceType(machine(t, tc.machine)).VolumeLimits[sizing.EBSDriver]; got != tc.want {
			t.Errorf("%s with %q attaches %d volumes, want %d", tc.machine, tc.spec, got, tc.want)
		}
	}
}

func TestLabels(t *testing.T) {
	got := sizing.Default().InstanceType(sizing.Machine{
		Name: "g4ad.xlarge", Architecture: "amd64", VCPUs: 4, MemoryMiB: 16384, CPUManufacturer: "AMD", ClockMHz: 3000,
		Hypervisor: "nitro", LocalNVMeGB: 150, EBSBandwidthMbps: 3170, NetworkBandwidthMbps: 2000, EncryptionInTransit: true,
		GPU: sizing.Device{Name: "Radeon Pro V520", Manufacturer: "AMD", Count: 1, MemoryMiB: 8192},
	})
	want := map[string]string{"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "node.kubernetes.io/instance-type": "g4ad.xlarge"}
	for pair := range strings.FieldsSeq(`category=g family=g4ad generation=4 size=xlarge capability-flex=false cpu=4 cpu-manufacturer=amd
		cpu-sustained-clock-speed-mhz=3000 memory=16384 hypervisor=nitro local-nvme=150 ebs-bandwidth=3170 network-bandwidth=2000
		encryption-in-transit-supported=true gpu-name=radeon-pro-v520 gpu-manufacturer=amd gpu-count=1 gpu-memory=8192`) {
		key, value, _ := strings.Cut(pair, "=")
		want["karpenter.k8s.aws/instance-"+key] = value
	}
	if diff := cmp.Diff(want, got.Labels); diff != "" {
		t.Error(diff)
	}
	expect(t, got.Capacity, "amd.com/gpu=1")
}

func TestLabelsFromAwkwardNames(t *testing.T) {
	for name, want := range map[string]string{
		"c7i-flex.large":     "c 7 c7i-flex large true",
		"u-6tb1.56xlarge":    "u 1 u-6tb1 56xlarge false",
		"u7i-12tb.224xlarge": "u 7 u7i-12tb 224xlarge false",
		"inf2.xlarge":        "inf 2 inf2 xlarge false",
		"m10g.metal-48xl":    "m 10 m10g metal-48xl false",
		"odd":                "  odd  false",
	} {
		labels := sizing.Machine{Name: name}.Labels()
		got := strings.Join([]string{
			labels[awsv1.LabelInstanceCategory], labels[awsv1.LabelInstanceGeneration], labels[awsv1.LabelInstanceFamily],
			labels[awsv1.LabelInstanceSize], labels[awsv1.LabelInstanceCapabilityFlex],
		}, " ")
		if got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for spec, want := range map[string]string{
		"amiFamily: Ubuntu":                                  `spec.amiFamily: "Ubuntu"`,
		"kubelet: {kubeReserved: {cpu: lots}}":               `spec.kubelet.kubeReserved[cpu]: "lots"`,
		"kubelet: {systemReserved: {memory: -1Gi}}":          `spec.kubelet.systemReserved[memory]: "-1Gi"`,
		"kubelet: {systemReserved: {memory: '1e999999999'}}": `spec.kubelet.systemReserved[memory]: "1e999999999"`,
		"kubelet: {evictionHard: {memory.available: 7Ei}}":   `spec.kubelet.evictionHard[memory.available]: "7Ei"`,
		"kubelet: {evictionHard: {memory.available: 101%}}":  `spec.kubelet.evictionHard[memory.available]: "101%"`,
		"kubelet: {evictionHard: {imagefs.available: NaN%}}": `spec.kubelet.evictionHard[imagefs.available]: "NaN%"`,
	} {
		_, err := sizing.ForNodeClass(builtin.Catalog(), class(t, spec))
		if want = "EC2NodeClass default: " + want; err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", spec, err, want)
		}
	}
	for _, options := range []sizing.Options{{MemoryOverhead: 7.5}, {MemoryOverhead: -0.1}, {MemoryOverhead: math.NaN()}, {ReservedENIs: -1}} {
		if _, err := sizing.New(class(t, ""), options); err == nil {
			t.Errorf("%+v was accepted", options)
		}
	}
}

// handWritten follows none of the formulas.
func handWritten() *offering.Catalog {
	figures := corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("10Gi"), "pods": resource.MustParse("50"), "example.com/fpga": resource.MustParse("1")}
	return &offering.Catalog{InstanceTypes: []offering.InstanceType{{
		Name: "box", Labels: map[string]string{"rack": "1"}, Capacity: figures, Allocatable: maps.Clone(figures),
		Offerings: []offering.Offering{{Zone: "a", CapacityType: offering.OnDemand, Price: 1}},
	}}}
}

func TestForNodeClassChangesOnlyWhatTheClassAffects(t *testing.T) {
	catalog := handWritten()
	for _, spec := range []string{"", "amiFamily: Bottlerocket", "{role: nodes, kubelet: {cpuCFSQuota: false}, instanceStorePolicy: RAID0}"} {
		got, err := sizing.ForNodeClass(catalog, class(t, spec))
		if diff := cmp.Diff(handWritten().InstanceTypes, got); err != nil || diff != "" {
			t.Errorf("%q: %v %s", spec, err, diff)
		}
	}
	got, err := sizing.ForNodeClass(catalog, class(t, "kubelet: {maxPods: 10, kubeReserved: {cpu: '1'}}"))
	if err != nil {
		t.Fatal(err)
	}
	expect(t, got[0].Allocatable, "pods=10 cpu=3 memory=10Gi example.com/fpga=1")
	if diff := cmp.Diff(handWritten(), catalog); diff != "" {
		t.Errorf("the catalogue was modified: %s", diff)
	}
}

func TestForNodeClassAgreesWithSizingTheHardware(t *testing.T) {
	for _, spec := range []string{
		"",
		"amiFamily: Windows2019",
		"{amiFamily: Bottlerocket, instanceStorePolicy: RAID0, kubelet: {maxPods: 110, evictionHard: {memory.available: 5%}}}",
		"networkInterfaces: [{interfaceType: interface}, {deviceIndex: 1, interfaceType: efa-only}]",
	} {
		sizer, err := sizing.New(class(t, spec), sizing.DefaultOptions)
		if err != nil {
			t.Fatal(err)
		}
		var want []offering.InstanceType
		for _, m := range builtin.Machines() {
			if m.Architecture == "amd64" || !strings.Contains(spec, "Windows") {
				want = append(want, sizer.InstanceType(m))
			}
		}
		got, err := sizing.ForNodeClass(builtin.Catalog(), class(t, spec))
		for i := range got {
			got[i].Offerings = nil
		}
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v %s", spec, err, diff)
		}
	}
}

func TestMachineOfAnEntryWithoutLabels(t *testing.T) {
	m := sizing.MachineOf(handWritten().InstanceTypes[0])
	m.UsableMemory = 0
	expect(t, sizing.Default().InstanceType(m).Capacity, "cpu=4 memory=10Gi pods=50")
}
