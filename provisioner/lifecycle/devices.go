package lifecycle

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
)

// onDevices looks at the claim of a node that has published devices.
func (c *Controller) onDevices(nodeName string) {
	if node, err := c.env.Cache.Nodes.Get(nodeName); err == nil {
		if claim := c.env.Cache.ClaimOf(node); claim != nil {
			c.loop.Add(claim.Name)
		}
	}
}

// requestedDrivers lists the DRA drivers whose devices the claim's node was bought for.
func requestedDrivers(claim *karpv1.NodeClaim) []string {
	return strings.FieldsFunc(claim.Annotations[karpv1.AnnotationRequestedDRADrivers], func(r rune) bool { return r == ',' || r == ' ' })
}

// unpublishedDrivers returns those of the requested drivers that have no complete resource pool on the node.
func (c *Controller) unpublishedDrivers(claim *karpv1.NodeClaim, node *corev1.Node) []string {
	return slices.DeleteFunc(requestedDrivers(claim), func(driver string) bool { return c.env.Cache.Devices.Published(node.Name).Has(driver) })
}

// draDevices counts the devices by which DRA stands in for a resource that the node does not advertise. Either a
// DeviceClass names the resource, or the claim requests it only to have the instance launched with adapters.
func (c *Controller) draDevices(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node, name corev1.ResourceName) int {
	if device.Advertises(node, name) {
		return 0
	}
	view := c.env.Cache.Devices.View()
	published := view.Published(node.Name)
	if name == awsv1.ResourceEFA && slices.Contains(requestedDrivers(claim), device.DriverEFA) {
		return published.Count()[device.DriverEFA]
	}
	return view.Serving(ctx, slices.Concat(published, view.Remote()), name)
}
