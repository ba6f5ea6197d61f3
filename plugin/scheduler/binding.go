package scheduler

import (
	"context"
	"errors"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

const (
	bindingLookupInterval = time.Second
	// Twice bindingLookupTimeout outlasts a restart of the API server.
	bindingLookupTimeout = time.Minute
)

// confirmingBinder is a profile that finds out whether a binding without a clear answer took effect. The
// stock scheduler assumes that it did not, and gives the pod's room to others until its cache catches up.
type confirmingBinder struct{ framework.Framework }

func (b confirmingBinder) RunBindPlugins(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) (status *fwk.Status) {
	// A binding may land after the lookup. A repeat then either takes its place or conflicts with it.
	for range 2 {
		status = b.Framework.RunBindPlugins(ctx, state, pod, nodeName)
		if status.Code() != fwk.Error || !outcomeUnknown(status.AsError()) {
			return status
		}
		if b.isBound(ctx, pod, nodeName) {
			return nil
		}
	}
	return status
}

// outcomeUnknown reports whether a binding may have taken effect despite its error. That includes a
// conflict, which is the answer to a repeat of a binding that did.
func outcomeUnknown(err error) bool {
	var answer apierrors.APIStatus
	return !errors.As(err, &answer) || answer.Status().Code >= http.StatusInternalServerError || apierrors.IsConflict(err)
}

func (b confirmingBinder) isBound(ctx context.Context, pod *corev1.Pod, nodeName string) (bound bool) {
	// Without an answer in time, the binding counts as failed.
	_ = wait.PollUntilContextTimeout(ctx, bindingLookupInterval, bindingLookupTimeout, true, func(ctx context.Context) (bool, error) {
		live, err := b.ClientSet().CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		bound = err == nil && live.UID == pod.UID && live.Spec.NodeName == nodeName
		return err == nil || apierrors.IsNotFound(err), nil
	})
	return bound
}
