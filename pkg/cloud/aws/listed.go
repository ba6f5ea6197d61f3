package aws

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	awslisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// Listed implements cloud.Classes without AWS: from a catalogue, and from the status that Karpenter
// or a running provider has written on each class. It knows nothing of shortages.
type Listed struct {
	classes awslisters.EC2NodeClassLister

	mu      sync.Mutex
	catalog *offering.Catalog
	scoring cluster.ResourceScoring
	// wares are kept for as long as the cache has the same version of their class.
	wares map[string]listedWares
}

type listedWares struct {
	class *awsv1.EC2NodeClass
	types []offering.InstanceType
}

var _ cloud.Classes = (*Listed)(nil)

// NewListed returns classes that offer nothing until they are given a catalogue.
func NewListed(classes awslisters.EC2NodeClassLister) *Listed {
	return &Listed{classes: classes, catalog: &offering.Catalog{}, wares: map[string]listedWares{}}
}

// Use replaces the catalogue. A zone that it lacks gets the types and prices of its first.
func (l *Listed) Use(catalog *offering.Catalog) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.catalog = catalog
	clear(l.wares)
}

// ClassLabel implements cloud.Classes.
func (*Listed) ClassLabel() string { return awsv1.LabelEC2NodeClass }

// OnChange implements cloud.Classes. It never calls back.
func (*Listed) OnChange(func(class string)) {}

// Observe implements cloud.Classes. Memory stays as the catalogue has it.
func (*Listed) Observe(*karpv1.NodeClaim, *corev1.Node) {}

// Drift implements cloud.Classes. The answer is never known.
func (*Listed) Drift(*karpv1.NodeClaim) cloud.Drift { return cloud.Drift{} }

// Class implements cloud.Classes. A class that no controller has judged yet counts as ready.
func (l *Listed) Class(name string) cloud.ClassStatus {
	_, status := l.classNamed(name)
	return status
}

func (l *Listed) classNamed(name string) (*awsv1.EC2NodeClass, cloud.ClassStatus) {
	class, err := l.classes.Get(name)
	if err != nil {
		return nil, cloud.ClassStatus{Message: "it does not exist"}
	}
	status := cloud.ClassStatus{Exists: true, Generation: class.Generation}
	if class.DeletionTimestamp != nil {
		status.Message = "it is being deleted"
		return class, status
	}
	for _, kind := range append(class.ReadyDependencies(), condition.Ready) {
		if found := condition.Get(class, kind); found != nil && found.Status == metav1.ConditionFalse {
			status.Message = cmp.Or(found.Message, kind+" is False")
			return class, status
		}
	}
	status.Ready = true
	return class, status
}

// InstanceTypes implements cloud.Classes.
func (l *Listed) InstanceTypes(name string) ([]offering.InstanceType, error) {
	class, status := l.classNamed(name)
	if !status.Ready {
		return nil, &cloud.ClassNotReadyError{Class: name, Message: status.Message}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wares[name].class != class {
		types, err := listFor(class, l.catalog)
		if err != nil {
			return nil, &cloud.ClassNotReadyError{Class: name, Message: err.Error()}
		}
		l.wares[name] = listedWares{class, types}
	}
	return l.wares[name].types, nil
}

// listFor narrows a catalogue to the zones and images in a class's status.
func listFor(class *awsv1.EC2NodeClass, catalog *offering.Catalog) ([]offering.InstanceType, error) {
	sized, err := sizing.ForNodeClass(catalog, class)
	if err != nil {
		return nil, err
	}
	zoneIDs := map[string]string{}
	for _, subnet := range class.Status.Subnets {
		zoneIDs[subnet.Zone] = subnet.ZoneID
	}
	zones, region := slices.Sorted(maps.Keys(zoneIDs)), catalog.Region
	if len(zones) == 0 {
		zones = catalog.Zones
	} else {
		region = RegionOf(zones[0])
	}
	var types []offering.InstanceType
	for _, t := range sized {
		if len(class.Status.AMIs) > 0 && imageFor(class.Status.AMIs, t.Labels) == "" {
			continue
		}
		listed, labels := t.Offerings, map[string]string{}
		maps.Copy(labels, t.Labels)
		labels[corev1.LabelTopologyRegion], labels[awsv1.LabelInstanceTenancy] = region, awsv1.TenancyDefault
		t.Labels, t.Offerings = labels, nil
		for _, zone := range zones {
			like := zone
			if !slices.Contains(catalog.Zones, zone) {
				like = catalog.Zones[0]
			}
			for _, o := range listed {
				if o.Zone != like {
					continue
				}
				if o.Zone = zone; zoneIDs[zone] != "" {
					o.Labels = map[string]string{awsv1.LabelZoneID: zoneIDs[zone]}
				}
				t.Offerings = append(t.Offerings, o)
			}
		}
		t.Offerings = append(t.Offerings, reservedOfferings(class, t)...)
		types = append(types, t)
	}
	slices.SortFunc(types, func(a, b offering.InstanceType) int { return strings.Compare(a.Name, b.Name) })
	return types, nil
}

// reservedOfferings price the nodes that are in reservations. A class's status does not count their free slots.
func reservedOfferings(class *awsv1.EC2NodeClass, t offering.InstanceType) (reserved []offering.Offering) {
	for _, r := range class.Status.CapacityReservations {
		at := slices.IndexFunc(t.Offerings, func(o offering.Offering) bool {
			return o.Zone == r.AvailabilityZone && o.CapacityType == offering.OnDemand
		})
		if r.InstanceType == t.Name && at >= 0 {
			reserved = append(reserved, offering.Offering{Zone: r.AvailabilityZone, CapacityType: offering.Reserved, Price: t.Offerings[at].Price * reservedShare,
				Labels: map[string]string{awsv1.LabelCapacityReservationID: r.ID}, Unavailable: "only the running provisioner knows whether the reservation has a free slot"})
		}
	}
	return reserved
}

// RegionOf returns the region of a zone, be it us-west-2a or the Local Zone us-west-2-lax-1a.
func RegionOf(zone string) string {
	digits := strings.IndexAny(zone, "0123456789")
	if digits < 0 {
		return zone
	}
	return zone[:len(zone)-len(strings.TrimLeft(zone[digits:], "0123456789"))]
}
