package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/batch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
)

// maxRounds bounds the fleets of one call to Launch: enough for each capacity type and a second subnet.
const maxRounds = 5

// errChoiceUnavailable means that all of a claim's chosen offerings were blocked while it waited for its fleet.
var errChoiceUnavailable = errors.New("the chosen offerings became unavailable")

// Classes gives the state of node classes.
type Classes interface {
	// Get returns a class's status and, if that says Ready, what to launch from.
	Get(name string) (*nodeclass.Resolved, cloud.ClassStatus)
	// LastResolved returns what the class was last resolved to, ready or not, or nil.
	LastResolved(name string) *nodeclass.Resolved
	// Warn puts a warning event on a class.
	Warn(name, reason, message string)
}

// ClassController is told of errors that may come from a node class's settings.
type ClassController interface {
	// Recheck has the class resolved and validated again soon.
	Recheck(name string)
	// Reject also makes the class not ready for a while.
	Reject(name string, cause api.Error)
}

// InstanceCache is told of each new instance, which EC2 may take minutes to show.
type InstanceCache interface {
	AddLaunched(launched api.Instance)
}

// Dependencies are what a Launcher works with.
type Dependencies struct {
	Kube            *kube.Client
	Connect         api.Connector
	Catalog         *catalog.Catalog
	Templates       *Templates
	Classes         Classes
	ClassController ClassController
	Instances       InstanceCache
}

// Options are the provider's settings that bear on launches. Each is the flag of like name.
type Options struct {
	ClusterName   string
	DisableDryRun bool
}

// Launcher launches instances. It is safe for concurrent use.
type Launcher struct {
	Dependencies
	options  Options
	attempts *attempts
	sender   *sender
	batcher  batch.Batcher[*request, *attempt]
	// completing lets one member of an attempt call EC2 while the others wait. Its keys are client tokens.
	completing singleflight.Group
}

// request is a claim that waits for a fleet.
type request struct {
	claim  *karpv1.NodeClaim
	choice choice
	// gang is set for a claim that is launched together with others, whatever their choices.
	gang cluster.GangClaim
	// probe is set if the claim is the one launch that may try some offerings after a shortage.
	probe catalog.Probe
	// awaited is set if other launches are probing all of the claim's candidates. It is one of their probes.
	awaited catalog.Probe
}

// NewLauncher does no I/O.
func NewLauncher(options Options, dependencies Dependencies) *Launcher {
	// This is a little below EC2's default limit, since other software in the account draws on that too.
	limiter := rate.NewLimiter(5, 40)
	l := &Launcher{
		Dependencies: dependencies, options: options, attempts: newAttempts(dependencies.Kube),
		sender: &sender{clusterName: options.ClusterName, kube: dependencies.Kube, limiter: limiter},
	}
	l.batcher = batch.Batcher[*request, *attempt]{Name: "create_fleet", MaxSize: maxFleetSize, Pace: batch.PaceBy(limiter), Gathered: l.isGathered, Handle: l.prepareAttempt}
	return l
}

// Launch returns the claim's instance, as cloud.Instances describes.
func (l *Launcher) Launch(ctx context.Context, claim *karpv1.NodeClaim, overlays *overlay.Layer) (*cloud.Launched, error) {
	id := claimIDOf(claim)
	// An earlier attempt may have launched an instance, so its outcome must be known before another is made.
	earlier, err := l.attempts.latestFor(ctx, claim)
	if err != nil {
		return nil, err
	}
	if earlier != nil {
		result, err := l.complete(ctx, earlier, claim)
		if err != nil {
			return nil, err
		}
		if launched, got := result.instances[id]; got {
			return l.describe(earlier, launched, overlays)
		}
		if result.tooFew {
			return nil, earlier.tooFewError(result.failure)
		}
	}
	var last api.Error
	for round := range maxRounds {
		a, result, err := l.tryOnce(ctx, claim, overlays)
		if noCapacity, ok := errors.AsType[*cloud.CapacityError](err); ok && last.Code != "" {
			// What EC2 said is a better reason than that nothing is left to try.
			noCapacity.Reason, noCapacity.Message = last.Code, last.Message
		}
		if errors.Is(err, errChoiceUnavailable) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if launched, got := result.instances[id]; got {
			return l.describe(a, launched, overlays)
		}
		if result.tooFew {
			return nil, a.tooFewError(result.failure)
		}
		last = result.failure
		// A missing template is made again at once, but only once: EC2 may just be slow to show it.
		remakeTemplate := last.Kind == api.TemplateMissing && round == 0
		if !result.retryNow && !remakeTemplate {
			break
		}
	}
	if last.Code == "" {
		return nil, errChoiceUnavailable
	}
	return nil, last
}

// FindUnrecorded returns the provider ID of an instance that was launched for a claim whose status does
// not show it, or cloud.ErrInstanceNotFound. To find out, it may have to repeat an unanswered call,
// but only while one of that call's claims has not been deleted.
func (l *Launcher) FindUnrecorded(ctx context.Context, claim *karpv1.NodeClaim) (providerID string, err error) {
	a, err := l.attempts.latestFor(ctx, claim)
	if err != nil {
		return "", err
	}
	// An attempt is never sent before it is recorded.
	if a == nil || !a.recorded.Load() {
		return "", cloud.ErrInstanceNotFound
	}
	result, err := l.complete(ctx, a, claim)
	if err != nil {
		return "", err
	}
	launched, got := result.instances[claimIDOf(claim)]
	if !got {
		return "", cloud.ErrInstanceNotFound
	}
	return launched.ProviderID(), nil
}

// tryOnce makes the claim a member of one new attempt, and completes that.
func (l *Launcher) tryOnce(ctx context.Context, claim *karpv1.NodeClaim, overlays *overlay.Layer) (*attempt, *result, error) {
	req, err := l.newRequest(claim, overlays)
	for err == nil && req.awaited != nil {
		select {
		case <-req.awaited:
			req, err = l.newRequest(claim, overlays)
		case <-ctx.Done():
			err = fmt.Errorf("%w: waiting for another launch to show whether a shortage is over: %w", cloud.ErrUnavailable, ctx.Err())
		}
	}
	if err != nil {
		return nil, nil, err
	}
	id, batchKey := claimIDOf(claim), cmp.Or(req.gang.Fleet, req.choice.key())
	if req.probe != nil {
		batchKey = string(id) // A probe has a fleet to itself.
		defer l.Catalog.Update(func(s *catalog.State) { s.Shortages.EndProbe(req.probe) })
	}
	a, err := l.batcher.Do(ctx, batchKey, req)
	if err != nil {
		l.Catalog.Update(func(s *catalog.State) { s.Free.Release(id.reservationHolder()) })
		return nil, nil, err
	}
	result, err := l.complete(ctx, a, claim)
	return a, result, err
}

// newRequest chooses offerings for a claim. In the same update of the catalog it takes what only one claim
// can have: an instance of a capacity reservation, or the turn to probe a shortage.
func (l *Launcher) newRequest(claim *karpv1.NodeClaim, overlays *overlay.Layer) (*request, error) {
	name := claim.Spec.NodeClassRef.Name
	class, status := l.Classes.Get(name)
	if status.Pending {
		return nil, fmt.Errorf("waiting for node class %s: %s", name, status.Message)
	}
	if !status.Ready {
		return nil, &cloud.ClassNotReadyError{Class: name, Message: status.Message}
	}
	l.Catalog.NoteTenancy(claim.Spec.NodeClassRef, claim.Labels, claim.Spec.Requirements)

	id, req := claimIDOf(claim), &request{claim: claim, gang: cluster.GangClaimOf(claim)}
	var err error
	l.Catalog.Update(func(s *catalog.State) {
		if req.choice, err = choose(class, overlays.Apply(name, s.InstanceTypes(class)), claim); err != nil {
			return
		}
		if reservation := req.choice.node.Reservation; reservation != "" {
			s.Free.Hold(id.reservationHolder(), reservation, 1)
		}
		// A gang's claims cannot take turns, and a reservation's stock is no probe.
		if req.gang.FleetSize <= 1 && req.choice.node.CapacityType != offering.Reserved {
			req.takeProbes(&s.Shortages)
		}
	})
	return req, err
}

// takeProbes drops the candidates that other launches are probing, and starts one probe for all others that need it.
func (r *request) takeProbes(shortages *catalog.Shortages) {
	keyOf := func(c candidate) catalog.Key { return catalog.KeyOf(r.choice.class, c.instanceType, c.Offering) }
	preferred := keyOf(r.choice.candidates[0])
	r.choice.candidates = slices.DeleteFunc(r.choice.candidates, func(c candidate) bool { return shortages.ProbeOf(keyOf(c)) != nil })
	if len(r.choice.candidates) == 0 {
		r.awaited = shortages.ProbeOf(preferred)
	}
	for _, c := range r.choice.candidates {
		if c.Stock != nil {
			if r.probe == nil {
				r.probe = make(catalog.Probe)
			}
			shortages.StartProbe(keyOf(c), r.probe)
		}
	}
}

// complete returns an attempt's result. It calls EC2, unless another member has done so or is doing so.
// After an error the attempt is still open, and its members must not join another.
func (l *Launcher) complete(ctx context.Context, a *attempt, claim *karpv1.NodeClaim) (*result, error) {
	_, err, _ := l.completing.Do(a.Token, func() (any, error) {
		if a.result.Load() != nil {
			return nil, nil
		}
		if claim.DeletionTimestamp != nil && !l.hasLiveMember(a) {
			return nil, l.completeUnwanted(ctx, a)
		}
		if !a.recorded.Load() {
			if err := a.writeRecord(ctx, l.Kube, claim, digest.JSON(a.record)); err != nil {
				return nil, err
			}
		}
		client, err := l.Connect(ctx)
		if err != nil {
			return nil, err
		}
		began := time.Now()
		instances, fleetErrors, err := l.sender.outcomeOf(ctx, client, a)
		// An error in getting credentials, or in the search for instances, says nothing of spot.
		if failure := api.Classify(err); failure.ServerError() && failure.Action == "ec2:CreateFleet" && a.Fleet.CapacityType == offering.Spot {
			// The catalog must count from the same error as the attempt does, or that is given up before spot is blocked.
			// Errors before this call are counted already, or were disproved by another fleet.
			since := slices.MaxFunc([]time.Time{began, a.failingSince}, time.Time.Compare)
			l.Catalog.Update(func(s *catalog.State) { s.Shortages.AddSpotServerError(failure.Code, since, time.Now()) })
		}
		if err != nil {
			return nil, err
		}
		a.result.Store(l.applyOutcome(a, instances, fleetErrors))
		return nil, nil
	})
	return a.result.Load(), err
}

// completeUnwanted gives a result to an attempt whose claims have all been deleted. It never sends the request.
func (l *Launcher) completeUnwanted(ctx context.Context, a *attempt) error {
	if a.unanswered {
		client, err := l.Connect(ctx)
		if err != nil {
			return err
		}
		instances, err := l.sender.launchedSoFar(ctx, client, a)
		if err != nil {
			return err
		}
		if len(instances) > 0 {
			a.result.Store(l.applyOutcome(a, instances, nil))
			return nil
		}
	}
	l.Catalog.Update(func(s *catalog.State) { l.updateHolds(s, a, nil) })
	a.result.Store(&result{})
	return nil
}

// hasLiveMember reports whether any of the attempt's claims has not been deleted.
func (l *Launcher) hasLiveMember(a *attempt) bool {
	return slices.ContainsFunc(l.Kube.Claims(), func(claim *karpv1.NodeClaim) bool {
		return claim.DeletionTimestamp == nil && slices.Contains(a.Members, claimIDOf(claim))
	})
}
