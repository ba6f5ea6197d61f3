package nodeclass

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

func TestEditDriftsByWhatTheStatusShows(t *testing.T) {
	type spec = awsv1.EC2NodeClassSpec
	reserve := func(s *spec) {
		s.CapacityReservationSelectorTerms = []awsv1.CapacityReservationSelectorTerm{{ID: "cr-1"}}
	}
	live := newClass(reserve)
	live.Status = awsv1.EC2NodeClassStatus{AMIs: []awsv1.AMI{{ID: "ami-1"}}, SecurityGroups: []awsv1.SecurityGroup{{ID: "sg-1"}},
		Subnets: []awsv1.Subnet{{ID: "a1", Zone: "a"}, {ID: "a2", Zone: "a"}, {ID: "b1", Zone: "b"}}}
	claim := &karpv1.NodeClaim{Status: karpv1.NodeClaimStatus{ImageID: "ami-1"}}
	claim.Labels = map[string]string{corev1.LabelTopologyZone: "a", awsv1.LabelCapacityReservationID: "cr-1"}
	images := func(ids ...string) func(*spec) {
		return func(s *spec) {
			s.AMIFamily, s.AMISelectorTerms = live.Family(), nil
			for _, id := range ids {
				s.AMISelectorTerms = append(s.AMISelectorTerms, awsv1.AMISelectorTerm{ID: id})
			}
		}
	}
	subnets := func(terms ...awsv1.SubnetSelectorTerm) func(*spec) {
		return func(s *spec) { s.SubnetSelectorTerms = terms }
	}
	a1, a2, b1 := awsv1.SubnetSelectorTerm{ID: "a1"}, awsv1.SubnetSelectorTerm{ID: "a2"}, awsv1.SubnetSelectorTerm{ID: "b1"}
	for name, test := range map[string]struct {
		edit   func(*spec)
		reason string
		known  bool
	}{
		"a stated default":         {func(s *spec) { s.DetailedMonitoring = new(false) }, "", true},
		"its image is pinned":      {images("ami-1"), "", true},
		"another image":            {images("ami-2"), "AMIDrift", true},
		"an image of unknown age":  {images("ami-1", "ami-2"), "AMIDrift", false},
		"a further subnet":         {subnets(awsv1.SubnetSelectorTerm{ID: "c1"}, live.Spec.SubnetSelectorTerms[0]), "", true},
		"its zone's subnets":       {subnets(a1, a2), "", true},
		"one of them":              {subnets(a1, b1), cloud.DriftSubnet, false},
		"none of them":             {subnets(b1), cloud.DriftSubnet, true},
		"its group is pinned":      {func(s *spec) { s.SecurityGroupSelectorTerms = []awsv1.SecurityGroupSelectorTerm{{ID: "sg-1"}} }, "", true},
		"a group by name":          {func(s *spec) { s.SecurityGroupSelectorTerms = []awsv1.SecurityGroupSelectorTerm{{Name: "x"}} }, "SecurityGroupDrift", false},
		"no reservation":           {func(s *spec) { s.CapacityReservationSelectorTerms = nil }, "CapacityReservationDrift", true},
		"a placement group":        {func(s *spec) { s.PlacementGroupSelector = &awsv1.PlacementGroupSelector{Name: "x"} }, "PlacementGroupDrift", true},
		"the certain reason leads": {func(s *spec) { images("ami-1", "ami-2")(s); subnets(b1)(s) }, cloud.DriftSubnet, true},
	} {
		edited := newClass(reserve)
		test.edit(&edited.Spec)
		if got := (Edit{live, edited}).Drift(claim); got.Reason != test.reason || got.Known != test.known {
			t.Errorf("%s: got %+v", name, got)
		}
	}

	status, known := Edit{live, newClass(subnets(b1))}.ExpectedStatus([]*awsv1.EC2NodeClass{live})
	if !known || len(status.Subnets) != 1 || status.Subnets[0].Zone != "b" || len(live.Status.Subnets) != 3 {
		t.Errorf("with one subnet, the status has %v; known: %t", status.Subnets, known)
	}
}
