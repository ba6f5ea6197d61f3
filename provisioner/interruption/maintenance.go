package interruption

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// maintenanceLead is how long before scheduled maintenance a node is drained whatever its budgets say. AWS announces
// maintenance days or weeks ahead. Until then the node only counts as drifted, so that budgets hold and Jobs can finish.
const maintenanceLead = time.Hour

// isDistantMaintenance reports whether the notice leaves time to replace the node as for drift.
func isDistantMaintenance(notice cloud.Interruption) bool {
	return notice.Kind == cloud.ScheduledChange && time.Until(notice.Due) > maintenanceLead
}

// recordMaintenance stores the maintenance on the claim, which makes the claim drift.
func (c *Controller) recordMaintenance(ctx context.Context, claim *karpv1.NodeClaim, maintenance provisioner.Maintenance, detail string) error {
	var known bool
	_, err := c.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) {
		_, known = provisioner.MaintenanceOf(claim)
		maintenance.StoreOn(claim)
	})
	if kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("storing the time of the maintenance on NodeClaim %s: %w", claim.Name, err)
	}
	if err == nil && !known {
		c.env.Events.OnClaimAndNode(claim, corev1.EventTypeWarning, eventReasons[cloud.ScheduledChange], "%s for %s, so the node counts as drifted",
			detail, maintenance.Due.UTC().Format(time.RFC3339))
		countNotice(claim, cloud.ScheduledChange)
	}
	return nil
}

// forgetPastMaintenance removes the maintenance that an earlier poll listed from the claims of which this poll says nothing.
// It is done or called off.
func (c *Controller) forgetPastMaintenance(ctx context.Context, mentioned sets.Set[string]) error {
	for _, claim := range c.env.Cache.Claims() {
		if maintenance, _ := provisioner.MaintenanceOf(claim); !maintenance.Listed || mentioned.Has(claim.Name) {
			continue
		}
		_, err := c.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) { delete(claim.Annotations, cluster.AnnotationMaintenance) })
		if kube.IgnoreNotFound(err) != nil {
			return fmt.Errorf("removing the time of the maintenance from NodeClaim %s: %w", claim.Name, err)
		}
	}
	return nil
}

// interruptForMaintenance deletes the claims that are still there when their maintenance is about to begin.
func (c *Controller) interruptForMaintenance(ctx context.Context) error {
	var errs []error
	for _, claim := range c.env.Cache.Claims() {
		if maintenance, scheduled := provisioner.MaintenanceOf(claim); scheduled && time.Until(maintenance.Due) <= maintenanceLead {
			errs = append(errs, c.act(ctx, claim, cloud.Interruption{Kind: cloud.ScheduledChange, Detail: "its scheduled maintenance is about to begin"}, time.Time{}))
		}
	}
	return errors.Join(errs...)
}
