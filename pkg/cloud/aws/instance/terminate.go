package instance

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/batch"
)

var errUnconfirmed = errors.New("EC2 did not confirm the termination")

// Terminate ends an instance, as cloud.Instances describes. It describes the instance first, because
// callers repeat the call until the instance is gone, and EC2 allows far more describing than terminating.
func (m *Manager) Terminate(ctx context.Context, providerID string) error {
	instance, err := m.Describe(ctx, providerID)
	_, knownAsOurs := m.cache.Get(providerID)
	switch {
	case errors.Is(err, cloud.ErrInstanceNotFound):
		return err
	case err != nil && !knownAsOurs:
		// A claim is no proof that the instance is ours: it may have been copied from another cluster.
		return err
	case err == nil && instance.State == cloud.InstanceTerminating:
		return nil
	}
	state, err := m.terminations.Do(ctx, "", cloud.InstanceID(providerID))
	failure := api.Classify(err)
	if _, recent := m.launchedRecently(providerID); state == api.Terminated || failure.NoSuchInstance() && !recent {
		return cloud.ErrInstanceNotFound
	}
	if err != nil {
		return failure
	}
	return nil
}

func (m *Manager) terminateBatch(ctx context.Context, calls []*batch.Call[string, cloud.InstanceState]) error {
	client, err := m.connect(ctx)
	if err != nil {
		return err
	}
	confirmed, err := client.Terminate(ctx, instanceIDs(calls))
	var unconfirmed []*batch.Call[string, cloud.InstanceState]
	for _, call := range calls {
		call.Out, call.Err = confirmed[call.In], nil
		if call.Out == "" {
			call.Err = cmp.Or(err, errUnconfirmed)
			unconfirmed = append(unconfirmed, call)
		}
	}
	if len(calls) == 1 || api.Classify(err).Kind == api.Transient {
		return nil
	}
	// One bad instance fails the whole call. Bisecting finds it in few calls, and terminates the rest.
	for half := range slices.Chunk(unconfirmed, max((len(unconfirmed)+1)/2, 1)) {
		if m.terminateLimiter.Wait(ctx) == nil {
			if err := m.terminateBatch(ctx, half); err != nil {
				return err
			}
		}
	}
	return nil
}
