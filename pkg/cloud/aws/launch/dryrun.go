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

// DryRun implements nodeclass.DryRunner. It passes if any of a few types may be launched, since a policy may allow only some.
func (d DryRunner) DryRun(ctx context.Context, client *api.Client, class *nodeclass.Resolved) error {
	var firstDenial error
	for _, sample := range sampleTypes(class, d.Kube.PoolsOf(class.Object.Name)) {
		err := d.try(ctx, client, class, sample)
		if !api.Classify(err).LacksPermission() {
			return err
		}
		firstDenial = cmp.Or(firstDenial, err)
	}
	return firstDenial
}

func (d DryRunner) try(ctx context.Context, client *api.Client, class *nodeclass.Resolved, sample *nodeclass.InstanceType) error {
	content, err := renderTemplate(class, dryRunNode(class), sample)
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
	switch failure := api.Classify(err); failure.Kind {
	case api.TemplateMissing:
		d.Templates.forget(name)
		return err
	case api.AccessDenied, api.ProfileUnknown, api.Transient:
		return err
	case api.Misconfigured:
		if !failure.MayConcernType() {
			return err
		}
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

// sampleTypes returns the most ordinary type that each of the class's pools allows, and then some common types.
func sampleTypes(class *nodeclass.Resolved, pools []*karpv1.NodePool) (samples []*nodeclass.InstanceType) {
	add := func(requirements ...karpv1.Requirement) {
		var best *nodeclass.InstanceType
		for i := range class.InstanceTypes {
			t := &class.InstanceTypes[i]
			if t.Image != "" && requirement.Matches(requirements, t.Sized.Labels) && (best == nil || moreOrdinary(t, best)) {
				best = t
			}
		}
		if best != nil && !slices.Contains(samples, best) && len(samples) < maxSamples {
			samples = append(samples, best)
		}
	}
	slices.SortFunc(pools, func(x, y *karpv1.NodePool) int { return cmp.Compare(x.Name, y.Name) })
	for _, pool := range pools {
		ofType, _ := splitRequirements(pool.Spec.Template.Spec.Requirements, pool.Spec.Template.Labels)
		add(ofType...)
	}
	for _, family := range []string{"m5", "m6g", "c6i", "t3"} {
		add(requireValue(awsv1.LabelInstanceFamily, family))
	}
	add()
	return samples
}

// moreOrdinary prefers hardware that is not specialized, and then the smallest type with at least two vCPUs.
func moreOrdinary(t, other *nodeclass.InstanceType) bool {
	if t.Specialized() != other.Specialized() {
		return other.Specialized()
	}
	return t.VCPUs >= 2 && (other.VCPUs < 2 || t.VCPUs < other.VCPUs)
}
