package aws

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

const reasonClassDrift = "NodeClassDrift"

// Drift implements cloud.Provider.
func (p *Provider) Drift(claim *karpv1.NodeClaim) cloud.Drift {
	defer p.lock()()
	// Without a blueprint nothing could replace the node, and a selector that matches nothing is likelier a slip than a wish.
	c, _ := p.classNamed(claim.Spec.NodeClassRef.Name)
	if c == nil || c.blueprint == nil || claim.Status.ProviderID == "" {
		return cloud.Drift{}
	}
	seen := p.sightings[cloud.InstanceID(claim.Status.ProviderID)]
	verdict := cloud.Drift{Known: true}
	for _, check := range []func(*class, *karpv1.NodeClaim, sighting) cloud.Drift{
		settingsDrift, imageDrift, groupDrift, subnetDrift, reservationDrift, placementDrift,
	} {
		drift := check(c, claim, seen)
		if drift.Reason != "" {
			return drift
		}
		verdict.Known = verdict.Known && drift.Known
	}
	return verdict
}

func driftIf(drifted bool, reason, format string, args ...any) cloud.Drift {
	if !drifted {
		return cloud.Drift{Known: true}
	}
	return cloud.Drift{Known: true, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func settingsDrift(c *class, claim *karpv1.NodeClaim, _ sighting) cloud.Drift {
	hash := claim.Annotations[awsv1.AnnotationEC2NodeClassHash]
	if claim.Annotations[awsv1.AnnotationEC2NodeClassHashVersion] != hashVersion {
		return cloud.Drift{}
	}
	return driftIf(hash != "" && hash != c.blueprint.hash, reasonClassDrift, "the settings of EC2NodeClass %s have changed", c.object.Name)
}

func imageDrift(c *class, claim *karpv1.NodeClaim, seen sighting) cloud.Drift {
	b, have := c.blueprint, cmp.Or(claim.Status.ImageID, seen.Image)
	// The hardware's labels are taken from EC2 and not from the claim, which another controller may have written.
	at := b.machineIndex(claim.Labels[corev1.LabelInstanceTypeStable])
	if !c.found.images.current() || b.Images.Partial || have == "" || at < 0 {
		return cloud.Drift{}
	}
	want := imageFor(b.Images.AMIs, b.Machines[at].Labels())
	return driftIf(have != want, "AMIDrift", "the node runs image %s, and its class now gives %s", have, cmp.Or(want, "none for its type"))
}

func groupDrift(c *class, _ *karpv1.NodeClaim, seen sighting) cloud.Drift {
	if !c.found.groups.current() || len(seen.SecurityGroups) == 0 {
		return cloud.Drift{}
	}
	return driftIf(!slices.Equal(seen.SecurityGroups, c.blueprint.Groups), "SecurityGroupDrift",
		"the instance has security groups %v, and its class selects %v", seen.SecurityGroups, c.blueprint.Groups)
}

func subnetDrift(c *class, _ *karpv1.NodeClaim, seen sighting) cloud.Drift {
	if !c.found.subnets.current() || seen.Subnet == "" {
		return cloud.Drift{}
	}
	selected := slices.ContainsFunc(c.blueprint.Subnets, func(s awsv1.Subnet) bool { return s.ID == seen.Subnet })
	return driftIf(!selected, cloud.DriftSubnet, "the class no longer selects subnet %s", seen.Subnet)
}

func reservationDrift(c *class, claim *karpv1.NodeClaim, seen sighting) cloud.Drift {
	id := claim.Labels[awsv1.LabelCapacityReservationID]
	if _, selected := c.blueprint.reservation(id); id == "" || selected {
		return cloud.Drift{Known: true}
	}
	// A reservation also leaves the list by ending, which only a later look at the instance can rule out.
	if !c.found.reservations.current() || !seen.described.After(c.blueprint.drawn) {
		return cloud.Drift{}
	}
	return driftIf(seen.Reservation == id, "CapacityReservationDrift", "the class no longer selects capacity reservation %s", id)
}

func placementDrift(c *class, claim *karpv1.NodeClaim, _ sighting) cloud.Drift {
	if !c.found.placement.current() {
		return cloud.Drift{}
	}
	have, want := claim.Labels[awsv1.LabelPlacementGroupID], c.blueprint.Placement.ID
	return driftIf(have != want, "PlacementGroupDrift", "the instance's placement group is %s, and its class selects %s", cmp.Or(have, "none"), cmp.Or(want, "none"))
}
