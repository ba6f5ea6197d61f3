package planner

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

const (
	// Bins are graded in sets of gradedTogether, twice over, until mostTrades pairs have traded.
	gradedTogether, gradeRounds, mostTrades = 12, 2, 800
	// exchangeTries is how many choices of small pods are tried for one large pod.
	exchangeTries = 5
	// Grading gathers no more than one in gatherShare of a group's pods on a node.
	gatherShare = 4
)

// grade trades large pods of crowded bins for small pods of sparse ones, which changes no price and
// narrows no bin's choices. Nodes then differ more in their number of pods, so that when load
// falls, consolidation can empty the sparse ones with fewer evictions.
func (p *purchase) grade() {
	bins := p.keepersFirst()
	g := p.newGrading()
	sets := (len(bins) + gradedTogether - 1) / gradedTogether
	for set, trades := 0, 0; set < sets && trades < mostTrades; set++ {
		for range gradeRounds {
			for i := set; i < len(bins); i += sets {
				for j := i + (len(bins)-1-i)/sets*sets; j > i; j -= sets {
					if trades++; bins[i].tier == bins[j].tier {
						g.trade(bins[i], bins[j])
					}
				}
			}
		}
	}
}

// keepersFirst sorts the bins by their pods for a dollar. Only bins with the load's own balance of
// processors and memory are worth keeping when it falls, so the others count as sparser.
func (p *purchase) keepersFirst() []*bin {
	total := make(pack.Vector, len(p.dims))
	for _, b := range p.bins {
		total.Add(b.load(), 1)
	}
	crowding := make(map[*bin]float64, len(p.bins))
	for _, b := range p.bins {
		least, most := 1.0, 1.0
		if cpu, memory := slices.Index(p.dims, corev1.ResourceCPU), slices.Index(p.dims, corev1.ResourceMemory); cpu >= 0 && memory >= 0 {
			x, y := float64(b.capacity[cpu])*float64(total[memory]), float64(b.capacity[memory])*float64(total[cpu])
			least, most = max(min(x, y), 1), max(x, y, 1)
		}
		balance := least / most
		crowding[b] = float64(b.capacity[0]-b.room[0]) / b.launch.Price * balance * balance * balance
	}
	return slices.SortedStableFunc(slices.Values(p.bins), func(a, b *bin) int { return cmp.Compare(crowding[b], crowding[a]) })
}

type grading struct {
	*purchase
	random *rand.Rand
	// lack is what the sparse bin is short of for the large pod, and room what the crowded one has left.
	lack, room pack.Vector
	chosen     []int
	// Trades end once the crowded bins have gained wanted pods, and never give them more than allowed.
	wanted, allowed int
	replicasOnly    bool
}

func (p *purchase) newGrading() *grading {
	return &grading{purchase: p, random: rand.New(rand.NewPCG(1, 2)), lack: make(pack.Vector, len(p.dims)), room: make(pack.Vector, len(p.dims)),
		wanted: math.MaxInt, allowed: math.MaxInt}
}

// ware is copies of a parcel that may go to another bin.
type ware struct {
	lot
	// bulk is the greatest part of the sparse bin that a copy takes of any resource but pods.
	bulk float64
}

func (g *grading) wares(from, to, sparse *bin) (wares []ware) {
	sites := to.sites()
	for _, l := range from.lots {
		if l.parcel.bundled || g.replicasOnly && !l.parcel.lead.replica || !l.parcel.sites.Covers(sites) {
			continue
		}
		there := 0
		if i := slices.IndexFunc(to.lots, func(other lot) bool { return other.parcel == l.parcel }); i >= 0 {
			there = to.lots[i].count
		}
		w := ware{lot: lot{l.parcel, min(l.count, max(l.count, len(l.parcel.lead.names)/gatherShare)-there, to.tally.Copies(l.parcel.rules))}}
		for r := 1; r < len(g.dims); r++ {
			w.bulk = max(w.bulk, float64(l.parcel.size[r])/float64(max(sparse.capacity[r], 1)))
		}
		if w.count > 0 {
			wares = append(wares, w)
		}
	}
	slices.SortStableFunc(wares, func(a, b ware) int { return cmp.Compare(a.bulk, b.bulk) })
	return wares
}

func (g *grading) trade(crowded, sparse *bin) {
	small := g.wares(sparse, crowded, sparse)
	if len(small) == 0 {
		return
	}
	for _, large := range slices.Backward(g.wares(crowded, sparse, sparse)) {
		smaller, _ := slices.BinarySearchFunc(small, large.bulk, func(w ware, bulk float64) int { return cmp.Compare(w.bulk, bulk) })
		for tries := 0; g.wanted > 0 && large.count > 0 && smaller > 0 && tries < exchangeTries; tries++ {
			if g.choose(large.parcel, small[:smaller], crowded, sparse) && len(g.chosen)-1 <= g.allowed && g.exchange(large.parcel, small, crowded, sparse) {
				large.count, tries = large.count-1, -1
				g.wanted, g.allowed = g.wanted-len(g.chosen)+1, g.allowed-len(g.chosen)+1
			}
		}
	}
}

// choose picks several small pods that make room for the large one, and fit in the room that it leaves.
func (g *grading) choose(large *parcel, small []ware, crowded, sparse *bin) bool {
	for r, amount := range large.size {
		g.lack[r], g.room[r] = amount-sparse.room[r], crowded.room[r]+amount
	}
	g.chosen = g.chosen[:0]
	for slices.Max(g.lack) > 0 {
		best, most := -1, 0.0
		for i, w := range small {
			if w.count == 0 || !g.room.Holds(w.parcel.size) {
				continue
			}
			// The best frees the most of what is scarcest, for the room that it takes.
			var freed, taken float64
			for r := 1; r < len(g.dims); r++ {
				part := float64(w.parcel.size[r]) / float64(max(g.room[r], 1))
				freed, taken = freed+part*float64(max(g.lack[r], 0))/float64(max(g.room[r], 1)), max(taken, part)
			}
			if score := freed / (taken + 1e-9) * (1 - 0.3*taken) * (0.5 + g.random.Float64()); score > most {
				best, most = i, score
			}
		}
		if best < 0 {
			break
		}
		small[best].count--
		g.lack.Add(small[best].parcel.size, -1)
		g.room.Add(small[best].parcel.size, -1)
		g.chosen = append(g.chosen, best)
	}
	for _, i := range g.chosen {
		small[i].count++
	}
	return len(g.chosen) > 1 && slices.Max(g.lack) <= 0
}

// exchange makes the chosen trade if the bins' rules and budgets allow all of it.
func (g *grading) exchange(large *parcel, small []ware, crowded, sparse *bin) bool {
	g.put(crowded, large, -1)
	moved := 0
	for ; moved < len(g.chosen); moved++ {
		parcel := small[g.chosen[moved]].parcel
		if g.put(sparse, parcel, -1); g.spare(crowded, parcel) == 0 {
			g.put(sparse, parcel, 1)
			break
		}
		g.put(crowded, parcel, 1)
	}
	if moved == len(g.chosen) && g.spare(sparse, large) > 0 {
		g.put(sparse, large, 1)
		for _, i := range g.chosen {
			small[i].count--
		}
		return true
	}
	for _, i := range g.chosen[:moved] {
		g.move(small[i].parcel, crowded, sparse, 1)
	}
	g.put(crowded, large, 1)
	return false
}
