package catalog

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// FromStatus works out a class's instance types without calling AWS. It narrows a catalogue to the
// zones and images that Karpenter, or a running provider, has written into the class's status.
// A zone that the catalogue lacks gets the types and prices of the catalogue's first zone.
func FromStatus(class *awsv1.EC2NodeClass, source *offering.Catalog) ([]offering.InstanceType, error) {
	sized, err := sizing.ForNodeClass(source, class)
	if err != nil {
		return nil, err
	}
	zoneIDs := map[string]string{}
	for _, subnet := range class.Status.Subnets {
		zoneIDs[subnet.Zone] = subnet.ZoneID
	}
	zones, regionName := slices.Sorted(maps.Keys(zoneIDs)), source.Region
	if len(zones) == 0 {
		zones = source.Zones
	} else {
		regionName = api.RegionOf(zones[0])
	}
	var types []offering.InstanceType
	for _, t := range sized {
		if len(class.Status.AMIs) > 0 && nodeclass.ImageFor(class.Status.AMIs, t.Labels) == "" {
			continue
		}
		t.Labels = labels.Merge(t.Labels, labels.Set{corev1.LabelTopologyRegion: regionName, awsv1.LabelInstanceTenancy: awsv1.TenancyDefault})
		listed := t.Offerings
		t.Offerings = nil
		for _, zone := range zones {
			sourceZone := zone
			if !slices.Contains(source.Zones, zone) {
				sourceZone = source.Zones[0]
			}
			for _, o := range listed {
				if o.Zone != sourceZone {
					continue
				}
				o.Zone = zone
				if zoneIDs[zone] != "" {
					o.Labels = map[string]string{awsv1.LabelZoneID: zoneIDs[zone]}
				}
				t.Offerings = append(t.Offerings, o)
			}
		}
		t.Offerings = append(t.Offerings, reservedFromStatus(class, t)...)
		types = append(types, t)
	}
	slices.SortFunc(types, func(a, b offering.InstanceType) int { return strings.Compare(a.Name, b.Name) })
	return types, nil
}

// reservedFromStatus returns offerings that give a price to the nodes already in capacity reservations.
// They are unavailable, because a class's status does not say how many instances are free.
func reservedFromStatus(class *awsv1.EC2NodeClass, t offering.InstanceType) (reserved []offering.Offering) {
	for _, r := range class.Status.CapacityReservations {
		onDemand := slices.IndexFunc(t.Offerings, func(o offering.Offering) bool {
			return o.Zone == r.AvailabilityZone && o.CapacityType == offering.OnDemand
		})
		if r.InstanceType == t.Name && onDemand >= 0 {
			reserved = append(reserved, offering.Offering{
				Zone: r.AvailabilityZone, CapacityType: offering.Reserved, Price: t.Offerings[onDemand].Price * reservedPriceFactor,
				Labels:      map[string]string{awsv1.LabelCapacityReservationID: r.ID},
				Unavailable: "only the running provisioner knows whether the reservation has a free instance",
			})
		}
	}
	return reserved
}
