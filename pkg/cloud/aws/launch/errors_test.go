package launch

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

func TestServerErrorsOfFleetsThatLaunchDoNotBlockSpot(t *testing.T) {
	for _, launchedSome := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			types, fleet := catalog.New(true, func() {}), &api.Fleet{Placement: api.Placement{CapacityType: offering.Spot}}
			failures := []api.FleetError{{Err: api.Error{Kind: api.Transient, Code: "InternalError"}}}
			for range 2 {
				time.Sleep(catalog.MaxSpotErrorTime)
				reaction := errorReaction{attempt: &attempt{record: record{Fleet: fleet}}}
				types.Update(func(s *catalog.State) { _, _ = reaction.toAll(s, failures, launchedSome) })
			}
			types.Update(func(s *catalog.State) {
				if blocked := s.Shortages.Blocked(catalog.Key{CapacityType: offering.Spot}); blocked == launchedSome {
					t.Errorf("the fleets launched instances: %t, and spot is blocked: %t", launchedSome, blocked)
				}
			})
		})
	}
}
