package planner

import (
	"encoding/binary"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// stance is a demand with some of its preferences held as if they were required.
type stance struct {
	*demand
	held []preference
	// considerate keeps out of the way of other pods' preferences.
	considerate bool
	// wide are its terms over domains larger than a host, and watched the counters of such
	// terms that select it.
	wide    []*term
	watched []*counter
	rules   []pack.Rule
	// near are its affinities on a host, and anchors the counters of such affinities that select it.
	near    []*term
	anchors []*counter
	cells   []*cell
	// reach is how many of the snapshot's nodes have room for it.
	reach int
}

// cell is sites that a demand may use and that its counters cannot tell apart.
type cell struct {
	sites bitset.Set
	// sample is one of them.
	sample int
	// zone is "" if they span several.
	zone  string
	hosts []*host
	// full is how many of the hosts, from the first, take no more of these pods.
	full int
	// onSale is set if some launch holds a pod, and tier is then the best such.
	onSale bool
	tier   tier
	parcel *parcel
}

func (s *solver) newStance(d *demand, held []preference, considerate bool) *stance {
	st, sites := s.takeStance(d, held, considerate)
	s.divide(st, sites)
	return st
}

// takeStance returns a stance without its cells, and the sites that it may use.
func (s *solver) takeStance(d *demand, held []preference, considerate bool) (*stance, bitset.Set) {
	st := &stance{demand: d, held: held, considerate: considerate}
	sites := d.screening.allowed
	if d.barred != nil {
		sites = sites.Where(func(at int) bool { return !d.barred.Has(at) })
	}
	for _, p := range held {
		if p.term == nil {
			sites = sites.And(p.sites)
		}
	}
	var rules pack.Counts
	for _, t := range d.terms {
		c := t.counter
		switch {
		case c.soft && !slices.ContainsFunc(held, func(p preference) bool { return p.term == t }):
		case !c.perHost():
			st.wide = append(st.wide, t)
		case c.kind == affinity:
			st.near = append(st.near, t)
		case c.kind == spread:
			rules = rules.Add([]pack.Rule{{ID: c.id, Limit: t.maxSkew}}, 1)
		default:
			rules = rules.Add([]pack.Rule{{ID: c.id, Limit: t.self}}, 1)
		}
	}
	for _, c := range d.counted {
		switch {
		case !c.perHost():
			st.watched = append(st.watched, c)
		case c.soft && !considerate:
		default:
			rules = rules.Add([]pack.Rule{{ID: c.id, Weight: 1, Limit: pack.NoLimit}}, 1)
			if c.kind == affinity {
				st.anchors = append(st.anchors, c)
			}
		}
	}
	st.rules = rules
	return st, sites
}

// divide sorts the sites into cells.
func (s *solver) divide(st *stance, sites bitset.Set) {
	var layouts []*layout
	for _, t := range st.wide {
		layouts = append(layouts, t.counter.layout)
	}
	for _, c := range st.watched {
		if !slices.Contains(layouts, c.layout) {
			layouts = append(layouts, c.layout)
		}
	}
	cells := map[string]*cell{}
	var id []byte
	for n := range sites.All() {
		at := s.sites[n]
		if at.pool != nil && at.tally.Copies(st.rules) == 0 {
			continue
		}
		id = id[:0]
		for _, l := range layouts {
			id = binary.AppendVarint(id, int64(l.domainOf[n]))
		}
		// A DaemonSet's pod may meet an affinity, so the sites that have one stand apart.
		for _, t := range st.near {
			id = append(id, byte(min(at.tally.Count(t.counter.id), 1)))
		}
		c := cells[string(id)]
		if c == nil {
			c = &cell{sites: bitset.New(len(s.sites)), sample: n, zone: s.zoneOf(at)}
			cells[string(id)], st.cells = c, append(st.cells, c)
		}
		s.addSite(c, at, st.size)
	}
	for _, c := range st.cells {
		slices.SortFunc(c.hosts, func(a, b *host) int { return a.index - b.index })
		st.reach += len(c.hosts)
	}
}

func (s *solver) addSite(c *cell, at *site, size pack.Vector) {
	c.sites.Add(at.id)
	if c.zone != s.zoneOf(at) {
		c.zone = ""
	}
	for _, h := range at.hosts {
		if !h.Closed && h.room.Copies(size) > 0 {
			c.hosts = append(c.hosts, h)
		}
	}
	for i := range at.shelves {
		if shelf := &at.shelves[i]; shelf.holds(size) {
			if t := shelf.tierFor(size, s.dims); !c.onSale || t.compare(c.tier) < 0 {
				c.onSale, c.tier = true, t
			}
		}
	}
}

// zoneOf returns the site's zone, or "" if sites are not told apart by zone.
func (s *solver) zoneOf(at *site) string {
	if !s.zonesMatter {
		return ""
	}
	return at.node.Labels[corev1.LabelTopologyZone]
}

// onSale reports whether some launch on the sites holds a load.
func (s *solver) onSale(sites bitset.Set, load pack.Vector) bool {
	for at := range sites.All() {
		for i := range s.sites[at].shelves {
			if s.sites[at].shelves[i].holds(load) {
				return true
			}
		}
	}
	return false
}
