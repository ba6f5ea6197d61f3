package metrics

import (
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

var (
	poolCost = gauge("karpenter_scheduler_cost_dollars_per_hour",
		"What the pool's instances cost at the prices that plans use: the current list and spot prices, as NodeOverlays correct them. Reserved capacity counts as next to nothing.",
		labelPool, labelCapacityType)
	poolListCost = gauge("karpenter_scheduler_list_cost_dollars_per_hour", "The pool's cost without NodeOverlays.", labelPool, labelCapacityType)
	unpriced     = gauge("karpenter_scheduler_unpriced_instances", "Instances that the cost leaves out, because their price is not known.", labelPool)

	costAdded = counter("karpenter_scheduler_cost_added_dollars_per_hour_total",
		"The hourly prices, with NodeOverlays, of the instances launched, by whether for pending pods (provisioned) or to replace a node.", labelPool, labelReason)
	costRemoved = counter("karpenter_scheduler_cost_removed_dollars_per_hour_total",
		"The hourly prices, with NodeOverlays, of the instances terminated, by why.", labelPool, labelReason)

	capacityTypes = []string{karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot, karpv1.CapacityTypeReserved}
)

// prices remembers each claim's latest price, for when its class is no longer ready or no longer sells it.
type prices struct {
	mu   sync.Mutex
	last map[types.UID]offering.Offering
}

func (r *Reporter) watchCosts() error {
	r.prices.last = map[types.UID]offering.Offering{}
	return errors.Join(r.env.Cache.WatchClaims(r.countCost), r.env.Cache.WatchPools(func(old, pool *karpv1.NodePool) {
		if old == nil && r.reporting.Load() && pool.Spec.Template.Spec.NodeClassRef.IsEC2NodeClass() {
			initSeriesOf(pool.Name)
		}
	}))
}

// initSeriesOf creates at zero the pool's series that dashboards and alerts use, so that they show a zero and not
// a gap, and so that PromQL's increase() sees their first event even if the scrape does not go through Handler.
func initSeriesOf(pool string) {
	for _, reason := range []string{"provisioned", "drifted", "underutilized"} {
		meter.ClaimsCreated.WithLabelValues(reason, pool, "false")
		costAdded.WithLabelValues(pool, reason)
	}
	for _, reason := range []string{"empty", "underutilized", "drifted", "expired", "spot_interrupted"} {
		costRemoved.WithLabelValues(pool, reason)
		meter.PodsEvicted.WithLabelValues(pool, reason)
	}
	for _, capacityType := range capacityTypes {
		for _, reason := range []string{"empty", "underutilized", "drifted", "expired", "launch_timeout", "registration_timeout", "initialization_timeout"} {
			meter.ClaimsDisrupted.WithLabelValues(reason, pool, capacityType)
		}
	}
	meter.ClaimsDisrupted.WithLabelValues("spot_interrupted", pool, karpv1.CapacityTypeSpot)
	meter.Interruptions.WithLabelValues(pool, "spot_interrupted")
	meter.MessagesReceived.WithLabelValues("spot_interrupted")
}

func (r *Reporter) countCost(old, claim *karpv1.NodeClaim) {
	old, claim, gone := splitUpdate(old, claim)
	if gone != nil {
		if bought, known := r.price(gone); known && r.reporting.Load() {
			costRemoved.WithLabelValues(gone.Labels[karpv1.LabelNodePool], r.env.Writer.WhyRemoved(gone)).Add(bought.Price)
		}
		r.prices.mu.Lock()
		delete(r.prices.last, gone.UID)
		r.prices.mu.Unlock()
	}
	if old != nil && old.Status.ProviderID == "" && r.reporting.Load() {
		if bought, known := r.price(claim); known {
			costAdded.WithLabelValues(claim.Labels[karpv1.LabelNodePool], provisioner.WhyBought(claim)).Add(bought.Price)
		}
	}
}

// price returns the offering of the claim's instance, if it has one.
func (r *Reporter) price(claim *karpv1.NodeClaim) (bought offering.Offering, known bool) {
	if claim.Status.ProviderID == "" || !claim.Spec.NodeClassRef.IsEC2NodeClass() {
		return bought, false
	}
	instanceTypes, _ := r.env.Offerings.TypesOfClaim(claim) // A class that is not ready sells nothing.
	r.prices.mu.Lock()
	defer r.prices.mu.Unlock()
	if o, _ := offering.Find(instanceTypes, claim.Labels[corev1.LabelInstanceTypeStable]).SoldAs(claim.Labels); o.Price > 0 {
		r.prices.last[claim.UID] = o
	}
	bought, known = r.prices.last[claim.UID]
	return bought, known
}

func (r *Reporter) reportCosts(s scrape, requests requestsByNode) {
	requests.addAccelerators(r.env.Cache.Devices)
	type costKey struct{ pool, capacityType string }
	costs, listCosts, unknown := map[costKey]float64{}, map[costKey]float64{}, map[string]int{}
	parts := bills{}
	for _, pool := range r.env.Cache.Pools() {
		unknown[pool.Name], parts[pool.Name] = 0, &spend.Bill{}
		for _, capacityType := range capacityTypes {
			costs[costKey{pool.Name, capacityType}] = 0
		}
	}
	for _, claim := range r.env.Cache.Claims() {
		pool := claim.Labels[karpv1.LabelNodePool]
		if bought, known := r.price(claim); known {
			a := costKey{pool, claim.Labels[karpv1.LabelCapacityType]}
			costs[a], listCosts[a] = costs[a]+bought.Price, listCosts[a]+bought.Listed()
			parts.of(pool).Add(bought.Price, requests.of(r.env.Cache.NodeOf(claim)))
		} else if claim.Status.ProviderID != "" {
			unknown[pool]++
		}
	}
	parts.report(s)
	for a, cost := range costs {
		s.set(poolCost, cost, a.pool, a.capacityType)
		s.set(poolListCost, listCosts[a], a.pool, a.capacityType)
	}
	for pool, count := range unknown {
		s.set(unpriced, float64(count), pool)
	}
}
