package aws

import (
	"cmp"

	"k8s.io/client-go/tools/cache"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

func watch[T any](informer cache.SharedInformer, changed func(old, current *T)) error {
	_, err := informer.AddEventHandler(reconcile.Handler(changed))
	return err
}

func (p *Provider) poolChanged(_, pool *karpv1.NodePool) {
	if pool != nil {
		template := &pool.Spec.Template
		p.catalog.NoteTenancy(template.Spec.NodeClassRef, template.Labels, template.Spec.Requirements)
	}
}

// claimChanged passes an event of the NodeClaim informer to the parts that it concerns.
func (p *Provider) claimChanged(old, current *karpv1.NodeClaim) {
	if !cmp.Or(current, old).Spec.NodeClassRef.IsEC2NodeClass() {
		return
	}
	if old != nil && (current == nil || old.UID != current.UID) {
		// The launcher comes first, so that the count which the class controller then fetches ends the
		// claim's hold on its capacity reservation.
		p.launcher.ClaimDeleted(old)
		p.classController.ClaimDeleted(old)
	}
	if current == nil {
		return
	}
	if old == nil {
		p.catalog.NoteTenancy(current.Spec.NodeClassRef, current.Labels, current.Spec.Requirements)
	}
	p.launcher.ClaimUpdated(current)
	if current.Status.ProviderID != "" && (old == nil || old.Status.ProviderID == "") {
		p.classController.ClaimLaunched(current)
	}
}
