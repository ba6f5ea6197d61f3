package kubelet

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// Machine is an instance, as the software on it sees it.
type Machine struct {
	ID string
	// Pool is the NodePool that the instance is tagged with.
	Pool                 string
	Type                 offering.InstanceType
	Region, Zone, ZoneID string
	Hostname, Address    string
	UserData             []byte
	// Disk is the size of the volume that holds the kubelet's directory, or zero for the image's default.
	Disk resource.Quantity
	// EFAs counts the Elastic Fabric Adapters that it was launched with.
	EFAs     int64
	Launched time.Time
	// Stopping means that the kubelet is dead, while the instance still exists.
	Stopping bool
	// Reboots counts the reboots that were asked for.
	Reboots int
}

// ProviderID is the machine's name in a Node's spec.
func (m Machine) ProviderID() string { return "aws:///" + m.Zone + "/" + m.ID }

// Never is the delay that holds a step back until the behaviour is changed.
const Never = time.Duration(math.MaxInt64 / 4)

// Behaviour is how machines boot and run pods. A change applies to running machines too, so a test
// can hold a step back, look at the cluster, and then let the step happen.
type Behaviour struct {
	// BootTime runs from launch to Ready.
	BootTime time.Duration
	// RegisterTime runs from launch until the Node registers. Zero means halfway through the boot.
	RegisterTime time.Duration
	// BootJitter adds up to this much to each machine's BootTime, so that nodes turn Ready in random order.
	BootJitter time.Duration
	// NeverRegister keeps machines that have not registered from doing so.
	NeverRegister bool
	// NotReady makes nodes report Ready=False, from the start or from now on.
	NotReady bool
	// GPUDelay runs from Ready until GPUs and other accelerators are advertised.
	GPUDelay time.Duration
	// SliceDelay runs from Ready until the DRA drivers publish those devices. Zero means two seconds.
	SliceDelay time.Duration
	// CSINodeDelay runs from Ready until the CSINode lists the EBS driver and its volume limit.
	CSINodeDelay time.Duration
	// LiftTaints stands in for the agents that remove startup taints: by key, how long after Ready.
	LiftTaints map[string]time.Duration
	// MemoryShortfall is how much less memory a machine has than its type promises. It is read at registration.
	MemoryShortfall resource.Quantity
	// Conditions are further node conditions, as a monitoring agent would report them.
	Conditions map[corev1.NodeConditionType]corev1.ConditionStatus
	// GPUFault, if set, is the reason with which the node reports AcceleratedHardwareReady=False, such as NvidiaXID48Error.
	GPUFault string
	// RebootsToMend is after how many of the machine's reboots the GPUFault is gone. Zero means never.
	RebootsToMend int
	// PodStartTime runs from a pod's start to its readiness, and PodStopTime from its deletion to its end.
	PodStartTime, PodStopTime time.Duration
}

func (b Behaviour) bootTime(machineID string) time.Duration {
	if b.BootJitter <= 0 {
		return b.BootTime
	}
	hash := sha256.Sum256([]byte(machineID))
	return b.BootTime + time.Duration(binary.BigEndian.Uint64(hash[:])%uint64(b.BootJitter))
}

// alarm answers whether moments have come, and remembers the earliest that has not.
type alarm struct {
	now  time.Time
	next time.Duration
}

func (a *alarm) due(moment time.Time) bool {
	wait := moment.Sub(a.now)
	if wait > 0 && wait < Never/2 && (a.next == 0 || wait < a.next) {
		a.next = wait
	}
	return wait <= 0
}
