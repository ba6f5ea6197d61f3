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

// A node's toll is the least that its removal must save, in dollars an hour. The search minimises
// prices and tolls together, so the toll also decides which nodes go.
const (
	leastToll = 0.001
	// leastShare and mostShare bound the toll as parts of the node's price.
	leastShare, mostShare = 0.05, 0.9
	// An ordinary pod's toll is podToll, or podShare of what its pool pays for a pod if that is less.
	podToll, podShare = 0.01, 0.4
	// A saving is likely to last on a node that no pod has come to or left for steadyTime, so its
	// pods' toll is only steadyShare as much.
	steadyTime, steadyShare = time.Hour, 0.25
	// A StatefulSet's pod is down from its eviction until it has ended, its volume has moved and it has started
	// again. So it weighs statefulWeight times as much, and its node must save statefulShare of its price.
	statefulWeight, statefulShare = 4.0, 0.15
	// A pod that has been moved within recentlyMoved weighs movedWeight times as much.
	movedWeight = 10.0
	// balancedScore is what the policy Balanced asks of the share of a pool's price that is saved,
	// divided by the share of its pods that is moved.
	balancedScore = 0.5
	// stepsInLife is how often, at most, a node's ageing has the cluster searched again.
	stepsInLife = 100
	// In a cluster of more than one window, the ends of steadyTime and recentlyMoved do so once in lapseStep.
	lapseStep = 20 * time.Minute
	// priceNoise is less than any difference in price, and more than a sum's rounding.
	priceNoise = 1e-9
)

// weightOf is how much a pod minds being moved: 1 for an ordinary pod, from 0 to 10 by its priority and cost, and more for a StatefulSet's.
func weightOf(pod *corev1.Pod) float64 {
	weight := 1 + float64(ptr.Deref(pod.Spec.Priority, 0))/(1<<25)
	text, set := pod.Annotations[karpv1.AnnotationDisruptionCost]
	if !set && HasOwnDeletionCost(pod) {
		text = pod.Annotations[corev1.PodDeletionCost]
	}
	if text != "" {
		if cost, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(cost) {
			weight += cost / (1 << 27)
		}
	}
	if weight = min(max(weight, 0), 10); workload.Stateful(pod) {
		return statefulWeight * weight
	}
	return weight
}

// lifeLeft is the part of a node's life that is still to come. Its pods will move by then anyway.
func lifeLeft(claim *karpv1.NodeClaim, now time.Time) float64 {
	life, finite := claim.Spec.ExpireAfter.Get()
	if !finite || life <= 0 {
		return 1
	}
	return min(max(1-float64(now.Sub(claim.CreationTimestamp.Time))/float64(life), 0), 1)
}

// setTolls weighs the candidates' pods, and sets their nodes' tolls.
func (r *reading) setTolls(h *history) {
	stepped := r.Now
	if len(r.candidates) > windowSources {
		stepped = r.Now.Truncate(lapseStep)
	}
	for _, n := range r.candidates {
		if len(n.residents) == 0 {
			continue
		}
		var weight, steppedWeight float64
		for _, one := range n.residents {
			own := weightOf(one.Pod)
			one.weight = own * h.reluctance(one.Pod, r.Now)
			weight, steppedWeight = weight+one.weight, steppedWeight+own*h.reluctance(one.Pod, stepped)
		}
		if n.pool.NodePool.Spec.Disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyBalanced {
			n.balancedToll = balancedScore * n.pool.price * n.burden / n.pool.burden
		}
		life, _ := n.Claim.Spec.ExpireAfter.Get()
		n.toll = n.tollFor(weight*lifeLeft(n.Claim, r.Now), r.Now)
		n.steppedToll = n.tollFor(steppedWeight*lifeLeft(n.Claim, r.Now.Truncate(life/stepsInLife)), stepped)
	}
}

func (h *history) reluctance(pod *corev1.Pod, now time.Time) float64 {
	if h.movedWithin(pod, recentlyMoved, now) {
		return movedWeight
	}
	return 1
}

func (n *node) tollFor(weight float64, now time.Time) float64 {
	each := min(podToll, podShare*n.pool.price/float64(max(n.pool.pods, 1)))
	if now.Sub(n.QuietAt) >= steadyTime {
		each *= steadyShare
	}
	// The toll nears its bound without reaching it, so that of two crowded nodes the less crowded still goes first.
	bound := max(mostShare*n.price, priceNoise)
	share := leastShare
	if slices.ContainsFunc(n.residents, func(r *resident) bool { return workload.Stateful(r.Pod) }) {
		share = statefulShare
	}
	return max(bound*math.Tanh(each*weight/bound), share*n.price, leastToll, n.balancedToll)
}

func sums(sources []*node) (price, toll float64) {
	for _, n := range sources {
		price, toll = price+n.price, toll+n.toll
	}
	return price, toll
}

// shortfall says why replacing the sources at this price is not worth it, or returns nil.
func shortfall(sources []*node, replacement float64) *Blocked {
	price, toll := sums(sources)
	saving := price - replacement
	if saving <= priceNoise && replacement > 0 {
		return because(NoCheaperReplacement, "it costs $%.4f an hour, and the cheapest room found for its pods $%.4f", price, replacement).comparing(price, replacement)
	}
	// Each Balanced pool is credited with its nodes' part of the saving.
	for _, n := range sources {
		var poolPrice, poolToll float64
		for _, other := range sources {
			if other.pool == n.pool {
				poolPrice, poolToll = poolPrice+other.price, poolToll+other.balancedToll
			}
		}
		if poolToll > 0 && saving*poolPrice/price < poolToll-priceNoise {
			return because(SavingTooSmall, "removing it saves $%.4f an hour, and the policy Balanced of NodePool %s asks $%.4f for moving its pods",
				saving, n.pool.NodePool.Name, poolToll*price/poolPrice).comparing(price, replacement)
		}
	}
	if saving < toll-priceNoise {
		return because(SavingTooSmall, "removing it saves $%.4f an hour, and moving its pods is worth no less than $%.4f", saving, toll).comparing(price, replacement)
	}
	return nil
}

// priceOf looks a node up in its pool's catalogue, which also lists what is sold out.
func (p *pool) priceOf(labels map[string]string) (float64, bool) {
	o, sold := p.types[labels[corev1.LabelInstanceTypeStable]].SoldAs(labels)
	return o.Price, sold
}
