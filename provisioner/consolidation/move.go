package consolidation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
)

// recordingReplacement is a replacement that remembers where its pods go.
type recordingReplacement struct {
	provisioner.Replacement
	destinations []string
}

func (r *recordingReplacement) Reserve(ctx context.Context, annotations map[string]string) (_ []string, err error) {
	r.destinations, err = r.Replacement.Reserve(ctx, annotations)
	return r.destinations, err
}

// start hands a move to the disruption executor. If that turns it down, the next pass finds out why.
func (c *Controller) start(ctx context.Context, in consolidate.Input, move *consolidate.Move) {
	var claims []*karpv1.NodeClaim
	for _, name := range move.Nodes {
		claims = append(claims, in.Managed[name].Claim)
	}
	decision := "delete"
	if len(move.Plan.Nodes) > 0 {
		decision = "replace"
	}
	logger := klog.FromContext(ctx).WithValues("decision", decision, "nodes", move.Nodes, "saving", fmt.Sprintf("%.4f", move.Saving()), "evictions", move.Evictions())
	replacement, started, pool := &recordingReplacement{Replacement: c.replacer.PlanWith(reason, claims, move.Confirm).WithHeadroom()}, time.Now(), claims[0].Labels[karpv1.LabelNodePool]
	why := describe(move)
	err := c.Disrupter.Executor().Start(ctx, disruption.Move{Reason: reason, Why: why, Claims: claims, Replacement: replacement, Recheck: c.stillAllowed,
		Done: func(failure error) {
			if failure != nil {
				moves.WithLabelValues(pool, decision, "dropped").Inc()
				return
			}
			moves.WithLabelValues(pool, decision, "made").Inc()
			if move.Restores == "" {
				c.savings.add(pool, move.Change())
			}
			podsMoved.WithLabelValues(pool).Add(float64(move.Evictions()))
		}})
	if err != nil {
		logger.V(2).Info("A consolidation did not start", "cause", err)
		return
	}
	c.search.Started(move, replacement.destinations, started)
	logger.Info("Consolidating", "price", fmt.Sprintf("%.4f", move.Price), "replacements", replacements(move), "next", move.Next)
	for _, claim := range claims {
		c.Env.Events.OnClaimAndNode(claim, corev1.EventTypeNormal, "ConsolidationApproved", "The node is to go, because %s", why)
	}
}

func replacements(move *consolidate.Move) []string {
	var names []string
	for _, node := range move.Plan.Nodes {
		names = append(names, node.InstanceType.Name)
	}
	return names
}

// describe completes the sentence "The node is being removed, because".
func describe(move *consolidate.Move) string {
	if move.Restores != "" {
		return move.Restores
	}
	subject := "its pods"
	if others := len(move.Nodes) + len(move.Next) - 1; others > 0 {
		subject = fmt.Sprintf("its pods and those of %d more", others)
	}
	room := "other nodes"
	if len(move.Plan.Nodes) > 0 {
		if room = "new " + strings.Join(replacements(move), ", "); len(move.Plan.Existing) > 0 {
			room += " and other nodes"
		}
	}
	return fmt.Sprintf("%s fit on %s, which saves $%.4f an hour", subject, room, move.Saving())
}

func (c *Controller) stillAllowed(claim *karpv1.NodeClaim) error {
	pool := c.Env.Cache.PoolOf(claim)
	if pool == nil || pool.Spec.Disruption.ConsolidateAfter == karpv1.Never || pool.Spec.Disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty {
		return errors.New("its NodePool no longer allows consolidation")
	}
	return nil
}
