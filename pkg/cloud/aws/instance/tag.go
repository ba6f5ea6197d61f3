package instance

import (
	"context"
	"fmt"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// Tag names a registered claim's instance after the claim and its Node, and returns the annotations that
// mark the claim as done. Karpenter's IAM policy allows just these tags to be added after launch.
func (m *Manager) Tag(ctx context.Context, claim *karpv1.NodeClaim) (map[string]string, error) {
	if claim.Annotations[awsv1.AnnotationTagged] == "true" {
		return map[string]string{}, nil
	}
	instance, err := m.Describe(ctx, claim.Status.ProviderID)
	if err != nil {
		return nil, err
	}
	if instance.Tags == nil {
		return nil, fmt.Errorf("instance %s is too new for EC2 to show it", instance.ID)
	}
	tags := map[string]string{awsv1.TagNodeClaim: claim.Name}
	if instance.Tags[awsv1.TagName] == "" && claim.Status.NodeName != "" {
		tags[awsv1.TagName] = claim.Status.NodeName
	}
	client, err := m.connect(ctx)
	if err == nil {
		err = m.tagLimiter.Wait(ctx)
	}
	if err == nil {
		err = client.Tag(ctx, instance.ID, tags)
	}
	if err != nil {
		return nil, api.Classify(err)
	}
	return map[string]string{awsv1.AnnotationTagged: "true", awsv1.AnnotationClusterNameTagged: "true"}, nil
}
