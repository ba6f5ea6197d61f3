package main

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// userKinds are what the cluster's owners do to it.
var userKinds = []kind{
	{name: "scale up", cards: 9, inject: func(m *mix, ctx context.Context, c card) error { return m.scale(ctx, c, 1) }},
	{name: "scale down", cards: 9, inject: func(m *mix, ctx context.Context, c card) error { return m.scale(ctx, c, -1) }},
	{name: "rollout", cards: 4, inject: (*mix).rollOut},
	{name: "Job started", cards: 3, inject: (*mix).startJob},
	{name: "bare pod created or deleted", cards: 2, inject: (*mix).toggleBarePod},
	{name: "pool edited", cards: 4, inject: (*mix).editPool},
	{name: "pool drifted", cards: 2, slow: true, inject: (*mix).driftPool},
	{name: "pool's nodes expire soon", cards: 1, slow: true, inject: (*mix).shortenExpiry},
	{name: "pool deleted", cards: 1, inject: (*mix).deletePool},
	{name: "node deleted", cards: 2, inject: (*mix).deleteNode},
}

// pool is what pool.yaml.tmpl needs. Limits and budgets are never edited: the safety watcher would
// hold the product to an edit that it cannot have seen yet.
type pool struct {
	Name, CapacityType, Budget string
	Weight, CPUs               int
}

var (
	// The limits of the heavier two are within reach.
	pools = []pool{
		{"steady", karpv1.CapacityTypeOnDemand, "2", 1, 200},
		{"spot", karpv1.CapacityTypeSpot, "30%", 50, 16},
		{"passing", karpv1.CapacityTypeOnDemand, "1", 60, 6},
	}
	// deployments are those of workloads.yaml.tmpl that can be placed.
	deployments = []string{"spread", "apart", "surging", "plain", "protected"}
)

const maxReplicas = 6

func (m *mix) scale(ctx context.Context, c card, sign int32) error {
	return m.scaleDeployment(ctx, c, pick(c, deployments...), sign)
}

func (m *mix) scaleDeployment(ctx context.Context, c card, name string, sign int32) error {
	scale, err := m.Kube.AppsV1().Deployments(namespace).GetScale(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	replicas := min(max(scale.Spec.Replicas+sign*(1+c.Int32N(4)), 0), maxReplicas)
	if replicas == scale.Spec.Replicas {
		return nil
	}
	return m.patchDeployment(ctx, c, name, `{"spec":{"replicas":%d}}`, replicas)
}

func (m *mix) rollOut(ctx context.Context, c card) error {
	return m.patchDeployment(ctx, c, pick(c, deployments...),
		`{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"pause:%d","resources":{"requests":{"cpu":%q}}}]}}}}`,
		c.Uint32(), pick(c, "250m", "500m", "900m", "1500m"))
}

func (m *mix) patchDeployment(ctx context.Context, c card, name, format string, args ...any) error {
	patched, err := m.Kube.AppsV1().Deployments(namespace).Patch(ctx, name, types.StrategicMergePatchType, fmt.Appendf(nil, format, args...), metav1.PatchOptions{})
	if err == nil && *patched.Spec.Replicas+patched.Status.Replicas > 0 {
		c.struck()
	}
	return err
}

func (m *mix) editPool(ctx context.Context, c card) error {
	changed, err := m.patchPool(ctx, pick(c, pools...).Name, `{"spec":{"weight":%d,"disruption":{"consolidateAfter":%q,"consolidationPolicy":%q}}}`,
		1+c.IntN(100), pick(c, "0s", "3s"), pick(c, "WhenEmptyOrUnderutilized", "WhenEmptyOrUnderutilized", "WhenEmpty"))
	if changed {
		c.struck()
	}
	return err
}

func (m *mix) driftPool(ctx context.Context, c card) error {
	return m.drift(ctx, c, pick(c, pools...).Name)
}

func (m *mix) drift(ctx context.Context, c card, pool string) error {
	changed, err := m.patchPool(ctx, pool, `{"spec":{"template":{"metadata":{"labels":{%q:"%d"}}}}}`, labelRevision, c.Uint32())
	if changed {
		c.struck()
	}
	return err
}

// shortenExpiry gives the nodes that a pool buys in the next while a life of a few boots.
func (m *mix) shortenExpiry(ctx context.Context, c card) error {
	name := pick(c, pools...).Name
	setLife := func(ctx context.Context, life string) (bool, error) {
		return m.patchPool(ctx, name, `{"spec":{"template":{"spec":{"expireAfter":%q}}}}`, life)
	}
	m.meanwhile("expiry of "+name, func() {
		if changed, _ := setLife(ctx, fmt.Sprintf("%.0fs", 3*m.maxFault.Seconds())); changed {
			c.struck()
		}
		m.undoLater(ctx, c.between(3*m.maxFault, 6*m.maxFault), func(ctx context.Context) error {
			_, err := setLife(ctx, "720h")
			return err
		})
	})
	return nil
}

// patchPool leaves alone a pool that is deleted just now.
func (m *mix) patchPool(ctx context.Context, name, format string, args ...any) (changed bool, err error) {
	client := m.Karpenter.KarpenterV1().NodePools()
	before, err := client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	after, err := client.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, format, args...), metav1.PatchOptions{})
	return err == nil && after.Generation != before.Generation, err
}

// deletePool has a namesake take the pool's place, at times while the nodes of the old one are still there.
func (m *mix) deletePool(ctx context.Context, c card) error {
	p := pick(c, pools...)
	release, free := m.take("pool " + p.Name)
	if !free {
		return nil
	}
	if err := m.Karpenter.KarpenterV1().NodePools().Delete(ctx, p.Name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	c.struck()
	m.lasting.Go(func() {
		defer release()
		reconcile.Sleep(ctx, c.between(0, m.maxFault))
		// The API server may be restarting.
		for m.Err() == nil && m.apply(context.WithoutCancel(ctx), "pool.yaml.tmpl", p) != nil {
			reconcile.Sleep(context.WithoutCancel(ctx), m.lookEvery)
		}
	})
	return nil
}

func (m *mix) deleteNode(ctx context.Context, c card) error {
	instance, found := m.servingInstance(c)
	if !found {
		return nil
	}
	node, err := m.Informers.Core().V1().Nodes().Lister().Get(instance.NodeName)
	if err == nil {
		err = m.Kube.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{})
	}
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	c.struck()
	if !provisioner.HasFinalizer(node) {
		// The product has yet to adopt the Node, perhaps because no replica leads. A kubelet does not register
		// twice, so to the product this is a node that never registers, and the launch is backdated likewise.
		m.meanwhile("launch of "+instance.ID, func() {
			for reconcile.Sleep(ctx, m.lookEvery) {
				if !m.isLive(instance) || m.backdateLaunch(ctx, instance) {
					return
				}
			}
		})
	}
	return nil
}
