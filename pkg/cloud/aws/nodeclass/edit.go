package nodeclass

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
)

// Edit is a class as it is in the cluster, and as someone proposes it. It is judged without calling AWS: the two specs
// are compared, whoever wrote the claims' hashes, and what the live selectors found is read from the live status.
type Edit struct{ Live, Edited *awsv1.EC2NodeClass }

// Drift says why the edit would drift a claim of the class. If that depends on what a selector finds in AWS, the answer
// has a reason and is not Known.
func (e Edit) Drift(claim *karpv1.NodeClaim) cloud.Drift {
	answer := cloud.Drift{Known: true}
	for _, drift := range []cloud.Drift{
		driftIf(hashOf(e.Live, "") != hashOf(e.Edited, ""), reasonClassDrift, "the settings of EC2NodeClass %s have changed", e.Live.Name),
		e.imageDrift(claim), e.securityGroupDrift(), e.subnetDrift(claim), e.reservationDrift(claim), e.placementGroupDrift(),
	} {
		if drift.Reason != "" && drift.Known {
			return drift
		} else if answer.Reason == "" {
			answer = drift
		}
	}
	return answer
}

// sameTerms reports whether two lists of selector terms are equal but for their order.
func sameTerms[T any](a, b []T) bool {
	texts := func(terms []T) sets.Set[string] {
		all := sets.New[string]()
		for _, term := range terms {
			all.Insert(digest.JSON(term))
		}
		return all
	}
	return texts(a).Equal(texts(b))
}

// idsOf returns the IDs of some terms or resources, and whether each has one.
func idsOf[T any](items []T, id func(T) string) (ids sets.Set[string], all bool) {
	ids = sets.New[string]()
	for _, item := range items {
		ids.Insert(id(item))
	}
	return ids, !ids.Has("")
}

func (e Edit) mayDrift(reason, field string) cloud.Drift {
	return cloud.Drift{Reason: reason, Message: fmt.Sprintf("spec.%s of EC2NodeClass %s has changed", field, e.Live.Name)}
}

func (e Edit) imageDrift(claim *karpv1.NodeClaim) cloud.Drift {
	terms, have := e.Edited.Spec.AMISelectorTerms, claim.Status.ImageID
	ids, byID := idsOf(terms, func(term awsv1.AMISelectorTerm) string { return term.ID })
	// Of several images that suit a node, the newest is used.
	known, _ := idsOf(e.Live.Status.AMIs, func(image awsv1.AMI) string { return image.ID })
	switch {
	case sameTerms(e.Live.Spec.AMISelectorTerms, terms), byID && ids.Has(have) && known.IsSuperset(ids):
		return cloud.Drift{Known: true}
	case byID && have != "" && !ids.Has(have):
		return driftIf(true, reasonImageDrift, "the node runs image %s, which its class no longer selects", have)
	}
	return e.mayDrift(reasonImageDrift, "amiSelectorTerms")
}

func (e Edit) securityGroupDrift() cloud.Drift {
	terms := e.Edited.Spec.SecurityGroupSelectorTerms
	want, byID := idsOf(terms, func(term awsv1.SecurityGroupSelectorTerm) string { return term.ID })
	have, _ := idsOf(e.Live.Status.SecurityGroups, func(group awsv1.SecurityGroup) string { return group.ID })
	switch {
	case sameTerms(e.Live.Spec.SecurityGroupSelectorTerms, terms):
		return cloud.Drift{Known: true}
	case byID && len(have) > 0:
		return driftIf(!have.Equal(want), reasonSecurityGroupDrift, "the instance has security groups %v, and its class selects %v", sets.List(have), sets.List(want))
	}
	return e.mayDrift(reasonSecurityGroupDrift, "securityGroupSelectorTerms")
}

// subnetDrift goes by the node's zone, since a claim does not name its subnet.
func (e Edit) subnetDrift(claim *karpv1.NodeClaim) cloud.Drift {
	terms, zone := e.Edited.Spec.SubnetSelectorTerms, claim.Labels[corev1.LabelTopologyZone]
	want, byID := idsOf(terms, func(term awsv1.SubnetSelectorTerm) string { return term.ID })
	have, _ := idsOf(slices.DeleteFunc(slices.Clone(e.Live.Status.Subnets), func(s awsv1.Subnet) bool { return s.Zone != zone }), func(s awsv1.Subnet) string { return s.ID })
	switch {
	case keepsTerms(e.Live.Spec.SubnetSelectorTerms, terms), len(have) > 0 && want.IsSuperset(have):
		return cloud.Drift{Known: true}
	case byID && len(have) > 0 && len(want.Intersection(have)) == 0:
		return driftIf(true, cloud.DriftSubnet, "the class no longer selects the subnets that it has in %s", zone)
	}
	return e.mayDrift(cloud.DriftSubnet, "subnetSelectorTerms")
}

// keepsTerms reports whether the edited terms select at least what the live ones do.
func keepsTerms[T any](live, edited []T) bool { return sameTerms(slices.Concat(live, edited), edited) }

func (e Edit) reservationDrift(claim *karpv1.NodeClaim) cloud.Drift {
	terms, id := e.Edited.Spec.CapacityReservationSelectorTerms, claim.Labels[awsv1.LabelCapacityReservationID]
	want, byID := idsOf(terms, func(term awsv1.CapacityReservationSelectorTerm) string { return term.ID })
	if id == "" || want.Has(id) || keepsTerms(e.Live.Spec.CapacityReservationSelectorTerms, terms) {
		return cloud.Drift{Known: true}
	} else if byID {
		return driftIf(true, reasonReservationDrift, "the class no longer selects capacity reservation %s", id)
	}
	return e.mayDrift(reasonReservationDrift, "capacityReservationSelectorTerms")
}

func (e Edit) placementGroupDrift() cloud.Drift {
	live, edited := e.Live.Spec.PlacementGroupSelector, e.Edited.Spec.PlacementGroupSelector
	if equality.Semantic.DeepEqual(live, edited) {
		return cloud.Drift{Known: true}
	}
	drift := e.mayDrift(reasonPlacementGroupDrift, "placementGroupSelector")
	// A name and an ID may be of the same group.
	drift.Known = live == nil || edited == nil || (live.ID == "") == (edited.ID == "")
	return drift
}

// ExpectedStatus returns what the edited class's status is likely to be, given all the live classes. Live may be nil.
// It reports false if the class's zones had to be guessed.
func (e Edit) ExpectedStatus(all []*awsv1.EC2NodeClass) (status awsv1.EC2NodeClassStatus, zonesKnown bool) {
	if e.Live != nil && equality.Semantic.DeepEqual(e.Live.Spec, e.Edited.Spec) {
		return e.Live.Status, true
	}
	var everySubnet []awsv1.Subnet
	for _, other := range all {
		everySubnet = append(everySubnet, other.Status.Subnets...)
		if len(status.Subnets) == 0 && sameTerms(other.Spec.SubnetSelectorTerms, e.Edited.Spec.SubnetSelectorTerms) {
			status.Subnets = other.Status.Subnets
		}
		if len(status.AMIs) == 0 && sameTerms(other.Spec.AMISelectorTerms, e.Edited.Spec.AMISelectorTerms) {
			status.AMIs = other.Status.AMIs
		}
	}
	if e.Live != nil {
		// They give a price to the nodes that run in them.
		status.CapacityReservations = e.Live.Status.CapacityReservations
	}
	if len(status.Subnets) > 0 {
		return status, true
	}
	want, _ := idsOf(e.Edited.Spec.SubnetSelectorTerms, func(term awsv1.SubnetSelectorTerm) string { return term.ID })
	status.Subnets = everySubnet
	if known, _ := idsOf(everySubnet, func(s awsv1.Subnet) string { return s.ID }); len(want) > 0 && !want.Has("") && known.IsSuperset(want) {
		status.Subnets = slices.DeleteFunc(everySubnet, func(s awsv1.Subnet) bool { return !want.Has(s.ID) })
		return status, true
	}
	return status, false
}
