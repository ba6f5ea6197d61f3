package awssim

import (
	"cmp"
	"slices"
	"strings"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

const addressesPerPrefix = 16

// candidate is a launch template with one override laid over it.
type candidate struct {
	Override
	template    *launchTemplate
	request     *params
	requestTags tagsByResource
	market      string
	userData    string
}

func (s *Simulator) override(base candidate, request *params) *candidate {
	o := &base
	o.request = request
	o.Override = Override{
		Template:     o.template.Name,
		InstanceType: o.setting("InstanceType"),
		ImageID:      o.setting("ImageId"),
		SubnetID:     cmp.Or(request.text("SubnetId"), o.setting("NetworkInterface.1.SubnetId")),
		Zone:         request.text("AvailabilityZone"),
	}
	if subnet := s.subnets[o.SubnetID]; subnet != nil {
		o.Zone = cmp.Or(o.Zone, subnet.Zone)
	}
	return o
}

func (o *candidate) setting(path string) string {
	return cmp.Or(o.request.text(path), o.template.data.text(path))
}

func (o *candidate) tags(resourceType string) map[string]string {
	return merged(o.template.resourceTags[resourceType], o.requestTags[resourceType])
}

func (o *candidate) interfaces() []*params { return o.template.data.items("NetworkInterface") }

func (o *candidate) efas() (count int64) {
	for _, nic := range o.interfaces() {
		if strings.HasPrefix(nic.text("InterfaceType"), "efa") {
			count++
		}
	}
	return count
}

func (o *candidate) securityGroups() []string {
	return slices.Concat(o.template.data.texts("SecurityGroupId"), o.template.data.texts("NetworkInterface.1.SecurityGroupId"))
}

func (o *candidate) profileName() string {
	arn := o.setting("IamInstanceProfile.Arn")
	return cmp.Or(o.setting("IamInstanceProfile.Name"), arn[strings.LastIndex(arn, "/")+1:])
}

// addresses is the number that an instance takes from its subnet.
func (o *candidate) addresses() int {
	addresses := 0
	for _, nic := range o.interfaces() {
		if nic.text("InterfaceType") != "efa-only" {
			addresses += 1 + addressesPerPrefix*nic.number("Ipv4PrefixCount")
		}
	}
	return max(addresses, 1)
}

// blockDevices lays the template's and the override's volumes over the image's.
func (o *candidate) blockDevices(image Image) []BlockDevice {
	devices := slices.Clone(image.BlockDevices)
	for _, mapping := range slices.Concat(o.template.data.items("BlockDeviceMapping"), o.request.items("BlockDeviceMapping")) {
		name, size := mapping.text("DeviceName"), mapping.number("Ebs.VolumeSize")
		if i := slices.IndexFunc(devices, func(d BlockDevice) bool { return d.Name == name }); i >= 0 {
			devices[i].SizeGiB = cmp.Or(size, devices[i].SizeGiB)
		} else {
			devices = append(devices, BlockDevice{name, size})
		}
	}
	return devices
}

// price is zero for what is not on sale.
func (s *Simulator) price(o *candidate) float64 {
	switch t := s.types[o.InstanceType]; {
	case t == nil:
		return 0
	case o.market == marketSpot:
		return t.spot[o.Zone]
	default:
		return t.onDemand
	}
}

// checkLaunch finds what is wrong with a candidate, however much capacity there is.
func (s *Simulator) checkLaunch(o *candidate) *apiError {
	for _, check := range []func(*candidate) *apiError{
		s.checkOffering, s.checkImage, s.checkProfile, s.checkSettings, s.checkInterfaces, checkTags, s.checkReservation, s.checkPlacement,
	} {
		if refusal := check(o); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (s *Simulator) checkOffering(o *candidate) *apiError {
	t, subnet := s.types[o.InstanceType], s.subnets[o.SubnetID]
	switch {
	case o.SubnetID == "":
		return refuse("VPCIdNotSpecified", "No default VPC for this user")
	case subnet == nil:
		return refuse("InvalidSubnetID.NotFound", "The subnet ID '%s' does not exist", o.SubnetID)
	case subnet.Zone != o.Zone:
		return invalidValue("Value (%s) for parameter availabilityZone is invalid. Subnet '%s' is in the availability zone %s", o.Zone, subnet.ID, subnet.Zone)
	case t == nil || !slices.Contains(t.zones, o.Zone):
		return refuse("InvalidFleetConfiguration", "Your requested instance type (%s) is not supported in your requested Availability Zone (%s).", o.InstanceType, o.Zone)
	case s.price(o) == 0:
		return refuse("Unsupported", "The requested configuration is currently not supported.")
	case o.setting("CpuOptions.NestedVirtualization") == "enabled" && !nestsVirtualization(t.machine):
		return refuse("InvalidParameterCombination", "The instance type %s does not support nested virtualization.", o.InstanceType)
	case o.setting("EnclaveOptions.Enabled") == "true" && !runsEnclaves(t.machine):
		return refuse("InvalidParameterCombination", "The instance type %s does not support Nitro Enclaves.", o.InstanceType)
	default:
		return nil
	}
}

func (s *Simulator) checkImage(o *candidate) *apiError {
	image, found := s.images[o.ImageID]
	switch t := s.types[o.InstanceType]; {
	case o.ImageID == "":
		return missing("ImageId")
	case !found:
		return refuse("InvalidAMIID.NotFound", "The image id '[%s]' does not exist", o.ImageID)
	case t != nil && ec2Architecture(t.machine) != image.Architecture:
		return invalidValue("The architecture '%s' of the specified instance type does not match the architecture '%s' of the specified AMI.", ec2Architecture(t.machine), image.Architecture)
	}
	if root, snapshot := o.blockDevices(image)[0], image.BlockDevices[0]; root.SizeGiB < snapshot.SizeGiB {
		return refuse("InvalidBlockDeviceMapping", "Volume of size %dGB is smaller than its snapshot, expect size >= %dGB", root.SizeGiB, snapshot.SizeGiB)
	}
	return nil
}

func (s *Simulator) checkProfile(o *candidate) *apiError {
	name := o.profileName()
	if profile := s.profiles[name]; name != "" && (profile == nil || !profile.visible.reached()) {
		return invalidValue("Value (%s) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name", name)
	}
	return nil
}

// checkSettings finds what no instance type can be launched with.
func (s *Simulator) checkSettings(o *candidate) *apiError {
	if strings.HasPrefix(s.region, "us-iso") && o.setting("MetadataOptions.HttpProtocolIpv6") != "" {
		return refuse("UnsupportedOperation", "HttpProtocolIpv6 is not supported in this region.")
	}
	for _, nic := range o.interfaces() {
		switch {
		case nic.has("Ipv6AddressCount") && nic.has("Ipv6PrefixCount"):
			return invalidValue("You can specify one and only one of ipv6Address or ipv6AddressCount or ipv6Prefix or ipv6PrefixCount in interfaces to create.")
		case len(o.interfaces()) > 1 && nic.flag("AssociatePublicIpAddress"):
			return refuse("InvalidParameterCombination", "The associatePublicIPAddress parameter cannot be specified when launching with multiple network interfaces.")
		}
	}
	return nil
}

func (s *Simulator) checkInterfaces(o *candidate) *apiError {
	machine, interfaces := s.types[o.InstanceType].machine, o.interfaces()
	if len(interfaces) > 0 && o.template.data.has("SecurityGroupId") {
		return refuse("InvalidParameterCombination", "Network interfaces and an instance-level security groups may not be specified on the same request")
	}
	for _, id := range o.securityGroups() {
		if s.securityGroups[id] == nil {
			return refuse("InvalidGroup.NotFound", "The security group '%s' does not exist in VPC '%s'", id, vpcID)
		}
	}
	var efas int64
	onCard, taken := map[int]int64{}, map[[2]int]bool{}
	for _, nic := range interfaces {
		card := nic.number("NetworkCardIndex")
		slot := [2]int{card, nic.number("DeviceIndex")}
		onCard[card]++
		if strings.HasPrefix(nic.text("InterfaceType"), "efa") {
			efas++
		}
		switch {
		case taken[slot]:
			return invalidValue("Each network interface requires a unique device index.")
		case card >= networkCards(machine) || onCard[card] > machine.ENIs:
			return refuse("AttachmentLimitExceeded", "Network card %d of %s cannot take so many interfaces.", card, machine.Name)
		case efas > machine.EFAs:
			return invalidValue("The instance type %s supports %d EFA interfaces.", machine.Name, machine.EFAs)
		case strings.HasPrefix(nic.text("InterfaceType"), "efa") && card < firstEFACard(machine):
			return refuse("AttachmentLimitExceeded", "Network card %d of %s takes no EFA interface.", card, machine.Name)
		}
		taken[slot] = true
	}
	return nil
}

func checkTags(o *candidate) *apiError {
	if o.market != marketSpot && len(o.tags("spot-instances-request")) > 0 {
		return invalidValue("'spot-instances-request' is not a valid taggable resource type for this operation.")
	}
	tags := o.tags("instance")
	if o.setting("MetadataOptions.InstanceMetadataTags") == "enabled" {
		for key := range tags {
			if strings.ContainsAny(key, "/ ") {
				return invalidValue("'%s' is not a valid tag key when tags are in the instance metadata.", key)
			}
		}
	}
	return checkTagCount(tags)
}

// checkSupply says why one more instance cannot be had. If one can, it takes the token for it.
func (s *Simulator) checkSupply(o *candidate) *apiError {
	if refusal := cmp.Or(s.checkStock(o), s.checkPlacementRoom(o, 0)); refusal != nil {
		return refusal
	}
	if !s.take("instances launched", 1000, 2, 1) {
		return throttled()
	}
	return nil
}

// checkStock looks at the subnet, and at the reservation or the market.
func (s *Simulator) checkStock(o *candidate) *apiError {
	if s.subnets[o.SubnetID].FreeAddresses < o.addresses() {
		return refuse("InsufficientFreeAddressesInSubnet", "There are not enough free addresses in subnet '%s' to satisfy the requested number of instances.", o.SubnetID)
	}
	reservation, refusal := s.reservationFor(o)
	if refusal == nil && reservation == nil {
		refusal = s.checkMarket(o)
	}
	return refusal
}

func (s *Simulator) checkMarket(o *candidate) *apiError {
	pool := o.pool()
	quota, limited := s.conditions.vCPUQuota[pool.CapacityType]
	if limited && s.conditions.vCPUsInUse[pool.CapacityType]+s.types[o.InstanceType].machine.VCPUs > quota {
		if pool.CapacityType == offering.Spot {
			return refuse("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
		}
		return refuse("VcpuLimitExceeded", "You have requested more vCPU capacity than your current vCPU limit of %d allows.", quota)
	}
	for _, covering := range pool.covering() {
		if left, limited := s.conditions.capacity[covering]; limited && left <= 0 {
			return refuse("InsufficientInstanceCapacity", "We currently do not have sufficient %s capacity in the Availability Zone you requested (%s).", o.InstanceType, o.Zone)
		}
	}
	return nil
}

// launch starts one instance of a candidate that has passed every check.
func (s *Simulator) launch(o *candidate, fleet *Fleet) *instance {
	image := s.images[o.ImageID]
	i := &instance{addresses: o.addresses(), lifecycle: o.lifecycle(), bootFailure: s.conditions.bootFailure, Instance: Instance{
		Type:           o.InstanceType,
		SubnetID:       o.SubnetID,
		CapacityType:   o.pool().CapacityType,
		Price:          s.price(o),
		Image:          image,
		UserData:       o.userData,
		BlockDevices:   o.blockDevices(image),
		Interfaces:     max(len(o.interfaces()), 1),
		EFAs:           o.efas(),
		SecurityGroups: o.securityGroups(),
		Tenancy:        cmp.Or(o.setting("Placement.Tenancy"), "default"),
		Template:       o.template.LaunchTemplate,
		Tags: merged(o.tags("instance"), map[string]string{
			"aws:ec2:fleet-id":              fleet.ID,
			"aws:ec2launchtemplate:id":      o.template.ID,
			"aws:ec2launchtemplate:version": "1",
		}),
		VolumeTags:    o.tags("volume"),
		InterfaceTags: o.tags("network-interface"),
	}}
	if profile := s.profiles[o.profileName()]; profile != nil {
		i.Profile = profile.InstanceProfile
	}
	if group, placed := s.placementGroupOf(o); placed {
		i.PlacementGroup, i.Partition = group.ID, s.partitionFor(o, group)
	}
	if reservation := s.drawCapacity(o); reservation != nil {
		i.CapacityType, i.ReservationID, i.Price = offering.Reserved, reservation.ID, 0
	}
	s.start(i)
	return i
}

// drawCapacity takes one instance from a reservation, which it returns, or else from the market.
func (s *Simulator) drawCapacity(o *candidate) *Reservation {
	if reservation, _ := s.reservationFor(o); reservation != nil {
		reservation.Available--
		return reservation
	}
	for _, covering := range o.pool().covering() {
		if _, limited := s.conditions.capacity[covering]; limited {
			s.conditions.capacity[covering]--
		}
	}
	return nil
}
