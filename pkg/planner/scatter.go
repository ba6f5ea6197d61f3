package planner

import "slices"

// scatter breaks up each workload that sits wholly in one bin, wherever that costs nothing: by
// moving one of its pods, or by swapping it with another workload's.
func (p *purchase) scatter() {
	if len(p.bins) < 2 {
		return
	}
	sc := scattering{purchase: p, workloadOf: make([]*workloadHomes, len(p.demands))}
	known := map[string]*workloadHomes{}
	for _, d := range p.demands {
		name := d.group.Workload()
		if known[name] == nil {
			known[name] = &workloadHomes{homes: map[*bin]int{}}
		}
		sc.workloadOf[d.index] = known[name]
	}
	for _, b := range p.bins {
		for _, l := range b.lots {
			sc.settle(l.parcel, b, l.count)
		}
	}
	// Each change leaves one huddled workload fewer, but may open the way for one passed over.
	for changed := true; changed; {
		changed = false
		for _, b := range p.bins {
			for _, l := range slices.Clone(b.lots) {
				if w := sc.workloadOf[l.parcel.lead.index]; w.pods > 1 && w.homes[b] == w.pods && sc.rehome(l.parcel, b) {
					changed = true
				}
			}
		}
	}
}

type workloadHomes struct {
	pods  int
	homes map[*bin]int
}

type scattering struct {
	*purchase
	workloadOf []*workloadHomes
}

func (sc scattering) settle(parcel *parcel, b *bin, copies int) {
	w := sc.workloadOf[parcel.lead.index]
	w.pods += copies
	w.homes[b] += copies
}

func (sc scattering) lift(parcel *parcel, from *bin) {
	sc.put(from, parcel, -1)
	sc.settle(parcel, from, -1)
}

func (sc scattering) drop(parcel *parcel, to *bin) {
	sc.put(to, parcel, 1)
	sc.settle(parcel, to, 1)
}

// rehome gets one copy of the parcel out of its bin, and reports whether it did.
func (sc scattering) rehome(parcel *parcel, from *bin) bool {
	start := slices.Index(sc.bins, from)
	sc.lift(parcel, from)
	for n := 1; n < len(sc.bins); n++ {
		to := sc.bins[(start+n)%len(sc.bins)]
		if to.tier != from.tier || !to.welcomes(parcel) {
			continue
		}
		if sc.spare(to, parcel) > 0 {
			sc.drop(parcel, to)
			return true
		}
		if sc.swap(parcel, from, to) {
			return true
		}
	}
	sc.drop(parcel, from)
	return false
}

// swap puts the lifted parcel in a bin, in place of one that goes back the other way.
func (sc scattering) swap(lifted *parcel, from, to *bin) bool {
	var others []*parcel
	for _, l := range to.lots {
		if from.room.Holds(l.parcel.size) && makesRoom(l.parcel, lifted, to) {
			others = append(others, l.parcel)
		}
	}
	for _, other := range others {
		if w := sc.workloadOf[other.lead.index]; w.pods > 1 && w.homes[from] == w.pods-1 || sc.spare(from, other) == 0 {
			continue
		}
		sc.lift(other, to)
		if sc.spare(to, lifted) > 0 && sc.spare(from, other) > 0 {
			sc.drop(lifted, to)
			sc.drop(other, from)
			return true
		}
		sc.drop(other, to)
	}
	return false
}

func makesRoom(leaving, arriving *parcel, b *bin) bool {
	for r, amount := range arriving.size {
		if amount > b.room[r]+leaving.size[r] {
			return false
		}
	}
	return true
}
