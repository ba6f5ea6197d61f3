package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/apimachinery/pkg/api/resource"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

const templatePrefix = awsv1.Group + "/"

// Template is everything that goes into a launch template.
type Template struct {
	// Class gives the settings that need no resolving.
	Class          *awsv1.EC2NodeClassSpec
	Family         awsv1.AMIFamily
	Image          string
	UserData       string
	Profile        string
	SecurityGroups []string
	Tags           map[string]string
	Placement
	Market Market
	// EFACards are the network cards that get an Elastic Fabric Adapter, unless the class lays out its interfaces.
	EFACards []int32
	Region   string
	IPv6     bool
	// AvoidOpenReservations keeps EC2 from putting an instance into an open capacity reservation that the
	// launch did not name, which would upset our count of that reservation's free instances.
	AvoidOpenReservations bool
}

// Name is a hash of the content. Clusters never share a name, because the content includes the tags that name the cluster.
func (t Template) Name() string {
	content, err := json.Marshal(t.data())
	utilruntime.Must(err)
	return fmt.Sprintf("%s%.16x", templatePrefix, sha256.Sum256(content))
}

// CreateTemplate succeeds if a template of that name exists, so the name must follow from the content.
func (c *Client) CreateTemplate(ctx context.Context, name string, t Template) error {
	_, err := c.ec2.CreateLaunchTemplate(ctx, &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: &name,
		LaunchTemplateData: t.data(),
		TagSpecifications:  []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeLaunchTemplate, Tags: tagList(t.Tags)}},
	})
	return ignoreCodes(err, "InvalidLaunchTemplateName.AlreadyExistsException")
}

// Templates maps the name of each of the cluster's launch templates to its node class.
func (c *Client) Templates(ctx context.Context, cluster string) (map[string]string, error) {
	classes := map[string]string{}
	pages := ec2.NewDescribeLaunchTemplatesPaginator(c.ec2, &ec2.DescribeLaunchTemplatesInput{Filters: ownedBy(cluster), MaxResults: aws.Int32(200)})
	if err := eachPage(ctx, pages, func(page *ec2.DescribeLaunchTemplatesOutput) {
		for _, t := range page.LaunchTemplates {
			name, tags := aws.ToString(t.LaunchTemplateName), tagMap(t.Tags)
			if strings.HasPrefix(name, templatePrefix) && tags[awsv1.TagEKSClusterName] == cluster && tags[awsv1.TagEC2NodeClass] != "" {
				classes[name] = tags[awsv1.TagEC2NodeClass]
			}
		}
	}); err != nil {
		return nil, err
	}
	return classes, nil
}

// DeleteTemplate deletes a launch template if it exists.
func (c *Client) DeleteTemplate(ctx context.Context, name string) error {
	_, err := c.ec2.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateName: &name})
	if Classify(err).Kind == TemplateMissing {
		return nil
	}
	return err
}

func (t Template) data() *ec2types.RequestLaunchTemplateData {
	metadata := orEmpty(t.Class.MetadataOptions)
	data := &ec2types.RequestLaunchTemplateData{
		ImageId:             &t.Image,
		UserData:            optional(base64.StdEncoding.EncodeToString([]byte(t.UserData))),
		IamInstanceProfile:  &ec2types.LaunchTemplateIamInstanceProfileSpecificationRequest{Name: &t.Profile},
		BlockDeviceMappings: t.blockDevices(),
		NetworkInterfaces:   t.interfaces(),
		Monitoring:          &ec2types.LaunchTemplatesMonitoringRequest{Enabled: new(aws.ToBool(t.Class.DetailedMonitoring))},
		MetadataOptions: &ec2types.LaunchTemplateInstanceMetadataOptionsRequest{
			HttpEndpoint:            ec2types.LaunchTemplateInstanceMetadataEndpointState(cmp.Or(metadata.HTTPEndpoint, "enabled")),
			HttpProtocolIpv6:        ec2types.LaunchTemplateInstanceMetadataProtocolIpv6(cmp.Or(metadata.HTTPProtocolIPv6, "disabled")),
			HttpTokens:              ec2types.LaunchTemplateHttpTokensState(cmp.Or(metadata.HTTPTokens, "required")),
			HttpPutResponseHopLimit: cmp.Or(clampToInt32(metadata.HTTPPutResponseHopLimit), aws.Int32(1)),
			// Tags in metadata may not have a slash in their key, as ours do.
			InstanceMetadataTags: ec2types.LaunchTemplateInstanceMetadataTagsStateDisabled,
		},
	}
	if !HasIPv6Metadata(t.Region) {
		data.MetadataOptions.HttpProtocolIpv6 = ""
	}
	// The fleet's request tags the fleet, its instances and their volumes.
	tagged := []ec2types.ResourceType{ec2types.ResourceTypeNetworkInterface}
	if t.CapacityType == offering.Spot {
		tagged = append(tagged, ec2types.ResourceTypeSpotInstancesRequest)
	}
	for _, kind := range tagged {
		data.TagSpecifications = append(data.TagSpecifications, ec2types.LaunchTemplateTagSpecificationRequest{ResourceType: kind, Tags: tagList(t.Tags)})
	}
	if nested := orEmpty(t.Class.CPUOptions).NestedVirtualization; nested != "" {
		data.CpuOptions = &ec2types.LaunchTemplateCpuOptionsRequest{NestedVirtualization: ec2types.NestedVirtualizationSpecification(nested)}
	}
	if t.Class.EnablesEnclaves() {
		data.EnclaveOptions = &ec2types.LaunchTemplateEnclaveOptionsRequest{Enabled: new(true)}
	}
	t.place(data)
	return data
}

// HasIPv6Metadata reports whether a region takes the metadata option for IPv6. The isolated ones refuse even "disabled".
func HasIPv6Metadata(region string) bool { return !strings.HasPrefix(region, "us-iso") }

func (t Template) place(data *ec2types.RequestLaunchTemplateData) {
	if t.Dedicated || t.Group != "" {
		data.Placement = &ec2types.LaunchTemplatePlacementRequest{GroupId: optional(t.Group)}
		if t.Dedicated {
			data.Placement.Tenancy = ec2types.TenancyDedicated
		}
		if t.Partition > 0 {
			data.Placement.PartitionNumber = &t.Partition
		}
	}
	if t.Reservation != "" {
		data.CapacityReservationSpecification = &ec2types.LaunchTemplateCapacityReservationSpecificationRequest{
			CapacityReservationPreference: ec2types.CapacityReservationPreferenceCapacityReservationsOnly,
			CapacityReservationTarget:     &ec2types.CapacityReservationTarget{CapacityReservationId: &t.Reservation},
		}
	} else if t.AvoidOpenReservations {
		data.CapacityReservationSpecification = &ec2types.LaunchTemplateCapacityReservationSpecificationRequest{
			CapacityReservationPreference: ec2types.CapacityReservationPreferenceNone,
		}
	}
	if t.Market != "" {
		data.InstanceMarketOptions = &ec2types.LaunchTemplateInstanceMarketOptionsRequest{MarketType: ec2types.MarketType(t.Market)}
	}
}

func (t Template) interfaces() []ec2types.LaunchTemplateInstanceNetworkInterfaceSpecificationRequest {
	layout := t.Class.NetworkInterfaces
	if len(layout) == 0 {
		layout = []awsv1.NetworkInterface{{InterfaceType: awsv1.InterfaceTypeInterface}}
		for _, card := range t.EFACards {
			if card == 0 {
				layout[0].InterfaceType = "efa"
			} else {
				layout = append(layout, awsv1.NetworkInterface{NetworkCardIndex: card, DeviceIndex: 1, InterfaceType: "efa"})
			}
		}
	}
	requests := make([]ec2types.LaunchTemplateInstanceNetworkInterfaceSpecificationRequest, len(layout))
	for i, eni := range layout {
		r := &requests[i]
		r.NetworkCardIndex, r.DeviceIndex = &eni.NetworkCardIndex, &eni.DeviceIndex
		r.InterfaceType, r.Groups, r.DeleteOnTermination = new(string(eni.InterfaceType)), t.SecurityGroups, new(true)
		if eni.InterfaceType == awsv1.InterfaceTypeEFAOnly {
			continue // It has no IP addresses.
		}
		if tracking := t.Class.ConnectionTracking; tracking != nil {
			r.ConnectionTrackingSpecification = &ec2types.ConnectionTrackingSpecificationRequest{
				TcpEstablishedTimeout: tracking.TCPEstablishedTimeout, UdpStreamTimeout: tracking.UDPStreamTimeout, UdpTimeout: tracking.UDPTimeout,
			}
		}
		if eni.NetworkCardIndex != 0 || eni.DeviceIndex != 0 {
			continue
		}
		r.AssociatePublicIpAddress = t.Class.AssociatePublicIPAddress
		if t.IPv6 {
			// EC2 takes an address or prefixes, not both. The node needs the address, and the VPC CNI adds a prefix itself.
			r.PrimaryIpv6, r.Ipv6AddressCount = new(true), aws.Int32(1)
		} else {
			r.Ipv4PrefixCount = t.Class.IPPrefixCount
		}
	}
	return requests
}

func (t Template) blockDevices() []ec2types.LaunchTemplateBlockDeviceMappingRequest {
	mappings := t.Class.BlockDeviceMappings
	if len(mappings) == 0 {
		mappings = defaultBlockDevices(t.Family)
	}
	requests := make([]ec2types.LaunchTemplateBlockDeviceMappingRequest, len(mappings))
	for i, mapping := range mappings {
		requests[i].DeviceName = optional(mapping.DeviceName)
		ebs := mapping.EBS
		if ebs == nil {
			continue
		}
		requests[i].Ebs = &ec2types.LaunchTemplateEbsBlockDeviceRequest{
			DeleteOnTermination: ebs.DeleteOnTermination, Encrypted: ebs.Encrypted, KmsKeyId: optional(ebs.KMSKeyID),
			Iops: clampToInt32(ebs.IOPS), Throughput: clampToInt32(ebs.Throughput), VolumeType: ec2types.VolumeType(ebs.VolumeType),
			SnapshotId: optional(ebs.SnapshotID), VolumeInitializationRate: ebs.VolumeInitializationRate,
		}
		if ebs.VolumeSize != nil {
			requests[i].Ebs.VolumeSize = new(sizing.VolumeGiB(*ebs.VolumeSize))
		}
	}
	return requests
}

func defaultBlockDevices(family awsv1.AMIFamily) []awsv1.BlockDeviceMapping {
	volume := func(device, size string) awsv1.BlockDeviceMapping {
		return awsv1.BlockDeviceMapping{DeviceName: device, EBS: &awsv1.BlockDevice{
			VolumeSize: new(resource.MustParse(size)), VolumeType: "gp3", Encrypted: new(true), DeleteOnTermination: new(true),
		}}
	}
	switch {
	case family == awsv1.AMIFamilyCustom:
		return nil
	case family == awsv1.AMIFamilyBottlerocket:
		return []awsv1.BlockDeviceMapping{volume("/dev/xvda", "6Gi"), volume("/dev/xvdb", "20Gi")}
	case strings.HasPrefix(string(family), "Windows"):
		return []awsv1.BlockDeviceMapping{volume("/dev/sda1", "50Gi")}
	default:
		return []awsv1.BlockDeviceMapping{volume("/dev/xvda", "20Gi")}
	}
}

// clampToInt32 saturates, so that EC2 refuses a number that is too large and does not get a wrapped one.
func clampToInt32(n *int64) *int32 {
	if n == nil {
		return nil
	}
	return new(int32(max(min(*n, math.MaxInt32), math.MinInt32)))
}
