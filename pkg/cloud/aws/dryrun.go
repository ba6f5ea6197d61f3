package aws

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/account"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

const (
	mostSamples = 5
	// unansweredDryRuns is how many tries a class waits for, before launches go ahead unchecked.
	unansweredDryRuns = 2
)

func (b *blueprint) trialShape() shape {
	const pool = "dry-run"
	return shape{
		pool: pool, labels: map[string]string{karpv1.LabelNodePool: pool},
		Placement: account.Placement{CapacityType: offering.OnDemand, Group: b.Placement.ID},
	}
}

// dryRun passes if any of a few types may be launched, since a policy may allow only some.
func (p *Provider) dryRun(ctx context.Context, acct *account.Account, b *blueprint) (first error) {
	for _, sample := range p.samples(b) {
		err := p.dryRunOf(ctx, acct, b, sample)
		if !account.FaultOf(err).LacksPermission() {
			return err
		}
		first = cmp.Or(first, err)
	}
	return first
}

// samples are the plainest type of each of the class's pools, and then some common ones.
func (p *Provider) samples(b *blueprint) []*model {
	var samples []*model
	add := func(requirements ...karpv1.Requirement) {
		var best *model
		for i := range b.models {
			m := &b.models[i]
			if m.image != "" && requirement.Matches(requirements, m.sized.Labels) && (best == nil || m.plainerThan(best)) {
				best = m
			}
		}
		if best != nil && !slices.Contains(samples, best) && len(samples) < mostSamples {
			samples = append(samples, best)
		}
	}
	pools, _ := p.poolLister.List(labels.Everything()) // A cache does not fail.
	slices.SortFunc(pools, func(x, y *karpv1.NodePool) int { return cmp.Compare(x.Name, y.Name) })
	for _, pool := range pools {
		if spec := pool.Spec.Template.Spec; spec.NodeClassRef.IsEC2NodeClass() && spec.NodeClassRef.Name == b.object.Name {
			ofType, _ := splitRequirements(spec.Requirements, pool.Spec.Template.Labels)
			add(ofType...)
		}
	}
	for _, family := range []string{"m5", "m6g", "c6i", "t3"} {
		add(requires(awsv1.LabelInstanceFamily, family))
	}
	add()
	return samples
}

// plainerThan prefers ordinary hardware, and then the smallest type with two processors.
func (m *model) plainerThan(other *model) bool {
	if m.exotic() != other.exotic() {
		return other.exotic()
	}
	return m.VCPUs >= 2 && (other.VCPUs < 2 || m.VCPUs < other.VCPUs)
}

func (p *Provider) dryRunOf(ctx context.Context, acct *account.Account, b *blueprint, sample *model) error {
	template, err := p.templateFor(b, b.trialShape(), sample)
	if err != nil {
		return account.Fault{Kind: account.Misconfigured, Message: err.Error()}
	}
	name := template.Name()
	if err := p.templates.ensure(ctx, acct, name, b.object.Name, template); err != nil {
		return err
	}
	subnet := b.zones[slices.IndexFunc(b.zones, func(s awsv1.Subnet) bool { return slices.Contains(sample.Zones, s.Zone) })]
	err = acct.DryRun(ctx, &account.Fleet{
		Count: 1, Placement: template.Placement, Context: b.object.Spec.Context,
		Subnets:   []account.FleetSubnet{account.FleetSubnet(subnet)},
		Templates: []account.FleetTemplate{{Name: name, Types: []string{sample.Name}}},
	}, withToken(template.Tags, "dry-run"))
	switch fault := account.FaultOf(err); fault.Kind {
	case account.TemplateMissing:
		p.templates.forget(name)
		return err
	case account.Denied, account.ProfileLag, account.Transient:
		return err
	case account.Misconfigured:
		if !fault.MayConcernType() {
			return err
		}
	}
	// The rest may be about the sample alone. A real launch will tell.
	return nil
}

func dryRunVerdict(c *class) verdict {
	dryRun := &c.found.dryRun
	fault := account.FaultOf(dryRun.err)
	lagging := fault.Kind == account.TemplateMissing || fault.Kind == account.ProfileLag && c.object.Spec.Role != ""
	unanswered := fault.Kind == account.Transient
	switch {
	// The outage may be of just the zone that is tried.
	case dryRun.err == nil, (lagging || unanswered) && dryRun.known(), unanswered && c.failures >= unansweredDryRuns:
		return passed
	case lagging, unanswered:
		return waiting("DryRunPending", "trying a launch: "+fault.Error())
	case fault.Kind == account.Denied:
		return failed("AccessDenied", "trying a launch: "+fault.Error())
	default:
		return failed("DryRunFailed", "trying a launch: "+fault.Error())
	}
}
