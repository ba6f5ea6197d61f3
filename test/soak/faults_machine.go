package main

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// registrationTimeout is the product's.
const registrationTimeout = 15 * time.Minute

// machineKinds are what befalls instances.
var machineKinds = []kind{
	{name: "spot storm", cards: 2, inject: (*mix).reclaimSpot},
	{name: "instance stopped or terminated", cards: 2, slow: true, inject: (*mix).loseInstance},
	{name: "node NotReady", cards: 4, inject: (*mix).makeNotReady},
	{name: "node never registers", cards: 2, slow: true, inject: (*mix).keepFromRegistering},
}

// servingInstance picks an instance whose node is Ready and not being deleted.
func (m *mix) servingInstance(c card) (sandbox.Instance, bool) {
	serving := slices.DeleteFunc(m.Instances(), func(instance sandbox.Instance) bool {
		node, err := m.Informers.Core().V1().Nodes().Lister().Get(instance.NodeName)
		return err != nil || node.DeletionTimestamp != nil || !provisioner.NodeReady(node)
	})
	if len(serving) == 0 {
		return sandbox.Instance{}, false
	}
	return pick(c, serving...), true
}

// reclaimSpot warns most spot instances at once, with a notice that their drains may not meet.
func (m *mix) reclaimSpot(_ context.Context, c card) error {
	notice := c.between(5*time.Second, m.maxFault)
	for _, instance := range m.Instances() {
		// It fails for an instance that has just ended.
		if instance.CapacityType == offering.Spot && c.IntN(5) > 0 && m.AWS.Interrupt(instance.ID, notice) == nil {
			c.struck()
		}
	}
	return nil
}

func (m *mix) loseInstance(_ context.Context, c card) error {
	instance, found := m.servingInstance(c)
	if !found {
		return nil
	}
	c.struck()
	return pick(c, m.AWS.Stop, m.AWS.Terminate)(instance.ID)
}

func (m *mix) makeNotReady(ctx context.Context, c card) error {
	instance, found := m.servingInstance(c)
	if !found {
		return nil
	}
	m.meanwhile(instance.ID, func() {
		ctx, cancel := context.WithTimeout(ctx, c.between(3*time.Second, m.maxFault))
		defer cancel()
		sick := m.healthy
		sick.NotReady = true
		m.Kubelets.SetBehaviour(instance.ID, sick)
		defer m.Kubelets.SetBehaviour(instance.ID, m.healthy)
		for reconcile.Sleep(ctx, m.glance()) {
			if node, err := m.Informers.Core().V1().Nodes().Lister().Get(instance.NodeName); err == nil && !provisioner.NodeReady(node) {
				c.struck()
			}
		}
	})
	return nil
}

// keepFromRegistering silences the kubelet of the next instance. So that the product need not wait
// out its timeout, the launch is then backdated.
func (m *mix) keepFromRegistering(ctx context.Context, c card) error {
	m.meanwhile("next launch", func() {
		before := len(m.Launches())
		for len(m.Launches()) == before {
			if !reconcile.Sleep(ctx, m.glance()) {
				return
			}
		}
		instance, mute := m.Launches()[before], m.healthy
		mute.NeverRegister = true
		m.Kubelets.SetBehaviour(instance.ID, mute)
		for wait := c.between(2*m.healthy.BootTime, m.maxFault/2); reconcile.Sleep(ctx, wait); wait = m.lookEvery {
			if !m.isLive(instance) {
				return
			}
			if _, err := m.Informers.Core().V1().Nodes().Lister().Get(instance.NodeName); err == nil {
				break // It was too quick.
			}
			if m.backdateLaunch(ctx, instance) {
				c.struck()
				return
			}
		}
		m.Kubelets.SetBehaviour(instance.ID, m.healthy)
	})
	return nil
}

func (m *mix) isLive(instance sandbox.Instance) bool {
	return slices.ContainsFunc(m.Instances(), func(live sandbox.Instance) bool { return live.ID == instance.ID })
}

func (m *mix) backdateLaunch(ctx context.Context, instance sandbox.Instance) (done bool) {
	claims := m.cachedClaims()
	at := slices.IndexFunc(claims, func(claim *karpv1.NodeClaim) bool { return isOf(claim.Status.ProviderID, instance) })
	if at < 0 {
		return false
	}
	claim := claims[at].DeepCopy()
	if !condition.IsTrue(claim, karpv1.ConditionLaunched) {
		return false
	}
	condition.Remove(claim, karpv1.ConditionLaunched)
	condition.SetTrue(claim, karpv1.ConditionLaunched, time.Now().Add(-registrationTimeout))
	_, err := m.Karpenter.KarpenterV1().NodeClaims().UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err == nil
}
