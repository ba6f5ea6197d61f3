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

// observedSizes is the memory and storage that registered nodes have reported, in bytes. It replaces our estimates,
// since no API tells how much of an instance's memory the kernel sees, or how much of a disk the file system leaves.
// Instances of one type differ a little, so the minimum is kept.
type observedSizes struct {
	// memory is the capacity, which depends on the type and on the image's kernel. Its keys have no class hash.
	memory map[sizeKey]int64
	// What is allocatable also depends on the class, whose user data may reserve some without our knowing.
	allocatable map[corev1.ResourceName]map[sizeKey]int64
	version     uint64
}

type sizeKey struct{ instanceType, image, classHash string }

func newObservedSizes() observedSizes {
	return observedSizes{memory: map[sizeKey]int64{}, allocatable: map[corev1.ResourceName]map[sizeKey]int64{corev1.ResourceMemory: {}, corev1.ResourceEphemeralStorage: {}}}
}

// Observe learns an instance type's memory and storage from the Node that registered for a claim.
func (c *Catalog) Observe(claim *karpv1.NodeClaim, node *corev1.Node) {
	key := sizeKey{instanceType: claim.Labels[corev1.LabelInstanceTypeStable], image: claim.Status.ImageID}
	if key.instanceType == "" || key.image == "" {
		return
	}
	c.Update(func(s *State) {
		s.observed.keepMinimum(s.observed.memory, key, node.Status.Capacity.Memory().Value())
		key.classHash = claim.Annotations[awsv1.AnnotationEC2NodeClassHash]
		for name, sizes := range s.observed.allocatable {
			// Huge pages come out of allocatable memory, and may have been set up on this node alone.
			if key.classHash != "" && (name != corev1.ResourceMemory || !hasHugePages(node)) {
				s.observed.keepMinimum(sizes, key, node.Status.Allocatable.Name(name, resource.BinarySI).Value())
			}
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

func (o *observedSizes) keepMinimum(values map[sizeKey]int64, key sizeKey, size int64) {
	if old, known := values[key]; size > 0 && (!known || size < old) {
		values[key] = size
		o.version++
	}
}

// Size returns the labels and resources of a node of this type and image, with what was observed in place of the estimates.
func (s *State) Size(class *nodeclass.Resolved, t *nodeclass.InstanceType, image string) offering.InstanceType {
	capacity, observed := s.observed.memory[sizeKey{instanceType: t.Name, image: image}]
	if !observed {
		return t.Sized
	}
	hardware := t.Machine
	hardware.UsableMemory = capacity
	sized := class.Sizer.InstanceType(hardware)
	sized.Labels = t.Sized.Labels
	// A node that another controller launched may reserve less than ours will, so only a lower value counts.
	for name, sizes := range s.observed.allocatable {
		if size, observed := sizes[sizeKey{t.Name, image, class.Hash}]; observed && size < sized.Allocatable.Name(name, resource.BinarySI).Value() {
			sized.Allocatable[name] = *resource.NewQuantity(size, resource.BinarySI)
		}
	}
	return sized
}
