package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

const registrationTimeout = 15 * time.Minute

func (c *Controller) register(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	nodes := c.env.Cache.NodesWithProviderID(claim.Status.ProviderID)
	if len(nodes) != 1 || nodes[0].DeletionTimestamp != nil {
		return c.awaitNode(ctx, claim, len(nodes))
	}
	// What a type really has must be known before anyone plans by the registered claim.
	c.env.Cloud.Observe(claim, nodes[0])
	node, err := c.adopt(ctx, claim, nodes[0])
	if err != nil {
		return 0, err
	}
	var first bool
	claim, err = c.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		first = !condition.IsTrue(claim, karpv1.ConditionRegistered)
		claim.Status.NodeName = node.Name
		condition.SetTrue(claim, karpv1.ConditionRegistered, time.Now())
		c.noteAwaited(ctx, claim, node)
	})
	if err == nil && first {
		c.env.Events.Normal(claim, karpv1.ConditionRegistered, "Node %s has joined the cluster", node.Name)
		meter.NodesCreated.WithLabelValues(claim.Labels[karpv1.LabelNodePool], claim.Labels[corev1.LabelTopologyZone]).Inc()
	}
	return 0, err
}

func (c *Controller) awaitNode(ctx context.Context, claim *karpv1.NodeClaim, found int) (time.Duration, error) {
	since := claim.CreationTimestamp
	if launched := condition.Get(claim, karpv1.ConditionLaunched); launched != nil {
		since = launched.LastTransitionTime
	}
	left := time.Until(since.Add(registrationTimeout))
	if left <= 0 {
		return 0, c.giveUp(ctx, claim, karpv1.ConditionRegistered, "registration_timeout", fmt.Sprintf(
			"No Node joined the cluster from instance %s within %s: check the node role's access to the cluster, the security groups and the user data",
			claim.Status.ProviderID, registrationTimeout))
	}
	if found <= 1 {
		return left, nil
	}
	_, err := c.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		condition.SetUnknown(claim, karpv1.ConditionRegistered, "MultipleNodesFound",
			fmt.Sprintf("%d Nodes have the provider ID %s", found, claim.Status.ProviderID), time.Now())
	})
	return left, err
}

func (c *Controller) adopt(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) (*corev1.Node, error) {
	if node.Labels[karpv1.LabelRegistered] != "true" && !provisioner.HasTaint(node, karpv1.TaintUnregistered) {
		c.env.Events.Warning(claim, "UnregisteredTaintMissing",
			"Node %s joined without the taint %s, so pods may have bound before it had its labels and taints: have the kubelet register with it",
			node.Name, karpv1.TaintUnregistered.ToString())
	}
	return c.env.Writer.EditNode(ctx, node, func(node *corev1.Node) { syncNode(node, claim) })
}

// syncNode makes the node what its claim promised, in the one write that also opens it to pods.
func syncNode(node *corev1.Node, claim *karpv1.NodeClaim) {
	// A second time it would bring back startup taints that have been removed since.
	if node.Labels[karpv1.LabelRegistered] == "true" {
		return
	}
	node.Labels = merged(merged(node.Labels, claim.Labels), map[string]string{karpv1.LabelRegistered: "true"})
	for key, value := range claim.Annotations {
		if !strings.HasPrefix(key, provisioner.AnnotationPrefix) && key != corev1.LastAppliedConfigAnnotation {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
		}
	}
	if node.Labels[karpv1.LabelDoNotSyncTaints] != "true" {
		for _, taint := range slices.Concat(claim.Spec.Taints, claim.Spec.StartupTaints) {
			provisioner.AddTaint(node, taint)
		}
	}
	provisioner.RemoveTaint(node, karpv1.TaintUnregistered)
	provisioner.AddFinalizer(node)
	if !slices.ContainsFunc(node.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == claim.UID }) {
		node.OwnerReferences = append(node.OwnerReferences, metav1.OwnerReference{
			APIVersion: karpv1.SchemeGroupVersion.String(), Kind: karpv1.KindNodeClaim,
			Name: claim.Name, UID: claim.UID, BlockOwnerDeletion: new(true),
		})
	}
}
