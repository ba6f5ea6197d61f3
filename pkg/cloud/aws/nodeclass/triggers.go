package nodeclass

import (
	"cmp"
	"time"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// This file has everything that makes the controller sync a class before its time.

// ClassChanged handles an event of the EC2NodeClass informer.
func (c *Controller) ClassChanged(old, current *awsv1.EC2NodeClass) {
	// The loop's own writes are no reason to run it again.
	if old != nil && current != nil && old.UID == current.UID && old.Generation == current.Generation &&
		old.DeletionTimestamp.Equal(current.DeletionTimestamp) {
		return
	}
	name := cmp.Or(current, old).Name
	c.loop.Add(name)
	c.Store.callListeners(name)
}

// ClaimLaunched is called when a claim is first seen with a provider ID. The claim may need its hash
// brought up to date, or may have tied a placement group to a zone.
func (c *Controller) ClaimLaunched(claim *karpv1.NodeClaim) {
	if hasOutdatedHashVersion(claim) || claim.Labels[awsv1.LabelPlacementGroupID] != "" {
		c.loop.Add(claim.Spec.NodeClassRef.Name)
	}
}

// ClaimDeleted is called when a claim is gone. That may have freed an instance of a capacity
// reservation, or be what a deleted class was waiting for.
func (c *Controller) ClaimDeleted(claim *karpv1.NodeClaim) {
	name := claim.Spec.NodeClassRef.Name
	if claim.Labels[awsv1.LabelCapacityReservationID] != "" {
		c.Recheck(name)
	}
	if object, err := c.Kube.ClassLister.Get(name); err == nil && object.DeletionTimestamp != nil {
		c.loop.Add(name)
	}
}

// SyncAll queues every class, after a change to something that they share.
func (c *Controller) SyncAll() {
	for _, object := range c.Kube.Classes() {
		c.loop.Add(object.Name)
	}
}

// Recheck has all of a class's lookups and its dry run repeated soon. The class stays ready meanwhile.
func (c *Controller) Recheck(name string) {
	if c.Store.edit(name, func(class *state) { class.recheck = true }) {
		c.loop.AddAfter(name, recheckDelay)
	}
}

// Reject makes a class not ready for a while, because EC2 has rejected a launch from it with an error
// that any other launch would get too. The class is rechecked at once.
func (c *Controller) Reject(name string, cause api.Error) {
	reason := "LaunchRefused"
	if cause.Kind == api.AccessDenied {
		reason = "AccessDenied"
	}
	found := c.Store.edit(name, func(class *state) {
		class.rejection = failed(reason, "launching: "+cause.Error())
		class.rejectedUntil = time.Now().Add(rejectionTime)
		class.recheck = true
	})
	if found {
		c.loop.Add(name)
		c.Store.callListeners(name)
	}
}
