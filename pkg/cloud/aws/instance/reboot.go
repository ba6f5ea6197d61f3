package instance

import (
	"context"
	"fmt"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// Reboot restarts an instance in place, as cloud.Instances describes. It describes the instance first,
// because a claim is no proof that the instance is this cluster's.
func (m *Manager) Reboot(ctx context.Context, providerID string) error {
	instance, err := m.Describe(ctx, providerID)
	if err != nil {
		return err
	}
	if instance.State != cloud.InstanceRunning {
		return fmt.Errorf("%w: instance %s is %s", cloud.ErrRebootRefused, instance.ID, instance.State)
	}
	client, err := m.connect(ctx)
	if err != nil {
		return err
	}
	if err = client.Reboot(ctx, instance.ID); err == nil {
		return nil
	}
	failure := api.Classify(err)
	switch {
	case failure.NoSuchInstance():
		return cloud.ErrInstanceNotFound
	case failure.Kind == api.AccessDenied:
		return fmt.Errorf("%w: it needs the permission ec2:RebootInstances: %w", cloud.ErrRebootRefused, failure)
	}
	return failure
}
