package planning

import (
	"maps"
	"slices"
	"testing"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

func TestAReservedClaimRequiresNothingThatItsReservationImplies(t *testing.T) {
	const id, tenancy, partition = awsv1.LabelCapacityReservationID, awsv1.LabelInstanceTenancy, awsv1.LabelPlacementGroupPartition
	reserving := editing(func(it *offering.InstanceType) {
		for _, p := range []api.Placement{
			{Reservation: "cr-1", Group: "pg-1", Partition: 1}, {Reservation: "cr-1", Group: "pg-1", Partition: 2},
			{Reservation: "cr-2", Group: "pg-1", Partition: 1, Dedicated: true},
		} {
			it.Offerings = append(it.Offerings, offering.Offering{Zone: zoneB, CapacityType: offering.Reserved, Price: 1e-8,
				Labels: catalog.PlacementLabels(p, "", "use1-az2"), Stock: &offering.Stock{Name: p.Reservation, Left: 1}})
		}
	})
	for name, c := range map[string]struct {
		ofPool []poolOption
		ofPod  []podOption
		want   map[string][]string
	}{
		"nothing is asked":           {want: map[string][]string{id: {"cr-1"}}},
		"the pod asks for a tenancy": {ofPod: []podOption{selecting(tenancy, "dedicated")}, want: map[string][]string{id: {"cr-2"}}},
		"the pod asks for a partition": {ofPod: []podOption{selecting(partition, "2")},
			want: map[string][]string{id: {"cr-1"}, partition: {"2"}}},
		"the pool asks for a tenancy": {ofPool: []poolOption{allowing(tenancy, "dedicated")},
			want: map[string][]string{id: {"cr-2"}, tenancy: {"dedicated"}}},
	} {
		t.Run(name, func(t *testing.T) {
			p := pool("p", append(c.ofPool, only("m6i.xlarge"), allowing(capacityType, "reserved"), reserving)...)
			r := world{pools: pools(p), pods: pods(replicas("web", 1, "1", c.ofPod...))}.solve(t)
			if len(r.Nodes) != 1 {
				t.Fatalf("%d nodes are planned: %s", len(r.Nodes), reasons(r))
			}
			got, want := map[string][]string{}, map[string][]string{instanceType: {"m6i.xlarge"}, zone: {zoneB}, capacityType: {"reserved"}}
			maps.Copy(want, c.want)
			for _, required := range r.Nodes[0].Requirements {
				got[required.Key] = required.Values
			}
			if !maps.EqualFunc(got, want, slices.Equal) {
				t.Errorf("the claim requires %v, and should require %v", got, want)
			}
		})
	}
}
