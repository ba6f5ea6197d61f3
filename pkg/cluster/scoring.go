package cluster

import corev1 "k8s.io/api/core/v1"

// ResourceScoring is the scoringStrategy of a scheduler's NodeResourcesFit plugin. The zero value is
// Kubernetes' default: LeastAllocated, with equal weights for CPU and memory.
type ResourceScoring struct {
	// MostAllocated has the scheduler prefer the fullest node, and not the emptiest.
	MostAllocated bool
	// Weights names the resources that count. If it is empty, CPU and memory count equally.
	Weights map[corev1.ResourceName]int64
}

// Weight returns how much a resource counts, which may be zero.
func (s ResourceScoring) Weight(name corev1.ResourceName) int64 {
	if len(s.Weights) == 0 && (name == corev1.ResourceCPU || name == corev1.ResourceMemory) {
		return 1
	}
	return s.Weights[name]
}
