package api

import (
	"cmp"
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// EC2 starts to empty a capacity block 30 minutes before it ends; ten more allow for a drain.
const capacityBlockNotice = 40 * time.Minute

// Reservation is an active capacity reservation.
type Reservation struct {
	awsv1.CapacityReservation
	Available int
	Dedicated bool
	Windows   bool
}

// Expiring reports whether the reservation is a capacity block whose nodes should leave.
func (r Reservation) Expiring(now time.Time) bool {
	return r.ReservationType == awsv1.CapacityReservationTypeCapacityBlock && r.EndTime != nil &&
		!now.Before(r.EndTime.Add(-capacityBlockNotice))
}

// Reservations returns the active reservations that match any term, by ID.
func (c *Client) Reservations(ctx context.Context, terms []awsv1.CapacityReservationSelectorTerm) ([]Reservation, error) {
	found := map[string]Reservation{}
	for _, term := range terms {
		query := tagFilters(term.Tags).with("owner-id", term.OwnerID).with("instance-match-criteria", term.InstanceMatchCriteria)
		input := &ec2.DescribeCapacityReservationsInput{Filters: query.with("state", "active")}
		// There is no filter for IDs, and one unknown ID fails a call, so each has its own.
		switch {
		case term.ID != "":
			input.CapacityReservationIds = []string{term.ID}
		case len(query) > 0:
			input.MaxResults = aws.Int32(maxPageSize)
		default:
			continue
		}
		err := eachPage(ctx, ec2.NewDescribeCapacityReservationsPaginator(c.ec2, input), func(page *ec2.DescribeCapacityReservationsOutput) {
			for _, r := range page.CapacityReservations {
				found[aws.ToString(r.CapacityReservationId)] = newReservation(r)
			}
		})
		if err := ignoreCodes(err, "InvalidCapacityReservationId.NotFound"); err != nil {
			return nil, err
		}
	}
	return sortedValues(found), nil
}

func newReservation(r ec2types.CapacityReservation) Reservation {
	reservation := Reservation{
		CapacityReservation: awsv1.CapacityReservation{
			ID:                    aws.ToString(r.CapacityReservationId),
			AvailabilityZone:      aws.ToString(r.AvailabilityZone),
			InstanceType:          aws.ToString(r.InstanceType),
			OwnerID:               aws.ToString(r.OwnerId),
			InstanceMatchCriteria: string(cmp.Or(r.InstanceMatchCriteria, ec2types.InstanceMatchCriteriaOpen)),
			Interruptible:         aws.ToBool(r.Interruptible),
			ReservationType:       cmp.Or(awsv1.CapacityReservationType(r.ReservationType), awsv1.CapacityReservationTypeDefault),
			State:                 awsv1.CapacityReservationStateActive,
		},
		Available: int(toInt64(r.AvailableInstanceCount)),
		Dedicated: r.Tenancy == ec2types.CapacityReservationTenancyDedicated,
		Windows:   r.InstancePlatform == ec2types.CapacityReservationInstancePlatformWindows,
	}
	if r.EndDate != nil {
		reservation.EndTime = new(metav1.NewTime(r.EndDate.Truncate(time.Second)))
	}
	if reservation.Expiring(time.Now()) {
		reservation.State = awsv1.CapacityReservationStateExpiring
	}
	return reservation
}

// Market is the kind of reservation that is not bought as on-demand. It is empty otherwise.
type Market string

// The markets.
const (
	CapacityBlock = Market(ec2types.MarketTypeCapacityBlock)
	Interruptible = Market(ec2types.MarketTypeInterruptibleCapacityReservation)
)

// Market returns the market that the reservation is bought in.
func (r Reservation) Market() Market {
	switch {
	case r.ReservationType == awsv1.CapacityReservationTypeCapacityBlock:
		return CapacityBlock
	case r.Interruptible:
		return Interruptible
	default:
		return ""
	}
}
