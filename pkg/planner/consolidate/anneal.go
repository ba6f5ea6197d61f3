package consolidate

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	// A window gets triesPerNode tries for each of its candidates, and at least fewestTries.
	triesPerNode, fewestTries = 400, 600
	// windowEffort cuts the tries short once so many hosts have been looked at.
	windowEffort = 60_000_000
	// The temperature falls from hot to cold, as parts of a candidate's mean price.
	hot, cold = 0.1, 0.01
	// An exchange of nodes that misses by less than nearMiss of that price gets up to repacks more tries.
	nearMiss, repacks = 0.4, 8
	// The node to remove or restore is the best of so many contenders.
	contenders = 3
	// mostLifted is how many nodes one try may take the moved pods off.
	mostLifted = 5
	// blink is how often a host that would be the best is passed over.
	blink = 0.05
	// tightness is how strongly a pod is drawn to the smaller of two gaps.
	tightness = 0.05
	// binLoad prices what is in the bins, so that a bin that is nearly emptied counts as progress.
	binLoad = 0.5
	// apart is the loss, in average pods, that is borne to keep a workload's replicas on different nodes.
	apart = 0.02
	// mostMends is how many misplaced pods one try may put right.
	mostMends = 8
)

// annealer improves the part of a layout that is in one window. Each try removes or restores a few
// nodes, lifts the moved pods off a few others, and places all that are homeless again, the largest first.
type annealer struct {
	*layout
	// sources may go, and targets may take pods.
	sources, targets []*host
	random           *rand.Rand
	// These convert an amount of each resource to average pods.
	perCPU, perMemory float64
	// podPrice is what the sources pay for the room of an average pod.
	podPrice float64
	homeless []*resident
	queue    []queued
	// effort counts the hosts looked at.
	effort int
}

type queued struct {
	*resident
	rank float64
}

func newAnnealer(l *layout, sources, targets []*host) *annealer {
	a := &annealer{layout: l, sources: sources, targets: targets, random: rand.New(rand.NewPCG(1, 2))}
	var pods, cpu, memory, price, roomCPU, roomMemory float64
	for _, h := range sources {
		price, roomCPU, roomMemory = price+h.price, roomCPU+float64(h.ground.Room[l.cpu]), roomMemory+float64(h.ground.Room[l.memory])
		for _, r := range h.residents {
			pods, cpu, memory = pods+1, cpu+float64(r.group.Size[l.cpu]), memory+float64(r.group.Size[l.memory])
		}
	}
	a.perCPU, a.perMemory = max(pods, 1)/max(cpu, 1), max(pods, 1)/max(memory, 1)
	a.podPrice = price / max(a.heft(int64(roomCPU), int64(roomMemory)), 1)
	return a
}

// heft is a size in average pods.
func (a *annealer) heft(cpu, memory int64) float64 {
	return (float64(cpu)*a.perCPU + float64(memory)*a.perMemory) / 2
}

// usable is how many average pods a room takes.
func (a *annealer) usable(cpu, memory int64) float64 {
	return min(float64(cpu)*a.perCPU, float64(memory)*a.perMemory)
}

// anneal leaves the layout as the cheapest that it has met. With warm, it stays near the one that it has.
func (a *annealer) anneal(warm bool) {
	var price float64
	for _, h := range a.sources {
		price += h.price / float64(len(a.sources))
	}
	tries, effort, from := max(triesPerNode*len(a.sources), fewestTries), windowEffort, hot
	if warm {
		tries, effort, from = tries/4, effort/4, math.Sqrt(hot*cold)
	}
	a.journal = a.journal[:0]
	best, current := a.cost, a.energy()
	for try := 0; try < tries && a.effort < effort; try++ {
		progress := max(float64(try)/float64(tries), float64(a.effort)/float64(effort))
		temperature := price * from * math.Pow(cold/from, progress)
		mark := len(a.journal)
		exchange := exchanges[a.random.IntN(len(exchanges))]
		if !a.try(exchange) {
			continue
		}
		energy, bearable := a.energy(), current+temperature*a.random.ExpFloat64()
		// A good exchange of nodes often shows itself only once the pods have been packed anew.
		for n := 0; exchange != [2]int{} && n < repacks && energy > bearable && energy < bearable+price*nearMiss; n, try = n+1, try+1 {
			before := len(a.journal)
			if !a.try([2]int{}) {
				continue
			}
			if repacked := a.energy(); repacked <= energy {
				energy = repacked
			} else {
				a.undo(before)
			}
		}
		if energy > bearable {
			a.undo(mark)
			continue
		}
		if current = energy; a.cost < best-priceNoise {
			best, a.journal = a.cost, a.journal[:0]
		}
	}
	a.undo(0)
}

// mergeNeighbours tries each run of sources together. They are in order of pool and emptiness, so
// this finds the like nodes that are worth replacing only as a set, which chance seldom picks at once.
func (a *annealer) mergeNeighbours() {
	for length := 2; length <= mostTogether; length++ {
		for first := range len(a.sources) - length + 1 {
			a.journal, a.homeless = a.journal[:0], a.homeless[:0]
			before := a.cost
			for _, h := range a.sources[first : first+length] {
				if !h.gone {
					a.homeless = a.remove(h, a.homeless)
				}
			}
			if !a.recreate() || !a.mend(0) || a.cost > before-priceNoise {
				a.undo(0)
			}
		}
	}
}

func (a *annealer) energy() float64 {
	energy := a.cost
	for _, bin := range a.bins {
		energy += binLoad * a.podPrice * a.heft(bin.load[a.cpu], bin.load[a.memory])
	}
	return energy
}

// exchanges are how many nodes a try restores and removes, each as often as it is listed.
var exchanges = [][2]int{{0, 0}, {0, 0}, {0, 0}, {0, 1}, {0, 1}, {0, 2}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 2}, {2, 1}, {1, 0}, {0, 3}}

// try changes the layout, unless a pod would be left without a place.
func (a *annealer) try(exchange [2]int) bool {
	mark := len(a.journal)
	if a.ruin(exchange); a.recreate() && a.mend(mark) {
		return true
	}
	a.undo(mark)
	return false
}

// choose returns the better of a few sources: of those that stay the one whose toll is the least part of its price, and else the opposite.
func (a *annealer) choose(gone bool) (best *host) {
	for range contenders {
		h := a.pick(a.sources, func(h *host) bool { return h.gone == gone })
		if best == nil || h != nil && (h.toll*best.price > best.toll*h.price) == gone {
			best = h
		}
	}
	return best
}

func (a *annealer) ruin(exchange [2]int) {
	a.homeless = a.homeless[:0]
	for range exchange[0] {
		if h := a.choose(true); h != nil {
			a.restore(h)
		}
	}
	for range exchange[1] {
		if h := a.choose(false); h != nil {
			a.homeless = a.remove(h, a.homeless)
		}
	}
	for range a.random.IntN(mostLifted + 1) {
		a.lift(a.pick(a.targets, func(h *host) bool { return len(h.pods) > len(h.residents) }))
	}
	for range a.random.IntN(3) {
		a.lift(a.pick(a.bins, func(*host) bool { return true }))
	}
}

func (a *annealer) pick(hosts []*host, wanted func(*host) bool) *host {
	if len(hosts) == 0 {
		return nil
	}
	for range 12 {
		if h := hosts[a.random.IntN(len(hosts))]; wanted(h) {
			return h
		}
	}
	return nil
}

// lift makes the moved pods on a host homeless.
func (a *annealer) lift(h *host) {
	if h == nil {
		return
	}
	for _, r := range slices.Backward(h.pods) {
		if r.home != h.node {
			a.put(r, nil)
			a.homeless = append(a.homeless, r)
		}
	}
}

// recreate places the homeless, and reports whether all found a place.
func (a *annealer) recreate() bool {
	a.queue = a.queue[:0]
	for _, r := range a.homeless {
		rank := a.heft(r.group.Size[a.cpu], r.group.Size[a.memory]) * (0.7 + 0.6*a.random.Float64())
		if len(r.group.Spreads)+len(r.group.AffinityDomains) > 0 {
			// It has only some of the hosts to choose from.
			rank *= 2
		}
		a.queue = append(a.queue, queued{r, rank})
	}
	slices.SortFunc(a.queue, func(x, y queued) int { return cmp.Compare(y.rank, x.rank) })
	for _, q := range a.queue {
		if !a.insert(q.resident, blink) {
			return false
		}
	}
	return true
}

// mend places again the pods that the changes since the mark have left in too full a domain.
// It reports whether all spreads then hold.
func (a *annealer) mend(mark int) bool {
	mends := 0
	for i := mark; i < len(a.journal); i++ {
		if changed := a.journal[i].resident; changed != nil {
			if r := a.misplaced(changed.group); r != nil {
				a.put(r, nil)
				if mends++; mends > mostMends || !a.insert(r, 0) {
					return false
				}
			}
		}
	}
	overfull, _ := a.overfullZone()
	return overfull == nil
}

// insert puts a pod where it takes the least of the room that others could use, or else buys room.
func (a *annealer) insert(r *resident, blink float64) bool {
	a.effort += len(a.targets) + len(a.bins)
	var best *host
	least := math.Inf(1)
	cpu, memory := r.group.Size[a.cpu], r.group.Size[a.memory]
	for _, h := range a.targets {
		if h.gone || cpu > 0 && h.room[a.cpu] < cpu || memory > 0 && h.room[a.memory] < memory {
			continue
		}
		before, after := a.usable(h.room[a.cpu], h.room[a.memory]), a.usable(h.room[a.cpu]-cpu, h.room[a.memory]-memory)
		loss := (before - after) * (1 + tightness*(before+after))
		if loss >= least || !a.welcomes(r, h) || best != nil && a.random.Float64() < blink {
			continue
		}
		if slices.ContainsFunc(h.pods, func(other *resident) bool { return other.group == r.group }) {
			loss += apart
		}
		if loss < least {
			best, least = h, loss
		}
	}
	if best == nil {
		best = a.binFor(r)
	}
	if best != nil {
		a.put(r, best)
	}
	return best != nil
}

// binFor returns the bin, old or new, that takes the pod for the least, or nil.
func (a *annealer) binFor(r *resident) *host {
	var best *host
	least := math.Inf(1)
	for _, bin := range a.bins {
		if ware := a.grown(r, bin); ware != nil && ware.Price-bin.ware.Price < least {
			best, least = bin, ware.Price-bin.ware.Price
		}
	}
	if least <= 0 || len(r.group.OfferingSets) == 0 {
		return best
	}
	// A larger node often costs less than the two that it stands for, but only once it is full.
	if best != nil && a.random.IntN(2) == 0 {
		least /= 1 + 3*a.random.Float64()
	}
	stall, first := -1, a.random.IntN(len(r.group.OfferingSets))
	for i := range r.group.OfferingSets {
		if at := r.group.OfferingSets[(first+i)%len(r.group.OfferingSets)]; a.sells(at, r) {
			if price := a.wareFor(at, r.group.Size, nil).Price; price < least-priceNoise {
				stall, least = at, price
			}
		}
	}
	if stall >= 0 {
		return a.newBin(stall, a.home(r).crew)
	}
	return best
}
