package nodeclass

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/userdata"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// Region is what is known of the AWS region, which all classes share.
type Region struct {
	Name string
	// InstanceTypes are sorted by name, and are empty until they have been listed.
	InstanceTypes []api.InstanceType
	// Err is the error of the latest attempt to list the instance types.
	Err error
	// WaitForPricesUntil is how long classes should stay pending because the first prices have not
	// arrived. It is zero once they have, or have failed to.
	WaitForPricesUntil time.Time
}

// Inputs are everything that a Resolved is computed from, besides the EC2NodeClass itself.
type Inputs struct {
	Region string
	// RegionTypes are all instance types of the region, sorted by name.
	RegionTypes []api.InstanceType
	Cluster     api.Cluster

	// CustomNetworking says that the VPC CNI gives pods no address from their node's subnet.
	CustomNetworking bool
	// PodSubnets are those that the VPC CNI takes addresses from beside a node's own.
	PodSubnets []awsv1.Subnet

	Subnets        []awsv1.Subnet
	SecurityGroups []string
	Images         api.Images
	// Reservations lack their counts of free instances, which change often and are kept by the catalog.
	Reservations   []api.Reservation
	PlacementGroup api.PlacementGroup
	// PlacementZone is the zone to which running instances have tied a cluster placement group.
	PlacementZone string
	Profile       string
}

// Resolved is an EC2NodeClass with its selectors replaced by what they select. It is immutable, and is
// replaced only when the class or one of its Inputs changes, so equal pointers mean that nothing has.
type Resolved struct {
	Inputs
	Object *awsv1.EC2NodeClass
	// Hash and AddedHash cover the settings whose change drifts the class's nodes.
	Hash, AddedHash string
	Sizer           *sizing.Sizer
	// Zones has one subnet of each zone, for the zone's name and ID.
	Zones []awsv1.Subnet
	// InstanceTypes are those that suit the class, sorted by name.
	InstanceTypes []InstanceType
	// CountPodAddresses says that pods take their IP addresses from their node's subnet. They do not
	// with IPv6, nor with custom networking, which may show only as a reserved network interface.
	CountPodAddresses bool
	// ReservedCapacity is the feature gate of that name.
	ReservedCapacity bool

	resolvedAt time.Time
}

// InstanceType is an instance type as one class launches it.
type InstanceType struct {
	*api.InstanceType
	// Sized has the labels, capacity and allocatable resources that a node will have, and no offerings.
	Sized offering.InstanceType
	// Image is empty if no image suits the type, but the selector asks for one that was not found.
	Image string
	// Unavailable, if set, is why the type cannot be launched. The class lists it so that its nodes do not drift.
	Unavailable string
}

// Specialized reports whether the type is bare metal or has a GPU or another accelerator. Such a type
// is launched only for a claim that names it, allows no other or has minValues, or into a capacity reservation.
func (t *InstanceType) Specialized() bool {
	return t.BareMetal || t.GPU.Count > 0 || t.Accelerator.Count > 0
}

func newResolved(object *awsv1.EC2NodeClass, inputs Inputs, options Options) (*Resolved, error) {
	sizer, err := sizing.New(object, options.Sizing)
	if err != nil {
		return nil, err
	}
	r := &Resolved{
		Inputs: inputs, Object: object, Hash: hashOf(object, inputs.Cluster.CABundle), AddedHash: addedHashOf(object), Sizer: sizer,
		ReservedCapacity: options.ReservedCapacity, resolvedAt: time.Now(),
	}
	r.CountPodAddresses = options.CountPodAddresses && options.Sizing.ReservedENIs == 0 && !inputs.CustomNetworking && !r.IPv6()
	r.Zones = slices.SortedFunc(slices.Values(inputs.Subnets), func(x, y awsv1.Subnet) int { return strings.Compare(x.Zone, y.Zone) })
	r.Zones = slices.CompactFunc(r.Zones, func(x, y awsv1.Subnet) bool { return x.Zone == y.Zone })
	for i := range inputs.RegionTypes {
		if !r.supports(&inputs.RegionTypes[i]) {
			continue
		}
		t := r.size(&inputs.RegionTypes[i])
		t.Image = ImageFor(inputs.Images.AMIs, t.Sized.Labels)
		if t.Image == "" {
			t.Unavailable = "no image was found for it"
		} else if object.Spec.EnablesEnclaves() && !t.Enclaves {
			// An earlier release ignored the setting, and launched such nodes. AddedHash tells when it is edited.
			t.Unavailable = "it does not support Nitro Enclaves"
		}
		if t.Image != "" || !inputs.Images.Complete() {
			r.InstanceTypes = append(r.InstanceTypes, t)
		}
	}
	return r, nil
}

// WithDefaults stands in for a class that is gone or has changed. It has default settings and only
// the named instance type, or none if the region does not list it. Nothing can be launched from it.
func WithDefaults(region Region, instanceType string) *Resolved {
	r := &Resolved{Inputs: Inputs{Region: region.Name}, Object: &awsv1.EC2NodeClass{}, Sizer: sizing.Default()}
	if described := api.FindInstanceType(region.InstanceTypes, instanceType); described != nil {
		r.InstanceTypes = []InstanceType{r.size(described)}
	}
	return r
}

func (r *Resolved) size(described *api.InstanceType) InstanceType {
	t := InstanceType{InstanceType: described, Sized: r.Sizer.InstanceType(described.Machine)}
	t.Sized.Labels[corev1.LabelTopologyRegion] = r.Region
	return t
}

// supports reports whether the instance type can be launched with the class's settings.
func (r *Resolved) supports(t *api.InstanceType) bool {
	spec := &r.Object.Spec
	needsNitro := spec.ConnectionTracking != nil || r.IPv6() || spec.IPPrefixCount != nil && *spec.IPPrefixCount > 0
	switch {
	case !r.Sizer.Supports(t.Machine), needsNitro && !t.Nitro,
		!slices.ContainsFunc(r.Zones, func(s awsv1.Subnet) bool { return slices.Contains(t.Zones, s.Zone) }),
		spec.CPUOptions != nil && spec.CPUOptions.NestedVirtualization == "enabled" && !t.NestedVirtualization,
		r.PlacementGroup.ID != "" && !slices.Contains(t.PlacementStrategies, r.PlacementGroup.Strategy),
		// AL2023 needs a newer processor than the first Graviton.
		r.Object.Family() == awsv1.AMIFamilyAL2023 && strings.HasPrefix(t.Name, "a1."):
		return false
	}
	var efas int64
	for _, nic := range spec.NetworkInterfaces {
		if nic.InterfaceType == awsv1.InterfaceTypeEFAOnly {
			efas++
		}
		if nic.DeviceIndex >= t.CardInterfaces[nic.NetworkCardIndex] || efas > t.EFAs {
			return false
		}
	}
	return true
}

// IPv6 reports whether the cluster gives its pods and services IPv6 addresses.
func (r *Resolved) IPv6() bool { return r.Cluster.ServiceCIDR.Addr().Is6() }

// ConfinesPods reports whether the pods of a node in this subnet can get their addresses nowhere else.
func (r *Resolved) ConfinesPods(subnet awsv1.Subnet) bool {
	return r.CountPodAddresses && !slices.ContainsFunc(r.PodSubnets, func(other awsv1.Subnet) bool { return other.Zone == subnet.Zone && other.ID != subnet.ID })
}

// ImageName returns the name of one of the class's images.
func (r *Resolved) ImageName(id string) string {
	for _, image := range r.Images.AMIs {
		if image.ID == id {
			return image.Name
		}
	}
	return ""
}

// InstanceType returns the named type, or nil if the class cannot launch it.
func (r *Resolved) InstanceType(name string) *InstanceType {
	i, found := slices.BinarySearchFunc(r.InstanceTypes, name, func(t InstanceType, name string) int { return strings.Compare(t.Name, name) })
	if !found {
		return nil
	}
	return &r.InstanceTypes[i]
}

// Reservation returns the capacity reservation with this ID, if the class selects it.
func (r *Resolved) Reservation(id string) (api.Reservation, bool) {
	i := slices.IndexFunc(r.Reservations, func(reservation api.Reservation) bool { return reservation.ID == id })
	if i < 0 {
		return api.Reservation{}, false
	}
	return r.Reservations[i], true
}

// Tags returns the tags of everything that is launched from the class for a NodePool.
func (r *Resolved) Tags(pool string) map[string]string {
	return tagsFor(r.Cluster.Name, r.Object, pool)
}

// UserDataFormat is the kind of user data that the class's operating system reads.
func (r *Resolved) UserDataFormat() userdata.Format { return userDataFormats[r.Object.Family()] }

var userDataFormats = map[awsv1.AMIFamily]userdata.Format{
	awsv1.AMIFamilyAL2023:       userdata.AL2023,
	awsv1.AMIFamilyAL2:          userdata.AL2,
	awsv1.AMIFamilyBottlerocket: userdata.Bottlerocket,
	awsv1.AMIFamilyWindows2019:  userdata.Windows,
	awsv1.AMIFamilyWindows2022:  userdata.Windows,
	awsv1.AMIFamilyWindows2025:  userdata.Windows,
	awsv1.AMIFamilyCustom:       userdata.Custom,
}

// ImageFor returns the ID of the first image whose requirements an instance type's labels meet, or nothing.
func ImageFor(amis []awsv1.AMI, labels map[string]string) string {
	unmet := func(r corev1.NodeSelectorRequirement) bool {
		value, present := labels[r.Key]
		return !requirement.Allows(karpv1.Requirement{Key: r.Key, Operator: r.Operator, Values: r.Values}, value, present)
	}
	for _, ami := range amis {
		if !slices.ContainsFunc(ami.Requirements, unmet) {
			return ami.ID
		}
	}
	return ""
}
