package buffer

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// samplePod finds a real pod of a workload. It goes by owner and not by labels, which pods of another shape may share.
func samplePod(api *kube.Cluster) headroom.Sample {
	sets := api.Cache.Informers.Apps().V1().ReplicaSets().Lister()
	return func(workload runtime.Object) (*corev1.Pod, bool) {
		var namespace string
		// owners tell whether a pod of theirs is of the workload's current template.
		owners := map[types.UID]func(*corev1.Pod) bool{}
		switch w := workload.(type) {
		case *appsv1.Deployment:
			namespace = w.Namespace
			all, _ := sets.ReplicaSets(namespace).List(labels.Everything()) // Listers return no errors.
			for _, set := range all {
				if metav1.IsControlledBy(set, w) {
					current := sameTemplate(set.Spec.Template, w.Spec.Template)
					owners[set.UID] = func(*corev1.Pod) bool { return current }
				}
			}
		case *appsv1.StatefulSet:
			namespace, owners[w.UID] = w.Namespace, func(pod *corev1.Pod) bool {
				return pod.Labels[appsv1.StatefulSetRevisionLabel] == w.Status.UpdateRevision
			}
		case *appsv1.ReplicaSet:
			// Its pods record no revision.
			namespace, owners[w.UID] = w.Namespace, func(pod *corev1.Pod) bool { return isPlacedAs(&pod.Spec, &w.Spec.Template.Spec) }
		}
		pods, _ := api.Cache.Pods.Pods(namespace).List(labels.Everything()) // Listers return no errors.
		return newest(pods, owners)
	}
}

// newest prefers a current pod to a newer one that is not, as after a rollback.
func newest(pods []*corev1.Pod, owners map[types.UID]func(*corev1.Pod) bool) (best *corev1.Pod, bestIsCurrent bool) {
	for _, pod := range pods {
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner == nil || owners[owner.UID] == nil {
			continue
		}
		current := owners[owner.UID](pod)
		newer := best == nil || cmp.Or(pod.CreationTimestamp.Compare(best.CreationTimestamp.Time), cmp.Compare(pod.Name, best.Name)) > 0
		if current && !bestIsCurrent || current == bestIsCurrent && newer {
			best, bestIsCurrent = pod, current
		}
	}
	return best, bestIsCurrent
}

// sameTemplate overlooks the label that a Deployment adds for each of its ReplicaSets.
func sameTemplate(a, b corev1.PodTemplateSpec) bool {
	hash := labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: ""}
	a.Labels, b.Labels = labels.Merge(a.Labels, hash), labels.Merge(b.Labels, hash)
	return equality.Semantic.DeepEqual(a, b)
}

// isPlacedAs reports whether a pod has all of a template's selectors and tolerations.
func isPlacedAs(pod, template *corev1.PodSpec) bool {
	lacks := func(wanted corev1.Toleration) bool {
		return !slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&wanted) })
	}
	return labels.SelectorFromValidatedSet(template.NodeSelector).Matches(labels.Set(pod.NodeSelector)) && !slices.ContainsFunc(template.Tolerations, lacks)
}
