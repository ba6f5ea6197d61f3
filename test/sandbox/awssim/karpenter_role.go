package awssim

import (
	"slices"
	"strings"
)

const (
	clusterNameTag = "eks:eks-cluster-name"
	nodePoolTag    = "karpenter.sh/nodepool"
	nodeClassTag   = "karpenter.k8s.aws/ec2nodeclass"
	regionTag      = "topology.kubernetes.io/region"
)

// karpenterUnconditional are the actions that the stock role has whatever the tags.
var karpenterUnconditional = []string{
	"arc-zonal-shift:GetManagedResource",
	"ec2:DescribeCapacityReservations", "ec2:DescribeImages", "ec2:DescribeInstanceStatus", "ec2:DescribeInstanceTypeOfferings",
	"ec2:DescribeInstanceTypes", "ec2:DescribeInstances", "ec2:DescribeLaunchTemplates", "ec2:DescribePlacementGroups",
	"ec2:DescribeSecurityGroups", "ec2:DescribeSpotPriceHistory", "ec2:DescribeSubnets",
	"eks:DescribeCluster", "iam:GetInstanceProfile", "iam:ListInstanceProfiles", "iam:PassRole", "pricing:GetProducts",
	"sqs:DeleteMessage", "sqs:GetQueueUrl", "sqs:ReceiveMessage", "ssm:GetParameter",
}

// karpenterAllows decides as the controller role of Karpenter's AWS provider 1.14 does, with the
// right to reboot that its repair by reboot needs.
func (s *Simulator) karpenterAllows(a access) bool {
	cluster := s.config.Cluster.Name
	owned := func(tags map[string]string, alsoKey string) bool {
		_, also := tags[alsoKey]
		return also && tags["kubernetes.io/cluster/"+cluster] == "owned"
	}
	is := func(resourceTypes ...string) bool {
		return slices.ContainsFunc(resourceTypes, func(t string) bool { return strings.Contains(a.resource, ":"+t+"/") })
	}
	named, names := a.requestTags[clusterNameTag]
	creates := owned(a.requestTags, nodePoolTag) && named == cluster
	ours := owned(a.resourceTags, nodePoolTag)
	createsProfile := owned(a.requestTags, nodeClassTag) && named == cluster && a.requestTags[regionTag] == s.region
	ourProfile := owned(a.resourceTags, nodeClassTag) && a.resourceTags[regionTag] == s.region

	switch a.action {
	case "ec2:CreateFleet", "ec2:RunInstances":
		return creates || ours && is("launch-template") ||
			is("image", "snapshot", "security-group", "subnet", "capacity-reservation", "placement-group")
	case "ec2:CreateLaunchTemplate":
		return creates
	case "ec2:CreateTags":
		if a.keys["ec2:CreateAction"] != "" {
			return creates
		}
		for key := range a.requestTags {
			if !slices.Contains([]string{"Name", "karpenter.sh/nodeclaim", clusterNameTag}, key) {
				return false
			}
		}
		return ours && (!names || named == cluster)
	case "ec2:TerminateInstances", "ec2:RebootInstances", "ec2:DeleteLaunchTemplate":
		return ours
	case "iam:CreateInstanceProfile":
		return createsProfile
	case "iam:TagInstanceProfile":
		return createsProfile && ourProfile
	case "iam:AddRoleToInstanceProfile", "iam:RemoveRoleFromInstanceProfile", "iam:DeleteInstanceProfile":
		return ourProfile
	default:
		return slices.Contains(karpenterUnconditional, a.action)
	}
}
