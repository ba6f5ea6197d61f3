package planner

import "slices"

// bundleRing is the bundles that hold a pod which some affinity on a host looks for. Followers take
// them in turn, so that no bundle outgrows the others.
type bundleRing struct {
	bundles []*parcel
	next    int
}

// startBundle makes a parcel of one pod into a bundle that others may join.
func (a *assignment) startBundle(p *parcel, st *stance) {
	p.size, p.rules, p.copies, p.bundled = slices.Clone(p.size), slices.Clone(p.rules), 1, true
	a.advertise(p, st)
}

func (a *assignment) advertise(p *parcel, st *stance) {
	for _, c := range st.anchors {
		if a.bundles[c] == nil {
			a.bundles[c] = &bundleRing{}
		}
		if p.rules.Count(c.id) == 1 {
			a.bundles[c].bundles = append(a.bundles[c].bundles, p)
		}
	}
}

// bundleIn returns the next bundle that the pod can join within the cell, or nil.
func (a *assignment) bundleIn(st *stance, c *cell) *parcel {
	for _, t := range st.near {
		ring := a.bundles[t.counter]
		if ring == nil {
			continue
		}
		for range ring.bundles {
			p := ring.bundles[ring.next%len(ring.bundles)]
			ring.next++
			if !a.accompanied(st, p.rules) || p.rules.Copies(st.rules) == 0 {
				continue
			}
			load := slices.Clone(p.size)
			load.Add(st.size, 1)
			if a.onSale(p.sites.And(c.sites), load) {
				return p
			}
		}
	}
	return nil
}

func (a *assignment) join(p *parcel, st *stance, c *cell) {
	p.size.Add(st.size, 1)
	p.followers = append(p.followers, st.demand)
	p.rules = p.rules.Add(st.rules, 1)
	p.sites = p.sites.And(c.sites)
	p.rank = max(p.rank, st.rank())
	a.advertise(p, st)
}
