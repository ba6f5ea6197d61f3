package fake

import (
	"context"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// annotator implements lifecycle.Annotator for claims that have no slots, and so writes at once.
type annotator struct{ env *provisioner.Env }

func (a annotator) AnnotateLater(ctx context.Context, claim *karpv1.NodeClaim, annotations map[string]string) error {
	_, err := a.env.Writer.AddToClaim(ctx, claim, nil, annotations)
	return err
}

func (annotator) IsAnnotating(*karpv1.NodeClaim) bool { return false }
