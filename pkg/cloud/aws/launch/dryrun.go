package launch

import (
	"cmp"
	"context"
	"slices"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// maxSamples bounds the instance types that one dry run tries.
const maxSamples = 5

// DryRunner asks EC2 whether it would accept a launch from a node class, without launching anything.
type DryRunner struct {
	Kube      *kube.Client
	Templates *Templates
}

// sample is a launch that a dry run tries.
type sample struct {
	*nodeclass.InstanceType
	dedicated bool
}

// DryRun implements nodeclass.DryRunner. It passes if any of a few launches is accepted, since a policy may allow
// only some types or one tenancy, and a volume may be too small for only some images.
func (d DryRunner) DryRun(ctx context.Context, client *api.Client, class *nodeclass.Resolved) error {
	var refusals []api.Error
	// EC2 allows only five of these calls in a row, so an image that it has refused is not tried again.
	refusedImages := map[string]bool{}
	for _, each := range samplesOf(class, d.Kube.PoolsOf(class.Object.Name)) {
		if refusedImages[each.Image] {
			continue
		}
		err := d.try(ctx, client, class, each)
		failure := api.Classify(err)
		if !failure.LacksPermission() && !failure.ConcernsImage() && !failure.MayConcernType() {
			return err
		}
		refusals, refusedImages[each.Image] = append(refusals, failure), failure.ConcernsImage()
	}
	if len(refusals) == 0 || refusedForTheirTypes(refusals) {
		return nil // A real launch will tell.
	}
	return refusals[0]
}

// refusedForTheirTypes reports whether other types may fare better than those tried. They will not if several got the very same answer.
func refusedForTheirTypes(refusals []api.Error) bool {
	alike := len(refusals) > 1 && len(slices.Compact(slices.Clone(refusals))) == 1
	return !alike && slices.ContainsFunc(refusals, api.Error.MayConcernType)
}

func (d DryRunner) try(ctx context.Context, client *api.Client, class *nodeclass.Resolved, sample sample) error {
	node := dryRunNode(class)
	node.Dedicated = sample.dedicated
	content, err := renderTemplate(class, node, sample.InstanceType)
	if err != nil {
		return api.Error{Kind: api.Misconfigured, Message: err.Error()}
	}
	name := content.Name()
	if err := d.Templates.ensure(ctx, client, class.Object.Name, name, content); err != nil {
		return err
	}
	subnet := class.Zones[slices.IndexFunc(class.Zones, func(s awsv1.Subnet) bool { return slices.Contains(sample.Zones, s.Zone) })]
	err = client.DryRun(ctx, &api.Fleet{
		Count: 1, Placement: content.Placement, Context: class.Object.Spec.Context,
		Subnets:   []api.FleetSubnet{api.FleetSubnet(subnet)},
		Templates: []api.FleetTemplate{{Name: name, Types: []string{sample.Name}}},
	}, withToken(content.Tags, "dry-run"))
	switch api.Classify(err).Kind {
	case api.TemplateMissing:
		d.Templates.forget(name)
		return err
	case api.AccessDenied, api.ProfileUnknown, api.Transient, api.Misconfigured:
		return err
	}
	// Any other error may be about this type alone. A real launch will tell.
	return nil
}

// dryRunNode stands in for the settings of a claim.
func dryRunNode(class *nodeclass.Resolved) nodeSettings {
	const pool = "dry-run"
	return nodeSettings{
		pool: pool, labels: map[string]string{karpv1.LabelNodePool: pool},
		Placement: api.Placement{CapacityType: offering.OnDemand, Group: class.PlacementGroup.ID},
	}
}

// samplesOf returns the most ordinary type that each of the class's pools allows, in the pool's tenancy, and then
// some common types. Among the pools' types the specialized come last.
func samplesOf(class *nodeclass.Resolved, pools []*karpv1.NodePool) (samples []sample) {
	add := func(dedicated bool, requirements ...karpv1.Requirement) {
		best := sample{dedicated: dedicated}
		for i := range class.InstanceTypes {
			t := &class.InstanceTypes[i]
			if t.Unavailable == "" && requirement.Matches(requirements, t.Sized.Labels) && (best.InstanceType == nil || moreOrdinary(t, best.InstanceType)) {
				best.InstanceType = t
			}
		}
		if best.InstanceType != nil && !slices.Contains(samples, best) {
			samples = append(samples, best)
		}
	}
	slices.SortFunc(pools, func(x, y *karpv1.NodePool) int { return cmp.Compare(x.Name, y.Name) })
	for _, pool := range pools {
		ofType, ofOffering := splitRequirements(pool.Spec.Template.Spec.Requirements, pool.Spec.Template.Labels)
		ofTenancy := slices.DeleteFunc(ofOffering, func(r karpv1.Requirement) bool { return r.Key != awsv1.LabelInstanceTenancy })
		allows := func(tenancy string) bool {
			return requirement.Matches(ofTenancy, map[string]string{awsv1.LabelInstanceTenancy: tenancy})
		}
		if allows(awsv1.TenancyDefault) {
			add(false, ofType...)
		}
		if len(ofTenancy) > 0 && allows(awsv1.TenancyDedicated) {
			add(true, ofType...)
		}
	}
	slices.SortStableFunc(samples, func(x, y sample) int { return compare.Bools(x.Specialized(), y.Specialized()) })
	for _, family := range []string{"m5", "m6g", "c6i", "t3"} {
		add(false, requireValue(awsv1.LabelInstanceFamily, family))
	}
	add(false)
	return samples[:min(len(samples), maxSamples)]
}

// moreOrdinary prefers hardware that is not specialized, and then the smallest type with at least two vCPUs.
func moreOrdinary(t, other *nodeclass.InstanceType) bool {
	if t.Specialized() != other.Specialized() {
		return other.Specialized()
	}
	return t.VCPUs >= 2 && (other.VCPUs < 2 || t.VCPUs < other.VCPUs)
}
