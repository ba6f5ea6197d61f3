package nodeclass

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// The reasons of the Drifted condition, beside cloud.DriftSubnet. They are Karpenter's.
const (
	reasonClassDrift          = "NodeClassDrift"
	reasonImageDrift          = "AMIDrift"
	reasonSecurityGroupDrift  = "SecurityGroupDrift"
	reasonReservationDrift    = "CapacityReservationDrift"
	reasonPlacementGroupDrift = "PlacementGroupDrift"
)

// driftChecks each compare one aspect of a node with its class. A check answers "not known" while
// the lookup that it relies on is failing, so that an outage of AWS never replaces nodes.
var driftChecks = []func(*state, *karpv1.NodeClaim, *api.Instance) cloud.Drift{
	settingsDrift, imageDrift, securityGroupDrift, subnetDrift, reservationDrift, placementGroupDrift,
}

// Drift compares a claim and its instance with the claim's class. The instance is as it was last seen,
// or the zero value if it has not been.
func (s *Store) Drift(claim *karpv1.NodeClaim, instance api.Instance) cloud.Drift {
	s.mu.Lock()
	defer s.mu.Unlock()
	object, err := s.kube.ClassLister.Get(claim.Spec.NodeClassRef.Name)
	if err != nil || claim.Status.ProviderID == "" {
		return cloud.Drift{}
	}
	// A class that does not resolve could not replace the node, and a selector that matches nothing
	// is more likely a mistake than a wish to be rid of all nodes.
	class := s.stateOf(object)
	if class == nil || class.resolved == nil {
		return cloud.Drift{}
	}
	known := true
	for _, driftCheck := range driftChecks {
		drift := driftCheck(class, claim, &instance)
		if drift.Reason != "" {
			return drift
		}
		known = known && drift.Known
	}
	return cloud.Drift{Known: known}
}

func driftIf(drifted bool, reason, format string, args ...any) cloud.Drift {
	if !drifted {
		return cloud.Drift{Known: true}
	}
	return cloud.Drift{Known: true, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func settingsDrift(class *state, claim *karpv1.NodeClaim, _ *api.Instance) cloud.Drift {
	if claim.Annotations[awsv1.AnnotationEC2NodeClassHashVersion] != HashVersion {
		return cloud.Drift{}
	}
	differs := func(key, want string) bool { return claim.Annotations[key] != "" && claim.Annotations[key] != want }
	changed := differs(awsv1.AnnotationEC2NodeClassHash, class.resolved.Hash) || differs(AnnotationAddedHash, class.resolved.AddedHash)
	return driftIf(changed, reasonClassDrift, "the settings of EC2NodeClass %s have changed", class.object.Name)
}

func imageDrift(class *state, claim *karpv1.NodeClaim, instance *api.Instance) cloud.Drift {
	images, have := class.resolved.Images, cmp.Or(claim.Status.ImageID, instance.Image)
	// The hardware's labels are taken from EC2 and not from the claim, which another controller may have written.
	instanceType := api.FindInstanceType(class.resolved.RegionTypes, claim.Labels[corev1.LabelInstanceTypeStable])
	if !class.resources.images.current() || images.Partial || have == "" || instanceType == nil {
		return cloud.Drift{}
	}
	want := ImageFor(images.AMIs, instanceType.Labels())
	if want == "" && !images.Complete() {
		return cloud.Drift{}
	}
	// An image for an earlier Kubernetes keeps launches going, but may be older than the node's.
	if have != want && images.EarlierKubernetes != "" {
		return cloud.Drift{}
	}
	return driftIf(have != want, reasonImageDrift, "the node runs image %s, and its class now gives %s", have, cmp.Or(want, "none for its type"))
}

func securityGroupDrift(class *state, _ *karpv1.NodeClaim, instance *api.Instance) cloud.Drift {
	have, want := instance.SecurityGroups, class.resolved.SecurityGroups
	if !class.resources.securityGroups.current() || len(have) == 0 {
		return cloud.Drift{}
	}
	return driftIf(!slices.Equal(have, want), reasonSecurityGroupDrift, "the instance has security groups %v, and its class selects %v", have, want)
}

func subnetDrift(class *state, _ *karpv1.NodeClaim, instance *api.Instance) cloud.Drift {
	if !class.resources.subnets.current() || instance.Subnet == "" {
		return cloud.Drift{}
	}
	selected := slices.ContainsFunc(class.resolved.Subnets, func(s awsv1.Subnet) bool { return s.ID == instance.Subnet })
	return driftIf(!selected, cloud.DriftSubnet, "the class no longer selects subnet %s", instance.Subnet)
}

func reservationDrift(class *state, claim *karpv1.NodeClaim, instance *api.Instance) cloud.Drift {
	id := claim.Labels[awsv1.LabelCapacityReservationID]
	if _, selected := class.resolved.Reservation(id); id == "" || selected {
		return cloud.Drift{Known: true}
	}
	// A reservation also drops out of the class when it ends, which is not drift. To tell the two apart,
	// the instance must have been described after the reservation dropped out.
	if !class.resources.reservations.current() || !instance.DescribedAt.After(class.resolved.resolvedAt) {
		return cloud.Drift{}
	}
	return driftIf(instance.Reservation == id, reasonReservationDrift, "the class no longer selects capacity reservation %s", id)
}

func placementGroupDrift(class *state, claim *karpv1.NodeClaim, _ *api.Instance) cloud.Drift {
	if !class.resources.placementGroup.current() {
		return cloud.Drift{}
	}
	have, want := claim.Labels[awsv1.LabelPlacementGroupID], class.resolved.PlacementGroup.ID
	return driftIf(have != want, reasonPlacementGroupDrift, "the instance's placement group is %s, and its class selects %s", cmp.Or(have, "none"), cmp.Or(want, "none"))
}
