package provisioner

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

const causesRemembered = 1 << 14

// DeleteClaim starts a claim's termination, and logs why. It does nothing to a claim that is
// already being deleted or is gone.
func (e *Env) DeleteClaim(ctx context.Context, claim *karpv1.NodeClaim, reason string) error {
	if claim.DeletionTimestamp != nil {
		return nil
	}
	// Noted first, because the termination may begin before the answer is here.
	_, repeated := e.causes.Get(claim.UID)
	if !repeated {
		e.causes.Add(claim.UID, reason)
	}
	err := e.Karpenter.KarpenterV1().NodeClaims().Delete(ctx, claim.Name, *metav1.NewPreconditionDeleteOptions(string(claim.UID)))
	switch {
	case err != nil && !IsGone(err):
		if !repeated {
			e.causes.Remove(claim.UID)
		}
		return fmt.Errorf("deleting NodeClaim %s: %w", claim.Name, err)
	case err == nil && !repeated:
		meter.ClaimsDisrupted.WithLabelValues(reason, claim.Labels[karpv1.LabelNodePool], claim.Labels[karpv1.LabelCapacityType]).Inc()
		klog.FromContext(ctx).Info("Removing a node", "nodeClaim", claim.Name, "node", claim.Status.NodeName, "reason", reason)
	}
	return nil
}

// WhyDeleted returns the reason that DeleteClaim was given, or "" if a user or an earlier process deleted the claim.
func (e *Env) WhyDeleted(claim *karpv1.NodeClaim) string {
	cause, _ := e.causes.Get(claim.UID)
	reason, _ := cause.(string)
	return reason
}

// WhyGoing is the word that metrics and events have for why a claim's node goes.
func (e *Env) WhyGoing(claim *karpv1.NodeClaim) string {
	if chosen := condition.Get(claim, karpv1.ConditionDisruptionReason); chosen != nil {
		return strings.ToLower(chosen.Reason)
	}
	return cmp.Or(e.WhyDeleted(claim), "deleted")
}

// DeleteNode deletes a node, but never a namesake.
func (e *Env) DeleteNode(ctx context.Context, node *corev1.Node) error {
	if node.DeletionTimestamp != nil {
		return nil
	}
	err := e.Kube.CoreV1().Nodes().Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID)))
	if err != nil && !IsGone(err) {
		return fmt.Errorf("deleting Node %s: %w", node.Name, err)
	}
	return nil
}

// LivePodsOn asks the API server for a node's pods. It is for the last look before a step that
// cannot be undone, when a cache that lags could hide a pod.
func (e *Env) LivePodsOn(ctx context.Context, nodeName string) ([]*corev1.Pod, error) {
	list, err := e.Kube.CoreV1().Pods(corev1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", nodeName).String(),
	})
	if err != nil {
		return nil, fmt.Errorf("listing the pods of Node %s: %w", nodeName, err)
	}
	var pods []*corev1.Pod
	for i := range list.Items {
		if pod := &list.Items[i]; !workload.Finished(pod) {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

// IsGone reports whether a deletion that named a UID failed because that object no longer exists.
func IsGone(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsConflict(err) }

// LacksRightToPatch tells the authorizer's refusal from an admission policy's, which has the same status.
func LacksRightToPatch(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot patch resource")
}

// IgnoreNotFound drops the error of a write to an object that has gone meanwhile.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Soonest returns the shortest of the delays that a loop's steps ask for. Zero asks for none.
func Soonest(delays ...time.Duration) time.Duration {
	var soonest time.Duration
	for _, delay := range delays {
		if delay > 0 && (soonest == 0 || delay < soonest) {
			soonest = delay
		}
	}
	return soonest
}
