package api

import (
	"context"
	"net/netip"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/arczonalshift"
	shifttypes "github.com/aws/aws-sdk-go-v2/service/arczonalshift/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/userdata"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Cluster is an EKS cluster.
type Cluster struct {
	userdata.Cluster
	ARN string
	// Version is a minor version, such as 1.34.
	Version string
	// Scoring is that of the scheduler that EKS runs.
	Scoring cluster.ResourceScoring
}

// Cluster describes the named EKS cluster.
func (c *Client) Cluster(ctx context.Context, name string) (Cluster, error) {
	out, err := c.eks.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &name})
	if err != nil {
		return Cluster{}, err
	}
	described := orEmpty(out.Cluster)
	cluster := Cluster{
		Cluster: userdata.Cluster{
			Name: name, Endpoint: aws.ToString(described.Endpoint), CABundle: aws.ToString(orEmpty(described.CertificateAuthority).Data),
		},
		ARN: aws.ToString(described.Arn), Version: aws.ToString(described.Version), Scoring: scoringOf(described.KubeSchedulerConfig),
	}
	network := orEmpty(described.KubernetesNetworkConfig)
	cidr := network.ServiceIpv4Cidr
	if network.IpFamily == ekstypes.IpFamilyIpv6 {
		cidr = network.ServiceIpv6Cidr
	}
	// Only AL2023 needs the range, and its user data reports a missing one.
	if prefix, err := netip.ParsePrefix(aws.ToString(cidr)); err == nil {
		cluster.ServiceCIDR = prefix
	}
	return cluster, nil
}

// scoringOf takes a strategy that this release does not know for the default.
func scoringOf(config *ekstypes.KubeSchedulerConfigResponse) cluster.ResourceScoring {
	strategy := orEmpty(orEmpty(orEmpty(config).NodeResourcesFit).ScoringStrategy)
	scoring := cluster.ResourceScoring{MostAllocated: strategy.Type == ekstypes.ScoringStrategyTypeMostAllocated}
	for _, resource := range strategy.Resources {
		if scoring.Weights == nil {
			scoring.Weights = map[corev1.ResourceName]int64{}
		}
		// kube-scheduler takes a missing weight for 1.
		scoring.Weights[corev1.ResourceName(aws.ToString(resource.Name))] = int64(max(aws.ToInt32(resource.Weight), 1))
	}
	return scoring
}

// ShiftedZones returns the IDs of the zones that the cluster's traffic has been shifted away from.
func (c *Client) ShiftedZones(ctx context.Context, clusterARN string) (sets.Set[string], error) {
	out, err := c.shifts.GetManagedResource(ctx, &arczonalshift.GetManagedResourceInput{ResourceIdentifier: &clusterARN})
	if err != nil {
		return nil, err
	}
	zones := sets.New[string]()
	for _, shift := range out.ZonalShifts {
		if shift.AppliedStatus == shifttypes.AppliedStatusApplied && (shift.ExpiryTime == nil || shift.ExpiryTime.After(time.Now())) {
			zones.Insert(aws.ToString(shift.AwayFrom))
		}
	}
	for _, shift := range out.Autoshifts {
		if shift.AppliedStatus == shifttypes.AutoshiftAppliedStatusApplied {
			zones.Insert(aws.ToString(shift.AwayFrom))
		}
	}
	return zones, nil
}
