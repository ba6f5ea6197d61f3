package aws

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/client-go/tools/cache"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// podStartTime is how long the pods of an initialised node take to draw their addresses.
const podStartTime = 15 * time.Second

func anyClaim(*karpv1.NodeClaim) bool { return true }

func (p *Provider) classChanged(old, current *awsv1.EC2NodeClass) {
	// The loop's own writes are no reason to run it again.
	if old != nil && current != nil && old.UID == current.UID && old.Generation == current.Generation &&
		old.DeletionTimestamp.Equal(current.DeletionTimestamp) {
		return
	}
	name := cmp.Or(current, old).Name
	p.classLoop.Add(name)
	defer p.lock()()
	p.changes.Insert(name)
}

func (p *Provider) poolChanged(_, pool *karpv1.NodePool) {
	if pool != nil {
		defer p.lock()()
		p.noteTenancy(pool.Spec.Template.Spec.NodeClassRef, pool.Spec.Template.Labels, pool.Spec.Template.Spec.Requirements)
	}
}

// noteTenancy adds dedicated offerings to a class once they are asked for. Most clusters never do,
// and are spared half as many offerings again in every plan.
func (p *Provider) noteTenancy(ref karpv1.NodeClassReference, labels map[string]string, requirements []karpv1.Requirement) {
	if ref.IsEC2NodeClass() && (labels[awsv1.LabelInstanceTenancy] == awsv1.TenancyDedicated ||
		slices.ContainsFunc(requirements, func(r karpv1.Requirement) bool {
			return r.Key == awsv1.LabelInstanceTenancy && requirement.Allows(r, awsv1.TenancyDedicated, true)
		})) {
		p.dedicated.Insert(ref.Name)
	}
}

func (p *Provider) claimChanged(old, current *karpv1.NodeClaim) {
	claim := cmp.Or(current, old)
	ref := claim.Spec.NodeClassRef
	if !ref.IsEC2NodeClass() {
		return
	}
	defer p.lock()()
	if old != nil && (current == nil || old.UID != current.UID) {
		p.forget(old)
	}
	if current == nil {
		return
	}
	if old == nil {
		p.noteTenancy(ref, claim.Labels, claim.Spec.Requirements)
	}
	if condition.IsTrue(claim, karpv1.ConditionInitialized) {
		p.supply.Settle(memberOf(claim).addresses(), time.Now().Add(podStartTime))
	}
	if claim.Status.ProviderID == "" {
		return
	}
	delete(p.attempts, memberOf(claim))
	if (old == nil || old.Status.ProviderID == "") && (needsStamp(claim) || claim.Labels[awsv1.LabelPlacementGroupID] != "") {
		p.classLoop.Add(ref.Name)
	}
}

// forget drops what was kept for a claim that is gone.
func (p *Provider) forget(claim *karpv1.NodeClaim) {
	name := claim.Spec.NodeClassRef.Name
	p.release(memberOf(claim))
	if claim.Labels[awsv1.LabelCapacityReservationID] != "" {
		p.doubt(name) // Its slot is free again.
	}
	if object, err := p.classLister.Get(name); err == nil && object.DeletionTimestamp != nil {
		p.classLoop.Add(name)
	}
}

func (p *Provider) release(who member) {
	delete(p.attempts, who)
	p.supply.Release(who.addresses())
	p.supply.Settle(who.slot(), time.Now())
}

func watch[T any](informer cache.SharedInformer, changed func(old, current *T)) error {
	_, err := informer.AddEventHandler(reconcile.Handler(changed))
	return err
}
