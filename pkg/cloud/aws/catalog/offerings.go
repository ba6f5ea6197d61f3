package catalog

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// InstanceTypes returns a class's instance types with their offerings, in the order of class.InstanceTypes.
// The result is shared, and is the same slice until something changes.
func (s *State) InstanceTypes(class *nodeclass.Resolved) []offering.InstanceType {
	if s.computedAt != s.version() {
		clear(s.computed)
		s.computedAt = s.version()
	}
	if types, found := s.computed[class]; found {
		return types
	}
	zones := make([]classZone, len(class.Zones))
	for i, subnet := range class.Zones {
		zones[i] = s.classZone(class, subnet.Zone)
	}
	types := make([]offering.InstanceType, len(class.InstanceTypes))
	for i := range class.InstanceTypes {
		t := &class.InstanceTypes[i]
		types[i] = s.Size(class, t, t.Image)
		types[i].Offerings = make([]offering.Offering, 0, 2*len(zones))
		for _, zone := range zones {
			if slices.Contains(t.Zones, zone.Zone) {
				types[i].Offerings = s.appendOfferings(types[i].Offerings, class, t, zone)
			}
		}
	}
	maps.DeleteFunc(s.computed, func(older *nodeclass.Resolved, _ []offering.InstanceType) bool {
		return older.Object.Name == class.Object.Name
	})
	s.computed[class] = types
	return types
}

// classZone is what all of a class's offerings in one zone share.
type classZone struct {
	// Subnet is the one that the next launch would use.
	awsv1.Subnet
	// unavailable says why nothing can be launched in the zone.
	unavailable string
	addresses   *offering.Stock
	// shared and dedicated have the offering labels for each tenancy: one set for each partition of the
	// placement group, or a single set if there are no partitions.
	shared, dedicated []map[string]string
}

func (s *State) classZone(class *nodeclass.Resolved, name string) classZone {
	zone := classZone{Subnet: s.EmptiestSubnet(class, name)}
	switch {
	case s.region.shiftedZones.Has(zone.ZoneID):
		zone.unavailable = "a zonal shift is under way"
	case class.PlacementZone != "" && class.PlacementZone != zone.Zone:
		zone.unavailable = "the cluster placement group is in " + class.PlacementZone
	case s.Free.Exhausted(zone.ID):
		zone.unavailable = "no subnet in the zone has a free address"
	}
	if class.ConfinesPods(zone.Subnet) {
		zone.addresses = &offering.Stock{Name: zone.ID, Left: roundDown(s.Free.left(zone.ID))}
	}
	zone.shared = labelsByPartition(class, api.Placement{}, "", zone.ZoneID)
	if s.dedicated.Has(class.Object.Name) {
		zone.dedicated = labelsByPartition(class, api.Placement{Dedicated: true}, "", zone.ZoneID)
	}
	return zone
}

// EmptiestSubnet returns the class's subnet in a zone that has the most free addresses, counting the launches under way.
func (s *State) EmptiestSubnet(class *nodeclass.Resolved, zone string) (best awsv1.Subnet) {
	free := func(subnet awsv1.Subnet) int {
		if s.Free.Exhausted(subnet.ID) {
			return -1
		}
		return s.Free.left(subnet.ID)
	}
	for _, subnet := range class.Subnets {
		if subnet.Zone == zone && (best.ID == "" || free(subnet) > free(best)) {
			best = subnet
		}
	}
	return best
}

// appendOfferings adds every way to buy one instance type in one zone.
func (s *State) appendOfferings(offerings []offering.Offering, class *nodeclass.Resolved, t *nodeclass.InstanceType, zone classZone) []offering.Offering {
	if t.Unavailable != "" {
		zone.unavailable = t.Unavailable
	}
	add := func(capacityType offering.CapacityType, price float64, labelSets []map[string]string) {
		o := offering.Offering{Zone: zone.Zone, CapacityType: capacityType, Price: price, Unavailable: zone.unavailable, Addresses: zone.addresses}
		for _, o.Labels = range labelSets {
			if zone.unavailable == "" {
				o.Unavailable, o.Stock = s.Shortages.availability(KeyOf(class, t, &o))
			}
			offerings = append(offerings, o)
		}
	}
	onDemand := s.region.prices.onDemandOf(t.InstanceType, class.Region)
	if t.OnDemand {
		add(offering.OnDemand, onDemand, zone.shared)
		add(offering.OnDemand, onDemand*dedicatedPriceFactor, zone.dedicated)
	}
	if price, sold := s.region.prices.spotOf(t.InstanceType, zone.Zone, onDemand); sold {
		add(offering.Spot, price, zone.shared)
	}
	windows := t.Sized.Labels[corev1.LabelOSStable] == string(corev1.Windows)
	for _, r := range class.Reservations {
		if r.InstanceType != t.Name || r.AvailabilityZone != zone.Zone || r.Windows != windows {
			continue
		}
		first := len(offerings)
		placement := api.Placement{Reservation: r.ID, Dedicated: r.Dedicated}
		add(offering.Reserved, onDemand*reservedPriceFactor, labelsByPartition(class, placement, r.Market(), zone.ZoneID))
		for i := first; i < len(offerings); i++ {
			offerings[i].Stock = &offering.Stock{Name: r.ID, Left: s.Free.left(r.ID)}
			if r.State == awsv1.CapacityReservationStateExpiring {
				offerings[i].Unavailable = "the capacity block is about to end"
			}
		}
	}
	return offerings
}
