package api

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// KeyTagKeys is the one condition key of the controller's calls that has several values.
const KeyTagKeys = "aws:TagKeys"

// Role is an IAM role. The zero value means none.
type Role struct {
	ARN string
	// Trust is its trust policy, in JSON.
	Trust string
}

// Role returns the account's role of this name. Of a path or an ARN, only the last part counts.
func (i *Inspector) Role(ctx context.Context, name string) (Role, error) {
	out, err := i.iam.GetRole(ctx, &iam.GetRoleInput{RoleName: new(path.Base(name))})
	if err != nil {
		// A name that is not valid is no role's.
		return Role{}, ignoreCodes(err, codeNoSuchEntity, "ValidationError")
	}
	role := orEmpty(out.Role)
	trust, err := url.PathUnescape(aws.ToString(role.AssumeRolePolicyDocument))
	return Role{ARN: aws.ToString(role.Arn), Trust: trust}, err
}

// HasOIDCProvider reports whether IAM has the provider.
func (i *Inspector) HasOIDCProvider(ctx context.Context, providerARN string) (bool, error) {
	_, err := i.iam.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: &providerARN})
	return err == nil, ignoreCodes(err, codeNoSuchEntity)
}

// Access is one action to put to IAM's policy simulator, which refuses some mixes of actions in one call.
type Access struct {
	Action string
	// Resources are ARNs. There are none for an action that takes none.
	Resources []string
	// Context holds the condition keys that the real call would have. The simulator knows no others.
	Context map[string][]string
}

// Decision is the simulator's answer. The zero value allows everything.
type Decision struct {
	// Denied lists the resources that are denied, or * for an action that takes none.
	Denied []string
	// Explicit means that a statement denies, as opposed to none allowing.
	Explicit bool
	// ByOrganization and ByBoundary blame a service control policy, or the role's permissions boundary.
	ByOrganization, ByBoundary bool
	// MissingKeys are condition keys that the role's policies have in any statement, and the Context lacks.
	MissingKeys []string
}

// Simulate asks whether a role would be allowed an access. It adds the region that the call would go to.
func (i *Inspector) Simulate(ctx context.Context, roleARN string, access Access) (Decision, error) {
	input := &iam.SimulatePrincipalPolicyInput{PolicySourceArn: &roleARN, ActionNames: []string{access.Action}, ResourceArns: access.Resources}
	keys := map[string][]string{"aws:RequestedRegion": {i.regionOf(access.Action)}}
	maps.Copy(keys, access.Context)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		entry := iamtypes.ContextEntry{ContextKeyName: &key, ContextKeyType: iamtypes.ContextKeyTypeEnumString, ContextKeyValues: keys[key]}
		if key == KeyTagKeys {
			entry.ContextKeyType = iamtypes.ContextKeyTypeEnumStringList
		}
		input.ContextEntries = append(input.ContextEntries, entry)
	}
	var results []iamtypes.EvaluationResult
	if err := eachPage(ctx, iam.NewSimulatePrincipalPolicyPaginator(i.iam, input), func(page *iam.SimulatePrincipalPolicyOutput) {
		results = append(results, page.EvaluationResults...)
	}); err != nil {
		return Decision{}, err
	}
	if len(results) == 0 {
		return Decision{}, fmt.Errorf("IAM's simulator gave no result for %s", access.Action)
	}
	return decisionOf(results, access.Resources), nil
}

// decisionOf takes either form of the simulator's answer: one result for the action, or one for each resource.
func decisionOf(results []iamtypes.EvaluationResult, resources []string) (d Decision) {
	const allowed = iamtypes.PolicyEvaluationDecisionTypeAllowed
	byBoundary := func(detail *iamtypes.PermissionsBoundaryDecisionDetail) bool {
		return detail != nil && !detail.AllowedByPermissionsBoundary
	}
	for _, result := range results {
		if result.EvalDecision == allowed {
			continue
		}
		d.Explicit = d.Explicit || result.EvalDecision == iamtypes.PolicyEvaluationDecisionTypeExplicitDeny
		d.ByOrganization = d.ByOrganization || result.OrganizationsDecisionDetail != nil && !result.OrganizationsDecisionDetail.AllowedByOrganizations
		d.ByBoundary = d.ByBoundary || byBoundary(result.PermissionsBoundaryDecisionDetail)
		d.MissingKeys = append(d.MissingKeys, result.MissingContextValues...)
		for _, one := range result.ResourceSpecificResults {
			if one.EvalResourceDecision != allowed {
				d.Denied = append(d.Denied, aws.ToString(one.EvalResourceName))
				d.MissingKeys = append(d.MissingKeys, one.MissingContextValues...)
			}
		}
		if len(d.Denied) == 0 {
			d.Denied = append(d.Denied, resources...)
		}
		if len(d.Denied) == 0 {
			d.Denied = []string{"*"}
		}
	}
	slices.Sort(d.Denied)
	slices.Sort(d.MissingKeys)
	d.Denied, d.MissingKeys = slices.Compact(d.Denied), slices.Compact(d.MissingKeys)
	return d
}

func (i *Inspector) regionOf(action string) string {
	switch service, _, _ := strings.Cut(action, ":"); {
	case service == "pricing":
		return cmp.Or(pricingRegion(i.Region), i.Region)
	case service != "iam":
		return i.Region
	case strings.HasPrefix(i.Region, "cn-"):
		return "cn-north-1"
	case strings.HasPrefix(i.Region, "us-gov-"):
		return "us-gov-west-1"
	case pricingRegion(i.Region) == "":
		return i.Region
	default:
		return "us-east-1"
	}
}

// HasPricingAPI reports whether the controller would ask the Pricing API for the region's prices.
func (a Account) HasPricingAPI() bool { return pricingRegion(a.Region) != "" }

// AliasParameters lists the SSM parameters that AliasImages reads.
func AliasParameters(family awsv1.AMIFamily, version, kubernetes string) (names []string) {
	for _, v := range variants(family, version, kubernetes) {
		names = append(names, v.parameter())
	}
	return names
}
