package consolidation

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// setTaints puts the taint consolidating on these nodes, and takes it off all others, whichever process put it there.
func (c *Controller) setTaints(ctx context.Context, names []string) error {
	wanted := sets.New(names...)
	nodes, _ := c.Env.Cache.Nodes.List(labels.Everything()) // Listers return no errors.
	var errs []error
	for _, node := range nodes {
		if wanted.Has(node.Name) == provisioner.HasTaint(node, consolidate.TaintConsolidating) {
			continue
		}
		_, err := c.Env.Writer.EditNode(ctx, node, func(node *corev1.Node) {
			if wanted.Has(node.Name) {
				provisioner.AddTaint(node, consolidate.TaintConsolidating)
			} else {
				provisioner.RemoveTaint(node, consolidate.TaintConsolidating)
			}
		})
		if err = kube.IgnoreNotFound(err); err != nil {
			errs = append(errs, fmt.Errorf("changing the taint %s of node %s: %w", consolidate.TaintConsolidating.Key, node.Name, err))
		}
	}
	return errors.Join(errs...)
}
