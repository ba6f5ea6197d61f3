package consolidate

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// goal is a layout as it is kept from one pass to the next.
type goal struct {
	gone   sets.Set[string]
	places map[podName]place
	// waivers are by pool.
	waivers map[string]grantedWaiver
}

// grantedWaiver lasts while its pool has steps to make, and no more replicas than it was granted for.
type grantedWaiver struct {
	waiver
	replicas int
}

type podName struct{ namespace, name string }

// place is a node or, without one, the bin of this number at this stall.
type place struct {
	node       string
	bin, stall int
}

// step is nodes that can only go together, because their pods share bins.
type step struct {
	sources, bins []*host
}

func (s step) nodes() []*node {
	nodes := make([]*node, len(s.sources))
	for i, h := range s.sources {
		nodes[i] = h.node
	}
	return nodes
}

func (s step) residents() []*resident { return residentsOf(s.nodes()) }

func residentsOf(nodes []*node) []*resident {
	var residents []*resident
	for _, n := range nodes {
		residents = append(residents, n.residents...)
	}
	return residents
}

func (s step) replacementPrice() (price float64) {
	for _, bin := range s.bins {
		price += bin.ware.Price
	}
	return price
}

func (s step) saving() float64 {
	price, _ := sums(s.nodes())
	return price - s.replacementPrice()
}

// merit is the dollars saved for each pod moved. A node's turn under the budget counts as some pods too.
func (s step) merit() float64 {
	weight := turnWeight * float64(len(s.sources))
	if len(s.bins) > 0 {
		weight *= bootTurns
	}
	for _, r := range s.residents() {
		weight += r.weight
	}
	return s.saving() / weight
}

// A turn under the budget weighs as much as turnWeight pods, and a replacement boots for bootTurns turns.
const turnWeight, bootTurns = 10.0, 4

// steps cuts the layout into steps, the best first. Empty nodes are in none: they go by themselves.
func (l *layout) steps() []step {
	type ranked struct {
		step
		merit float64
	}
	var all []ranked
	seen := map[*host]bool{}
	for _, n := range l.candidates {
		if h := l.hosts[n.index]; h.gone && !seen[h] && len(h.residents) > 0 {
			s := l.stepOf(h, seen)
			all = append(all, ranked{s, s.merit()})
		}
	}
	slices.SortStableFunc(all, func(a, b ranked) int { return cmp.Compare(b.merit, a.merit) })
	steps := make([]step, len(all))
	for i := range all {
		steps[i] = all[i].step
	}
	return steps
}

func (l *layout) stepOf(first *host, seen map[*host]bool) step {
	s := step{sources: []*host{first}}
	seen[first] = true
	for i := 0; i < len(s.sources); i++ {
		for _, r := range s.sources[i].residents {
			bin := l.at[r.index]
			if !bin.isBin() || seen[bin] {
				continue
			}
			seen[bin], s.bins = true, append(s.bins, bin)
			for _, other := range bin.pods {
				if home := l.home(other); !seen[home] {
					seen[home], s.sources = true, append(s.sources, home)
				}
			}
		}
	}
	return s
}

// prune restores nodes until every step is worth its toll and every spread holds. It returns them.
func (l *layout) prune() (restored []*host) {
	for done := -1; done < len(restored); {
		done = len(restored)
		for _, s := range l.steps() {
			if shortfall(s.nodes(), s.replacementPrice()) != nil {
				restored = append(restored, s.sources...)
				l.drop(s)
			}
		}
		for _, g := range l.groups {
			for r := l.misplaced(g); r != nil; r = l.misplaced(g) {
				restored = append(restored, l.home(r))
				l.restore(l.home(r))
			}
		}
		for r := l.overfilling(); r != nil; r = l.overfilling() {
			restored = append(restored, l.home(r))
			l.restore(l.home(r))
		}
	}
	return restored
}

func (l *layout) drop(s step) {
	for _, h := range s.sources {
		l.restore(h)
	}
}

// goal writes down the steps that have yet to start.
func (l *layout) goal(steps []step) goal {
	g := goal{gone: sets.New[string](), places: map[podName]place{}, waivers: map[string]grantedWaiver{}}
	numbers := map[*host]int{}
	for _, s := range steps {
		for _, bin := range s.bins {
			numbers[bin] = len(numbers)
		}
		for _, h := range s.sources {
			g.gone.Insert(h.name)
			g.waivers[h.pool.NodePool.Name] = grantedWaiver{h.pool.waiver, h.pool.replicas}
		}
		for _, r := range s.residents() {
			if h := l.at[r.index]; h.isBin() {
				g.places[podName{r.Namespace, r.Name}] = place{bin: numbers[h], stall: h.stall}
			} else {
				g.places[podName{r.Namespace, r.Name}] = place{node: h.name}
			}
		}
	}
	return g
}

// load lays out as much of an earlier goal as still holds, and returns the nodes for which it does not.
func (l *layout) load(g goal) (upset []*host) {
	for name, granted := range g.waivers {
		if p := l.pools[name]; p != nil && p.replicas <= granted.replicas {
			p.waiver = granted.waiver
		}
	}
	var homeless []*resident
	for _, n := range l.candidates {
		if g.gone.Has(n.name) && !n.pinned {
			homeless = l.remove(l.hosts[n.index], homeless)
		}
	}
	// A spread may let a pod into its domain only after its classmates are in theirs.
	bins := map[int]*host{}
	for before := -1; before != len(homeless); {
		before = len(homeless)
		homeless = slices.DeleteFunc(homeless, func(r *resident) bool {
			at, known := g.places[podName{r.Namespace, r.Name}]
			return known && l.resume(r, at, bins)
		})
	}
	if len(homeless) > 0 {
		a := newAnnealer(l, l.hostsOf(l.candidates), slices.DeleteFunc(slices.Clone(l.hosts), func(h *host) bool { return !h.welcoming }))
		for _, r := range homeless {
			if home := l.home(r); home.gone {
				if upset = append(upset, home); !a.insert(r, 0) {
					l.restore(home)
				}
			}
		}
	}
	return append(upset, l.prune()...)
}

func (l *layout) resume(r *resident, at place, bins map[int]*host) bool {
	if at.node != "" {
		n := l.byName[at.node]
		if n == nil || !l.welcomes(r, l.hosts[n.index]) {
			return false
		}
		l.put(r, l.hosts[n.index])
		return true
	}
	if !slices.Contains(r.group.OfferingSets, at.stall) {
		return false
	}
	bin := bins[at.bin]
	if bin == nil {
		bin = l.newBin(at.stall, l.home(r).crew)
	}
	if own := l.home(r).crew; own != nil && own != bin.crew {
		l.merge(own, bin.crew)
	}
	if l.grown(r, bin) == nil {
		return false
	}
	bins[at.bin] = bin
	l.put(r, bin)
	return true
}

// merge joins two crews that turn out to be one. The journal cannot take it back.
func (l *layout) merge(from, into *crew) {
	if from.members+into.members > mostTogether {
		return
	}
	for _, bin := range l.bins {
		if bin.crew == from {
			bin.crew = into
			for _, r := range bin.pods {
				l.home(r).crew = into
			}
		}
	}
	into.members, from.members = into.members+from.members, 0
}

func (l *layout) hostsOf(nodes []*node) []*host {
	hosts := make([]*host, len(nodes))
	for i, n := range nodes {
		hosts[i] = l.hosts[n.index]
	}
	return hosts
}
