package catalog

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// observedMemory is the memory that registered nodes have reported, in bytes. It replaces our estimates,
// since no API tells how much of an instance's memory the kernel sees. Instances of one type differ
// a little, so the minimum is kept.
type observedMemory struct {
	// capacity depends on the type and on the image's kernel. Its keys have no class hash.
	capacity map[memoryKey]int64
	// allocatable also depends on the class, whose user data may reserve memory without our knowing.
	allocatable map[memoryKey]int64
	version     uint64
}

type memoryKey struct{ instanceType, image, classHash string }

func newObservedMemory() observedMemory {
	return observedMemory{capacity: map[memoryKey]int64{}, allocatable: map[memoryKey]int64{}}
}

// Observe learns an instance type's memory from the Node that registered for a claim.
func (c *Catalog) Observe(claim *karpv1.NodeClaim, node *corev1.Node) {
	key := memoryKey{instanceType: claim.Labels[corev1.LabelInstanceTypeStable], image: claim.Status.ImageID}
	if key.instanceType == "" || key.image == "" {
		return
	}
	c.Update(func(s *State) {
		s.memory.keepMinimum(s.memory.capacity, key, node.Status.Capacity.Memory().Value())
		key.classHash = claim.Annotations[awsv1.AnnotationEC2NodeClassHash]
		// Huge pages come out of allocatable memory, and may have been set up on this node alone.
		if key.classHash != "" && !hasHugePages(node) {
			s.memory.keepMinimum(s.memory.allocatable, key, node.Status.Allocatable.Memory().Value())
		}
	})
}

func hasHugePages(node *corev1.Node) bool {
	for name, quantity := range node.Status.Capacity {
		if strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) && !quantity.IsZero() {
			return true
		}
	}
	return false
}

func (m *observedMemory) keepMinimum(values map[memoryKey]int64, key memoryKey, size int64) {
	if old, known := values[key]; size > 0 && (!known || size < old) {
		values[key] = size
		m.version++
	}
}

// Size returns the labels and resources of a node of this type and image, with observed memory in place of the estimate.
func (s *State) Size(class *nodeclass.Resolved, t *nodeclass.InstanceType, image string) offering.InstanceType {
	capacity, observed := s.memory.capacity[memoryKey{instanceType: t.Name, image: image}]
	if !observed {
		return t.Sized
	}
	hardware := t.Machine
	hardware.UsableMemory = capacity
	sized := class.Sizer.InstanceType(hardware)
	sized.Labels = t.Sized.Labels
	// A node that another controller launched may reserve less than ours will, so only a lower value counts.
	if allocatable, observed := s.memory.allocatable[memoryKey{t.Name, image, class.Hash}]; observed && allocatable < sized.Allocatable.Memory().Value() {
		sized.Allocatable[corev1.ResourceMemory] = *resource.NewQuantity(allocatable, resource.BinarySI)
	}
	return sized
}
