package catalog

import (
	"strings"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
)

const (
	// reservedPriceFactor turns an on-demand price into that of a capacity reservation, which is paid
	// for already. The result is below any other price, and keeps the order among instance types.
	reservedPriceFactor = 1e-7
	// dedicatedPriceFactor is about what dedicated tenancy adds, the fee for the region aside.
	dedicatedPriceFactor = 1.1
	// estimatedSpotFactor gives spot prices until EC2 has listed them.
	estimatedSpotFactor = 0.5
	// China's prices are in yuan, so an estimate must be too.
	yuanPerDollar = 7
)

// prices are the latest hourly prices that could be fetched. A map is nil if it never could.
type prices struct {
	onDemand map[string]float64
	spot     map[api.CapacityPool]float64
}

// onDemandOf falls back on the built-in table for a type that has no listed price.
func (p prices) onDemandOf(t *api.InstanceType, region string) float64 {
	if price, listed := p.onDemand[t.Name]; listed {
		return price
	}
	if strings.HasPrefix(region, "cn-") {
		return builtin.EstimatePrice(t.Machine) * yuanPerDollar
	}
	return builtin.EstimatePrice(t.Machine)
}

// spotOf reports false if the type is not sold as spot in the zone.
func (p prices) spotOf(t *api.InstanceType, zone string, onDemand float64) (price float64, sold bool) {
	if p.spot == nil {
		return onDemand * estimatedSpotFactor, t.Spot
	}
	price, listed := p.spot[api.CapacityPool{InstanceType: t.Name, Zone: zone}]
	return price, listed && t.Spot
}
