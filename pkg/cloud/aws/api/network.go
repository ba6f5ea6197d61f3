package api

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// Subnet is a subnet and its free IPv4 addresses.
type Subnet struct {
	awsv1.Subnet
	FreeAddresses int
	VPC           string
	// ForPods says that the VPC CNI may put the interfaces of any node in the zone here.
	ForPods bool
}

// tagForPods marks a subnet for the VPC CNI's discovery, unless its value is 0.
const tagForPods = "kubernetes.io/role/cni"

// PodSubnets returns the subnets that the VPC CNI discovers in the VPCs of the nodes' subnets, if they have a free address.
func (c *Client) PodSubnets(ctx context.Context, ofNodes []Subnet) (found []awsv1.Subnet, err error) {
	vpcs := sets.New[string]()
	for _, subnet := range ofNodes {
		vpcs.Insert(subnet.VPC)
	}
	if len(vpcs) == 0 {
		return nil, nil
	}
	tagged, err := c.subnets(ctx, []filters{filters{}.with("tag-key", tagForPods).with("vpc-id", sets.List(vpcs)...)})
	for _, subnet := range tagged {
		if subnet.ForPods && subnet.FreeAddresses > 0 {
			found = append(found, subnet.Subnet)
		}
	}
	return found, err
}

// Subnets returns the subnets that match any term, by ID.
func (c *Client) Subnets(ctx context.Context, terms []awsv1.SubnetSelectorTerm) ([]Subnet, error) {
	var selector []filters
	for _, term := range terms {
		selector = append(selector, tagFilters(term.Tags).with("subnet-id", term.ID))
	}
	return c.subnets(ctx, queries("subnet-id", selector))
}

// AllSubnets returns the region's subnets, by ID.
func (c *Client) AllSubnets(ctx context.Context) ([]Subnet, error) {
	return c.subnets(ctx, []filters{nil})
}

func (c *Client) subnets(ctx context.Context, anyOf []filters) ([]Subnet, error) {
	found := map[string]Subnet{}
	for _, query := range anyOf {
		pages := ec2.NewDescribeSubnetsPaginator(c.ec2, &ec2.DescribeSubnetsInput{Filters: query, MaxResults: aws.Int32(maxPageSize)})
		if err := eachPage(ctx, pages, func(page *ec2.DescribeSubnetsOutput) {
			for _, s := range page.Subnets {
				id := aws.ToString(s.SubnetId)
				role, tagged := tagMap(s.Tags)[tagForPods]
				found[id] = Subnet{
					Subnet:        awsv1.Subnet{ID: id, Zone: aws.ToString(s.AvailabilityZone), ZoneID: aws.ToString(s.AvailabilityZoneId)},
					FreeAddresses: int(toInt64(s.AvailableIpAddressCount)),
					VPC:           aws.ToString(s.VpcId), ForPods: tagged && role != "0",
				}
			}
		}); err != nil {
			return nil, err
		}
	}
	return sortedValues(found), nil
}

// SecurityGroups returns the groups that match any term, by ID.
func (c *Client) SecurityGroups(ctx context.Context, terms []awsv1.SecurityGroupSelectorTerm) ([]awsv1.SecurityGroup, error) {
	var selector []filters
	for _, term := range terms {
		selector = append(selector, tagFilters(term.Tags).with("group-id", term.ID).with("group-name", term.Name))
	}
	found := map[string]awsv1.SecurityGroup{}
	for _, query := range queries("group-id", selector) {
		pages := ec2.NewDescribeSecurityGroupsPaginator(c.ec2, &ec2.DescribeSecurityGroupsInput{Filters: query, MaxResults: aws.Int32(maxPageSize)})
		if err := eachPage(ctx, pages, func(page *ec2.DescribeSecurityGroupsOutput) {
			for _, g := range page.SecurityGroups {
				found[aws.ToString(g.GroupId)] = awsv1.SecurityGroup{ID: aws.ToString(g.GroupId), Name: aws.ToString(g.GroupName)}
			}
		}); err != nil {
			return nil, err
		}
	}
	return sortedValues(found), nil
}

// PlacementGroup is an available placement group. The zero value means none.
type PlacementGroup struct {
	ID         string
	Strategy   string
	Partitions int32
}

// PlacementCluster is the strategy that confines a group to one zone.
const PlacementCluster = string(ec2types.PlacementStrategyCluster)

// PlacementGroup returns the group that the selector names.
func (c *Client) PlacementGroup(ctx context.Context, selector awsv1.PlacementGroupSelector) (PlacementGroup, error) {
	input := &ec2.DescribePlacementGroupsInput{Filters: filters{}.with("group-name", selector.Name)}
	if selector.ID != "" {
		input.GroupIds = []string{selector.ID}
	}
	out, err := c.ec2.DescribePlacementGroups(ctx, input)
	if err != nil {
		return PlacementGroup{}, ignoreCodes(err, "InvalidPlacementGroup.Unknown", "InvalidPlacementGroupId.Malformed")
	}
	for _, g := range out.PlacementGroups {
		if g.State == ec2types.PlacementGroupStateAvailable {
			return PlacementGroup{ID: aws.ToString(g.GroupId), Strategy: string(g.Strategy), Partitions: aws.ToInt32(g.PartitionCount)}, nil
		}
	}
	return PlacementGroup{}, nil
}
