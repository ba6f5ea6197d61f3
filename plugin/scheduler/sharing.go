package scheduler

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"
)

// rememberedControllers is for how many controllers the latest pod is kept to share with.
const rememberedControllers = 1024

// SharingAmongReplicas returns a transform for the pod informer. It makes the pods of one controller share the memory of
// those parts that are equal, which is safe because no one may change a cached pod. Cached pods are most of the heap, and
// collecting that heap is about half of what an idle process does.
func SharingAmongReplicas() cache.TransformFunc {
	latest := lru.New(rememberedControllers)
	return func(object any) (any, error) {
		pod, isPod := object.(*corev1.Pod)
		if !isPod {
			return object, nil
		}
		// The stock transform, which this one replaces, drops them too.
		pod.ManagedFields = nil
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			if sibling, known := latest.Get(owner.UID); known {
				shareWithSibling(pod, sibling.(*corev1.Pod))
			}
			latest.Add(owner.UID, pod)
		}
		shareStatusWithSpec(pod)
		return pod, nil
	}
}

// shareWithSibling writes only to the pod and to its lists of containers and volumes, none of which is ever shared.
func shareWithSibling(pod, sibling *corev1.Pod) {
	share(&pod.Labels, sibling.Labels)
	share(&pod.Annotations, sibling.Annotations)
	share(&pod.OwnerReferences, sibling.OwnerReferences)
	share(&pod.Spec.Affinity, sibling.Spec.Affinity)
	share(&pod.Spec.NodeSelector, sibling.Spec.NodeSelector)
	share(&pod.Spec.SecurityContext, sibling.Spec.SecurityContext)
	share(&pod.Spec.Tolerations, sibling.Spec.Tolerations)
	share(&pod.Spec.TopologySpreadConstraints, sibling.Spec.TopologySpreadConstraints)
	// Admission gives each pod's token volume a name of its own, so neither a whole volume nor a whole container is equal.
	for i := range min(len(pod.Spec.Volumes), len(sibling.Spec.Volumes)) {
		share(&pod.Spec.Volumes[i].VolumeSource, sibling.Spec.Volumes[i].VolumeSource)
	}
	shareContainers(pod.Spec.InitContainers, sibling.Spec.InitContainers)
	shareContainers(pod.Spec.Containers, sibling.Spec.Containers)
}

func shareContainers(containers, siblings []corev1.Container) {
	for i := range min(len(containers), len(siblings)) {
		container, sibling := &containers[i], &siblings[i]
		share(&container.Resources, sibling.Resources)
		share(&container.Command, sibling.Command)
		share(&container.Args, sibling.Args)
		share(&container.Env, sibling.Env)
		share(&container.Ports, sibling.Ports)
		share(&container.LivenessProbe, sibling.LivenessProbe)
		share(&container.ReadinessProbe, sibling.ReadinessProbe)
		share(&container.StartupProbe, sibling.StartupProbe)
		share(&container.SecurityContext, sibling.SecurityContext)
	}
}

// shareStatusWithSpec is for the resources in a container's status, which repeat those of its spec unless it is being resized.
func shareStatusWithSpec(pod *corev1.Pod) {
	for i := range pod.Status.ContainerStatuses {
		status := &pod.Status.ContainerStatuses[i]
		for j := range pod.Spec.Containers {
			if container := &pod.Spec.Containers[j]; container.Name == status.Name {
				share(&status.AllocatedResources, container.Resources.Requests)
				if status.Resources != nil {
					share(status.Resources, container.Resources)
				}
			}
		}
	}
}

// share replaces a value by another if the two are equal.
func share[T any](own *T, other T) {
	if reflect.DeepEqual(own, &other) {
		*own = other
	}
}
