package sizing

import (
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// ForNodeClass resizes a catalogue for a node class, and leaves out the types that its operating
// system does not run on. A figure that the class does not affect stays as the catalogue has it.
func ForNodeClass(catalog *offering.Catalog, class *awsv1.EC2NodeClass) ([]offering.InstanceType, error) {
	sizer, err := New(class, DefaultOptions)
	if err != nil {
		return nil, err
	}
	plain := Default()
	types := make([]offering.InstanceType, 0, len(catalog.InstanceTypes))
	for _, listed := range catalog.InstanceTypes {
		hardware := MachineOf(listed)
		if !sizer.Supports(hardware) {
			continue
		}
		before, after := plain.InstanceType(hardware), sizer.InstanceType(hardware)
		listed.Labels = withChanges(listed.Labels, before.Labels, after.Labels, equal)
		listed.Capacity = withChanges(listed.Capacity, before.Capacity, after.Capacity, resource.Quantity.Equal)
		listed.Allocatable = withChanges(listed.Allocatable, before.Allocatable, after.Allocatable, resource.Quantity.Equal)
		// A catalogue without attachment limits gives no ground for inventing them.
		if _, limited := listed.VolumeLimits[EBSDriver]; limited {
			listed.VolumeLimits = withChanges(listed.VolumeLimits, before.VolumeLimits, after.VolumeLimits, equal)
		}
		types = append(types, listed)
	}
	return types, nil
}

// withChanges applies the difference between before and after to a copy of listed.
func withChanges[M ~map[K]V, K comparable, V any](listed, before, after M, same func(V, V) bool) M {
	if maps.EqualFunc(before, after, same) {
		return listed
	}
	changed := make(M, len(listed))
	maps.Copy(changed, listed)
	for key := range before {
		if _, kept := after[key]; !kept {
			delete(changed, key)
		}
	}
	for key, value := range after {
		if old, had := before[key]; !had || !same(old, value) {
			changed[key] = value
		}
	}
	return changed
}

func equal[V comparable](a, b V) bool { return a == b }

// The attachment limit of most Nitro types before the seventh generation.
const usualEBSAttachments = 27

// MachineOf works back from a catalogue's entry to hardware that has the same labels and figures
// under a node class with default settings.
func MachineOf(t offering.InstanceType) Machine {
	number := func(key string) int64 {
		n, _ := strconv.ParseInt(t.Labels[key], 10, 64) // A missing label reads as zero: unknown.
		return n
	}
	count := func(name corev1.ResourceName) int64 {
		quantity := t.Capacity[name]
		return quantity.Value()
	}
	m := Machine{
		Name:                 t.Name,
		Architecture:         t.Labels[corev1.LabelArchStable],
		VCPUs:                count(corev1.ResourceCPU),
		CPUManufacturer:      t.Labels[awsv1.LabelInstanceCPUManufacturer],
		ClockMHz:             number(awsv1.LabelInstanceCPUSustainedClockSpeedMHz),
		Hypervisor:           t.Labels[awsv1.LabelInstanceHypervisor],
		MemoryMiB:            number(awsv1.LabelInstanceMemory),
		UsableMemory:         count(corev1.ResourceMemory),
		LocalNVMeGB:          number(awsv1.LabelInstanceLocalNVMe),
		EBSBandwidthMbps:     number(awsv1.LabelInstanceEBSBandwidth),
		EBSAttachments:       usualEBSAttachments,
		SharedAttachments:    true,
		NetworkBandwidthMbps: number(awsv1.LabelInstanceNetworkBandwidth),
		EncryptionInTransit:  t.Labels[awsv1.LabelInstanceEncryptionInTransitSupported] == "true",
		EFAs:                 count(awsv1.ResourceEFA),
		GPU: Device{
			Name:         t.Labels[awsv1.LabelInstanceGPUName],
			Manufacturer: t.Labels[awsv1.LabelInstanceGPUManufacturer],
			Count:        number(awsv1.LabelInstanceGPUCount),
			MemoryMiB:    number(awsv1.LabelInstanceGPUMemory),
		},
		Accelerator: Device{
			Name:         t.Labels[awsv1.LabelInstanceAcceleratorName],
			Manufacturer: t.Labels[awsv1.LabelInstanceAcceleratorManufacturer],
			Count:        number(awsv1.LabelInstanceAcceleratorCount),
		},
	}
	if m.Architecture == "" {
		m.Architecture = amd64
	}
	if m.MemoryMiB == 0 {
		m.MemoryMiB = advertisedMemory(m)
	}
	m.ENIs, m.IPv4PerENI = interfacesFor(count(corev1.ResourcePods))
	for manufacturer, name := range gpuResources {
		if n := count(name); n > 0 {
			m.GPU.Manufacturer, m.GPU.Count = manufacturer, n
		}
	}
	if n := count(awsv1.ResourceNeuron); n > 0 {
		m.Accelerator.Manufacturer, m.Accelerator.Count, m.Accelerator.Cores = "aws", n, count(awsv1.ResourceNeuronCore)/n
	}
	if limit, limited := t.VolumeLimits[EBSDriver]; limited {
		m.SharedAttachments = limit < usualEBSAttachments
		m.EBSAttachments = int64(limit) + 1
		if m.SharedAttachments {
			m.EBSAttachments++
		}
	}
	return m
}

// advertisedMemory is the smallest size in MiB whose estimate reaches the hardware's usable memory.
func advertisedMemory(m Machine) int64 {
	m.MemoryMiB = int64(float64(m.UsableMemory/mebibyte) / (1 - DefaultOptions.MemoryOverhead))
	for estimateMemory(m, DefaultOptions.MemoryOverhead) < m.UsableMemory {
		m.MemoryMiB++
	}
	return m.MemoryMiB
}

// interfacesFor finds interfaces and addresses that give a pod limit, preferring those that EC2 uses.
func interfacesFor(pods int64) (enis, ipv4PerENI int64) {
	addressed := max(pods-2, 0)
	for _, addresses := range []int64{64, 50, 40, 30, 20, 15, 12, 10, 6, 4, 2} {
		if n := addressed / (addresses - 1); n >= 2 && n <= 24 && n*(addresses-1) == addressed {
			return n, addresses
		}
	}
	return 1, addressed + 1
}
