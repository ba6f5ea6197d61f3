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
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const statusChecksEvery = time.Minute

func (c *Controller) pollStatus(ctx context.Context) error {
	found, readErr := c.env.Cloud.StatusChecks(ctx)
	var errs []error
	failures, mentioned := map[string]cloud.Interruption{}, sets.New[string]()
	for _, notice := range found {
		claim := c.claimOf(notice)
		if claim == nil {
			continue
		}
		// Any notice counts, since a check that fails hides the instance's maintenance.
		mentioned.Insert(claim.Name)
		switch {
		case notice.Kind == cloud.StatusCheckFailed:
			failures[claim.Name] = notice
		case isDistantMaintenance(notice):
			errs = append(errs, c.recordMaintenance(ctx, claim, provisioner.Maintenance{Due: notice.Due, Listed: true}, notice.Detail))
		default:
			errs = append(errs, c.act(ctx, claim, notice, time.Time{}))
		}
	}
	if readErr != nil {
		return errors.Join(append(errs, fmt.Errorf("reading status checks: %w", readErr))...)
	}
	errs = append(errs, c.forgetPastMaintenance(ctx, mentioned))
	// The breaker counts the annotations, so no node is removed until all of them are written.
	if err := c.recordFailures(ctx, failures); err != nil {
		return errors.Join(append(errs, err)...)
	}
	breaker := disruption.NewBreaker(c.env)
	for name, notice := range failures {
		if claim := c.env.Cache.Claim(name); claim != nil {
			errs = append(errs, c.repair(ctx, claim, notice, breaker))
		}
	}
	return errors.Join(errs...)
}

// recordFailures annotates the claims that are named in failures, and removes the annotation from all others.
func (c *Controller) recordFailures(ctx context.Context, failures map[string]cloud.Interruption) error {
	var errs []error
	for _, claim := range c.env.Cache.Claims() {
		notice, fails := failures[claim.Name]
		if _, recorded := c.env.Writer.NewestClaim(claim).Annotations[provisioner.AnnotationStatusCheck]; recorded == fails {
			continue
		}
		_, err := c.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) {
			if fails {
				metav1.SetMetaDataAnnotation(&claim.ObjectMeta, provisioner.AnnotationStatusCheck, notice.Detail)
			} else {
				delete(claim.Annotations, provisioner.AnnotationStatusCheck)
			}
		})
		if kube.IgnoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("recording the status checks of NodeClaim %s: %w", claim.Name, err))
		}
	}
	return errors.Join(errs...)
}

// repair removes a node that fails a status check. The pods of a node that is still Ready may be
// serving and can end in good order, so their protections hold until it is not.
func (c *Controller) repair(ctx context.Context, claim *karpv1.NodeClaim, notice cloud.Interruption, breaker *disruption.Breaker) error {
	// An instance fails its checks while it reboots, and the reboot has a deadline of its own.
	if terminating(claim) || provisioner.Rebooting(claim) {
		return nil
	}
	node := c.env.Cache.NodeOf(claim)
	if node != nil && node.Annotations[karpv1.AnnotationDoNotRepair] == "true" {
		c.env.Events.RemindClaimAndNode(claim, corev1.EventTypeWarning, disruption.EventRepairBlocked,
			"The node is not repaired although %s: it has the annotation %s", notice.Detail, karpv1.AnnotationDoNotRepair)
		return nil
	}
	if !breaker.Allows(claim) {
		return nil
	}
	if err := c.act(ctx, claim, notice, time.Time{}); err != nil || provisioner.NodeReady(node) {
		return err
	}
	// This comes after the deletion: on a claim that stayed, the deadline would cut a later drain short.
	_, err := c.env.Writer.EditClaim(ctx, claim, endDrainNow)
	return kube.IgnoreNotFound(err)
}

func endDrainNow(claim *karpv1.NodeClaim) {
	if deadline, bounded := provisioner.Deadline(claim); !bounded || deadline.After(time.Now()) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, karpv1.AnnotationTerminationTimestamp, time.Now().UTC().Format(time.RFC3339))
	}
}
