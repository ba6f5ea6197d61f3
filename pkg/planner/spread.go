package planner

import (
	"cmp"
	"slices"
)

const (
	// SpreadPremium is how much more than the cheapest a plan may cost to keep workloads off a single
	// node and out of a single zone. BalancePremium is the same for keeping a zone to half of a pool's replicas.
	SpreadPremium, BalancePremium = 0.25, 0.10
	// evenPremium is the same for an even spread, where a less even one would meet both rules.
	evenPremium = 0.002
	// Beyond hastyFrom pods, methods are compared by hasty packings, and only the best is packed thoroughly.
	// The even spread is taken without a further look if it is within hastyPremium of the hasty packing without any.
	hastyFrom, hastyPremium = 600, 0.01
	// From retryFrom pods, a spread that costs over retryPremium is searched for again, with retrySteps more.
	retryFrom, retryPremium, retrySteps = 50, 0.005, 1_500_000
	// priceNoise is less than any difference in price, and more than a sum's rounding.
	priceNoise = 1e-9
)

// method is a way to spread replicas by default. Solve packs with several, and compares the results.
type method int

const (
	// threeZones and twoZones deal all replicas evenly over so many zones.
	threeZones method = iota
	twoZones
	// quarters binds two replicas of each set to different zones, and then the smallest pods until three
	// zones have a quarter of the pool's each. Wherever the packer puts the rest, no zone has over half.
	quarters
	// twoReplicas keeps two replicas of each set apart, and leaves the others to the packer.
	twoReplicas
	// formerOnly does that only for the sets that were spread before they began to move.
	formerOnly
	// hostsOnly spreads over the nodes that exist, and buys as unspread does.
	hostsOnly
	unspread
)

// outcome is how a purchase turns out for one component: some pools, and the pods that can use no others.
type outcome struct {
	cost float64
	// narrowed and gathered sum, over the sets, by how much the extent falls short of the former and of the widest.
	narrowed, gathered int
	// excess is how many replicas the zones hold beyond their ceilings.
	excess int
	// placed counts the pods that have a node, and held the preferences that were not given up.
	placed, held int
	// short is set if limits left pods out.
	short bool
	// overflow is the purchase's, and ambition the lowest that any node was packed with.
	overflow int
	ambition ambition
}

// candidate is a purchase made by one method, and its outcome for each component.
type candidate struct {
	*purchase
	method   method
	outcomes []outcome
}

// spreadAttempt returns the purchase that spreads the replicas best within the premiums. Each component
// gets its own method, so that one pool's savings do not pay for the spread of another.
func (s *solver) spreadAttempt() *purchase {
	if s.podCount > hastyFrom {
		if plain := s.candidateBy(unspread, true); len(plain.unpacked) == 0 {
			if best := s.improveOn(plain); best != nil {
				return best
			}
			return s.attempt().arrange()
		}
	}
	plain := judge(s.attempt().arrange(), unspread)
	return cmp.Or(s.improveOn(plain), plain.purchase)
}

// improveOn returns the best purchase, thoroughly packed, or nil if that is one without the default spread.
func (s *solver) improveOn(plain candidate) *purchase {
	even := s.candidateBy(threeZones, false)
	if even.nearlyFree(plain) {
		return even.purchase
	}
	candidates := []candidate{even}
	for _, m := range s.furtherMethods(plain.purchase) {
		candidates = append(candidates, s.candidateBy(m, plain.hasty))
	}
	candidates = append(slices.DeleteFunc(candidates, func(c candidate) bool { return !c.sound() }), plain)

	methods, wanted, cost := bestOf(candidates)
	if !plain.hasty && s.podCount >= retryFrom && cost > plain.cost()*(1+retryPremium) {
		// These methods leave the packer the most freedom, and it needs more steps to use that.
		for _, m := range []method{quarters, twoReplicas} {
			a := s.assign(false, s.everyComponent(m))
			a.extraSteps = retrySteps
			if c := judge(a.purchase(false).arrange(), m); c.sound() {
				candidates = slices.Insert(candidates, len(candidates)-1, c)
			}
		}
		methods, wanted, _ = bestOf(candidates)
	}
	for _, c := range candidates {
		if !c.hasty && slices.Equal(c.outcomes, wanted) {
			return c.purchase
		}
	}
	// Components share the nodes that exist and the pods' own constraints, so the mix has to be checked too.
	mixed := judge(s.assign(false, methods).purchase(false).arrange(), unspread)
	if mixed.sound() && slices.EqualFunc(mixed.outcomes, plain.outcomes, func(a, b outcome) bool {
		return a.honours(b) && (a.narrowed < b.narrowed || a.cost <= b.cost*(1+SpreadPremium)+priceNoise)
	}) {
		return mixed.purchase
	}
	return nil
}

func (s *solver) everyComponent(m method) []method { return slices.Repeat([]method{m}, len(s.pools)+1) }

func judge(p *purchase, m method) candidate { return candidate{p, m, p.outcomes()} }

func (s *solver) candidateBy(m method, hasty bool) candidate {
	p := s.assign(false, s.everyComponent(m)).purchase(hasty)
	if hasty {
		p.chooseZones()
	} else {
		p.arrange()
	}
	return judge(p, m)
}

// nearlyFree reports whether the candidate is so cheap, and in all else so good, that no other need be tried.
func (c candidate) nearlyFree(plain candidate) bool {
	premium := evenPremium
	if plain.hasty {
		premium = hastyPremium
	}
	return len(c.unpacked) == 0 && c.cost() <= plain.cost()*(1+premium)+priceNoise &&
		slices.EqualFunc(c.outcomes, plain.outcomes, func(a, b outcome) bool {
			return a.honours(b) && a.cost <= b.cost*(1+BalancePremium)+priceNoise &&
				a.narrowed <= b.narrowed && a.gathered <= b.gathered && a.excess <= b.excess
		})
}

// furtherMethods lists those, beside threeZones, that could give a plan of their own.
func (s *solver) furtherMethods(plain *purchase) []method {
	methods := []method{twoZones, quarters}
	if !slices.ContainsFunc(s.demands, func(d *demand) bool { return d.set != nil }) {
		return methods
	}
	methods = append(methods, twoReplicas)
	if slices.ContainsFunc(s.replicas.sets, func(set *replicaSet) bool { return set.former > OneNode }) {
		methods = append(methods, formerOnly)
	}
	if slices.ContainsFunc(plain.steps, func(st step) bool { return st.host != nil && st.demand.set != nil }) {
		methods = append(methods, hostsOnly)
	}
	return methods
}

// bestOf returns each component's best method and its outcome, and what those cost together.
func bestOf(candidates []candidate) (methods []method, outcomes []outcome, cost float64) {
	for n := range candidates[0].outcomes {
		best := bestFor(n, candidates)
		methods, outcomes, cost = append(methods, best.method), append(outcomes, best.outcomes[n]), cost+best.outcomes[n].cost
	}
	return methods, outcomes, cost
}

// bestFor picks a component's candidate. They are in order of evenness, and the last is not spread.
func bestFor(component int, candidates []candidate) candidate {
	of := func(c candidate) outcome { return c.outcomes[component] }
	plain := of(candidates[len(candidates)-1])
	// Which pods a limit leaves out is not for the spread to decide.
	left := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return c.method != unspread && of(c).short || !of(c).honours(plain) })
	cheapest := func() float64 {
		return of(slices.MinFunc(left, func(a, b candidate) int { return cmp.Compare(of(a).cost, of(b).cost) })).cost
	}
	keepWithin := func(price float64) {
		left = slices.DeleteFunc(left, func(c candidate) bool { return of(c).cost > price+priceNoise })
	}
	keepLeast := func(fault func(outcome) int) {
		least := fault(of(slices.MinFunc(left, func(a, b candidate) int { return fault(of(a)) - fault(of(b)) })))
		left = slices.DeleteFunc(left, func(c candidate) bool { return fault(of(c)) > least })
	}
	keepLeast(func(o outcome) int { return o.narrowed })
	base := cheapest()
	keepWithin(base * (1 + SpreadPremium))
	keepLeast(func(o outcome) int { return o.gathered })
	keepWithin(max(base*(1+BalancePremium), cheapest()))
	keepLeast(func(o outcome) int { return o.excess })
	keepWithin(cheapest() * (1 + evenPremium))
	return left[0]
}

// honours reports whether the outcome gives up nothing that comes before the default spread: no pod,
// no preference, none of Fleet's choices, and no pod's place in a better tier.
func (o outcome) honours(plain outcome) bool {
	return o.placed >= plain.placed && o.held >= plain.held && o.overflow <= plain.overflow && (o.ambition <= plain.ambition || plain.cost == 0)
}

// findComponents joins the pools that some pod could choose between. Pods that can use no pool form the last component.
func (s *solver) findComponents() {
	for _, p := range s.pools {
		p.component = p.index
	}
	firstPools := map[*screening]*pool{}
	for _, d := range s.demands {
		if _, known := firstPools[d.screening]; known {
			continue
		}
		var first *pool
		for at := range d.screening.allowed.All() {
			p := s.sites[at].pool
			if first = cmp.Or(first, p); p == nil || p.component == first.component {
				continue
			}
			joined := p.component
			for _, other := range s.pools {
				if other.component == joined {
					other.component = first.component
				}
			}
		}
		firstPools[d.screening] = first
	}
	for _, d := range s.demands {
		if d.component = len(s.pools); firstPools[d.screening] != nil {
			d.component = firstPools[d.screening].component
		}
	}
}

// outcomes judges the purchase, component by component.
func (p *purchase) outcomes() []outcome {
	outcomes := make([]outcome, len(p.pools)+1)
	counts := p.plannedCounts()
	for _, b := range p.bins {
		o := &outcomes[b.launch.site.pool.component]
		o.cost, o.ambition = o.cost+b.launch.Price, max(o.ambition, b.ambition)
	}
	for d, pods := range p.overflow {
		outcomes[d.component].overflow += pods
	}
	for _, d := range p.demands {
		if st := p.stances[d.index]; st != nil {
			outcomes[d.component].placed += p.placed[d.index]
			outcomes[d.component].held += len(st.held)
		}
	}
	for parcel, copies := range p.unpacked {
		o := &outcomes[parcel.lead.component]
		o.placed, o.short = o.placed-copies*int(parcel.size[0]), true
	}
	for _, set := range p.replicas.sets {
		if count, o := counts.sets[set.index], &outcomes[set.lead.component]; set.lead.set != nil {
			o.narrowed, o.gathered = o.narrowed+int(max(set.former-count.extent, 0)), o.gathered+int(SeveralZones-count.extent)
		}
	}
	for _, pl := range p.pools {
		if pl.balances() {
			loads := counts.ofPool(pl)
			outcomes[pl.component].excess += max(slices.Max(loads)-ZoneCeiling(sum(loads)), 0)
		}
	}
	return outcomes
}

// plannedCounts counts all replicas, with each bin in its planned zone.
func (p *purchase) plannedCounts() *replicaCounts {
	counts := p.onHosts.clone()
	for n, b := range p.bins {
		p.countBin(counts, n, b.launch.site.zone)
	}
	return counts
}

// countBin counts the replicas of the nth bin as though it were in the zone.
func (p *purchase) countBin(counts *replicaCounts, n, zone int) {
	b := p.bins[n]
	for d, pods := range b.replicas {
		counts.add(d.set, b.launch.site.pool, len(p.hosts)+n, zone, pods)
	}
}

// replicas yields the bin's replicas by demand. A demand may come more than once.
func (b *bin) replicas(yield func(*demand, int) bool) {
	for _, l := range b.lots {
		if l.parcel.lead.replica && !yield(l.parcel.lead, l.count) {
			return
		}
		for _, d := range l.parcel.followers {
			if d.replica && !yield(d, l.count) {
				return
			}
		}
	}
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}
