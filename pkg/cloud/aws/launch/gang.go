package launch

import (
	"fmt"
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/batch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// gatherTimeout is how long the claims of a gang's fleet wait for the rest of it, which may never have been created.
const gatherTimeout = 45 * time.Second

// isGathered reports whether a batch of so many claims like this one has nobody left to wait for.
func (l *Launcher) isGathered(req *request, waiting int, age time.Duration) bool {
	if req.gang.Fleet == "" || age >= gatherTimeout {
		return true
	}
	whole, broken := l.fleetOf(req.gang, waiting)
	return whole || broken
}

// fleetOf reports whether so many claims are all of a gang's fleet that lack an instance, and whether some have been deleted.
func (l *Launcher) fleetOf(gang cluster.GangClaim, waiting int) (whole, broken bool) {
	if waiting >= gang.FleetSize {
		return true, false
	}
	annotation := gang.Encode()
	for _, claim := range l.Kube.Claims() {
		switch {
		case claim.Annotations[cluster.AnnotationGang] != annotation:
		case claim.Status.ProviderID != "":
			waiting++
		case claim.DeletionTimestamp != nil:
			broken = true
		}
	}
	return waiting >= gang.FleetSize, broken
}

// commonChoice returns what may be launched for all of a gang's fleet. It fails unless the whole fleet is in the batch.
func (l *Launcher) commonChoice(calls []*batch.Call[*request, *attempt]) (choice, error) {
	chosen, gang := calls[0].In.choice, calls[0].In.gang
	if whole, _ := l.fleetOf(gang, len(calls)); !whole {
		return choice{}, &cloud.CapacityError{Reason: "GangIncomplete",
			Message: fmt.Sprintf("only %d of the %d NodeClaims that are launched together for %s are left", len(calls), gang.FleetSize, gang.Gang)}
	}
	for _, call := range calls[1:] {
		// A fleet has one set of launch templates, and an adapter does no harm to a node that does not use it.
		chosen.node.efa = chosen.node.efa || call.In.choice.node.efa
		chosen.candidates = slices.DeleteFunc(slices.Clone(chosen.candidates), func(c candidate) bool {
			return !slices.ContainsFunc(call.In.choice.candidates, func(other candidate) bool {
				return other.instanceType.Name == c.instanceType.Name && other.Zone == c.Zone && other.CapacityType == c.CapacityType
			})
		})
	}
	if len(chosen.candidates) == 0 {
		return choice{}, &cloud.CapacityError{Reason: "OfferingsUnavailable", Message: fmt.Sprintf("no offering is left that does for all NodeClaims of %s", gang.Gang)}
	}
	return chosen, nil
}

// requireAll has EC2 launch all of the attempt's instances or none. Its documentation has no such option for capacity
// blocks or interruptible reservations, whose free instances the plan has counted.
func (a *attempt) requireAll() {
	if fleet := a.Fleet; fleet.Count > 1 && fleet.Market != api.CapacityBlock && fleet.Market != api.Interruptible {
		a.Version, fleet.MinCount = minCountVersion, fleet.Count
	}
}

// tooFewError is the answer to a member of a fleet that EC2 could not launch whole.
func (a *attempt) tooFewError(failure api.Error) error {
	return &cloud.CapacityError{Reason: failure.Code, Message: fmt.Sprintf("EC2 could not launch %d instances at once: %s", a.Fleet.MinCount, failure.Message)}
}
