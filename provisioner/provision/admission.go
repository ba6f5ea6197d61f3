package provision

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// tryBinding returns why admission would deny the binding of a running pod to the node, or "". The
// API server runs admission first, and only then finds that the pod has a node, which is a conflict.
func (p *Provisioner) tryBinding(ctx context.Context, pod *corev1.Pod, node string) (denial string, err error) {
	err = p.env.Kube.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	var answer apierrors.APIStatus
	switch {
	case err == nil:
		return "", nil
	case slot.IsDenial(err):
		return err.Error(), nil
	case errors.As(err, &answer) && answer.Status().Code < http.StatusInternalServerError && !apierrors.IsTooManyRequests(err):
		// Besides the conflict, this is a missing right or a webhook that takes no dry run. Neither
		// would pass with time, and neither may keep a node for good.
		return "", nil
	default:
		return "", fmt.Errorf("a dry run of the binding: %w", err)
	}
}
