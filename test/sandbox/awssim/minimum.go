package awssim

import (
	"cmp"
	"maps"
	"slices"
)

const maxMinTargetCapacity = 1000

// readMinimum reads the options that make a fleet all or nothing.
func readMinimum(fleet *Fleet, options *params) *apiError {
	fleet.Minimum, fleet.SingleZone, fleet.SingleType = options.number("MinTargetCapacity"), options.flag("SingleAvailabilityZone"), options.flag("SingleInstanceType")
	switch {
	case !options.has("MinTargetCapacity"):
		return nil
	case fleet.Minimum < 1 || fleet.Minimum > min(fleet.Target, maxMinTargetCapacity):
		return invalidValue("MinTargetCapacity must be from 1 to %d, and at most TotalTargetCapacity.", maxMinTargetCapacity)
	case !fleet.SingleZone && !fleet.SingleType:
		return refuse("InvalidParameterCombination", "MinTargetCapacity needs SingleAvailabilityZone or SingleInstanceType.")
	default:
		return nil
	}
}

// meetMinimum returns the ranked candidates that the fleet is to launch from: those of the first zone or type that has its
// minimum. If none has, it returns instead what stopped each candidate.
func (s *Simulator) meetMinimum(c *call, fleet *Fleet, ranked []*candidate) (chosen []*candidate, failures map[*candidate]*apiError) {
	if !fleet.SingleZone && !fleet.SingleType {
		return ranked, nil
	}
	failures = map[*candidate]*apiError{}
	for _, first := range ranked {
		if failures[first] != nil {
			continue
		}
		alike := slices.DeleteFunc(slices.Clone(ranked), func(o *candidate) bool {
			return fleet.SingleZone && o.Zone != first.Zone || fleet.SingleType && o.InstanceType != first.InstanceType
		})
		if s.hasSupply(c, alike, max(fleet.Minimum, 1), failures) {
			return alike, nil
		}
	}
	return nil, failures
}

// hasSupply reports whether the candidates together have so many instances. It draws on the supplies as launches would,
// and then puts everything back. It adds to failures why each candidate had no more.
func (s *Simulator) hasSupply(c *call, candidates []*candidate, wanted int, failures map[*candidate]*apiError) bool {
	capacity, vCPUs := maps.Clone(s.conditions.capacity), maps.Clone(s.conditions.vCPUsInUse)
	var undo []func()
	defer func() {
		s.conditions.capacity, s.conditions.vCPUsInUse = capacity, vCPUs
		for _, step := range undo {
			step()
		}
	}()
	inZone := map[string]int{}
	for _, o := range candidates {
		failure := cmp.Or(c.fleetError, s.authorizeLaunch(c, o), s.checkLaunch(o))
		for ; failure == nil; inZone[o.Zone]++ {
			if failure = cmp.Or(s.checkStock(o), s.checkPlacementRoom(o, inZone[o.Zone])); failure != nil {
				break
			}
			if wanted--; wanted == 0 {
				return true
			}
			subnet := s.subnets[o.SubnetID]
			subnet.FreeAddresses -= o.addresses()
			undo = append(undo, func() { subnet.FreeAddresses += o.addresses() })
			if reservation := s.drawCapacity(o); reservation != nil {
				undo = append(undo, func() { reservation.Available++ })
			} else {
				s.conditions.vCPUsInUse[o.pool().CapacityType] += s.types[o.InstanceType].machine.VCPUs
			}
		}
		failures[o] = failure
	}
	return false
}
