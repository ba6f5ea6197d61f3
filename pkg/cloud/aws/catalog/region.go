package catalog

import (
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
)

// priceWait is how long after a start launches wait for the first prices, before making do with
// estimates. The price list comes in many large pages. A call that fails ends the wait.
const priceWait = time.Minute

// region is what AWS last said about the region.
type region struct {
	name string
	// instanceTypes are those of the last listing that succeeded, and listErr is the error of the latest.
	instanceTypes []api.InstanceType
	listErr       error

	prices prices
	// startedAt is when the refreshes began. The flags say whether each list of prices has been tried since.
	startedAt                time.Time
	triedOnDemand, triedSpot bool

	// shiftedZones has the IDs of the zones that a zonal shift has moved the cluster away from.
	shiftedZones sets.Set[string]
	// version counts the changes to prices and shiftedZones.
	version uint64
}

// StartPriceWait is called when the refreshes begin.
func (c *Catalog) StartPriceWait() {
	c.Update(func(s *State) { s.region.startedAt = time.Now() })
}

// Region implements nodeclass.Catalog.
func (c *Catalog) Region() (r nodeclass.Region) {
	c.Update(func(s *State) {
		r = nodeclass.Region{Name: s.region.name, InstanceTypes: s.region.instanceTypes, Err: s.region.listErr}
		if !s.region.triedOnDemand || !s.region.triedSpot {
			r.WaitForPricesUntil = s.region.startedAt.Add(priceWait)
		}
	})
	return r
}

// RefreshInstanceTypes lists the region's instance types. Like the other refreshes, it keeps the old data if it fails.
func (c *Catalog) RefreshInstanceTypes(ctx context.Context, client *api.Client) error {
	types, err := client.InstanceTypes(ctx)
	c.Update(func(s *State) {
		s.region.name, s.region.listErr = client.Region, err
		if err == nil {
			s.region.instanceTypes = types
		}
	})
	return err
}

// RefreshOnDemandPrices reads the Pricing API, where there is one within reach.
func (c *Catalog) RefreshOnDemandPrices(ctx context.Context, client *api.Client) (err error) {
	var list map[string]float64
	if !c.isolatedVPC && client.HasPricingAPI() {
		list, err = client.OnDemandPrices(ctx)
	}
	c.Update(func(s *State) {
		s.region.triedOnDemand = true
		if len(list) > 0 && !maps.Equal(list, s.region.prices.onDemand) {
			s.region.prices.onDemand = list
			s.region.version++
		}
	})
	return err
}

// RefreshSpotPrices reads EC2's current spot prices.
func (c *Catalog) RefreshSpotPrices(ctx context.Context, client *api.Client) error {
	list, err := client.SpotPrices(ctx)
	c.Update(func(s *State) {
		s.region.triedSpot = true
		if len(list) > 0 && !maps.Equal(list, s.region.prices.spot) {
			s.region.prices.spot = list
			s.region.version++
		}
	})
	return err
}

// SetShiftedZones makes the zones with these IDs unavailable, and all others available again. It returns what has changed.
func (c *Catalog) SetShiftedZones(zoneIDs sets.Set[string]) (began, ended sets.Set[string]) {
	c.Update(func(s *State) {
		began, ended = zoneIDs.Difference(s.region.shiftedZones), s.region.shiftedZones.Difference(zoneIDs)
		if began.Len()+ended.Len() > 0 {
			s.region.shiftedZones = zoneIDs
			s.region.version++
		}
	})
	return began, ended
}

// ShiftedZones returns the IDs of the zones that the cluster has been shifted away from. Do not modify the set.
func (c *Catalog) ShiftedZones() (zoneIDs sets.Set[string]) {
	c.Update(func(s *State) { zoneIDs = s.region.shiftedZones })
	return zoneIDs
}

// VCPUsOf returns zero for an instance type that the region does not list.
func (s *State) VCPUsOf(instanceType string) int64 {
	if t := api.FindInstanceType(s.region.instanceTypes, instanceType); t != nil {
		return t.VCPUs
	}
	return 0
}
