package launch

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
)

// reservationCountDelay is how long EC2 is given to count a launch against its capacity reservation.
const reservationCountDelay = 5 * time.Second

var launchFailures = promauto.With(legacyregistry.Registerer()).NewCounterVec(prometheus.CounterOpts{
	Name: "karpenter_cloudprovider_instance_launch_failures_total", Help: "Refusals in EC2's answers to fleets, by error code.",
}, []string{"zone", "zone_id", "capacity_type", "reason"})

// applyOutcome passes what an attempt has shown to the catalog, the instance cache and the node class.
func (l *Launcher) applyOutcome(a *attempt, instances map[claimID]api.Instance, fleetErrors []api.FleetError) *result {
	if len(fleetErrors) == 0 && len(instances) == 0 {
		fleetErrors = []api.FleetError{{Err: api.Error{Action: "ec2:CreateFleet", Code: "Unexplained", Message: "the fleet launched nothing and gave no reason"}}}
	}
	for _, e := range fleetErrors {
		launchFailures.WithLabelValues(e.Pool.Zone, a.Fleet.SubnetIn(e.Pool.Zone).ZoneID, string(a.Fleet.CapacityType), e.Err.Code).Inc()
	}
	r := &result{instances: instances}
	reaction := errorReaction{attempt: a, dryRuns: !l.options.DisableDryRun}
	// Holds are released and shortages added in one update, so that no other launch takes a reservation's
	// instance that was given back only because the reservation is full.
	l.Catalog.Update(func(s *catalog.State) {
		l.updateHolds(s, a, instances)
		r.failure, r.retryNow = reaction.toAll(s, fleetErrors, len(instances) > 0)
	})

	r.tooFew = reaction.tooFew && r.failure.Kind != api.Transient
	for _, launched := range instances {
		launched.Tags = a.Tags
		if a.class != nil {
			launched.SecurityGroups = a.class.SecurityGroups
		}
		l.Instances.AddLaunched(launched)
	}
	if reaction.templateMissing {
		for _, template := range a.Fleet.Templates {
			l.Templates.forget(template.Name)
		}
	}
	if reaction.reject != nil {
		l.ClassController.Reject(a.className(), *reaction.reject)
	}
	if reaction.recheck {
		l.ClassController.Recheck(a.className())
	}
	for _, w := range reaction.warnings {
		l.Classes.Warn(a.className(), w.reason, w.message)
	}
	return r
}

// updateHolds releases what the members without an instance held, and moves the others' addresses to
// the subnet that EC2 picked. Each instance also ends any shortage that it has disproved.
func (l *Launcher) updateHolds(s *catalog.State, a *attempt, instances map[claimID]api.Instance) {
	for _, id := range a.Members {
		launched, got := instances[id]
		if !got {
			s.Free.Release(id.addressHolder())
			s.Free.Release(id.reservationHolder())
			continue
		}
		s.Shortages.Launched(a.keyOf(s, launched.CapacityPool))
		if a.class == nil {
			continue // The holds of an earlier process ended with it.
		}
		// A claim that was deleted meanwhile has no attempt any more, and nothing would release a new hold.
		if l.attempts.isLatest(id, a) {
			s.Free.Hold(id.addressHolder(), launched.Subnet, a.addresses[id])
		}
		s.Free.ReleaseOnceCounted(id.reservationHolder(), time.Now().Add(reservationCountDelay))
	}
}

// keyOf identifies the offering that the attempt asked for in one capacity pool.
func (a *attempt) keyOf(s *catalog.State, pool api.CapacityPool) catalog.Key {
	return catalog.Key{
		Class: a.className(), InstanceType: pool.InstanceType, VCPUs: s.VCPUsOf(pool.InstanceType), Zone: pool.Zone,
		CapacityType: a.Fleet.CapacityType, PlacementGroup: a.Fleet.Group, Dedicated: a.Fleet.Dedicated,
	}
}
