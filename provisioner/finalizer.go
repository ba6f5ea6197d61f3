package provisioner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// HasFinalizer reports whether the object has Karpenter's termination finalizer, which keeps it until its instance is gone.
func HasFinalizer(object metav1.Object) bool {
	return slices.Contains(object.GetFinalizers(), karpv1.FinalizerTermination)
}

// AddFinalizer adds the termination finalizer, unless the object is already being deleted.
func AddFinalizer[T metav1.Object](object T) {
	if !HasFinalizer(object) && object.GetDeletionTimestamp() == nil {
		object.SetFinalizers(append(object.GetFinalizers(), karpv1.FinalizerTermination))
	}
}

// RemoveFinalizer removes the termination finalizer.
func RemoveFinalizer[T metav1.Object](object T) {
	object.SetFinalizers(slices.DeleteFunc(object.GetFinalizers(), func(name string) bool {
		return name == karpv1.FinalizerTermination
	}))
}

// HasOurFinalizer reports whether a node has the finalizer and is of our cloud. Karpenter's other providers use the same finalizer.
func (e *Env) HasOurFinalizer(node *corev1.Node) bool {
	_, ours := node.Labels[e.Cloud.ClassLabel()]
	return ours && HasFinalizer(node)
}
