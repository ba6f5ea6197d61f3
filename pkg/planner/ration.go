package planner

import "slices"

// rationingRounds is how often the share of the pods that limits leave room for is halved.
const rationingRounds = 6

// ration handles a purchase that ran into limits. Preferences give way first. Then, since a spread
// whose pods were bought in one zone and not in another would not bind, it finds how many pods of
// the ordered demands can be had whole.
func (s *solver) ration(p *purchase) *purchase {
	for round := 0; p.lowerSights(round >= secondChances); round++ {
		p = s.assign(false, nil).purchase(false)
	}
	sure := p.sureCounts(func(parcel *parcel) bool { return parcel.ordered })
	if len(sure) == 0 {
		return p
	}
	hoped := slices.Clone(p.placed)
	allow := func(share float64) {
		for d, count := range sure {
			d.allowance = count + int(share*float64(hoped[d.index]-count))
		}
	}
	low, high := 0.0, 1.0
	for range rationingRounds {
		middle := (low + high) / 2
		if allow(middle); s.assign(false, nil).purchase(true).sound() {
			low = middle
		} else {
			high = middle
		}
	}
	allow(low)
	if p = s.assign(false, nil).purchase(false); p.sound() {
		return p
	}
	for p = s.assign(false, nil).purchase(true); !p.sound(); p = s.assign(false, nil).purchase(true) {
		for d, count := range p.sureCounts(func(parcel *parcel) bool { return parcel.ordered }) {
			d.allowance = count
		}
	}
	return p
}

// lowerSights has the pods that were left out give up their preferences, or with entirely all the
// pods of their demands. It reports whether any had some.
func (p *purchase) lowerSights(entirely bool) (lowered bool) {
	for d, count := range p.sureCounts(func(*parcel) bool { return true }) {
		if count < d.floor && (!entirely || count == 0) {
			d.floor, lowered = count, true
		}
		if entirely || count >= d.choosy {
			count = 0
		}
		if count < d.choosy && (len(d.preferences) > 0 || slices.ContainsFunc(d.counted, func(c *counter) bool { return c.soft })) {
			d.choosy, lowered = count, true
		}
	}
	return lowered
}

func (p *purchase) sound() bool {
	for parcel := range p.unpacked {
		if parcel.ordered {
			return false
		}
	}
	return true
}

// sureCounts returns, for each demand with a pod in a parcel that matters and was left out, how
// many of its pods came before that one.
func (p *purchase) sureCounts(matters func(*parcel) bool) map[*demand]int {
	sure, before, used := map[*demand]int{}, make([]int, len(p.demands)), map[*parcel]int{}
	for _, s := range p.steps {
		if _, cut := sure[s.demand]; cut {
			continue
		}
		if missing := p.unpacked[s.parcel]; missing > 0 && matters(s.parcel) {
			if packed := max(s.parcel.copies-missing-used[s.parcel], 0); packed < s.count {
				sure[s.demand] = before[s.demand.index] + packed
			}
			used[s.parcel] += s.count
		}
		before[s.demand.index] += s.count
	}
	return sure
}
