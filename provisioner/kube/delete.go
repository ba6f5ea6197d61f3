package kube

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

const deleteReasonsRemembered = 1 << 14

// DeleteClaim starts a claim's termination, and logs why. It does nothing to a claim that is
// already being deleted or is gone.
func (w *Writer) DeleteClaim(ctx context.Context, claim *karpv1.NodeClaim, reason string) error {
	if claim.DeletionTimestamp != nil {
		return nil
	}
	// Noted first, because the termination may begin before the answer is here.
	_, repeated := w.deleteReasons.Get(claim.UID)
	if !repeated {
		w.deleteReasons.Add(claim.UID, reason)
	}
	err := w.clients.Karpenter.KarpenterV1().NodeClaims().Delete(ctx, claim.Name, *metav1.NewPreconditionDeleteOptions(string(claim.UID)))
	switch {
	case err != nil && !IsGone(err):
		if !repeated {
			w.deleteReasons.Remove(claim.UID)
		}
		return fmt.Errorf("deleting NodeClaim %s: %w", claim.Name, err)
	case err == nil && !repeated:
		meter.ClaimsDisrupted.WithLabelValues(reason, claim.Labels[karpv1.LabelNodePool], claim.Labels[karpv1.LabelCapacityType]).Inc()
		klog.FromContext(ctx).Info("Removing a node", "nodeClaim", claim.Name, "node", claim.Status.NodeName, "reason", reason)
	}
	return nil
}

// WhyRemoved is the word that metrics and events have for why a claim's node goes.
func (w *Writer) WhyRemoved(claim *karpv1.NodeClaim) string {
	if chosen := condition.Get(claim, karpv1.ConditionDisruptionReason); chosen != nil {
		return strings.ToLower(chosen.Reason)
	}
	// There is none if a user or an earlier process deleted the claim.
	given, _ := w.deleteReasons.Get(claim.UID)
	reason, _ := given.(string)
	return cmp.Or(reason, "deleted")
}

// DeleteNode deletes a node, but never a newer one of the same name.
func (w *Writer) DeleteNode(ctx context.Context, node *corev1.Node) error {
	if node.DeletionTimestamp != nil {
		return nil
	}
	err := w.clients.Kube.CoreV1().Nodes().Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID)))
	if err != nil && !IsGone(err) {
		return fmt.Errorf("deleting Node %s: %w", node.Name, err)
	}
	return nil
}
