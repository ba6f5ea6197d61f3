package consolidate

import (
	"cmp"
	"maps"
	"slices"
)

// rehearse plays a step as a scheduler would that we cannot steer: it puts each pod on the node
// that it scores highest, and the pods come in any order. The step's nodes must be out of the present
// layout. It returns the likeliest outcome, or a *Stay if a pod is left over in some order.
func (d *dispatcher) rehearse(s step) ([]seat, error) {
	l := d.present
	heft := func(r *resident) float64 {
		return float64(r.group.Size[l.cpu])/float64(max(r.home.ground.Room[l.cpu], 1)) + float64(r.group.Size[l.memory])/float64(max(r.home.ground.Room[l.memory], 1))
	}
	smallestFirst := slices.SortedStableFunc(slices.Values(s.residents()), func(a, b *resident) int { return cmp.Compare(heft(a), heft(b)) })
	backward := s.residents()
	slices.Reverse(backward)

	staying := d.stayingReplicas(s)
	var seats []seat
	for _, order := range [][]*resident{smallestFirst, backward, s.residents()} {
		hosts := slices.DeleteFunc(slices.Clone(l.hosts), func(h *host) bool { return d.world.nodes[h.index].Closed })
		for _, bin := range s.bins {
			hosts = append(hosts, l.standIn(bin))
		}
		mark, replicas := len(l.journal), maps.Clone(staying)
		seats = seats[:0]
		for _, r := range order {
			to := d.likeliestFor(r, hosts, replicas)
			if to == nil {
				l.undo(mark)
				return nil, noMargin(r)
			}
			l.put(r, to)
			replicas.add(controllerOf(r.Pod), to, d.zoneOf(to))
			seats = append(seats, seat{resident: r, node: to.name})
		}
		l.undo(mark)
	}
	return seats, nil
}

func noMargin(r *resident) *Blocked {
	return because(NoMargin, "another scheduler places its pods, and in some orders would leave no room for pod %s", r).about(r)
}
