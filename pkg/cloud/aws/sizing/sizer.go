package sizing

import (
	"maps"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
	gigabyte = 1_000_000_000

	amd64 = "amd64"
	arm64 = "arm64"

	windowsPods = 110
)

// Options are the settings that apply to every node class.
type Options struct {
	// MemoryOverhead is the share of advertised memory that the kernel is expected not to see.
	MemoryOverhead float64
	// ReservedENIs is the number of network interfaces that hold no pod addresses.
	ReservedENIs int64
}

// DefaultOptions are those that catalogues are sized with.
var DefaultOptions = Options{MemoryOverhead: 0.075}

// Sizer computes instance types' capacity and allocatable resources for one node class. It is safe for concurrent use.
type Sizer struct {
	options Options
	system  system

	maxPods        *int64
	podsPerCore    int64
	kubeReserved   corev1.ResourceList
	systemReserved corev1.ResourceList
	memoryEviction threshold
	diskEviction   threshold

	volumes   int64
	diskBytes int64
	raid0     bool

	// interfaces is zero unless the class lays out the network interfaces itself.
	interfaces           int64
	efaOnly              int64
	efaOnlyOnDefaultCard int64
}

// Default returns the sizer of an AL2023 class that sets nothing else.
func Default() *Sizer { return newSizer(systems[awsv1.AMIFamilyAL2023], DefaultOptions) }

func newSizer(system system, options Options) *Sizer {
	return &Sizer{
		options:        options,
		system:         system,
		memoryEviction: threshold{bytes: 100 * mebibyte},
		diskEviction:   threshold{percent: 10},
		volumes:        int64(len(system.imageDevices)),
		diskBytes:      system.diskGiB * gibibyte,
	}
}

// Supports reports whether the class's operating system runs on the hardware.
func (s *Sizer) Supports(m Machine) bool {
	return !s.system.windows() || m.Architecture == amd64
}

// InstanceType returns the labels and resources of a node with this hardware. The caller adds the offerings.
func (s *Sizer) InstanceType(m Machine) offering.InstanceType {
	labels := m.Labels()
	labels[corev1.LabelOSStable] = string(corev1.Linux)
	if s.system.windows() {
		labels[corev1.LabelOSStable] = string(corev1.Windows)
		labels[corev1.LabelWindowsBuild] = s.system.windowsBuild
	}
	t := offering.InstanceType{Name: m.Name, Labels: labels, Capacity: s.capacity(m)}
	t.Allocatable = s.allocatable(t.Capacity, s.Kubelet(m))
	if m.EBSAttachments > 0 {
		t.VolumeLimits = map[string]int32{EBSDriver: clampInt32(m.volumeLimit(s.volumes, s.interfaces))}
	}
	return t
}

// Kubelet is what a node's kubelet must be told if its allocatable resources are to be as computed.
type Kubelet struct {
	MaxPods int32
	// KubeReserved and SystemReserved hold the class's settings, process IDs included, over our defaults.
	KubeReserved   corev1.ResourceList
	SystemReserved corev1.ResourceList
}

// Kubelet returns the pod limit and reserved resources for the hardware.
func (s *Sizer) Kubelet(m Machine) Kubelet {
	pods := s.pods(m)
	reserveFor := m.eniPods(0)
	if s.system.reservesForPodLimit {
		reserveFor = pods
	}
	reserved := defaultKubeReserved(m.VCPUs, reserveFor)
	maps.Copy(reserved, s.kubeReserved)
	return Kubelet{MaxPods: clampInt32(pods), KubeReserved: reserved, SystemReserved: maps.Clone(s.systemReserved)}
}

// defaultKubeReserved is what the EKS images set aside for the kubelet and the container runtime.
func defaultKubeReserved(vCPUs, pods int64) corev1.ResourceList {
	cores := func(from, to int64) int64 { return max(min(vCPUs, to)-from, 0) }
	milliCPU := 60*cores(0, 1) + 10*cores(1, 2) + 5*cores(2, 4) + 5*cores(4, vCPUs)/2
	return corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewMilliQuantity(milliCPU, resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity((255+11*pods)*mebibyte, resource.BinarySI),
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(gibibyte, resource.BinarySI),
	}
}

func (s *Sizer) pods(m Machine) int64 {
	var pods int64
	switch {
	case s.maxPods != nil:
		pods = *s.maxPods
	case s.system.windows():
		pods = windowsPods
	default:
		pods = m.eniPods(s.options.ReservedENIs + s.efaOnlyOnDefaultCard)
	}
	if s.podsPerCore > 0 && !s.system.ignoresPodsPerCore {
		pods = min(pods, s.podsPerCore*m.VCPUs)
	}
	return pods
}

func (s *Sizer) capacity(m Machine) corev1.ResourceList {
	memory := m.UsableMemory
	if memory == 0 {
		memory = estimateMemory(m, s.options.MemoryOverhead)
	}
	disk := resource.NewQuantity(s.diskBytes, resource.BinarySI)
	if s.raid0 && m.LocalNVMeGB > 0 && !s.system.windows() {
		disk = resource.NewQuantity(m.LocalNVMeGB*gigabyte, resource.DecimalSI)
	}
	capacity := m.devices()
	capacity[corev1.ResourceCPU] = *resource.NewQuantity(m.VCPUs, resource.DecimalSI)
	capacity[corev1.ResourceMemory] = *resource.NewQuantity(memory, resource.BinarySI)
	capacity[corev1.ResourceEphemeralStorage] = *disk
	capacity[corev1.ResourcePods] = *resource.NewQuantity(s.pods(m), resource.DecimalSI)
	if s.interfaces > 0 {
		setCount(capacity, awsv1.ResourceEFA, min(s.efaOnly, m.EFAs))
	}
	// The VPC resource controller gives Windows pods their addresses, and only on the types that it knows.
	if _, known := branchInterfaces()[m.Name]; known && s.system.windows() {
		setCount(capacity, awsv1.ResourcePrivateIPv4Address, m.IPv4PerENI-1)
	}
	return capacity
}

func estimateMemory(m Machine, overhead float64) int64 {
	mib := m.MemoryMiB
	if m.Architecture == arm64 {
		mib -= 64 // Graviton kernels set this aside for contiguous allocations.
	}
	return max(mib-int64(math.Ceil(float64(mib)*overhead)), 0) * mebibyte
}

func (s *Sizer) allocatable(capacity corev1.ResourceList, kubelet Kubelet) corev1.ResourceList {
	eviction := corev1.ResourceList{
		corev1.ResourceMemory:           s.memoryEviction.of(capacity.Memory()),
		corev1.ResourceEphemeralStorage: s.diskEviction.of(capacity.StorageEphemeral()),
	}
	allocatable := make(corev1.ResourceList, len(capacity))
	for name, total := range capacity {
		left := total.DeepCopy()
		for _, withheld := range []corev1.ResourceList{kubelet.KubeReserved, kubelet.SystemReserved, eviction} {
			if quantity, ok := withheld[name]; ok {
				left.Sub(quantity)
			}
		}
		if left.Sign() < 0 {
			left = resource.Quantity{Format: total.Format}
		}
		allocatable[name] = left
	}
	return allocatable
}

// threshold is a hard eviction threshold: an amount or a share of capacity.
type threshold struct {
	bytes   int64
	percent float64
}

func (t threshold) of(capacity *resource.Quantity) resource.Quantity {
	share := int64(math.Ceil(float64(capacity.Value()) * t.percent / 100))
	return *resource.NewQuantity(t.bytes+share, resource.BinarySI)
}

func clampInt32(n int64) int32 { return int32(max(min(n, math.MaxInt32), 0)) }
