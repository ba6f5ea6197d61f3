// Package sizing turns the hardware of an EC2 instance type and an EC2NodeClass into the labels,
// capacity and allocatable resources that a node will register with. It does no I/O.
package sizing

import (
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// Machine is the hardware of an instance type, as DescribeInstanceTypes tells it. Names of makers
// and models may keep EC2's spelling.
type Machine struct {
	Name string
	// Architecture is amd64 or arm64.
	Architecture    string
	VCPUs           int64
	CPUManufacturer string
	ClockMHz        int64
	// Hypervisor is empty on bare metal.
	Hypervisor string

	// MemoryMiB is the advertised memory.
	MemoryMiB int64
	// UsableMemory is the bytes that the kernel reports, if a node has shown them. Zero asks for an estimate.
	UsableMemory int64

	// LocalNVMeGB is the total size of the NVMe instance store, in decimal gigabytes.
	LocalNVMeGB      int64
	EBSBandwidthMbps int64
	// EBSAttachments is the maximum number of volumes that can be attached, or zero if unknown.
	EBSAttachments int64
	// SharedAttachments says that extra network interfaces count against EBSAttachments.
	SharedAttachments bool

	NetworkBandwidthMbps int64
	EncryptionInTransit  bool
	// ENIs is the number of network interfaces on the default card, the only one that pods use.
	ENIs       int64
	IPv4PerENI int64
	EFAs       int64

	// GPU counts what the device plugin will: for a fractional GPU, EC2's logical count.
	GPU         Device
	Accelerator Device
}

// Device is an instance type's GPUs or its Neuron accelerators. The zero value means that it has none.
type Device struct {
	Name         string
	Manufacturer string
	Count        int64
	// MemoryMiB and Cores are those of one device.
	MemoryMiB int64
	Cores     int64
}

// EBSDriver is the CSI driver whose attachments an instance type limits.
const EBSDriver = "ebs.csi.aws.com"

var (
	// In the high-memory families, such as u-6tb1, the memory comes before the generation.
	familyPattern = regexp.MustCompile(`^([a-z]+)(?:-\d+tb)?(\d+)`)
	notLabelText  = regexp.MustCompile(`[^a-z0-9._]+`)

	gpuResources = map[string]corev1.ResourceName{
		"nvidia": awsv1.ResourceNVIDIAGPU,
		"amd":    awsv1.ResourceAMDGPU,
		"habana": awsv1.ResourceHabanaGaudi,
	}
)

// Labels returns the well-known labels that follow from the hardware alone.
func (m Machine) Labels() map[string]string {
	family, size, _ := strings.Cut(m.Name, ".")
	labels := map[string]string{
		corev1.LabelInstanceTypeStable:                  m.Name,
		corev1.LabelArchStable:                          m.Architecture,
		awsv1.LabelInstanceCapabilityFlex:               strconv.FormatBool(strings.HasSuffix(family, "-flex")),
		awsv1.LabelInstanceCPU:                          strconv.FormatInt(m.VCPUs, 10),
		awsv1.LabelInstanceCPUSustainedClockSpeedMHz:    strconv.FormatInt(m.ClockMHz, 10),
		awsv1.LabelInstanceMemory:                       strconv.FormatInt(m.MemoryMiB, 10),
		awsv1.LabelInstanceEncryptionInTransitSupported: strconv.FormatBool(m.EncryptionInTransit),
	}
	text := func(key, value string) {
		if value = labelText(value); value != "" {
			labels[key] = value
		}
	}
	number := func(key string, value int64) {
		if value > 0 {
			labels[key] = strconv.FormatInt(value, 10)
		}
	}
	text(awsv1.LabelInstanceFamily, family)
	text(awsv1.LabelInstanceSize, size)
	if parts := familyPattern.FindStringSubmatch(family); parts != nil {
		text(awsv1.LabelInstanceCategory, parts[1])
		text(awsv1.LabelInstanceGeneration, parts[2])
	}
	text(awsv1.LabelInstanceCPUManufacturer, m.CPUManufacturer)
	text(awsv1.LabelInstanceHypervisor, m.Hypervisor)
	number(awsv1.LabelInstanceLocalNVMe, m.LocalNVMeGB)
	number(awsv1.LabelInstanceEBSBandwidth, m.EBSBandwidthMbps)
	number(awsv1.LabelInstanceNetworkBandwidth, m.NetworkBandwidthMbps)
	if m.GPU != (Device{}) {
		text(awsv1.LabelInstanceGPUName, m.GPU.Name)
		text(awsv1.LabelInstanceGPUManufacturer, m.GPU.Manufacturer)
		labels[awsv1.LabelInstanceGPUCount] = strconv.FormatInt(m.GPU.Count, 10)
		number(awsv1.LabelInstanceGPUMemory, m.GPU.MemoryMiB)
	}
	text(awsv1.LabelInstanceAcceleratorName, m.Accelerator.Name)
	text(awsv1.LabelInstanceAcceleratorManufacturer, m.Accelerator.Manufacturer)
	number(awsv1.LabelInstanceAcceleratorCount, m.Accelerator.Count)
	return labels
}

func labelText(s string) string {
	return strings.Trim(notLabelText.ReplaceAllString(strings.ToLower(s), "-"), "-._")
}

// devices returns the extended resources that a Linux node advertises once its device plugins run.
func (m Machine) devices() corev1.ResourceList {
	devices := corev1.ResourceList{}
	if name, known := gpuResources[labelText(m.GPU.Manufacturer)]; known {
		setCount(devices, name, m.GPU.Count)
	}
	// Other makers' accelerators have labels but no device plugin that we know of.
	if labelText(m.Accelerator.Manufacturer) == "aws" {
		setCount(devices, awsv1.ResourceNeuron, m.Accelerator.Count)
		setCount(devices, awsv1.ResourceNeuronCore, m.Accelerator.Count*m.Accelerator.Cores)
	}
	setCount(devices, awsv1.ResourceEFA, m.EFAs)
	setCount(devices, awsv1.ResourcePodENI, branchInterfaces()[m.Name])
	return devices
}

func setCount(list corev1.ResourceList, name corev1.ResourceName, count int64) {
	if count <= 0 {
		delete(list, name)
		return
	}
	list[name] = *resource.NewQuantity(count, resource.DecimalSI)
}

// eniPods is the number of pods that the VPC CNI can address with some interfaces set aside.
// Each interface keeps an address for itself, and two system pods use the host's network.
func (m Machine) eniPods(reservedENIs int64) int64 {
	usable := m.ENIs - reservedENIs
	if usable <= 0 {
		return 0
	}
	return usable*(m.IPv4PerENI-1) + 2
}

// volumeLimit is the number of EBS volumes left for pods on an instance that was launched with
// the given numbers of volumes and network interfaces.
func (m Machine) volumeLimit(volumes, interfaces int64) int64 {
	limit := m.EBSAttachments - max(volumes, 1)
	if m.SharedAttachments {
		// EC2's figure allows for the primary interface, but not for the spare that the VPC CNI attaches.
		limit -= max(interfaces, 1)
	}
	return max(limit, 0)
}
