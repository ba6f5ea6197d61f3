package api

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

// MaxFilterValues is the maximum number of IDs that InstancesByID takes.
const MaxFilterValues = 200

// MaxVisibilityDelay is how long EC2, which is eventually consistent, is said to take at most to show a new instance.
const MaxVisibilityDelay = 5 * time.Minute

// TagLaunchToken is the key of the tag that holds the client token of the fleet that launched an instance.
const TagLaunchToken = "karpenter-scheduler/launch"

// Terminated is the state of an instance that is gone. The provider reports it as cloud.ErrInstanceNotFound.
const Terminated cloud.InstanceState = "terminated"

var states = map[ec2types.InstanceStateName]cloud.InstanceState{
	ec2types.InstanceStateNameRunning:      cloud.InstanceRunning,
	ec2types.InstanceStateNameStopping:     cloud.InstanceStopped,
	ec2types.InstanceStateNameStopped:      cloud.InstanceStopped,
	ec2types.InstanceStateNameShuttingDown: cloud.InstanceTerminating,
	ec2types.InstanceStateNameTerminated:   Terminated,
}

func stateOf(state *ec2types.InstanceState) cloud.InstanceState {
	return cmp.Or(states[orEmpty(state).Name], cloud.InstancePending)
}

// Instance is an EC2 instance.
type Instance struct {
	ID string
	CapacityPool
	// Reservation is the capacity reservation that it runs in, if any.
	Reservation string
	Subnet      string
	Image       string
	// SecurityGroups are the primary interface's, sorted.
	SecurityGroups []string
	State          cloud.InstanceState
	LaunchTime     time.Time
	Tags           map[string]string
	// Failure is why EC2 ended the instance, unless it was asked to or reclaimed it.
	Failure string
	// DescribedAt is when DescribeInstances was called. It is zero for an instance that is known only from
	// the answer to its fleet.
	DescribedAt time.Time
}

// ProviderID is the instance's name in Kubernetes.
func (i Instance) ProviderID() string { return "aws:///" + i.Zone + "/" + i.ID }

// ParseProviderID is the reverse of ProviderID.
func ParseProviderID(providerID string) (zone, id string, err error) {
	rest, isAWS := strings.CutPrefix(providerID, "aws:///")
	zone, id, _ = strings.Cut(rest, "/")
	// The ID goes into a filter, where a wildcard would match other instances.
	if !isAWS || !strings.HasPrefix(id, "i-") || strings.ContainsAny(id, `/*?\`) {
		return "", "", fmt.Errorf("provider ID %q is not of the form aws:///ZONE/INSTANCE", providerID)
	}
	return zone, id, nil
}

// RegionOf returns the region of a zone, be it us-west-2a or the Local Zone us-west-2-lax-1a.
func RegionOf(zone string) string {
	digits := strings.IndexAny(zone, "0123456789")
	if digits < 0 {
		return zone
	}
	return zone[:len(zone)-len(strings.TrimLeft(zone[digits:], "0123456789"))]
}

// InstancesByID leaves out the IDs that EC2 does not show. A filter, unlike a list of IDs, tolerates them.
func (c *Client) InstancesByID(ctx context.Context, ids []string) ([]Instance, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	return c.instances(ctx, filters{}.with("instance-id", ids...))
}

// InstancesByTags returns the instances, terminated ones included, that have all the tags.
// The value * stands for any.
func (c *Client) InstancesByTags(ctx context.Context, tags map[string]string) ([]Instance, error) {
	return c.instances(ctx, tagFilters(tags))
}

func (c *Client) instances(ctx context.Context, query filters) ([]Instance, error) {
	found, asked := map[string]Instance{}, time.Now()
	pages := ec2.NewDescribeInstancesPaginator(c.ec2, &ec2.DescribeInstancesInput{Filters: query, MaxResults: aws.Int32(maxPageSize)})
	if err := eachPage(ctx, pages, func(page *ec2.DescribeInstancesOutput) {
		for _, reservation := range page.Reservations {
			for i := range reservation.Instances {
				instance := newInstance(&reservation.Instances[i])
				instance.DescribedAt = asked
				found[instance.ID] = instance
			}
		}
	}); err != nil {
		return nil, err
	}
	return sortedValues(found), nil
}

var expectedTermination = regexp.MustCompile(`InitiatedShutdown$|^Server\.(Spot|Scheduled)|^pending$`)

func newInstance(i *ec2types.Instance) Instance {
	instance := Instance{
		ID:           aws.ToString(i.InstanceId),
		CapacityPool: CapacityPool{string(i.InstanceType), aws.ToString(orEmpty(i.Placement).AvailabilityZone)},
		Reservation:  aws.ToString(i.CapacityReservationId),
		Subnet:       aws.ToString(i.SubnetId), Image: aws.ToString(i.ImageId),
		State: stateOf(i.State), LaunchTime: aws.ToTime(i.LaunchTime), Tags: tagMap(i.Tags),
	}
	reason := orEmpty(i.StateReason)
	if code := aws.ToString(reason.Code); code != "" && !expectedTermination.MatchString(code) && (instance.State == Terminated || instance.State == cloud.InstanceTerminating) {
		instance.Failure = code + ": " + strings.TrimPrefix(aws.ToString(reason.Message), code+": ")
	}
	groups := i.SecurityGroups
	for _, eni := range i.NetworkInterfaces {
		if at := eni.Attachment; at != nil && aws.ToInt32(at.DeviceIndex) == 0 && aws.ToInt32(at.NetworkCardIndex) == 0 {
			groups = eni.Groups
		}
	}
	for _, group := range groups {
		instance.SecurityGroups = append(instance.SecurityGroups, aws.ToString(group.GroupId))
	}
	slices.Sort(instance.SecurityGroups)
	return instance
}

// Terminate returns the new state of each instance that EC2 confirms. One bad ID fails them all.
func (c *Client) Terminate(ctx context.Context, ids []string) (map[string]cloud.InstanceState, error) {
	out, err := c.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: ids})
	confirmed := map[string]cloud.InstanceState{}
	for _, change := range orEmpty(out).TerminatingInstances {
		if state := stateOf(change.CurrentState); state == cloud.InstanceTerminating || state == Terminated {
			confirmed[aws.ToString(change.InstanceId)] = state
		}
	}
	return confirmed, err
}

// Reboot asks EC2 to restart an instance in place.
func (c *Client) Reboot(ctx context.Context, id string) error {
	_, err := c.ec2.RebootInstances(ctx, &ec2.RebootInstancesInput{InstanceIds: []string{id}})
	return err
}

// Tag adds tags to an instance.
func (c *Client) Tag(ctx context.Context, id string, tags map[string]string) error {
	_, err := c.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: tagList(tags)})
	return err
}

func tagList(tags map[string]string) []ec2types.Tag {
	list := make([]ec2types.Tag, 0, len(tags))
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, ec2types.Tag{Key: &key, Value: new(tags[key])})
	}
	return list
}

func tagMap(list []ec2types.Tag) map[string]string {
	tags := make(map[string]string, len(list))
	for _, tag := range list {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags
}
