// Package builtin is a compact table of common EC2 instance types with approximate us-east-1 prices.
// It serves where there is no account to ask, or no way to reach the Pricing API.
package builtin

import (
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// Region is the region whose prices the table approximates.
const Region = "us-east-1"

type row struct {
	hardware sizing.Machine
	// price is on demand, in dollars an hour.
	price float64
}

// table is sorted by name.
var table = sync.OnceValue(func() []row {
	var rows []row
	for _, s := range generalPurpose {
		rows = append(rows, s.rows()...)
	}
	for _, b := range burstables {
		rows = append(rows, b.rows()...)
	}
	for _, a := range accelerateds {
		rows = append(rows, a.rows()...)
	}
	for i := range rows {
		rows[i].price = roundPrice(rows[i].price)
	}
	slices.SortFunc(rows, func(a, b row) int { return strings.Compare(a.hardware.Name, b.hardware.Name) })
	return rows
})

// Machines returns the hardware of every type in the table, sorted by name.
func Machines() []sizing.Machine {
	machines := make([]sizing.Machine, len(table()))
	for i, r := range table() {
		machines[i] = r.hardware
	}
	return machines
}

// Catalog returns a new catalogue of the table's types, on demand and spot, in three zones.
// Its spot prices are made up: a fixed 30 to 50% of on-demand for each type and zone.
func Catalog() *offering.Catalog {
	catalog := &offering.Catalog{Region: Region, Zones: []string{Region + "a", Region + "b", Region + "c"}}
	sizer := sizing.Default()
	for _, r := range table() {
		t := sizer.InstanceType(r.hardware)
		for _, zone := range catalog.Zones {
			share := 0.3 + 0.2*float64(crc32.ChecksumIEEE([]byte(zone+t.Name)))/math.MaxUint32
			t.Offerings = append(t.Offerings,
				offering.Offering{Zone: zone, CapacityType: offering.OnDemand, Price: r.price},
				offering.Offering{Zone: zone, CapacityType: offering.Spot, Price: roundPrice(r.price * share)})
		}
		catalog.InstanceTypes = append(catalog.InstanceTypes, t)
	}
	return catalog
}

// Price returns the on-demand price of a type in the table, in dollars an hour.
func Price(instanceType string) (price float64, listed bool) {
	i, listed := slices.BinarySearchFunc(table(), instanceType, func(r row, name string) int {
		return strings.Compare(r.hardware.Name, name)
	})
	if !listed {
		return 0, false
	}
	return table()[i].price, true
}

// EstimatePrice returns an instance type's price from the table, or else a guess from its hardware.
// The guess is meant to be high, so that types whose price is known are bought first.
func EstimatePrice(m sizing.Machine) float64 {
	if price, listed := Price(m.Name); listed {
		return price
	}
	const (
		perVCPU        = .055
		perGiB         = .005
		perLocalGB     = .0002
		perGPUGiB      = .1
		perAccelerator = 1.5
	)
	return roundPrice(perVCPU*float64(m.VCPUs) +
		perGiB*float64(m.MemoryMiB)/1024 +
		perLocalGB*float64(m.LocalNVMeGB) +
		perGPUGiB*float64(max(m.GPU.Count, 1)*m.GPU.MemoryMiB)/1024 +
		perAccelerator*float64(m.Accelerator.Count))
}

func roundPrice(dollars float64) float64 { return math.Round(dollars*1e6) / 1e6 }
