package interruption

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// maintenanceLead is how long before scheduled maintenance a node is drained whatever its budgets say. AWS announces
// maintenance days or weeks ahead. Until then the node only counts as drifted, so that budgets hold and Jobs can finish.
const maintenanceLead = time.Hour

// recordMaintenance stores the time of the maintenance on the claim, which makes the claim drift.
func (c *Controller) recordMaintenance(ctx context.Context, claim *karpv1.NodeClaim, notice cloud.Interruption) error {
	due, isNew := notice.Due.UTC().Format(time.RFC3339), false
	_, err := c.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) {
		isNew = claim.Annotations[provisioner.AnnotationMaintenance] == ""
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, provisioner.AnnotationMaintenance, due)
	})
	if kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("storing the time of the maintenance on NodeClaim %s: %w", claim.Name, err)
	}
	if err == nil && isNew {
		c.env.Events.OnClaimAndNode(claim, corev1.EventTypeWarning, eventReasons[notice.Kind], "%s for %s, so the node counts as drifted", notice.Detail, due)
		countNotice(claim, notice.Kind)
	}
	return nil
}

// forgetPastMaintenance removes the time from the claims that the last poll listed and this one does not, since their maintenance
// is done or called off. A claim that no poll has listed keeps its time: the queue tells of more kinds of maintenance.
func (c *Controller) forgetPastMaintenance(ctx context.Context, listed sets.Set[string]) error {
	for name := range c.listed.Difference(listed) {
		if claim := c.env.Cache.Claim(name); claim != nil {
			_, err := c.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) { delete(claim.Annotations, provisioner.AnnotationMaintenance) })
			if kube.IgnoreNotFound(err) != nil {
				return fmt.Errorf("removing the time of the maintenance from NodeClaim %s: %w", name, err)
			}
		}
	}
	c.listed = listed
	return nil
}

// interruptForMaintenance deletes the claims that are still there when their maintenance is about to begin.
func (c *Controller) interruptForMaintenance(ctx context.Context) error {
	var errs []error
	for _, claim := range c.env.Cache.Claims() {
		if due, scheduled := provisioner.MaintenanceOf(claim); scheduled && time.Until(due) <= maintenanceLead {
			errs = append(errs, c.act(ctx, claim, cloud.Interruption{Kind: cloud.ScheduledChange, Detail: "its scheduled maintenance is about to begin"}, time.Time{}))
		}
	}
	return errors.Join(errs...)
}
