package consolidate

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	// A window gets triesPerNode tries for each of its candidates, and at least minTries.
	triesPerNode, minTries = 400, 600
	// maxWindowEffort cuts the tries short once so many nodes have been looked at.
	maxWindowEffort = 60_000_000
	// The temperature falls from the first to the second of these, which are parts of the candidates' mean price.
	startTemperature, endTemperature = 0.1, 0.01
	// If a try that changes the set of nodes misses being accepted by less than nearMiss of that price, up to
	// maxRepacks further tries move pods around to improve on it.
	nearMiss, maxRepacks = 0.4, 8
	// The node to remove or restore is the best of tournamentSize random ones.
	tournamentSize = 3
	// maxUnpacked is from how many existing nodes one try may take the moved pods, to place them again.
	maxUnpacked = 5
	// skipChance is how often the best node for a pod is passed over, so that tries differ.
	skipChance = 0.05
	// bestFitWeight is how strongly a pod is drawn to the smaller of two gaps.
	bestFitWeight = 0.05
	// replacementLoadWeight puts a price on the pods on replacements, so that nearly emptying one counts as progress.
	replacementLoadWeight = 0.5
	// sameGroupPenalty is the room, in average pods, that is given up to keep a group's pods on different nodes.
	sameGroupPenalty = 0.02
	// maxSkewRepairs is how many pods one try may place again because their domain has become too full.
	maxSkewRepairs = 8
)

// annealer improves the part of a layout that is in one window, by simulated annealing over "ruin and recreate" tries.
// Each try removes or restores a few nodes, takes the moved pods off a few others, and places all unplaced pods again,
// the largest first. Its random numbers have a fixed seed.
type annealer struct {
	*layout
	// sources may be removed, and destinations may take pods.
	sources, destinations []*layoutNode
	random                *rand.Rand
	// These convert an amount of each resource to average pods, the unit in which sizes are compared.
	podsPerCPU, podsPerMemory float64
	// podPrice is what the sources pay for the room of an average pod.
	podPrice float64
	// unplaced are the pods that the current try has to place, and queue the same in the order of their placing.
	unplaced []*movablePod
	queue    []queuedPod
	// effort counts the nodes that have been looked at.
	effort int
}

type queuedPod struct {
	pod  *movablePod
	rank float64
}

// exchange is how many nodes a try restores and removes. The zero value only moves pods.
type exchange struct{ restore, remove int }

// exchanges are drawn from at random, so one that is listed twice is tried twice as often.
var exchanges = []exchange{{0, 0}, {0, 0}, {0, 0}, {0, 1}, {0, 1}, {0, 2}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 2}, {2, 1}, {1, 0}, {0, 3}}

func newAnnealer(l *layout, sources, destinations []*layoutNode) *annealer {
	a := &annealer{layout: l, sources: sources, destinations: destinations, random: rand.New(rand.NewPCG(1, 2))}
	var pods, cpu, memory, price, roomCPU, roomMemory float64
	for _, n := range sources {
		price += n.price
		roomCPU += float64(n.base.Room[l.cpu])
		roomMemory += float64(n.base.Room[l.memory])
		for _, pod := range n.ownPods {
			pods++
			cpu += float64(pod.group.size[l.cpu])
			memory += float64(pod.group.size[l.memory])
		}
	}
	a.podsPerCPU, a.podsPerMemory = max(pods, 1)/max(cpu, 1), max(pods, 1)/max(memory, 1)
	a.podPrice = price / max(a.sizeInPods(int64(roomCPU), int64(roomMemory)), 1)
	return a
}

// sizeInPods is the size of some requests, in average pods.
func (a *annealer) sizeInPods(cpu, memory int64) float64 {
	return (float64(cpu)*a.podsPerCPU + float64(memory)*a.podsPerMemory) / 2
}

// roomInPods is how many average pods some free room takes.
func (a *annealer) roomInPods(cpu, memory int64) float64 {
	return min(float64(cpu)*a.podsPerCPU, float64(memory)*a.podsPerMemory)
}

// anneal leaves the layout as the cheapest that it has met. With refine, it stays near the one that it starts from.
func (a *annealer) anneal(refine bool) {
	var meanPrice float64
	for _, n := range a.sources {
		meanPrice += n.price / float64(len(a.sources))
	}
	tries, maxEffort, start := max(triesPerNode*len(a.sources), minTries), maxWindowEffort, startTemperature
	if refine {
		tries, maxEffort, start = tries/4, maxEffort/4, math.Sqrt(startTemperature*endTemperature)
	}
	// The last commit is always the cheapest layout so far.
	a.commit()
	bestCost, current := a.cost, a.energy()
	for try := 0; try < tries && a.effort < maxEffort; try++ {
		progress := max(float64(try)/float64(tries), float64(a.effort)/float64(maxEffort))
		temperature := meanPrice * start * math.Pow(endTemperature/start, progress)
		mark := a.mark()
		drawn := exchanges[a.random.IntN(len(exchanges))]
		if !a.try(drawn) {
			continue
		}
		energy, acceptable := a.energy(), current+temperature*a.random.ExpFloat64()
		// A good exchange of nodes often shows itself only once the pods have been packed anew.
		for n := 0; drawn != (exchange{}) && n < maxRepacks && energy > acceptable && energy < acceptable+meanPrice*nearMiss; n++ {
			energy = a.repack(energy)
			try++
		}
		if energy > acceptable {
			a.undoTo(mark)
			continue
		}
		current = energy
		if a.cost < bestCost-priceEpsilon {
			bestCost = a.cost
			a.commit()
		}
	}
	a.rollback()
}

// repack makes a try that only moves pods, and keeps it unless it raises the energy. It returns the energy afterwards.
func (a *annealer) repack(energy float64) float64 {
	mark := a.mark()
	if !a.try(exchange{}) {
		return energy
	}
	if repacked := a.energy(); repacked <= energy {
		return repacked
	}
	a.undoTo(mark)
	return energy
}

// mergeNeighbours tries to remove each short run of sources together. They are in order of pool and emptiness, so
// this finds similar nodes that are worth replacing only as a set, which chance seldom picks all at once.
func (a *annealer) mergeNeighbours() {
	for _, length := range []int{2, 3, 4, maxMergeSize / 2, maxMergeSize} {
		for first := range len(a.sources) - length + 1 {
			if length*a.sources[first].mergeSize() > maxMergeSize {
				continue
			}
			a.commit()
			before := a.cost
			if !a.removeAndPlace(a.sources[first:first+length]...) || a.cost > before-priceEpsilon {
				a.rollback()
			}
		}
	}
}

// removeAndPlace removes those of the nodes that are still there, and reports whether all their pods found a place.
// If not, it is for the caller to undo the change.
func (a *annealer) removeAndPlace(nodes ...*layoutNode) bool {
	mark := a.mark()
	a.unplaced = a.unplaced[:0]
	for _, n := range nodes {
		if !n.removed {
			a.unplaced = a.remove(n, a.unplaced)
		}
	}
	return a.recreate() && a.repairSkew(mark)
}

// energy is what the annealing minimises.
func (a *annealer) energy() float64 {
	energy := a.cost
	for _, n := range a.replacements {
		energy += replacementLoadWeight * a.podPrice * a.sizeInPods(n.requested[a.cpu], n.requested[a.memory])
	}
	return energy
}

// try makes one random change. If that would leave a pod without a place, it changes nothing and returns false.
func (a *annealer) try(e exchange) bool {
	mark := a.mark()
	a.ruin(e)
	if a.recreate() && a.repairSkew(mark) {
		return true
	}
	a.undoTo(mark)
	return false
}

// ruin restores and removes random sources, and unpacks a few other nodes. It collects the pods that this leaves unplaced.
func (a *annealer) ruin(e exchange) {
	a.unplaced = a.unplaced[:0]
	for range e.restore {
		if n := a.chooseSource(true); n != nil {
			a.restore(n)
		}
	}
	for range e.remove {
		if n := a.chooseSource(false); n != nil {
			a.unplaced = a.remove(n, a.unplaced)
		}
	}
	for range a.random.IntN(maxUnpacked + 1) {
		a.unpack(a.pick(a.destinations, (*layoutNode).receivesPods))
	}
	for range a.random.IntN(3) {
		a.unpack(a.pick(a.replacements, func(*layoutNode) bool { return true }))
	}
}

// chooseSource draws a few sources that are removed, or a few that are not. It returns the best one to restore, whose
// minimum saving is the greatest part of its price, or the best one to remove, whose is the least. It may find none.
func (a *annealer) chooseSource(removed bool) (best *layoutNode) {
	for range tournamentSize {
		n := a.pick(a.sources, func(n *layoutNode) bool { return n.removed == removed })
		if best == nil || n != nil && (n.minSaving*best.price > best.minSaving*n.price) == removed {
			best = n
		}
	}
	return best
}

// pick returns a random node that is wanted, or nil if a few draws find none.
func (a *annealer) pick(nodes []*layoutNode, wanted func(*layoutNode) bool) *layoutNode {
	if len(nodes) == 0 {
		return nil
	}
	for range 12 {
		if n := nodes[a.random.IntN(len(nodes))]; wanted(n) {
			return n
		}
	}
	return nil
}

// unpack takes the pods that came from other nodes off a node, which may be nil.
func (a *annealer) unpack(n *layoutNode) {
	if n == nil {
		return
	}
	for _, pod := range slices.Backward(n.pods) {
		if pod.origin != n.node {
			a.put(pod, nil)
			a.unplaced = append(a.unplaced, pod)
		}
	}
}

// recreate places the unplaced pods, roughly the largest first, and reports whether all found a place.
func (a *annealer) recreate() bool {
	a.queue = a.queue[:0]
	for _, pod := range a.unplaced {
		rank := a.sizeInPods(pod.group.size[a.cpu], pod.group.size[a.memory]) * (0.7 + 0.6*a.random.Float64())
		if len(pod.group.DomainTerms)+len(pod.group.affinityTopologies) > 0 {
			// It has only some of the nodes to choose from.
			rank *= 2
		}
		a.queue = append(a.queue, queuedPod{pod, rank})
	}
	slices.SortFunc(a.queue, func(x, y queuedPod) int { return cmp.Compare(y.rank, x.rank) })
	for _, queued := range a.queue {
		if !a.place(queued.pod, skipChance) {
			return false
		}
	}
	return true
}

// firstUnplaced returns the pod for which the last recreate found no place. If it placed all, that is the first in its queue.
func (a *annealer) firstUnplaced() *movablePod {
	i := slices.IndexFunc(a.queue, func(queued queuedPod) bool { return a.at[queued.pod.index] == nil })
	return a.queue[max(i, 0)].pod
}

// repairSkew places again the pods that the changes since the mark have left in too full a domain.
// It reports whether the topology spread constraints and the pools' zone limits then hold.
func (a *annealer) repairSkew(mark int) bool {
	repairs := 0
	// The log grows during the loop, so each repair is checked in its turn.
	for i := mark; i < len(a.undoLog); i++ {
		changed := a.undoLog[i].pod
		if changed == nil {
			continue
		}
		if pod := a.podOverMaxSkew(changed.group); pod != nil {
			a.put(pod, nil)
			if repairs++; repairs > maxSkewRepairs || !a.place(pod, 0) {
				return false
			}
		}
	}
	overfull, _ := a.overfullZone()
	return overfull == nil
}

// place puts a pod on the existing node where it takes the least of the room that others could use, or else on a
// replacement. It passes over a better node with the chance skip, and reports whether it found a place.
func (a *annealer) place(pod *movablePod, skip float64) bool {
	a.effort += len(a.destinations) + len(a.replacements)
	var best *layoutNode
	minLoss := math.Inf(1)
	cpu, memory := pod.group.size[a.cpu], pod.group.size[a.memory]
	for _, n := range a.destinations {
		if n.removed || cpu > 0 && n.free[a.cpu] < cpu || memory > 0 && n.free[a.memory] < memory {
			continue
		}
		before, after := a.roomInPods(n.free[a.cpu], n.free[a.memory]), a.roomInPods(n.free[a.cpu]-cpu, n.free[a.memory]-memory)
		loss := (before - after) * (1 + bestFitWeight*(before+after))
		if loss >= minLoss || !a.mayMoveTo(pod, n) || best != nil && a.random.Float64() < skip {
			continue
		}
		if slices.ContainsFunc(n.pods, func(other *movablePod) bool { return other.group == pod.group }) {
			loss += sameGroupPenalty
		}
		if loss < minLoss {
			best, minLoss = n, loss
		}
	}
	if best == nil {
		best = a.replacementFor(pod)
	}
	if best != nil {
		a.put(pod, best)
	}
	return best != nil
}

// replacementFor returns the replacement that takes the pod at the least added price, or nil. It may be a further one.
func (a *annealer) replacementFor(pod *movablePod) *layoutNode {
	var best *layoutNode
	minPrice := math.Inf(1)
	for _, n := range a.replacements {
		if larger := a.offeringWith(pod, n); larger != nil && larger.Price-n.offering.Price < minPrice {
			best, minPrice = n, larger.Price-n.offering.Price
		}
	}
	options := pod.offeringSets
	if minPrice <= 0 || len(options) == 0 {
		return best
	}
	// A larger node often costs less than two smaller ones, but only once it is full. So growing one gets a random discount.
	if best != nil && a.random.IntN(2) == 0 {
		minPrice /= 1 + 3*a.random.Float64()
	}
	var cheapest *offeringSet
	first := a.random.IntN(len(options))
	for i := range options {
		if set := options[(first+i)%len(options)]; a.mayBuy(pod, set) {
			if price := set.cheapest(pod.group.size, nil).Price; price < minPrice-priceEpsilon {
				cheapest, minPrice = set, price
			}
		}
	}
	if cheapest != nil {
		return a.newReplacement(cheapest, a.originOf(pod).mergeSet)
	}
	return best
}
