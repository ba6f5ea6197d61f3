package safety

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// controller is what the rules need of a pod's controller. It is zero for none, and for a kind that they do not know.
type controller struct {
	// pinned is set if its template names a node.
	pinned        bool
	failurePolicy *batchv1.PodFailurePolicy
	// replicated is set for a ReplicaSet or a StatefulSet, and deployment is the name of a ReplicaSet's Deployment.
	replicated *workload
	deployment string
}

// workload is a Deployment, a bare ReplicaSet or a StatefulSet.
type workload struct {
	// key is namespace/Kind/name.
	key        string
	uid        types.UID
	generation int64
	desired    int
	selector   labels.Selector
}

func newWorkload(kind string, meta metav1.ObjectMeta, replicas *int32, selector *metav1.LabelSelector) (*workload, error) {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return &workload{meta.Namespace + "/" + kind + "/" + meta.Name, meta.UID, meta.Generation, int(*replicas), parsed}, err
}

// controllerOf fails with NotFound if the controller is gone, and the pod then goes whatever the product does.
func (w *Watcher) controllerOf(ctx context.Context, pod *corev1.Pod) (found controller, err error) {
	owner, kube := metav1.GetControllerOfNoCopy(pod), w.sandbox.Kube
	if owner == nil {
		return found, nil
	}
	switch owner.APIVersion + "/" + owner.Kind {
	case "apps/v1/ReplicaSet":
		set, err := kube.AppsV1().ReplicaSets(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return found, err
		}
		if above := metav1.GetControllerOfNoCopy(set); above != nil && above.Kind == "Deployment" {
			found.deployment = above.Name
		}
		found.pinned = set.Spec.Template.Spec.NodeName != ""
		found.replicated, err = newWorkload(owner.Kind, set.ObjectMeta, set.Spec.Replicas, set.Spec.Selector)
		return found, err
	case "apps/v1/StatefulSet":
		set, err := kube.AppsV1().StatefulSets(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return found, err
		}
		found.pinned = set.Spec.Template.Spec.NodeName != ""
		found.replicated, err = newWorkload(owner.Kind, set.ObjectMeta, set.Spec.Replicas, set.Spec.Selector)
		return found, err
	case "batch/v1/Job":
		job, err := kube.BatchV1().Jobs(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return found, err
		}
		return controller{pinned: job.Spec.Template.Spec.NodeName != "", failurePolicy: job.Spec.PodFailurePolicy}, nil
	default:
		return found, nil
	}
}

// workloadOf returns the workload of a controller that is replicated.
func (w *Watcher) workloadOf(ctx context.Context, namespace string, owner controller) (*workload, error) {
	if owner.deployment == "" {
		return owner.replicated, nil
	}
	deployment, err := w.sandbox.Kube.AppsV1().Deployments(namespace).Get(ctx, owner.deployment, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return newWorkload("Deployment", deployment.ObjectMeta, deployment.Spec.Replicas, deployment.Spec.Selector)
}

func (w *workload) has(pod *corev1.Pod) bool {
	return (ownedBy(pod, "ReplicaSet") || ownedBy(pod, "StatefulSet")) && w.selector.Matches(labels.Set(pod.Labels))
}
