package catalog

import (
	"strconv"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// labelsByPartition returns a placement's labels in each partition of the class's placement group,
// or a single set of labels if there are no partitions.
func labelsByPartition(class *nodeclass.Resolved, placement api.Placement, market api.Market, zoneID string) (labelSets []map[string]string) {
	placement.Group = class.PlacementGroup.ID
	// Partitions are numbered from 1, and 0 stands for none.
	partitions := class.PlacementGroup.Partitions
	for placement.Partition = min(partitions, 1); placement.Partition <= partitions; placement.Partition++ {
		labelSets = append(labelSets, PlacementLabels(placement, market, zoneID))
	}
	return labelSets
}

// PlacementLabels returns the labels that tell an offering from the others of its type, zone and capacity type.
func PlacementLabels(placement api.Placement, market api.Market, zoneID string) map[string]string {
	labels := map[string]string{awsv1.LabelInstanceTenancy: awsv1.TenancyDefault}
	if placement.Dedicated {
		labels[awsv1.LabelInstanceTenancy] = awsv1.TenancyDedicated
	}
	if zoneID != "" {
		labels[awsv1.LabelZoneID] = zoneID
	}
	if placement.Group != "" {
		labels[awsv1.LabelPlacementGroupID] = placement.Group
	}
	if placement.Partition > 0 {
		labels[awsv1.LabelPlacementGroupPartition] = strconv.Itoa(int(placement.Partition))
	}
	if placement.Reservation != "" {
		labels[awsv1.LabelCapacityReservationID] = placement.Reservation
		labels[awsv1.LabelCapacityReservationInterruptible] = strconv.FormatBool(market == api.Interruptible)
		labels[awsv1.LabelCapacityReservationType] = string(awsv1.CapacityReservationTypeDefault)
		if market == api.CapacityBlock {
			labels[awsv1.LabelCapacityReservationType] = string(awsv1.CapacityReservationTypeCapacityBlock)
		}
	}
	return labels
}

// PlacementOf is the reverse of PlacementLabels.
func PlacementOf(o *offering.Offering) api.Placement {
	partition, _ := strconv.ParseInt(o.Labels[awsv1.LabelPlacementGroupPartition], 10, 32) // No label reads as zero: none.
	return api.Placement{
		CapacityType: o.CapacityType, Reservation: o.Labels[awsv1.LabelCapacityReservationID], Dedicated: IsDedicated(o),
		Group: o.Labels[awsv1.LabelPlacementGroupID], Partition: int32(partition),
	}
}

// IsDedicated reports whether an offering has dedicated tenancy.
func IsDedicated(o *offering.Offering) bool {
	return o.Labels[awsv1.LabelInstanceTenancy] == awsv1.TenancyDedicated
}
