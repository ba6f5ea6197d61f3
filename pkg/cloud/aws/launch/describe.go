package launch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
)

// describe returns what a claim is to record of its new instance.
func (l *Launcher) describe(a *attempt, instance api.Instance, overlays *overlay.Layer) (*cloud.Launched, error) {
	// The instance is sized by the class that it was launched from. After a restart that is lost, and the
	// class as it is now stands in or, if that lacks the type, a class with default settings.
	class := cmp.Or(a.class, l.Classes.LastResolved(a.className()))
	if class == nil || class.InstanceType(instance.InstanceType) == nil {
		class = nodeclass.WithDefaults(l.Catalog.Region(), instance.InstanceType)
	}
	instanceType := class.InstanceType(instance.InstanceType)
	if instanceType == nil {
		return nil, fmt.Errorf("instance %s is launched, but EC2 has yet to describe its type %q", instance.ID, instance.InstanceType)
	}
	var sized offering.InstanceType
	l.Catalog.Update(func(s *catalog.State) { sized = s.Size(class, instanceType, instance.Image) })

	bought := offering.Offering{
		Zone: instance.Zone, CapacityType: a.Fleet.CapacityType,
		Labels: catalog.PlacementLabels(a.Fleet.Placement, a.Fleet.Market, a.Fleet.SubnetIn(instance.Zone).ZoneID),
	}
	if overlays != nil {
		// The plan counted on the capacity that overlays add to the type, and an overlay applies to a type
		// if it matches any of its offerings. So all of them are given, and not just the one that was bought.
		sized.Offerings = append(l.offeringsOf(a.className(), instanceType.Name), bought)
		sized = overlays.Amend(sized)
	}

	launched := &cloud.Launched{
		ProviderID: instance.ProviderID(), ImageID: instance.Image, Annotations: maps.Clone(a.Annotations),
		Labels: bought.Labels, Capacity: sized.Capacity.DeepCopy(), Allocatable: sized.Allocatable.DeepCopy(),
	}
	maps.Copy(launched.Labels, sized.Labels)
	launched.Labels[corev1.LabelTopologyZone] = instance.Zone
	launched.Labels[karpv1.LabelCapacityType] = string(a.Fleet.CapacityType)
	launched.Labels[awsv1.LabelEC2NodeClass] = a.className()
	if len(sized.CapacityOverlays) > 0 {
		launched.Annotations = labels.Merge(launched.Annotations, labels.Set{karpv1.AnnotationCapacityOverlayApplied: "true"})
	}
	if !a.EFA && len(class.Object.Spec.NetworkInterfaces) == 0 {
		// Elastic Fabric Adapters are attached only for a claim that asks for them.
		delete(launched.Capacity, awsv1.ResourceEFA)
		delete(launched.Allocatable, awsv1.ResourceEFA)
	}
	return launched, nil
}

// offeringsOf returns a copy of a type's current offerings, or none if the class is not ready.
func (l *Launcher) offeringsOf(className, instanceType string) []offering.Offering {
	if class, status := l.Classes.Get(className); status.Ready {
		for _, t := range l.Catalog.InstanceTypes(class) {
			if t.Name == instanceType {
				return slices.Clone(t.Offerings)
			}
		}
	}
	return nil
}
