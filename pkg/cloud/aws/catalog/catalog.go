// Package catalog knows what can be launched from a node class just now, and at what price.
//
// It combines the region's instance types and prices with what launches have shown: shortages of
// capacity, the free addresses of subnets, the free instances of capacity reservations, and the
// true memory of nodes.
package catalog

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// Catalog guards a State, and keeps it current. It is safe for concurrent use.
type Catalog struct {
	isolatedVPC bool
	// changed is called, without the lock, after a change that may show in any class's offerings.
	changed func()

	mu    sync.Mutex
	state State
}

// State is everything that offerings are computed from, besides the node class. It may be used only
// inside Catalog.Update. Its methods do no I/O.
type State struct {
	Shortages Shortages
	Free      FreeCounts

	region   region
	observed observedSizes
	// dedicated has the classes for which a pool or a claim has allowed dedicated tenancy.
	dedicated sets.Set[string]

	// computed caches the results of InstanceTypes, which hold for as long as the version is computedAt.
	computed   map[*nodeclass.Resolved][]offering.InstanceType
	computedAt uint64
}

// New returns an empty catalog. In an isolated VPC it never calls the Pricing API.
func New(isolatedVPC bool, changed func()) *Catalog {
	return &Catalog{isolatedVPC: isolatedVPC, changed: changed, state: State{
		Shortages: newShortages(), Free: newFreeCounts(), observed: newObservedSizes(),
		dedicated: sets.New[string](), computed: map[*nodeclass.Resolved][]offering.InstanceType{},
	}}
}

// Update runs a function with the state locked, so that a caller can choose an offering and set aside
// what it needs in one step. The function must do no I/O, and must not call the Catalog. The caller
// must hold no lock, because a change is announced before Update returns.
func (c *Catalog) Update(update func(*State)) {
	changed := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		before := c.state.version()
		update(&c.state)
		return c.state.version() != before
	}()
	if changed {
		c.changed()
	}
}

// version grows with every change that may show in an offering.
func (s *State) version() uint64 {
	return s.Shortages.version + s.Free.version + s.region.version + s.observed.version + uint64(len(s.dedicated))
}

// InstanceTypes is State.InstanceTypes, for a caller that needs nothing else.
func (c *Catalog) InstanceTypes(class *nodeclass.Resolved) (types []offering.InstanceType) {
	c.Update(func(s *State) { types = s.InstanceTypes(class) })
	return types
}

// SetFreeCount implements nodeclass.Catalog.
func (c *Catalog) SetFreeCount(id string, free int, fetchedAt time.Time) {
	c.Update(func(s *State) { s.Free.set(id, free, fetchedAt) })
}

// ClearShortagesOf implements nodeclass.Catalog.
func (c *Catalog) ClearShortagesOf(class string) {
	c.Update(func(s *State) { s.Shortages.clearClass(class) })
}

// Expire makes offerings available again whose time of being blocked is up. Call it every second.
func (c *Catalog) Expire() {
	c.Update(func(s *State) {
		now := time.Now()
		s.Shortages.expire(now)
		s.Free.expire(now)
	})
}

// Interrupted blocks the spot offering or the capacity reservation that EC2 is taking a claim's instance from.
func (c *Catalog) Interrupted(claim *karpv1.NodeClaim, kind cloud.InterruptionKind) {
	reservation := claim.Labels[awsv1.LabelCapacityReservationID]
	switch {
	case kind == cloud.SpotInterrupted:
		key := Key{
			InstanceType: claim.Labels[corev1.LabelInstanceTypeStable], Zone: claim.Labels[corev1.LabelTopologyZone],
			CapacityType: offering.Spot, PlacementGroup: claim.Labels[awsv1.LabelPlacementGroupID],
		}
		c.Update(func(s *State) {
			s.Shortages.Add(key, ScopeOffering, "EC2 has just reclaimed such an instance", time.Now())
		})
	case kind == cloud.ReservationInterrupted && reservation != "":
		c.Update(func(s *State) { s.Free.MarkExhausted(reservation, time.Now()) })
	}
}

// NoteTenancy adds dedicated offerings to a class once the labels or requirements of a pool or a claim
// ask for them. In most clusters none ever does, and plans then have a third fewer offerings to weigh.
func (c *Catalog) NoteTenancy(class karpv1.NodeClassReference, labels map[string]string, requirements []karpv1.Requirement) {
	allowsDedicated := func(r karpv1.Requirement) bool {
		return r.Key == awsv1.LabelInstanceTenancy && requirement.Allows(r, awsv1.TenancyDedicated, true)
	}
	if class.IsEC2NodeClass() && (labels[awsv1.LabelInstanceTenancy] == awsv1.TenancyDedicated || slices.ContainsFunc(requirements, allowsDedicated)) {
		c.Update(func(s *State) { s.dedicated.Insert(class.Name) })
	}
}
