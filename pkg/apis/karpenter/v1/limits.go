package v1

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// ValidateLimits finds the limits on a resource that no node can have, such as "cpus". None stops the pool's launches.
// A name with a domain may be any extended resource, and passes.
func (p *NodePool) ValidateLimits() field.ErrorList {
	known := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage, corev1.ResourcePods, ResourceNodes}
	var errs field.ErrorList
	for _, name := range slices.Sorted(maps.Keys(p.Spec.Limits)) {
		if !slices.Contains(known, name) && !strings.Contains(string(name), "/") && !strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) {
			errs = append(errs, field.NotSupported(field.NewPath("spec", "limits"), name, known))
		}
	}
	return errs
}
