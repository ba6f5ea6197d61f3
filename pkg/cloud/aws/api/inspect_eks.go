package api

import (
	"cmp"
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
)

const codeNotInEKS = "ResourceNotFoundException"

// ClusterSetup is how an EKS cluster is set up. The zero value means none.
type ClusterSetup struct {
	Name, ARN string
	// Version is a minor version, such as 1.34.
	Version  string
	Endpoint string
	// CABundle is PEM in base64.
	CABundle string
	// AuthenticationMode is API, API_AND_CONFIG_MAP or CONFIG_MAP.
	AuthenticationMode string
	VPC                string
	// OIDCIssuer is without https://.
	OIDCIssuer string
	AutoMode   bool
}

// HasAccessEntries reports whether access entries can admit a role.
func (c ClusterSetup) HasAccessEntries() bool {
	return c.AuthenticationMode != string(ekstypes.AuthenticationModeConfigMap)
}

// ReadsAWSAuth reports whether the ConfigMap aws-auth can admit a role.
func (c ClusterSetup) ReadsAWSAuth() bool {
	return c.AuthenticationMode != string(ekstypes.AuthenticationModeApi)
}

// ClusterNames lists the region's clusters.
func (i *Inspector) ClusterNames(ctx context.Context) (names []string, err error) {
	err = eachPage(ctx, eks.NewListClustersPaginator(i.eks, &eks.ListClustersInput{}), func(page *eks.ListClustersOutput) {
		names = append(names, page.Clusters...)
	})
	return names, err
}

// ClusterSetup describes the named cluster.
func (i *Inspector) ClusterSetup(ctx context.Context, name string) (ClusterSetup, error) {
	out, err := i.eks.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &name})
	if err != nil {
		return ClusterSetup{}, ignoreCodes(err, codeNotInEKS)
	}
	c := orEmpty(out.Cluster)
	return ClusterSetup{
		Name: name, ARN: aws.ToString(c.Arn), Version: aws.ToString(c.Version),
		Endpoint: aws.ToString(c.Endpoint), CABundle: aws.ToString(orEmpty(c.CertificateAuthority).Data),
		// A cluster from before access entries may not state a mode.
		AuthenticationMode: string(cmp.Or(orEmpty(c.AccessConfig).AuthenticationMode, ekstypes.AuthenticationModeConfigMap)),
		VPC:                aws.ToString(orEmpty(c.ResourcesVpcConfig).VpcId),
		OIDCIssuer:         strings.TrimPrefix(aws.ToString(orEmpty(orEmpty(c.Identity).Oidc).Issuer), "https://"),
		AutoMode:           aws.ToBool(orEmpty(c.ComputeConfig).Enabled),
	}, nil
}

// AccessEntryType returns the type of a role's access entry, such as EC2_LINUX, or nothing if it has none.
func (i *Inspector) AccessEntryType(ctx context.Context, cluster, roleARN string) (string, error) {
	out, err := i.eks.DescribeAccessEntry(ctx, &eks.DescribeAccessEntryInput{ClusterName: &cluster, PrincipalArn: &roleARN})
	if err != nil {
		return "", ignoreCodes(err, codeNotInEKS)
	}
	return aws.ToString(orEmpty(out.AccessEntry).Type), nil
}

// PodIdentity is a Pod Identity association. The zero value means none.
type PodIdentity struct {
	RoleARN string
	// TargetRoleARN, if set, is assumed in turn, and is the role that the pod gets.
	TargetRoleARN    string
	HasSessionPolicy bool
	NoSessionTags    bool
}

// PodIdentity returns a service account's association, of which it can have one.
func (i *Inspector) PodIdentity(ctx context.Context, cluster, namespace, serviceAccount string) (PodIdentity, error) {
	var id *string
	pages := eks.NewListPodIdentityAssociationsPaginator(i.eks,
		&eks.ListPodIdentityAssociationsInput{ClusterName: &cluster, Namespace: &namespace, ServiceAccount: &serviceAccount})
	if err := eachPage(ctx, pages, func(page *eks.ListPodIdentityAssociationsOutput) {
		for _, association := range page.Associations {
			id = association.AssociationId
		}
	}); err != nil || id == nil {
		return PodIdentity{}, err
	}
	out, err := i.eks.DescribePodIdentityAssociation(ctx, &eks.DescribePodIdentityAssociationInput{ClusterName: &cluster, AssociationId: id})
	if err != nil {
		return PodIdentity{}, err
	}
	a := orEmpty(out.Association)
	return PodIdentity{
		RoleARN: aws.ToString(a.RoleArn), TargetRoleARN: aws.ToString(a.TargetRoleArn),
		HasSessionPolicy: aws.ToString(a.Policy) != "", NoSessionTags: aws.ToBool(a.DisableSessionTags),
	}, nil
}
