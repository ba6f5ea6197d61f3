package lifecycle

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	taintCloudUninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
	taintReadinessPrefix    = "readiness.k8s.io/"
	reasonEphemeralTaints   = "KnownEphemeralTaintsExist"
	// minShareOfExpected is the part of its expected capacity below which a node's shortfall is reported.
	minShareOfExpected = 0.9
)

// starting reports whether a registered node is not fit for pods and never has been. The Node's label
// is written before the claim's condition, so either of them proves that it has been.
func (c *Controller) starting(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) bool {
	if provisioner.Initialized(claim) || node.Labels[karpv1.LabelInitialized] == "true" {
		return false
	}
	reason, _ := c.awaited(ctx, claim, node)
	return reason != ""
}

// initialize records on the Node and on the claim that a node is no longer starting.
func (c *Controller) initialize(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) (*karpv1.NodeClaim, error) {
	if provisioner.Initialized(claim) {
		if node.Labels[karpv1.LabelInitialized] == "true" {
			return claim, nil
		}
		// The kubelet has registered a new Node, which gets the label only once it is fit for pods.
		if reason, _ := c.awaited(ctx, claim, node); reason != "" {
			return claim, nil
		}
	}
	if _, err := c.env.Writer.EditNode(ctx, node, func(node *corev1.Node) {
		metav1.SetMetaDataLabel(&node.ObjectMeta, karpv1.LabelInitialized, "true")
	}); err != nil {
		return nil, err
	}
	c.env.Events.Normal(claim, karpv1.ConditionInitialized, "Node %s is ready for pods", node.Name)
	shortfall := c.shortfall(ctx, claim, node)
	if shortfall != "" {
		c.env.Events.Warning(claim, "FailedConsistencyCheck", "%s", shortfall)
	}
	var first bool
	claim, err := c.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		first = !provisioner.Initialized(claim)
		condition.SetTrue(claim, karpv1.ConditionInitialized, time.Now())
		if shortfall == "" {
			condition.SetTrue(claim, karpv1.ConditionConsistentStateFound, time.Now())
		} else {
			condition.SetFalse(claim, karpv1.ConditionConsistentStateFound, "ConsistencyCheckFailed", shortfall, time.Now())
		}
	})
	if err == nil && first {
		c.history.LaunchEnded(claim, false)
	}
	return claim, err
}

func (c *Controller) noteAwaited(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) {
	if reason, message := c.awaited(ctx, claim, node); reason != "" && !provisioner.Initialized(claim) {
		condition.SetUnknown(claim, karpv1.ConditionInitialized, reason, message, time.Now())
	}
}

// awaited says what keeps a registered node from being initialised, if anything does.
func (c *Controller) awaited(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) (reason, message string) {
	if !provisioner.NodeReady(node) {
		return "NodeNotReady", "the Node is not Ready"
	}
	for _, taint := range claim.Spec.StartupTaints {
		if provisioner.HasTaint(node, taint) {
			return "StartupTaintsExist", fmt.Sprintf("the Node still has the startup taint %s", taint.ToString())
		}
	}
	if i := slices.IndexFunc(node.Spec.Taints, passing); i >= 0 {
		return reasonEphemeralTaints, fmt.Sprintf("the Node still has the taint %s", node.Spec.Taints[i].ToString())
	}
	if drivers := c.unpublishedDrivers(claim, node); len(drivers) > 0 {
		return "DRADriverPoolsNotPublished", fmt.Sprintf("the Node has no complete pool of ResourceSlices from %s yet: is that DRA driver running?", strings.Join(drivers, ", "))
	}
	requests := claim.Spec.Resources.Requests
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if requested := requests[name]; requested.IsZero() || device.Advertises(node, name) || c.draDevices(ctx, claim, node, name) > 0 {
			continue
		}
		if class := c.env.Cache.Devices.View().ClassFor(name); class != nil {
			return "ResourceNotRegistered", fmt.Sprintf("the Node has neither %s nor devices of class %s yet: is its device plugin or its DRA driver running?", name, class.Name)
		}
		return "ResourceNotRegistered", fmt.Sprintf("the Node does not advertise %s yet: is its device plugin running?", name)
	}
	return "", ""
}

// passing reports whether a taint is one that a healthy node loses as it starts.
func passing(taint corev1.Taint) bool {
	switch taint.Key {
	case corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, taintCloudUninitialized, karpv1.TaintKeyUnregistered:
		return true
	}
	return strings.HasPrefix(taint.Key, taintReadinessPrefix)
}

// shortfall names a requested resource of which the node has much less than its type should.
func (c *Controller) shortfall(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) string {
	for _, name := range slices.Sorted(maps.Keys(claim.Spec.Resources.Requests)) {
		expected, found := claim.Status.Capacity[name], node.Status.Capacity[name]
		if devices := c.draDevices(ctx, claim, node, name); devices > 0 {
			found = cluster.Quantity(name, int64(devices))
		}
		if found.AsApproximateFloat64() < minShareOfExpected*expected.AsApproximateFloat64() {
			return fmt.Sprintf("Node %s has a capacity of %s %s where %s was expected", node.Name, &found, name, &expected)
		}
	}
	return ""
}
