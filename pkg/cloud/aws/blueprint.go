package aws

import (
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/account"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// parts are all that a blueprint is drawn from, besides the class itself.
type parts struct {
	Region   string
	Cluster  account.Cluster
	Machines []account.Machine

	Subnets []awsv1.Subnet
	Groups  []string
	Images  account.Images
	// Reservations lack their counts, which the supply has.
	Reservations []account.Reservation
	Placement    account.PlacementGroup
	// PlacementZone is the zone to which running instances have tied a cluster placement group.
	PlacementZone string
	Profile       string
}

// blueprint says how a class builds each instance type. It never changes, and is replaced only
// when one of its parts does.
type blueprint struct {
	parts
	object *awsv1.EC2NodeClass
	drawn  time.Time
	hash   string
	sizer  *sizing.Sizer
	// zones has one subnet of each zone, for the zone's name and ID.
	zones []awsv1.Subnet
	// models are sorted by name.
	models []model
}

// model is an instance type as a class builds it.
type model struct {
	*account.Machine
	sized offering.InstanceType
	// image is empty if a partial lookup may have missed it.
	image string
}

// exotic types are launched only for a claim that leaves no other.
func (m *model) exotic() bool { return m.BareMetal || m.GPU.Count > 0 || m.Accelerator.Count > 0 }

func (p *Provider) draw(c *class, region *region, earlier *blueprint) (*blueprint, error) {
	found := &c.found
	from := parts{
		Region: region.name, Cluster: region.cluster.value, Machines: region.machines.value,
		Subnets: found.subnetList(), Groups: found.groupIDs(), Images: found.images.value,
		Placement: found.placement.value, Profile: found.profile.value,
		Reservations: convert(found.reservations.value, func(r account.Reservation) account.Reservation {
			r.Available = 0
			return r
		}),
	}
	if from.Placement.Strategy == account.PlacementCluster {
		for _, claim := range p.claims(func(claim *karpv1.NodeClaim) bool {
			return claim.Labels[awsv1.LabelPlacementGroupID] == from.Placement.ID
		}) {
			from.PlacementZone = max(from.PlacementZone, claim.Labels[corev1.LabelTopologyZone])
		}
	}
	if earlier != nil && reflect.DeepEqual(earlier.parts, from) {
		return earlier, nil
	}
	return newBlueprint(c.object, from, p.options.Sizing)
}

func newBlueprint(object *awsv1.EC2NodeClass, from parts, options sizing.Options) (*blueprint, error) {
	sizer, err := sizing.New(object, options)
	if err != nil {
		return nil, err
	}
	b := &blueprint{parts: from, object: object, drawn: time.Now(), sizer: sizer, hash: classHash(object, from.Cluster.CABundle)}
	b.zones = slices.SortedFunc(slices.Values(from.Subnets), func(x, y awsv1.Subnet) int { return strings.Compare(x.Zone, y.Zone) })
	b.zones = slices.CompactFunc(b.zones, func(x, y awsv1.Subnet) bool { return x.Zone == y.Zone })
	for i := range from.Machines {
		m := model{Machine: &from.Machines[i]}
		if !b.suits(m.Machine) {
			continue
		}
		m.sized = sizer.InstanceType(m.Machine.Machine)
		m.sized.Labels[corev1.LabelTopologyRegion] = from.Region
		if m.image = imageFor(from.Images.AMIs, m.sized.Labels); m.image != "" || from.Images.Partial {
			b.models = append(b.models, m)
		}
	}
	return b, nil
}

// suits reports whether the machine can be launched with the class's settings.
func (b *blueprint) suits(m *account.Machine) bool {
	spec := &b.object.Spec
	needsNitro := spec.ConnectionTracking != nil || b.ipv6() || spec.IPPrefixCount != nil && *spec.IPPrefixCount > 0
	switch {
	case !b.sizer.Supports(m.Machine), needsNitro && !m.Nitro,
		!slices.ContainsFunc(b.zones, func(s awsv1.Subnet) bool { return slices.Contains(m.Zones, s.Zone) }),
		spec.CPUOptions != nil && spec.CPUOptions.NestedVirtualization == "enabled" && !m.NestedVirtualization,
		b.Placement.ID != "" && !slices.Contains(m.PlacementStrategies, b.Placement.Strategy),
		// AL2023 needs a newer processor than the first Graviton.
		b.object.Family() == awsv1.AMIFamilyAL2023 && strings.HasPrefix(m.Name, "a1."):
		return false
	}
	var efas int64
	for _, nic := range spec.NetworkInterfaces {
		if nic.InterfaceType == awsv1.InterfaceTypeEFAOnly {
			efas++
		}
		if nic.DeviceIndex >= m.CardInterfaces[nic.NetworkCardIndex] || efas > m.EFAs {
			return false
		}
	}
	return true
}

func (b *blueprint) ipv6() bool { return b.Cluster.ServiceCIDR.Addr().Is6() }

func (b *blueprint) model(name string) *model {
	at, found := slices.BinarySearchFunc(b.models, name, func(m model, name string) int { return strings.Compare(m.Name, name) })
	if !found {
		return nil
	}
	return &b.models[at]
}

// machineIndex finds a type whether or not it suits the class. It returns -1 for one that EC2 does not offer.
func (from *parts) machineIndex(name string) int {
	at, found := slices.BinarySearchFunc(from.Machines, name, func(m account.Machine, name string) int { return strings.Compare(m.Name, name) })
	if !found {
		return -1
	}
	return at
}

func (b *blueprint) reservation(id string) (account.Reservation, bool) {
	at := slices.IndexFunc(b.Reservations, func(r account.Reservation) bool { return r.ID == id })
	if at < 0 {
		return account.Reservation{}, false
	}
	return b.Reservations[at], true
}

// imageFor returns the first image whose requirements the labels meet, or nothing.
func imageFor(amis []awsv1.AMI, labels map[string]string) string {
	for _, ami := range amis {
		if !slices.ContainsFunc(ami.Requirements, func(r corev1.NodeSelectorRequirement) bool {
			value, present := labels[r.Key]
			return !requirement.Allows(karpv1.Requirement{Key: r.Key, Operator: r.Operator, Values: r.Values}, value, present)
		}) {
			return ami.ID
		}
	}
	return ""
}
