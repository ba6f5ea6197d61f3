package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// Fleet is a request for identical instances. It is stored on a NodeClaim, so that the call can
// be repeated exactly after a crash: its JSON and the call made from it must stay as they are.
type Fleet struct {
	Count int32 `json:"count"`
	// MinCount, if set, is the fewest instances that EC2 may launch. With less to be had, it launches none.
	MinCount int32 `json:"minCount,omitempty"`
	Placement
	Market  Market `json:"market,omitempty"`
	Context string `json:"context,omitempty"`
	// Subnets holds one subnet for each zone.
	Subnets   []FleetSubnet   `json:"subnets"`
	Templates []FleetTemplate `json:"templates"`
	// Priorities, if set, has one for each of Pools. EC2 then goes by them, the lowest first, and not by its prices.
	Priorities []int `json:"priorities,omitempty"`
}

// Placement is how an instance is paid for, and where in its zone it runs. Group is a placement group.
type Placement struct {
	CapacityType offering.CapacityType `json:"capacityType"`
	Reservation  string                `json:"reservation,omitempty"`
	Dedicated    bool                  `json:"dedicated,omitempty"`
	Group        string                `json:"group,omitempty"`
	Partition    int32                 `json:"partition,omitempty"`
}

// FleetSubnet is where a fleet may launch.
type FleetSubnet struct {
	ID     string `json:"id"`
	Zone   string `json:"zone"`
	ZoneID string `json:"zoneID,omitempty"`
}

// FleetTemplate is a launch template with the types that use it. Each type is offered in each of
// the fleet's subnets, unless Absent lists that zone for it.
type FleetTemplate struct {
	Name   string              `json:"name"`
	Image  string              `json:"image"`
	Types  []string            `json:"types"`
	Absent map[string][]string `json:"absent,omitempty"`
}

// Offer adds a type in those of the fleet's zones that are given.
func (t *FleetTemplate) Offer(instanceType string, zones []string, subnets []FleetSubnet) {
	t.Types = append(t.Types, instanceType)
	for _, subnet := range subnets {
		if slices.Contains(zones, subnet.Zone) {
			continue
		}
		if t.Absent == nil {
			t.Absent = map[string][]string{}
		}
		t.Absent[instanceType] = append(t.Absent[instanceType], subnet.Zone)
	}
}

// Pools lists what the fleet may launch, in the order of its overrides.
func (f *Fleet) Pools() []CapacityPool {
	var pools []CapacityPool
	for _, template := range f.Templates {
		f.eachOverride(template, func(instanceType string, subnet FleetSubnet) {
			pools = append(pools, CapacityPool{instanceType, subnet.Zone})
		})
	}
	return pools
}

// PoolsWithImageOf lists the pools that boot the same image as an instance type does.
func (f *Fleet) PoolsWithImageOf(instanceType string) []CapacityPool {
	return slices.DeleteFunc(f.Pools(), func(pool CapacityPool) bool { return f.imageOf(pool.InstanceType) != f.imageOf(instanceType) })
}

func (f *Fleet) imageOf(instanceType string) string {
	for _, template := range f.Templates {
		if slices.Contains(template.Types, instanceType) {
			return template.Image
		}
	}
	return ""
}

// SubnetIn returns the fleet's subnet in a zone.
func (f *Fleet) SubnetIn(zone string) FleetSubnet { return f.subnet("", zone) }

func (f *Fleet) subnet(id, zone string) FleetSubnet {
	for _, subnet := range f.Subnets {
		if subnet.ID == id || subnet.Zone == zone {
			return subnet
		}
	}
	return FleetSubnet{ID: id, Zone: zone}
}

func (f *Fleet) eachOverride(template FleetTemplate, visit func(string, FleetSubnet)) {
	for _, instanceType := range template.Types {
		for _, subnet := range f.Subnets {
			if !slices.Contains(template.Absent[instanceType], subnet.Zone) {
				visit(instanceType, subnet)
			}
		}
	}
}

// FleetError is one of the errors in EC2's answer to a fleet.
type FleetError struct {
	Err Error
	// Pool is the capacity pool that the error is about. It is zero if the error is about the whole fleet.
	Pool CapacityPool
}

// FleetResult is EC2's final answer to a fleet. It may hold instances and errors together.
type FleetResult struct {
	Instances []Instance
	Errors    []FleetError
	// Rejected means that the call was refused as a whole, perhaps before its token was looked at.
	// That says nothing of what an earlier call with the token did.
	Rejected bool
}

// CreateFleet makes one attempt. After an error instances may or may not exist, and only a call
// with the same token and parameters can tell.
func (c *Client) CreateFleet(ctx context.Context, token string, fleet *Fleet, tags map[string]string) (FleetResult, error) {
	input := fleet.input(tags)
	input.ClientToken = &token
	// The SDK would wait and retry on a lack of capacity, which comes as a server error.
	out, err := c.ec2.CreateFleet(ctx, input, func(o *ec2.Options) { o.RetryMaxAttempts = 1 })
	if err == nil {
		return fleet.result(out), nil
	}
	failure := Classify(err)
	if failure.Kind == Transient || failure.Kind == TokenMismatch {
		return FleetResult{}, failure
	}
	return FleetResult{Errors: []FleetError{{Err: failure}}, Rejected: !failure.IsShortage()}, nil
}

// DryRun checks the permission to launch a fleet's first override.
func (c *Client) DryRun(ctx context.Context, fleet *Fleet, tags map[string]string) error {
	input := fleet.input(tags)
	input.DryRun = new(true)
	if _, err := c.ec2.CreateFleet(ctx, input); ignoreCodes(err, codeDryRun) != nil {
		return err
	}
	// A fleet launches through RunInstances with our permissions, which its own dry run does not check.
	template := fleet.Templates[0]
	_, err := c.ec2.RunInstances(ctx, &ec2.RunInstancesInput{
		DryRun: new(true), MinCount: aws.Int32(1), MaxCount: aws.Int32(1),
		LaunchTemplate: &ec2types.LaunchTemplateSpecification{LaunchTemplateName: &template.Name, Version: new("$Latest")},
		InstanceType:   ec2types.InstanceType(template.Types[0]),
		// EC2 refuses a subnet beside a template's interfaces, so it goes inside one.
		NetworkInterfaces: []ec2types.InstanceNetworkInterfaceSpecification{{DeviceIndex: aws.Int32(0), SubnetId: &fleet.Subnets[0].ID}},
		TagSpecifications: []ec2types.TagSpecification{
			{ResourceType: ec2types.ResourceTypeInstance, Tags: tagList(tags)},
			{ResourceType: ec2types.ResourceTypeVolume, Tags: tagList(tags)},
			{ResourceType: ec2types.ResourceTypeNetworkInterface, Tags: tagList(tags)},
		},
	})
	return ignoreCodes(err, codeDryRun)
}

func (f *Fleet) input(tags map[string]string) *ec2.CreateFleetInput {
	target := &ec2types.TargetCapacitySpecificationRequest{TotalTargetCapacity: &f.Count}
	input := &ec2.CreateFleetInput{
		Type: ec2types.FleetTypeInstant, Context: optional(f.Context), TargetCapacitySpecification: target,
		TagSpecifications: []ec2types.TagSpecification{
			{ResourceType: ec2types.ResourceTypeFleet, Tags: tagList(tags)},
			{ResourceType: ec2types.ResourceTypeInstance, Tags: tagList(tags)},
			{ResourceType: ec2types.ResourceTypeVolume, Tags: tagList(tags)},
		},
	}
	spot, onDemand := ec2types.SpotAllocationStrategyPriceCapacityOptimized, ec2types.FleetOnDemandAllocationStrategyLowestPrice
	priorities := f.Priorities
	if len(priorities) > 0 {
		spot, onDemand = ec2types.SpotAllocationStrategyCapacityOptimizedPrioritized, ec2types.FleetOnDemandAllocationStrategyPrioritized
	}
	// EC2 takes a minimum only for a fleet that keeps to one zone or to one type.
	var minimum *int32
	var singleZone, singleType *bool
	if f.MinCount > 0 && len(f.Subnets) == 1 {
		minimum, singleZone = &f.MinCount, new(true)
	} else if f.MinCount > 0 {
		minimum, singleType = &f.MinCount, new(true)
	}
	switch {
	case f.CapacityType == offering.Spot:
		target.DefaultTargetCapacityType = ec2types.DefaultTargetCapacityTypeSpot
		input.SpotOptions = &ec2types.SpotOptionsRequest{AllocationStrategy: spot, MinTargetCapacity: minimum, SingleAvailabilityZone: singleZone, SingleInstanceType: singleType}
	case f.Market == CapacityBlock:
		target.DefaultTargetCapacityType = ec2types.DefaultTargetCapacityTypeCapacityBlock
	case f.Market == Interruptible:
		target.DefaultTargetCapacityType = ec2types.DefaultTargetCapacityTypeReservedCapacity
		input.ReservedCapacityOptions = &ec2types.ReservedCapacityOptionsRequest{
			ReservationTypes: []ec2types.FleetReservationType{ec2types.FleetReservationTypeInterruptibleCapacityReservation},
		}
	default:
		target.DefaultTargetCapacityType = ec2types.DefaultTargetCapacityTypeOnDemand
		input.OnDemandOptions = &ec2types.OnDemandOptionsRequest{AllocationStrategy: onDemand, MinTargetCapacity: minimum, SingleAvailabilityZone: singleZone, SingleInstanceType: singleType}
	}
	for _, template := range f.Templates {
		config := ec2types.FleetLaunchTemplateConfigRequest{
			LaunchTemplateSpecification: &ec2types.FleetLaunchTemplateSpecificationRequest{LaunchTemplateName: &template.Name, Version: new("$Latest")},
		}
		f.eachOverride(template, func(instanceType string, subnet FleetSubnet) {
			override := ec2types.FleetLaunchTemplateOverridesRequest{InstanceType: ec2types.InstanceType(instanceType), SubnetId: &subnet.ID}
			if len(priorities) > 0 {
				override.Priority, priorities = new(float64(priorities[0])), priorities[1:]
			}
			config.Overrides = append(config.Overrides, override)
		})
		input.LaunchTemplateConfigs = append(input.LaunchTemplateConfigs, config)
	}
	return input
}

func (f *Fleet) result(out *ec2.CreateFleetOutput) FleetResult {
	var result FleetResult
	for _, entry := range out.Instances {
		echo := orEmpty(orEmpty(entry.LaunchTemplateAndOverrides).Overrides)
		subnet := f.subnet(aws.ToString(cmp.Or(entry.SubnetId, echo.SubnetId)), aws.ToString(cmp.Or(entry.AvailabilityZone, echo.AvailabilityZone)))
		instance := Instance{
			CapacityPool: CapacityPool{string(cmp.Or(entry.InstanceType, echo.InstanceType)), subnet.Zone},
			Reservation:  f.Reservation, Subnet: subnet.ID, State: cloud.InstancePending, LaunchTime: time.Now(),
		}
		instance.Image = f.imageOf(instance.InstanceType)
		for _, instance.ID = range entry.InstanceIds {
			result.Instances = append(result.Instances, instance)
		}
	}
	for _, entry := range out.Errors {
		failure := FleetError{Err: newError(cmp.Or(aws.ToString(entry.ErrorCode), "Unexplained"), aws.ToString(entry.ErrorMessage))}
		failure.Err.Action = "ec2:CreateFleet"
		echo := orEmpty(orEmpty(entry.LaunchTemplateAndOverrides).Overrides)
		if zone := f.subnet(aws.ToString(echo.SubnetId), aws.ToString(echo.AvailabilityZone)).Zone; zone != "" && echo.InstanceType != "" {
			failure.Pool = CapacityPool{string(echo.InstanceType), zone}
		}
		result.Errors = append(result.Errors, failure)
	}
	result.Errors = withoutSecondaryErrors(result.Errors)
	return result
}

// withoutSecondaryErrors drops codeUnfulfillable if anything but a lack of capacity may be its cause. A pool
// that is truly sold out says so again once that cause is out of the way.
func withoutSecondaryErrors(all []FleetError) []FleetError {
	if !slices.ContainsFunc(all, func(e FleetError) bool { return e.Err.Kind != InsufficientCapacity }) {
		return all
	}
	return slices.DeleteFunc(all, func(e FleetError) bool { return e.Err.Code == codeUnfulfillable })
}
