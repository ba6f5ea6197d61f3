package consolidate

import (
	"cmp"
	"math"
	"slices"
)

// rehearse plays a step as a scheduler would that we cannot steer: it puts each pod on the emptiest
// node that has room, and the pods come in any order. The step's nodes must be out of the present
// layout. It returns the likeliest outcome, or a *Stay if a pod is left over in some order.
func (d *dispatcher) rehearse(s step) ([]seat, error) {
	l := d.present
	heft := func(r *resident) float64 {
		return float64(r.group.Size[l.cpu])/float64(max(r.home.ground.Room[l.cpu], 1)) + float64(r.group.Size[l.memory])/float64(max(r.home.ground.Room[l.memory], 1))
	}
	smallestFirst := slices.SortedStableFunc(slices.Values(s.residents()), func(a, b *resident) int { return cmp.Compare(heft(a), heft(b)) })
	backward := s.residents()
	slices.Reverse(backward)

	var seats []seat
	for _, order := range [][]*resident{smallestFirst, backward, s.residents()} {
		hosts := slices.DeleteFunc(slices.Clone(l.hosts), func(h *host) bool { return d.world.nodes[h.index].Closed })
		for _, bin := range s.bins {
			hosts = append(hosts, l.standIn(bin))
		}
		mark := len(l.journal)
		seats = seats[:0]
		for _, r := range order {
			to := d.emptiestFor(r, hosts)
			if to == nil {
				l.undo(mark)
				return nil, noMargin(r)
			}
			l.put(r, to)
			seats = append(seats, seat{resident: r, node: to.name})
		}
		l.undo(mark)
	}
	return seats, nil
}

func noMargin(r *resident) *Stay {
	return because(NoMargin, "another scheduler places its pods, and in some orders would leave no room for pod %s", r).about(r)
}

func (d *dispatcher) emptiestFor(r *resident, hosts []*host) *host {
	var best *host
	most := math.Inf(-1)
	for _, h := range hosts {
		if !d.present.fits(r, h) {
			continue
		}
		var free float64
		for _, dimension := range []int{d.cpu, d.memory} {
			free += float64(h.room[dimension]-r.group.Size[dimension]) / float64(max(h.size[dimension], 1))
		}
		if h.name != "" && (d.hosts[h.index].gone || h.goesAsEmpty) {
			// It will have TaintConsolidating.
			free -= 2
		}
		if free > most {
			best, most = h, free
		}
	}
	return best
}
