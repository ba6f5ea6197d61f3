package launch

import (
	"fmt"
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// errorReaction decides what to do about the errors of one attempt. It changes the catalog itself, and
// collects everything else in its fields, to be done once the catalog's lock is released.
type errorReaction struct {
	attempt *attempt
	// dryRuns says that node classes are checked with dry runs.
	dryRuns bool

	// reject is an error that any launch from the class would get.
	reject *api.Error
	// recheck asks for the class to be resolved and validated again.
	recheck bool
	// templateMissing asks for the fleet's launch templates to be made again.
	templateMissing bool
	// tooFew says that a shortage has kept the fleet below its minimum.
	tooFew bool
	// warnings are events for the class.
	warnings []warning
}

type warning struct{ reason, message string }

// toAll reacts to each error. It returns the one that best explains why members got no instance, and
// whether they can choose again at once.
func (r *errorReaction) toAll(s *catalog.State, fleetErrors []api.FleetError, launchedSome bool) (failure api.Error, retryNow bool) {
	// A fleet that launched too few and gave no error has shown that it can launch, so the rest try again.
	retryNow = len(fleetErrors) == 0
	// A fleet that launched something, or got as far as a shortage, shows that the class itself works.
	classWorks := launchedSome || slices.ContainsFunc(fleetErrors, func(e api.FleetError) bool { return e.Err.IsShortage() })
	throttled := false
	for _, e := range fleetErrors {
		changed := r.to(s, e, classWorks, launchedSome)
		if failure.Code == "" || changed && !retryNow {
			failure = e.Err
		}
		retryNow = retryNow || changed
		if e.Err.Kind == api.Transient && !changed {
			failure, throttled = e.Err, true
		}
	}
	return failure, retryNow && !throttled
}

// to reacts to one error, and reports whether that has changed what can be launched.
func (r *errorReaction) to(s *catalog.State, e api.FleetError, classWorks, launchedSome bool) (changed bool) {
	fleet, now := r.attempt.Fleet, time.Now()
	pools := []api.CapacityPool{e.Pool}
	if e.Pool == (api.CapacityPool{}) {
		pools = fleet.Pools()
	} else if e.Err.ConcernsImage() {
		pools = fleet.PoolsWithImageOf(e.Pool.InstanceType)
	}
	block := func(scope catalog.Scope, reason string) {
		for _, pool := range pools {
			s.Shortages.Add(r.attempt.keyOf(s, pool), scope, reason, now)
		}
	}
	countUnexplained := func() (blocked bool) {
		for _, pool := range pools {
			blocked = s.Shortages.AddUnexplained(r.attempt.keyOf(s, pool), "launches keep failing: "+e.Err.Error(), now) || blocked
		}
		return blocked
	}
	switch kind := e.Err.Kind; {
	case fleet.MinCount > 0 && e.Err.IsShortage() && kind != api.NoSpotRole:
		// There may well be fewer instances to be had, so the offering stays open to other claims.
		if r.tooFew = true; kind == api.QuotaExceeded {
			r.warnOfQuota(e.Err)
		}
	case fleet.Reservation != "" && (kind == api.ReservationFull || kind == api.InsufficientCapacity || kind == api.QuotaExceeded):
		s.Free.MarkExhausted(fleet.Reservation, now)
	case kind == api.InsufficientCapacity:
		block(catalog.ScopeOffering, "EC2 answered "+e.Err.Code)
	case kind == api.QuotaExceeded:
		block(catalog.ScopeQuota, "an EC2 quota is used up ("+e.Err.Code+")")
		r.warnOfQuota(e.Err)
	case kind == api.SubnetFull:
		for _, pool := range pools {
			subnet := fleet.SubnetIn(pool.Zone).ID
			s.Free.MarkExhausted(subnet, now)
			r.warn("SubnetFull", "Subnet "+subnet+" has too few free addresses")
		}
	case kind == api.NoSpotRole && fleet.CapacityType == offering.Spot:
		const reason = "the account lacks the service-linked role AWSServiceRoleForEC2Spot"
		block(catalog.ScopeCapacityType, reason)
		r.warn("SpotRoleMissing", "No spot instance can be launched: "+reason)
	case kind == api.TemplateMissing:
		r.templateMissing = true
		return false
	case e.Err.ServerError() && fleet.CapacityType == offering.Spot:
		switch {
		case launchedSome:
			return false
		case s.Shortages.AddSpotServerError(e.Err.Code, now, now):
			r.warn("SpotUnavailable", "No spot instance is launched for now: "+e.Err.Error())
		case r.attempt.abandoned:
			// Other spot fleets succeed, so the cause lies with these offerings.
			block(catalog.ScopeClassOffering, "launches keep failing: "+e.Err.Error())
		default:
			return false
		}
	case kind == api.Transient:
		return false
	case kind == api.ProfileUnknown:
		// It is most likely new, but may have been deleted, which resolving the class puts right or reports.
		r.recheck = true
		return false
	case (kind == api.AccessDenied || kind == api.Misconfigured) && (classWorks || r.mayConcernType(e)):
		block(catalog.ScopeClassOffering, e.Err.Error())
		r.recheck = true
		r.warn("LaunchRefused", e.Err.Error())
	case kind == api.AccessDenied, kind == api.Misconfigured:
		r.reject = &e.Err
		// If the class passes its dry run and these offerings still fail, other types get their turn.
		countUnexplained()
	default:
		return countUnexplained()
	}
	return true
}

// mayConcernType reports whether other instance types may fare better: a setting may suit only some, and
// a policy may forbid only some. If it forbids all, the class's next dry run shows that.
func (r *errorReaction) mayConcernType(e api.FleetError) bool {
	return e.Err.MayConcernType() || (e.Err.LacksPermission() || e.Err.ConcernsImage()) && e.Pool != (api.CapacityPool{}) && r.dryRuns
}

func (r *errorReaction) warnOfQuota(e api.Error) {
	r.warn("QuotaExceeded", fmt.Sprintf("An EC2 quota stops %s launches: %s: %.300s", r.attempt.Fleet.CapacityType, e.Code, e.Message))
}

func (r *errorReaction) warn(reason, message string) {
	r.warnings = append(r.warnings, warning{reason, message})
}
