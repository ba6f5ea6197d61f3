package catalog

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// Export fetches the region's instance types and prices as a catalogue, sized for a node class with
// default settings. If estimates is set, or where there is no Pricing API, on-demand prices come from the
// built-in table. The notes say what is estimated or left out.
func Export(ctx context.Context, client *api.Client, estimates bool) (exported *offering.Catalog, notes []string, err error) {
	types, err := client.InstanceTypes(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("listing instance types: %w", api.Classify(err))
	}
	var list prices
	if list.spot, err = client.SpotPrices(ctx); err != nil {
		return nil, nil, fmt.Errorf("listing spot prices: %w", api.Classify(err))
	}
	if !estimates && client.HasPricingAPI() {
		if list.onDemand, err = client.OnDemandPrices(ctx); err != nil {
			return nil, nil, fmt.Errorf("listing on-demand prices (--isolated-vpc does without): %w", api.Classify(err))
		}
	}
	// Karpenter's role may not describe zones, but any subnet tells its zone's ID.
	subnets, err := client.AllSubnets(ctx)
	if err != nil {
		notes = append(notes, "zone IDs are left out: "+api.Classify(err).Error())
	}
	zoneLabels := map[string]map[string]string{}
	for _, subnet := range subnets {
		zoneLabels[subnet.Zone] = map[string]string{awsv1.LabelZoneID: subnet.ZoneID}
	}

	exported = &offering.Catalog{Region: client.Region}
	zones, estimated, sizer := sets.New[string](), 0, sizing.Default()
	for i := range types {
		t := &types[i]
		sized, onDemand := sizer.InstanceType(t.Machine), list.onDemandOf(t, client.Region)
		for _, zone := range t.Zones {
			if t.OnDemand {
				sized.Offerings = append(sized.Offerings, offering.Offering{Zone: zone, CapacityType: offering.OnDemand, Price: onDemand, Labels: zoneLabels[zone]})
			}
			if price, sold := list.spotOf(t, zone, onDemand); sold {
				sized.Offerings = append(sized.Offerings, offering.Offering{Zone: zone, CapacityType: offering.Spot, Price: price, Labels: zoneLabels[zone]})
			}
		}
		if len(sized.Offerings) == 0 {
			continue
		}
		if _, listed := list.onDemand[t.Name]; !listed && t.OnDemand {
			estimated++
		}
		zones.Insert(t.Zones...)
		exported.InstanceTypes = append(exported.InstanceTypes, sized)
	}
	exported.Zones = sets.List(zones)
	if estimated > 0 {
		notes = append(notes, fmt.Sprintf("the on-demand prices of %d of %d types are estimates", estimated, len(exported.InstanceTypes)))
	}
	return exported, notes, nil
}
