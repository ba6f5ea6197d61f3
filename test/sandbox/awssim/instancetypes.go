package awssim

import (
	"maps"
	"strconv"
	"strings"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
)

type instanceTypeXML struct {
	Name                string   `xml:"instanceType"`
	BareMetal           bool     `xml:"bareMetal"`
	Hypervisor          string   `xml:"hypervisor,omitempty"`
	Enclaves            string   `xml:"nitroEnclavesSupport"`
	UsageClasses        []string `xml:"supportedUsageClasses>item"`
	VirtualizationTypes []string `xml:"supportedVirtualizationTypes>item"`
	PlacementStrategies []string `xml:"placementGroupInfo>supportedStrategies>item"`
	VCPUs               int64    `xml:"vCpuInfo>defaultVCpus"`
	MemoryMiB           int64    `xml:"memoryInfo>sizeInMiB"`

	Processor struct {
		Architectures []string `xml:"supportedArchitectures>item"`
		Manufacturer  string   `xml:"manufacturer,omitempty"`
		ClockGHz      float64  `xml:"sustainedClockSpeedInGhz,omitempty"`
		Features      []string `xml:"supportedFeatures>item"`
	} `xml:"processorInfo"`

	HasLocalDisks bool           `xml:"instanceStorageSupported"`
	LocalDisks    *localDisksXML `xml:"instanceStorageInfo"`

	EBS struct {
		OptimizedSupport string           `xml:"ebsOptimizedSupport"`
		Optimized        *ebsOptimizedXML `xml:"ebsOptimizedInfo"`
		Attachments      int64            `xml:"maximumEbsAttachments"`
		LimitType        string           `xml:"attachmentLimitType"`
	} `xml:"ebsInfo"`

	Network struct {
		Interfaces          int64            `xml:"maximumNetworkInterfaces"`
		CardCount           int              `xml:"maximumNetworkCards"`
		DefaultCard         int              `xml:"defaultNetworkCardIndex"`
		Cards               []networkCardXML `xml:"networkCards>item"`
		IPv4PerInterface    int64            `xml:"ipv4AddressesPerInterface"`
		IPv6PerInterface    int64            `xml:"ipv6AddressesPerInterface"`
		IPv6                bool             `xml:"ipv6Supported"`
		ENA                 string           `xml:"enaSupport"`
		EncryptionInTransit bool             `xml:"encryptionInTransitSupported"`
		HasEFA              bool             `xml:"efaSupported"`
		EFA                 *efaXML          `xml:"efaInfo"`
	} `xml:"networkInfo"`

	GPUs         *gpusXML         `xml:"gpuInfo"`
	Neuron       *neuronXML       `xml:"neuronInfo"`
	Accelerators *acceleratorsXML `xml:"inferenceAcceleratorInfo"`
}

type localDisksXML struct {
	TotalGB int64  `xml:"totalSizeInGB"`
	NVMe    string `xml:"nvmeSupport"`
}

type ebsOptimizedXML struct {
	MaximumMbps int64 `xml:"maximumBandwidthInMbps"`
}

type networkCardXML struct {
	Index          int      `xml:"networkCardIndex"`
	Interfaces     int64    `xml:"maximumNetworkInterfaces"`
	BaselineGbps   float64  `xml:"baselineBandwidthInGbps,omitempty"`
	InterfaceTypes []string `xml:"interfaceTypeSet>item"`
}

type efaXML struct {
	Interfaces int64 `xml:"maximumEfaInterfaces"`
}

type deviceXML struct {
	Name         string `xml:"name"`
	Manufacturer string `xml:"manufacturer,omitempty"`
	Count        int64  `xml:"count"`
	MemoryMiB    int64  `xml:"memoryInfo>sizeInMiB"`
}

type gpusXML struct {
	Device deviceXML `xml:"gpus>item"`
}

type acceleratorsXML struct {
	Device deviceXML `xml:"accelerators>item"`
}

type neuronXML struct {
	Name  string `xml:"neuronDevices>item>name"`
	Count int64  `xml:"neuronDevices>item>count"`
	Cores int64  `xml:"neuronDevices>item>coreInfo>count"`
}

func (s *Simulator) describeInstanceTypes(c *call) (any, *apiError) {
	items, next, refusal := listing[*instanceType]{
		id:          func(t *instanceType) string { return t.machine.Name },
		idParameter: "InstanceType",
		notFound:    "InvalidInstanceType",
		maxPage:     100,
		fields: map[string]func(*instanceType) string{
			"instance-type":                         func(t *instanceType) string { return t.machine.Name },
			"bare-metal":                            func(t *instanceType) string { return strconv.FormatBool(bareMetal(t.machine)) },
			"processor-info.supported-architecture": func(t *instanceType) string { return ec2Architecture(t.machine) },
			"supported-virtualization-type":         func(*instanceType) string { return "hvm" },
		},
	}.page(s, c, maps.Values(s.types))
	return struct {
		Items []instanceTypeXML `xml:"instanceTypeSet>item"`
		Next  string            `xml:"nextToken,omitempty"`
	}{convert(items, (*instanceType).xml), next}, refusal
}

func (t *instanceType) xml() instanceTypeXML {
	m := t.machine
	x := instanceTypeXML{
		Name:                m.Name,
		BareMetal:           bareMetal(m),
		Hypervisor:          m.Hypervisor,
		VirtualizationTypes: []string{"hvm"},
		PlacementStrategies: placementStrategies(m),
		VCPUs:               m.VCPUs,
		MemoryMiB:           m.MemoryMiB,
	}
	if x.Enclaves = "unsupported"; runsEnclaves(m) {
		x.Enclaves = "supported"
	}
	if t.onDemand > 0 {
		x.UsageClasses = append(x.UsageClasses, "on-demand")
	}
	if len(t.spot) > 0 {
		x.UsageClasses = append(x.UsageClasses, "spot")
	}
	x.Processor.Architectures = []string{ec2Architecture(m)}
	x.Processor.Manufacturer = ec2Spelling(m.CPUManufacturer)
	x.Processor.ClockGHz = float64(m.ClockMHz) / 1000
	if nestsVirtualization(m) {
		x.Processor.Features = []string{"nested-virtualization"}
	}
	x.describeStorage(m)
	x.describeNetwork(m)
	if gpu := m.GPU; gpu != (sizing.Device{}) {
		x.GPUs = &gpusXML{deviceXML{ec2Spelling(gpu.Name), ec2Spelling(gpu.Manufacturer), gpu.Count, gpu.MemoryMiB}}
	}
	if device := m.Accelerator; device.Cores > 0 {
		x.Neuron = &neuronXML{ec2Spelling(device.Name), device.Count, device.Cores}
	} else if device.Count > 0 {
		x.Accelerators = &acceleratorsXML{deviceXML{ec2Spelling(device.Name), ec2Spelling(device.Manufacturer), device.Count, 0}}
	}
	return x
}

func (x *instanceTypeXML) describeStorage(m sizing.Machine) {
	if m.LocalNVMeGB > 0 {
		x.HasLocalDisks, x.LocalDisks = true, &localDisksXML{m.LocalNVMeGB, "required"}
	}
	x.EBS.OptimizedSupport = "unsupported"
	if m.EBSBandwidthMbps > 0 {
		x.EBS.OptimizedSupport, x.EBS.Optimized = "default", &ebsOptimizedXML{m.EBSBandwidthMbps}
	}
	x.EBS.Attachments, x.EBS.LimitType = m.EBSAttachments, "dedicated"
	if m.SharedAttachments {
		x.EBS.LimitType = "shared"
	}
}

// describeNetwork gives a type a card for each EFA, and shares its bandwidth out among them.
func (x *instanceTypeXML) describeNetwork(m sizing.Machine) {
	n := &x.Network
	n.CardCount = networkCards(m)
	share := m.NetworkBandwidthMbps / int64(n.CardCount)
	for index := range n.CardCount {
		mbps := share
		if index == 0 {
			mbps += m.NetworkBandwidthMbps % int64(n.CardCount)
		}
		types := []string{"interface"}
		if m.EFAs > 0 && index >= firstEFACard(m) {
			types = append(types, "efa", "efa-only")
		}
		n.Cards = append(n.Cards, networkCardXML{index, m.ENIs, float64(mbps) / 1000, types})
		n.Interfaces += m.ENIs
	}
	n.IPv4PerInterface, n.IPv6PerInterface, n.IPv6 = m.IPv4PerENI, m.IPv4PerENI, true
	n.ENA, n.EncryptionInTransit = "required", m.EncryptionInTransit
	if m.EFAs > 0 {
		n.HasEFA, n.EFA = true, &efaXML{m.EFAs}
	}
}

// A catalogue does not hold the facts below, so they are inferred.

func networkCards(m sizing.Machine) int { return int(max(m.EFAs, 1)) + firstEFACard(m) }

func firstEFACard(m sizing.Machine) int {
	if strings.HasPrefix(m.Name, "p6-b300.") {
		return 1
	}
	return 0
}

func bareMetal(m sizing.Machine) bool { return strings.Contains(m.Name, ".metal") }

func nestsVirtualization(m sizing.Machine) bool {
	return strings.Index(m.Name, "8i") == 1 && !bareMetal(m)
}

func runsEnclaves(m sizing.Machine) bool {
	return m.VCPUs >= 4 && !bareMetal(m) && !strings.HasPrefix(m.Name, "t")
}

func placementStrategies(m sizing.Machine) []string {
	if burstable := m.Labels()["karpenter.k8s.aws/instance-category"] == "t"; burstable {
		return []string{"partition", "spread"}
	}
	return []string{"cluster", "partition", "spread"}
}

func ec2Architecture(m sizing.Machine) string {
	if m.Architecture == "amd64" {
		return "x86_64"
	}
	return m.Architecture
}

// ec2Spelling undoes the lower-casing and hyphens of a label, so that a client must redo them.
func ec2Spelling(label string) string { return strings.ToUpper(strings.ReplaceAll(label, "-", " ")) }
