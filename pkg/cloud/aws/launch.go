package aws

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/account"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/supply"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
)

// mostRounds bounds the fleets of one call to Launch: enough for each capacity type and a second subnet.
const mostRounds = 5

// errOvertaken means that all of a choice became unavailable while it waited for its fleet.
var errOvertaken = errors.New("the chosen offerings became unavailable")

// order is a claim that waits for a fleet.
type order struct {
	claim *karpv1.NodeClaim
	choice
}

// Launch implements cloud.Provider.
func (p *Provider) Launch(ctx context.Context, claim *karpv1.NodeClaim, layer *overlay.Layer) (*cloud.Launched, error) {
	who := memberOf(claim)
	earlier, err := p.attemptOf(ctx, claim)
	if err != nil {
		return nil, err
	}
	if earlier != nil {
		result, err := p.settle(ctx, earlier, claim)
		if err != nil {
			return nil, err
		}
		if instance, got := result.instances[who]; got {
			return p.launched(earlier, instance, claim, layer)
		}
	}
	var last account.Fault
	for round := range mostRounds {
		a, result, err := p.tryOnce(ctx, claim, layer)
		if noCapacity, ok := errors.AsType[*cloud.CapacityError](err); ok && last.Code != "" {
			noCapacity.Reason, noCapacity.Message = last.Code, last.Message
		}
		if errors.Is(err, errOvertaken) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if instance, got := result.instances[who]; got {
			return p.launched(a, instance, claim, layer)
		}
		// A template is made again at once, but only once: EC2 may just be slow to show it.
		if last = result.fault; !result.learnt && (last.Kind != account.TemplateMissing || round > 0) {
			break
		}
	}
	if last.Code == "" {
		return nil, errOvertaken
	}
	return nil, last
}

func (p *Provider) tryOnce(ctx context.Context, claim *karpv1.NodeClaim, layer *overlay.Layer) (*attempt, *result, error) {
	o, probing, err := p.newOrder(claim, layer)
	if err != nil {
		return nil, nil, err
	}
	key := o.key()
	if probing {
		key = string(memberOf(claim))
		defer p.endProbe(key)
	}
	a, err := p.launches.Do(ctx, key, o)
	if err != nil {
		unlock := p.lock()
		p.supply.Release(memberOf(claim).slot())
		unlock()
		return nil, nil, err
	}
	result, err := p.settle(ctx, a, claim)
	return a, result, err
}

func (p *Provider) endProbe(launch string) {
	defer p.lock()()
	p.supply.EndProbe(launch)
}

// newOrder also reports whether the claim is the one launch that may try an offering on probation.
func (p *Provider) newOrder(claim *karpv1.NodeClaim, layer *overlay.Layer) (o *order, probing bool, err error) {
	defer p.lock()()
	name := claim.Spec.NodeClassRef.Name
	c, status := p.classNamed(name)
	if status.Pending {
		return nil, false, fmt.Errorf("waiting for node class %s: %s", name, status.Message)
	}
	if !status.Ready {
		return nil, false, &cloud.ClassNotReadyError{Class: name, Message: status.Message}
	}
	p.noteTenancy(claim.Spec.NodeClassRef, claim.Labels, claim.Spec.Requirements)
	chosen, err := choose(c.blueprint, layer.Apply(name, p.waresOf(c)), claim)
	if err != nil {
		return nil, false, err
	}
	if id := chosen.shape.Reservation; id != "" {
		p.supply.Hold(memberOf(claim).slot(), supply.Hold{Stock: id, Amount: 1})
	}
	for _, each := range chosen.candidates {
		if each.Stock != nil && each.CapacityType != offering.Reserved {
			p.supply.Probe(c.blueprint.item(each), string(memberOf(claim)))
			probing = true
		}
	}
	return &order{claim, chosen}, probing, nil
}

// launched describes an instance by the blueprint that it was launched from. After a restart
// that is the class's present one or, failing that, one with default settings.
func (p *Provider) launched(a *attempt, instance account.Instance, claim *karpv1.NodeClaim, layer *overlay.Layer) (*cloud.Launched, error) {
	defer p.lock()()
	b := a.blueprint
	if c := p.classes[a.class()]; b == nil && c != nil {
		b = c.blueprint
	}
	if b == nil || b.model(instance.InstanceType) == nil {
		b = p.plainBlueprint(instance)
	}
	m := b.model(instance.InstanceType)
	if m == nil {
		return nil, fmt.Errorf("instance %s is launched, but EC2 has yet to describe its type %q", instance.ID, instance.InstanceType)
	}
	where := offering.Offering{Zone: instance.Zone, CapacityType: a.Fleet.CapacityType,
		Labels: placementLabels(a.Fleet.Placement, a.Fleet.Market, a.Fleet.SubnetIn(instance.Zone).ZoneID)}
	sized := p.memory.size(b, m, instance.Image)
	if layer != nil {
		// The node is expected to have what the plan counted on, which any of its type's offerings may have brought.
		sized.Offerings = append(p.offeringsOf(a.class(), m.Name), where)
		sized = layer.Amend(sized)
	}
	launched := &cloud.Launched{
		ProviderID: instance.ProviderID(), ImageID: instance.Image, Annotations: maps.Clone(a.Annotations),
		Labels: where.Labels, Capacity: sized.Capacity.DeepCopy(), Allocatable: sized.Allocatable.DeepCopy(),
	}
	maps.Copy(launched.Labels, sized.Labels)
	launched.Labels[corev1.LabelTopologyZone] = instance.Zone
	launched.Labels[karpv1.LabelCapacityType] = string(a.Fleet.CapacityType)
	launched.Labels[awsv1.LabelEC2NodeClass] = a.class()
	if len(sized.CapacityOverlays) > 0 {
		launched.Annotations = labels.Merge(launched.Annotations, labels.Set{karpv1.AnnotationCapacityOverlayApplied: "true"})
	}
	if !a.EFA && len(b.object.Spec.NetworkInterfaces) == 0 {
		// The adapters are attached only for a claim that asks for them.
		delete(launched.Capacity, awsv1.ResourceEFA)
		delete(launched.Allocatable, awsv1.ResourceEFA)
	}
	return launched, nil
}

// offeringsOf returns a copy of a type's offerings, or none if the class is not ready.
func (p *Provider) offeringsOf(class, instanceType string) []offering.Offering {
	if c, status := p.classNamed(class); status.Ready {
		for _, t := range p.waresOf(c) {
			if t.Name == instanceType {
				return slices.Clone(t.Offerings)
			}
		}
	}
	return nil
}

// plainBlueprint has just the instance's type, if EC2 has described it.
func (p *Provider) plainBlueprint(instance account.Instance) *blueprint {
	b := &blueprint{parts: parts{Machines: p.region.machines.value}, object: &awsv1.EC2NodeClass{}, sizer: sizing.Default()}
	if at := b.machineIndex(instance.InstanceType); at >= 0 {
		b.models = []model{{Machine: &b.Machines[at], sized: b.sizer.InstanceType(b.Machines[at].Machine)}}
		b.models[0].sized.Labels[corev1.LabelTopologyRegion] = p.region.name
	}
	return b
}
