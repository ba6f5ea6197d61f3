package consolidate

import (
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Each candidate has a minimum saving: the least that removing it must save, in dollars an hour, to be worth evicting
// its pods. The search counts it as a cost of the removal, so it also decides which of several nodes go.
const (
	// The minimum saving is at least savingFloor, and savingFloorShare of the node's price.
	savingFloor, savingFloorShare = 0.001, 0.05
	// The pods' part of it stays under savingCeilingShare of the node's price.
	savingCeilingShare = 0.9
	// An ordinary pod adds savingPerPod, or savingPerPodShare of what its pool pays for the average pod if that is less.
	savingPerPod, savingPerPodShare = 0.01, 0.4
	// A saving is likely to last on a node that has been quiet for steadyTime, so its pods add only steadyFactor as much.
	steadyTime, steadyFactor = time.Hour, 0.25
	// savingPerPod is set for a saving that lasts ordinarySavingTime. One that ends sooner must be larger, by up to maxTurnoverFactor.
	ordinarySavingTime, maxTurnoverFactor = time.Hour, 8
	// Another scheduler's pods do not empty their nodes by themselves, so a saving lasts otherSchedulerTimeFactor times as long there.
	otherSchedulerTimeFactor = 1.15
	// A node is small if it has up to smallNodePods movable pods and smallNodeCPUs. A pool has many from manySmallNodes on.
	smallNodePods, smallNodeCPUs, manySmallNodes = 8, 4, 6
	// A StatefulSet's pod is down from its eviction until it has ended, its volume has moved and it has started again.
	// So its disruption cost is statefulFactor times as high, and its node must save statefulFloorShare of its price.
	statefulFactor, statefulFloorShare = 4.0, 0.15
	// A pod that has been moved within recentlyMovedTime has recentlyMovedFactor times the disruption cost.
	recentlyMovedFactor = 10.0
	// The policy Balanced asks that the share of a pool's price that is saved be at least balancedRatio times the share
	// of its disruption cost that is caused.
	balancedRatio = 0.5
)

// The minimum saving falls as time passes, and each change has the cluster searched again. These limit how often.
const (
	// A node's ageing counts as a change ageingSteps times in its life.
	ageingSteps = 100
	// In a cluster of more than one window, the ends of steadyTime and recentlyMovedTime count once in coarseTimeStep.
	coarseTimeStep = 20 * time.Minute
)

// priceEpsilon is less than any difference in price, and more than the rounding error of a sum of prices.
const priceEpsilon = 1e-9

// DisruptionCost is the cost of evicting the movable pods of a claim's node, in ordinary pods. It falls to zero as the
// node nears its expireAfter.
func DisruptionCost(claim *karpv1.NodeClaim, pods []*corev1.Pod, now time.Time) float64 {
	var cost float64
	for _, pod := range pods {
		cost += podDisruptionCost(pod)
	}
	return cost * lifeLeft(claim, now)
}

// podDisruptionCost is 1 for an ordinary pod, from 0 to 10 by its priority and annotations, and more for a StatefulSet's.
func podDisruptionCost(pod *corev1.Pod) float64 {
	cost := 1 + float64(ptr.Deref(pod.Spec.Priority, 0))/(1<<25)
	text, set := pod.Annotations[karpv1.AnnotationDisruptionCost]
	if !set && HasOwnDeletionCost(pod) {
		text = pod.Annotations[corev1.PodDeletionCost]
	}
	if text != "" {
		if annotated, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(annotated) {
			cost += annotated / (1 << 27)
		}
	}
	cost = min(max(cost, 0), 10)
	if workload.Stateful(pod) {
		return statefulFactor * cost
	}
	return cost
}

// lifeLeft is the part of a node's life that is still to come. When that is over, its pods will move anyway.
func lifeLeft(claim *karpv1.NodeClaim, now time.Time) float64 {
	life, finite := claim.Spec.ExpireAfter.Get()
	if !finite || life <= 0 {
		return 1
	}
	return min(max(1-float64(now.Sub(claim.CreationTimestamp.Time))/float64(life), 0), 1)
}

// setMinSavings sets the disruption cost of each movable pod, and the minimum saving of each candidate.
func (c *clusterState) setMinSavings(h *history) {
	coarseNow := c.Now
	if len(c.candidates) > maxWindowCandidates {
		coarseNow = c.Now.Truncate(coarseTimeStep)
	}
	factor := func(pod *movablePod, now time.Time) float64 {
		if h.movedWithin(pod.Pod, recentlyMovedTime, now) {
			return recentlyMovedFactor
		}
		return 1
	}
	for _, n := range c.candidates {
		if len(n.ownPods) == 0 {
			continue
		}
		var cost, coarseCost float64
		for _, pod := range n.ownPods {
			own := podDisruptionCost(pod.Pod)
			pod.disruptionCost = own * factor(pod, c.Now)
			cost += pod.disruptionCost
			coarseCost += own * factor(pod, coarseNow)
		}
		if n.pool.NodePool.Spec.Disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyBalanced {
			n.balancedMinSaving = balancedRatio * n.pool.price * n.disruptionCost / n.pool.disruptionCost
		}
		life, _ := n.Claim.Spec.ExpireAfter.Get()
		n.minSaving = n.minSavingFor(cost*lifeLeft(n.Claim, c.Now), c.Now)
		n.coarseMinSaving = n.minSavingFor(coarseCost*lifeLeft(n.Claim, c.Now.Truncate(life/ageingSteps)), coarseNow)
	}
}

// minSavingFor converts the disruption cost of the node's pods to dollars an hour.
func (n *node) minSavingFor(disruptionCost float64, now time.Time) float64 {
	perPod := min(savingPerPod, savingPerPodShare*n.pool.price/float64(max(n.pool.pods, 1)))
	if now.Sub(n.QuietAt) >= steadyTime || n.isOneOfManySmall() {
		perPod *= steadyFactor
	}
	// The pods' part nears its ceiling without reaching it, so that of two crowded nodes the less crowded still goes first.
	ceiling := max(savingCeilingShare*n.price, priceEpsilon)
	forPods := n.turnoverFactor(now) * ceiling * math.Tanh(perPod*disruptionCost/ceiling)
	floorShare := savingFloorShare
	if slices.ContainsFunc(n.ownPods, func(pod *movablePod) bool { return workload.Stateful(pod.Pod) }) {
		floorShare = statefulFloorShare
	}
	return max(forPods, floorShare*n.price, savingFloor, n.balancedMinSaving)
}

// turnoverFactor is how many times as much a move must save, because the saving is expected to end early. In a pool
// whose pods keep coming and going, the node will have emptied by itself, or its room will be needed again, within about
// the pool's turnover time. If the node has been quiet for longer than that, or the pool's room spare, it is expected
// to stay so for as long again.
// The factor is rounded to a quarter, since each change has the cluster searched again.
func (n *node) turnoverFactor(now time.Time) float64 {
	if n.pool.forecast.Turnover == 0 {
		return 1
	}
	lasts := max(n.pool.forecast.Turnover, now.Sub(n.QuietAt), n.pool.spareFor).Seconds()
	if n.otherScheduler {
		lasts *= otherSchedulerTimeFactor
	}
	return min(max(math.Round(4*ordinarySavingTime.Seconds()/lasts)/4, 1), maxTurnoverFactor)
}

// isOneOfManySmall reports whether the node has few pods, and its pool many such nodes. Merging those saves what each
// spends on DaemonSets and on room too small to use, and that saving lasts whatever the load does.
func (n *node) isOneOfManySmall() bool {
	return n.small && n.pool.smallNodes >= manySmallNodes
}

func totalPrice(nodes []*node) (price float64) {
	for _, n := range nodes {
		price += n.price
	}
	return price
}

func totalMinSaving(nodes []*node) (minSaving float64) {
	for _, n := range nodes {
		minSaving += n.minSaving
	}
	return minSaving
}

// replacementWeight is how many times its price a replacement of the nodes counts. Where savings end early, it is
// bought for pods that are about to go, and the rest will have to be moved off it again.
func replacementWeight(nodes []*node) float64 {
	weight := 1.0
	for _, n := range nodes {
		weight = max(weight, n.turnover)
	}
	return weight
}

// checkSaving says why it is not worth replacing the nodes at this price, or returns nil if it is.
func checkSaving(nodes []*node, replacementPrice float64) *Blocked {
	price := totalPrice(nodes)
	saving := price - replacementPrice
	if saving <= priceEpsilon && replacementPrice > 0 {
		return because(NoCheaperReplacement, "it costs $%.4f an hour, and the cheapest room found for its pods $%.4f", price, replacementPrice).
			withPrices(price, replacementPrice)
	}
	// The nodes may be of several pools. Each Balanced one is credited with a part of the saving, by its nodes' price.
	for _, n := range nodes {
		var poolPrice, poolMinSaving float64
		for _, other := range nodes {
			if other.pool == n.pool {
				poolPrice += other.price
				poolMinSaving += other.balancedMinSaving
			}
		}
		if poolMinSaving > 0 && saving*poolPrice/price < poolMinSaving-priceEpsilon {
			return because(SavingTooSmall, "removing it saves $%.4f an hour, and the policy Balanced of NodePool %s asks $%.4f for moving its pods",
				saving, n.pool.name(), poolMinSaving*price/poolPrice).withPrices(price, replacementPrice)
		}
	}
	if minSaving := totalMinSaving(nodes) + (replacementWeight(nodes)-1)*replacementPrice; saving < minSaving-priceEpsilon {
		return because(SavingTooSmall, "removing it saves $%.4f an hour, and moving its pods is worth no less than $%.4f", saving, minSaving).
			withPrices(price, replacementPrice)
	}
	return nil
}
