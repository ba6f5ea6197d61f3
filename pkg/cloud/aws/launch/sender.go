package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

const (
	// tokenLifetime is how long EC2 is counted on to remember a client token.
	tokenLifetime = time.Hour
	maxSends      = 3
)

var errIncomplete = errors.New("the answer left instances out")

// sender makes the CreateFleet calls, and finds out what they launched.
type sender struct {
	clusterName string
	kube        *kube.Client
	limiter     *rate.Limiter
}

// outcomeOf sends an attempt's request, and returns each member's instance and EC2's errors. Repeating a
// request is the usual way to learn what an unanswered one did. Where that cannot be relied on, it
// searches for the instances that are tagged with the token.
func (s *sender) outcomeOf(ctx context.Context, client *api.Client, a *attempt) (map[claimID]api.Instance, []api.FleetError, error) {
	if a.unanswered && time.Since(a.Time) > tokenLifetime {
		// EC2 may have forgotten the token, and would then launch again.
		if found, err := s.search(ctx, client, a); err != nil || len(found) > 0 {
			return s.assignFound(a, found), nil, err
		}
	}
	answer, err := s.send(ctx, client, a)
	mismatch := api.Classify(err).Kind == api.TokenMismatch
	if api.Classify(err).ServerError() && a.hasFailedForTooLong() {
		// If a failed call did launch an instance that EC2 does not show yet, that gets no claim and is collected.
		found, searchErr := s.search(ctx, client, a)
		if searchErr != nil {
			return nil, nil, err
		}
		a.abandoned = true
		if len(found) > 0 {
			return s.assignFound(a, found), nil, nil
		}
		return nil, []api.FleetError{{Err: api.Classify(err)}}, nil
	}
	if err != nil && !mismatch {
		return nil, nil, err
	}
	// EC2 promises that a repeated call launches nothing more, but not that it lists the instances again.
	incomplete := len(answer.Instances) < len(a.Members) && len(answer.Errors) == 0
	if mismatch || a.unanswered && (answer.Rejected || incomplete) {
		cause := cmp.Or(err, errIncomplete)
		if answer.Rejected {
			cause = answer.Errors[0].Err
		}
		found, err := s.search(ctx, client, a)
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("looking for the instances of an earlier call: %w", api.Classify(err))
		case len(found) < len(a.Members) && time.Since(a.Time) < api.MaxVisibilityDelay:
			return nil, nil, fmt.Errorf("an unanswered call could not be repeated (%w); waiting for EC2 to show what it launched, %d of %d so far", cause, len(found), len(a.Members))
		case len(found) > 0:
			return s.assignFound(a, found), nil, nil
		}
	}
	slices.SortFunc(answer.Instances, func(x, y api.Instance) int { return strings.Compare(x.ID, y.ID) })
	return assign(a.Members, answer.Instances), answer.Errors, nil
}

// launchedSoFar returns each member's instance without sending the request again, which could launch them only now.
// It fails for as long as EC2 may be yet to show some. One that EC2 shows later still has no claim, and is collected.
func (s *sender) launchedSoFar(ctx context.Context, client *api.Client, a *attempt) (map[claimID]api.Instance, error) {
	found, err := s.search(ctx, client, a)
	switch {
	case err != nil:
		return nil, fmt.Errorf("looking for the instances of an earlier call: %w", api.Classify(err))
	case len(found) < len(a.Members) && time.Since(a.lastUnanswered) < api.MaxVisibilityDelay:
		return nil, fmt.Errorf("waiting for EC2 to show what an unanswered call launched, %d of %d so far", len(found), len(a.Members))
	}
	return s.assignFound(a, found), nil
}

// search returns the instances that are tagged with the attempt's token.
func (s *sender) search(ctx context.Context, client *api.Client, a *attempt) ([]api.Instance, error) {
	return client.InstancesByTags(ctx, map[string]string{api.TagLaunchToken: a.Token, awsv1.TagEKSClusterName: s.clusterName})
}

// hasFailedForTooLong reports whether to give up a request that gets server errors. That is soon for spot, where pods wait
// that on-demand might serve. Otherwise it only frees the claims, and can wait until EC2 is sure to show what was launched at first.
func (a *attempt) hasFailedForTooLong() bool {
	if a.Fleet.CapacityType == offering.Spot {
		return time.Since(a.failingSince) >= catalog.MaxSpotErrorTime
	}
	return time.Since(a.failingSince) >= api.MaxVisibilityDelay
}

// send calls CreateFleet, and repeats the call after a transient error.
func (s *sender) send(ctx context.Context, client *api.Client, a *attempt) (api.FleetResult, error) {
	backoff := api.NewBackoff()
	for try := 1; ; try++ {
		// The very first call has waited for the limiter already, as a batch.
		if a.sent {
			if err := s.limiter.Wait(ctx); err != nil {
				return api.FleetResult{}, err
			}
		}
		a.sent = true
		answer, err := a.createFleet(ctx, client)
		failure := api.Classify(err)
		if err != nil && !failure.Throttled() {
			a.unanswered, a.lastUnanswered = true, time.Now()
		}
		if !failure.ServerError() {
			a.failingSince = time.Time{}
		} else if a.failingSince.IsZero() {
			a.failingSince = time.Now()
		}
		if failure.Kind != api.Transient || try == maxSends || !reconcile.Sleep(ctx, wait.Jitter(backoff.Step()/2, 1)) {
			return answer, err
		}
	}
}

// assignFound is assign for the result of a search, which may lack some instances, so that their order
// says nothing. It gives the live instances that no claim has to the members that have none.
func (s *sender) assignFound(a *attempt, found []api.Instance) map[claimID]api.Instance {
	taken, waiting := sets.New[string](), sets.New[claimID]()
	for _, claim := range s.kube.Claims() {
		taken.Insert(cloud.InstanceID(claim.Status.ProviderID))
		if claim.Status.ProviderID == "" {
			waiting.Insert(claimIDOf(claim))
		}
	}
	members := slices.DeleteFunc(slices.Clone(a.Members), func(id claimID) bool { return !waiting.Has(id) })
	return assign(members, slices.DeleteFunc(found, func(i api.Instance) bool {
		return taken.Has(i.ID) || i.State == api.Terminated || i.State == cloud.InstanceTerminating
	}))
}

// assign gives the nth instance to the nth member.
func assign(members []claimID, instances []api.Instance) map[claimID]api.Instance {
	assigned := map[claimID]api.Instance{}
	for i := range min(len(members), len(instances)) {
		assigned[members[i]] = instances[i]
	}
	return assigned
}
