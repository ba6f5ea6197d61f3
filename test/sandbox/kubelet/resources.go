package kubelet

import (
	"fmt"
	"maps"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/bootstrap"
)

const localDiskLabel = "karpenter.k8s.aws/instance-local-nvme"

// accelerators are the resources that a device plugin advertises some time after the node is Ready.
var accelerators = []corev1.ResourceName{
	"nvidia.com/gpu", "amd.com/gpu", "habana.ai/gaudi", "aws.amazon.com/neuron", "aws.amazon.com/neuroncore",
}

var evictionSignals = map[corev1.ResourceName]string{
	corev1.ResourceMemory:           "memory.available",
	corev1.ResourceEphemeralStorage: "nodefs.available",
}

// resources works out what a node reports. It repeats the product's arithmetic on purpose: a node
// must be as large as its user data makes it, whatever the product believes.
func resources(machine Machine, config *bootstrap.Config, memoryShortfall resource.Quantity) (capacity, allocatable corev1.ResourceList, err error) {
	capacity = capacityOf(machine, config, memoryShortfall)
	reservedPods := machine.Type.Capacity.Pods().Value()
	if config.Family == bootstrap.Bottlerocket || config.Family == bootstrap.Windows {
		reservedPods = capacity.Pods().Value()
	}
	kubeReserved := map[string]string{
		"cpu":               fmt.Sprintf("%dm", reservedMilliCPU(capacity.Cpu().Value())),
		"memory":            fmt.Sprintf("%dMi", 255+11*reservedPods),
		"ephemeral-storage": "1Gi",
	}
	maps.Copy(kubeReserved, config.KubeReserved)
	eviction := map[string]string{"memory.available": "100Mi", "nodefs.available": "10%"}
	maps.Copy(eviction, config.EvictionHard)

	allocatable = capacity.DeepCopy()
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		left := allocatable[name]
		for _, text := range []string{kubeReserved[string(name)], config.SystemReserved[string(name)], eviction[evictionSignals[name]]} {
			withheld, err := amount(text, capacity[name])
			if err != nil {
				return nil, nil, fmt.Errorf("reservation of %s: %q: %w", name, text, err)
			}
			left.Sub(withheld)
		}
		if left.Sign() < 0 {
			return nil, nil, fmt.Errorf("more %s is reserved than a %s has", name, machine.Type.Name)
		}
		allocatable[name] = left
	}
	return capacity, allocatable, nil
}

func capacityOf(machine Machine, config *bootstrap.Config, memoryShortfall resource.Quantity) corev1.ResourceList {
	capacity := machine.Type.Capacity.DeepCopy()
	memory := capacity[corev1.ResourceMemory]
	memory.Sub(memoryShortfall)
	capacity[corev1.ResourceMemory] = memory

	pods := capacity.Pods().Value()
	if config.MaxPods > 0 {
		pods = config.MaxPods
	}
	if config.PodsPerCore > 0 {
		pods = min(pods, config.PodsPerCore*capacity.Cpu().Value())
	}
	capacity[corev1.ResourcePods] = *resource.NewQuantity(pods, resource.DecimalSI)

	if machine.EFAs == 0 {
		delete(capacity, "vpc.amazonaws.com/efa") // The type could have had some.
	}

	localGB, _ := strconv.ParseInt(machine.Type.Labels[localDiskLabel], 10, 64) // No label, no disks.
	switch {
	case config.RAID0 && localGB > 0:
		capacity[corev1.ResourceEphemeralStorage] = *resource.NewScaledQuantity(localGB, resource.Giga)
	case !machine.Disk.IsZero():
		capacity[corev1.ResourceEphemeralStorage] = machine.Disk
	case capacity.StorageEphemeral().IsZero():
		capacity[corev1.ResourceEphemeralStorage] = resource.MustParse("20Gi")
	}
	return capacity
}

// reservedMilliCPU is 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
func reservedMilliCPU(cores int64) int64 {
	between := func(low, high int64) int64 { return max(0, min(cores, high)-low) }
	return 60*between(0, 1) + 10*between(1, 2) + 5*between(2, 4) + 5*between(4, cores)/2
}

// amount reads a quantity, or a percentage of the whole. As an eviction threshold, 100% means none.
func amount(text string, whole resource.Quantity) (resource.Quantity, error) {
	if text == "" || text == "100%" {
		return resource.Quantity{}, nil
	}
	digits, isPercentage := strings.CutSuffix(text, "%")
	if !isPercentage {
		return resource.ParseQuantity(text)
	}
	percent, err := strconv.ParseFloat(digits, 64)
	return *resource.NewQuantity(int64(float64(whole.Value())*percent/100), whole.Format), err
}

func withoutAccelerators(all corev1.ResourceList) corev1.ResourceList {
	rest := maps.Clone(all)
	for _, name := range accelerators {
		delete(rest, name)
	}
	return rest
}
