package explain

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/gangs"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func (e *Explainer) readGangs(ctx context.Context) error {
	asked, err := gangs.Read(ctx, e.env.Clients, e.state.PendingPods.Gangs.Pending())
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	e.gangs, e.gangsErr = asked, err
	return nil
}

// gangsIn adds to each gang what it has in the cluster.
func (e *Explainer) gangsIn(preview state.Preview) (all []report.Gang) {
	for _, asked := range e.gangs {
		own, held, zones := *asked.Gang, preview.HeldForGang[asked.ID], sets.New[string]()
		own.Sets = slices.Clone(own.Sets)
		for i := range own.Sets {
			own.Sets[i].Pod = e.state.ForFilters(own.Sets[i].Pod)
		}
		g := report.Gang{Gang: &own, Members: e.state.PendingPods.Gangs.Members(own.ID), Blocker: asked.Blocker, Booked: len(own.Sets) > 0 && (asked.Provisioned || len(held) > 0)}
		for _, node := range held {
			zones.Insert(node.Expected().Labels[corev1.LabelTopologyZone])
		}
		for _, pod := range g.Members {
			if node, err := e.env.Cache.Nodes.Get(pod.Spec.NodeName); err == nil {
				zones.Insert(node.Labels[corev1.LabelTopologyZone])
			}
		}
		g.Zones = sets.List(zones.Delete(""))
		all = append(all, g)
	}
	return all
}
