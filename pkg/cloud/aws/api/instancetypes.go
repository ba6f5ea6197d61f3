package api

import (
	"cmp"
	"context"
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
)

// InstanceType is what EC2 says of an instance type: its hardware, where and how it is sold, and which settings it supports.
type InstanceType struct {
	sizing.Machine
	// Zones are sorted.
	Zones          []string
	OnDemand, Spot bool

	Nitro, BareMetal     bool
	NestedVirtualization bool
	Enclaves             bool
	PlacementStrategies  []string
	// CardInterfaces is the maximum number of network interfaces on each network card, by the card's index.
	CardInterfaces map[int32]int32
	// EFACards are the indexes of the network cards that get an Elastic Fabric Adapter, one for each of EFAs.
	EFACards []int32
}

// InstanceTypes returns the region's instance types that can be nodes, sorted by name.
func (c *Client) InstanceTypes(ctx context.Context) ([]InstanceType, error) {
	zones := map[string][]string{}
	offerings := ec2.NewDescribeInstanceTypeOfferingsPaginator(c.ec2, &ec2.DescribeInstanceTypeOfferingsInput{
		LocationType: ec2types.LocationTypeAvailabilityZone, MaxResults: aws.Int32(maxPageSize),
	})
	if err := eachPage(ctx, offerings, func(page *ec2.DescribeInstanceTypeOfferingsOutput) {
		for _, o := range page.InstanceTypeOfferings {
			zones[string(o.InstanceType)] = append(zones[string(o.InstanceType)], aws.ToString(o.Location))
		}
	}); err != nil {
		return nil, err
	}
	found := map[string]InstanceType{}
	types := ec2.NewDescribeInstanceTypesPaginator(c.ec2, &ec2.DescribeInstanceTypesInput{MaxResults: aws.Int32(100)})
	if err := eachPage(ctx, types, func(page *ec2.DescribeInstanceTypesOutput) {
		for _, info := range page.InstanceTypes {
			t := newInstanceType(info)
			t.Zones = slices.Compact(slices.Sorted(slices.Values(zones[t.Name])))
			if t.Architecture != "" && t.VCPUs > 0 && t.MemoryMiB > 0 && len(t.Zones) > 0 {
				found[t.Name] = t
			}
		}
	}); err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, errors.New("EC2 offers no instance types in region " + c.Region)
	}
	return sortedValues(found), nil
}

// FindInstanceType looks a name up in a list that is sorted by name. It returns nil if the name is not there.
func FindInstanceType(sorted []InstanceType, name string) *InstanceType {
	i, found := slices.BinarySearchFunc(sorted, name, func(t InstanceType, name string) int { return strings.Compare(t.Name, name) })
	if !found {
		return nil
	}
	return &sorted[i]
}

func newInstanceType(info ec2types.InstanceTypeInfo) InstanceType {
	cpu, ebs := orEmpty(info.ProcessorInfo), orEmpty(info.EbsInfo)
	t := InstanceType{
		Machine: sizing.Machine{
			Name:              string(info.InstanceType),
			VCPUs:             toInt64(orEmpty(info.VCpuInfo).DefaultVCpus),
			CPUManufacturer:   aws.ToString(cpu.Manufacturer),
			ClockMHz:          thousandths(cpu.SustainedClockSpeedInGhz),
			Hypervisor:        string(info.Hypervisor),
			MemoryMiB:         toInt64(orEmpty(info.MemoryInfo).SizeInMiB),
			EBSAttachments:    toInt64(ebs.MaximumEbsAttachments),
			SharedAttachments: ebs.AttachmentLimitType == ec2types.AttachmentLimitTypeShared,
			GPU:               gpu(info),
			Accelerator:       accelerator(info),
		},
		OnDemand:             slices.Contains(info.SupportedUsageClasses, ec2types.UsageClassTypeOnDemand),
		Spot:                 slices.Contains(info.SupportedUsageClasses, ec2types.UsageClassTypeSpot),
		Nitro:                info.Hypervisor != ec2types.InstanceTypeHypervisorXen,
		Enclaves:             info.NitroEnclavesSupport == ec2types.NitroEnclavesSupportSupported,
		BareMetal:            aws.ToBool(info.BareMetal),
		NestedVirtualization: slices.Contains(cpu.SupportedFeatures, ec2types.SupportedAdditionalProcessorFeatureNestedVirtualization),
	}
	for _, arch := range cpu.SupportedArchitectures {
		if name, usable := architectures[string(arch)]; usable {
			t.Architecture = name
		}
	}
	for _, strategy := range orEmpty(info.PlacementGroupInfo).SupportedStrategies {
		t.PlacementStrategies = append(t.PlacementStrategies, string(strategy))
	}
	if ebs.EbsOptimizedSupport == ec2types.EbsOptimizedSupportDefault {
		t.EBSBandwidthMbps = toInt64(orEmpty(ebs.EbsOptimizedInfo).MaximumBandwidthInMbps)
	}
	if disks := info.InstanceStorageInfo; disks != nil && disks.NvmeSupport != ec2types.EphemeralNvmeSupportUnsupported {
		t.LocalNVMeGB = toInt64(disks.TotalSizeInGB)
	}
	t.setNetwork(orEmpty(info.NetworkInfo))
	return t
}

func (t *InstanceType) setNetwork(network *ec2types.NetworkInfo) {
	t.EncryptionInTransit = aws.ToBool(network.EncryptionInTransitSupported)
	t.IPv4PerENI = toInt64(network.Ipv4AddressesPerInterface)
	t.EFAs = toInt64(orEmpty(network.EfaInfo).MaximumEfaInterfaces)
	defaultCard := aws.ToInt32(network.DefaultNetworkCardIndex)
	t.CardInterfaces = map[int32]int32{defaultCard: aws.ToInt32(network.MaximumNetworkInterfaces)}
	for _, card := range network.NetworkCards {
		t.CardInterfaces[aws.ToInt32(card.NetworkCardIndex)] = aws.ToInt32(card.MaximumNetworkInterfaces)
		t.NetworkBandwidthMbps += thousandths(card.BaselineBandwidthInGbps)
	}
	t.EFACards = efaCards(network.NetworkCards, t.EFAs)
	t.ENIs = int64(t.CardInterfaces[defaultCard])
	// Cards may share one allowance, so a stated figure is truer than their sum.
	if stated := statedBandwidth.FindStringSubmatch(aws.ToString(network.NetworkPerformance)); stated != nil {
		links, _ := strconv.ParseInt(cmp.Or(stated[1], "1"), 10, 64) // The pattern admits only numbers.
		gigabits, _ := strconv.ParseFloat(stated[2], 64)
		t.NetworkBandwidthMbps = links * thousandths(&gigabits)
	}
}

// efaCards returns the first cards that take an EFA. A card that lists no interface types is taken to.
func efaCards(cards []ec2types.NetworkCardInfo, efas int64) (indexes []int32) {
	for index := int32(0); int64(len(indexes)) < efas; index++ {
		if !slices.ContainsFunc(cards, func(card ec2types.NetworkCardInfo) bool {
			return aws.ToInt32(card.NetworkCardIndex) == index && len(card.InterfaceTypes) > 0 && !slices.Contains(card.InterfaceTypes, ec2types.NetworkCardInterfaceTypeEfa)
		}) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

var statedBandwidth = regexp.MustCompile(`^(?:(\d+)x )?(\d+(?:\.\d+)?) Gigabit$`)

func thousandths(value *float64) int64 { return int64(math.Round(aws.ToFloat64(value) * 1000)) }

func gpu(info ec2types.InstanceTypeInfo) sizing.Device {
	gpus := orEmpty(info.GpuInfo).Gpus
	if len(gpus) == 0 {
		return sizing.Device{}
	}
	g := gpus[0]
	device := sizing.Device{
		Name: aws.ToString(g.Name), Manufacturer: aws.ToString(g.Manufacturer),
		Count: toInt64(g.Count), MemoryMiB: toInt64(orEmpty(g.MemoryInfo).SizeInMiB),
	}
	if device.Count == 0 { // A fraction of a GPU.
		device.Count = toInt64(g.LogicalGpuCount)
	}
	return device
}

func accelerator(info ec2types.InstanceTypeInfo) sizing.Device {
	if devices := orEmpty(info.NeuronInfo).NeuronDevices; len(devices) > 0 {
		d := devices[0]
		return sizing.Device{Name: aws.ToString(d.Name), Manufacturer: "AWS", Count: toInt64(d.Count), Cores: toInt64(orEmpty(d.CoreInfo).Count)}
	}
	if devices := orEmpty(info.InferenceAcceleratorInfo).Accelerators; len(devices) > 0 {
		d := devices[0]
		return sizing.Device{Name: aws.ToString(d.Name), Manufacturer: aws.ToString(d.Manufacturer), Count: toInt64(d.Count)}
	}
	return sizing.Device{}
}
