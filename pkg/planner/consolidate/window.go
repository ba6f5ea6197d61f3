package consolidate

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
)

const (
	// A window has up to windowSources candidates, and up to windowTargets other nodes to take their pods.
	windowSources = 96
	windowTargets = 64
)

// sweep is one search of every candidate, which may take many passes.
type sweep struct {
	searched sets.Set[string]
	// lastPool had the last window.
	lastPool string
	// grounds are those of the pass that began the sweep.
	grounds grounds
}

// grounds is a hash that changes when a search could come out differently.
type grounds uint64

func (l *layout) grounds() grounds {
	hash := fnv.New64a()
	var bytes []byte
	flush := func() uint64 {
		_, _ = hash.Write(bytes) // Hashes do not fail.
		bytes = bytes[:0]
		return hash.Sum64()
	}
	for _, p := range l.Pools {
		bytes = binary.AppendVarint(append(bytes, p.NodePool.Name...), p.NodePool.Generation)
	}
	for _, stall := range l.terrain.OfferingSets {
		for _, ware := range stall.Offerings {
			bytes = binary.AppendUvarint(bytes, math.Float64bits(ware.Price))
		}
	}
	for _, h := range l.hosts {
		if !h.candidate && !h.welcoming {
			continue
		}
		bytes = append(bytes, h.name...)
		for _, number := range []int64{int64(h.site), int64(len(h.residents)), h.room[l.cpu], h.room[l.memory], int64(h.steppedToll * 1e3),
			int64(math.Float64bits(h.price)), flag(h.candidate), flag(h.welcoming)} {
			bytes = binary.AppendVarint(bytes, number)
		}
		flush()
	}
	return grounds(flush())
}

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// resume begins a new sweep if the last is complete and the cluster has changed since it began.
func (s *sweep) resume(r *reading, now grounds) {
	maps.DeleteFunc(s.searched, func(name string, _ sets.Empty) bool { return r.byName[name] == nil || !r.byName[name].candidate })
	if now != s.grounds && (len(s.searched) == len(r.candidates) || len(r.candidates) <= windowSources) || len(s.searched) == 0 {
		s.searched, s.grounds = sets.New[string](), now
	}
}

// next returns the next window's candidates, or nil if the sweep is complete. Pools take turns,
// and within a pool the emptiest nodes come first.
func (s *sweep) next(l *layout) []*host {
	waiting := map[string][]*host{}
	for _, n := range l.candidates {
		if !s.searched.Has(n.name) {
			waiting[n.pool.NodePool.Name] = append(waiting[n.pool.NodePool.Name], l.hosts[n.index])
		}
	}
	if len(waiting) == 0 {
		return nil
	}
	pools := slices.Sorted(maps.Keys(waiting))
	first, found := slices.BinarySearch(pools, s.lastPool)
	if found {
		first++
	}
	var window []*host
	for i := range pools {
		name := pools[(first+i)%len(pools)]
		if i > 0 && len(window)+len(waiting[name]) > windowSources {
			break
		}
		l.emptiestFirst(waiting[name])
		window, s.lastPool = append(window, waiting[name][:min(len(waiting[name]), windowSources)]...), name
	}
	// Nodes that were searched before may still be worth merging with these.
	if len(l.candidates) <= windowSources {
		window = l.hostsOf(l.candidates)
		l.emptiestFirst(window)
		slices.SortStableFunc(window, func(a, b *host) int { return cmp.Compare(a.pool.NodePool.Name, b.pool.NodePool.Name) })
	} else if len(window) < windowSources/2 {
		earlier := slices.DeleteFunc(l.hostsOf(l.candidates), func(h *host) bool { return !s.searched.Has(h.name) || h.pool != window[0].pool })
		l.emptiestFirst(earlier)
		window = append(window, earlier[:min(len(earlier), windowSources/2)]...)
	}
	for _, h := range window {
		s.searched.Insert(h.name)
	}
	return window
}

// emptiestFirst sorts nodes by the part of them that is free.
func (l *layout) emptiestFirst(hosts []*host) {
	free := make(map[*host]float64, len(hosts))
	for _, h := range hosts {
		for _, d := range []int{l.cpu, l.memory} {
			free[h] += float64(h.room[d]) / float64(max(h.size[d], 1))
		}
	}
	slices.SortStableFunc(hosts, func(a, b *host) int { return cmp.Compare(free[b], free[a]) })
}

// targetsFor returns the window's own nodes, and a sample of the others that have room for some of its pods.
func (l *layout) targetsFor(window []*host) []*host {
	var targets []*host
	var sites bitset.Set
	inWindow := sets.New(window...)
	leastCPU, leastMemory := int64(math.MaxInt64), int64(math.MaxInt64)
	for _, h := range window {
		if h.welcoming {
			targets = append(targets, h)
		}
		for _, r := range h.residents {
			if sites == nil {
				sites = make(bitset.Set, len(r.group.Templates))
			}
			for i, word := range r.group.Templates {
				sites[i] |= word
			}
			leastCPU, leastMemory = min(leastCPU, r.group.Size[l.cpu]), min(leastMemory, r.group.Size[l.memory])
		}
	}
	others := slices.DeleteFunc(slices.Clone(l.hosts), func(h *host) bool {
		return sites == nil || inWindow.Has(h) || !h.welcoming || h.gone || !sites.Has(h.site) || h.room[l.cpu] < leastCPU || h.room[l.memory] < leastMemory
	})
	if len(others) <= windowTargets {
		return append(targets, others...)
	}
	// The roomiest take the large pods. The rest come from all over, or the nodes that are best emptied would be filled.
	l.emptiestFirst(others)
	const roomiest = windowTargets / 4
	targets, others = append(targets, others[:roomiest]...), others[roomiest:]
	for i := range windowTargets - roomiest {
		targets = append(targets, others[i*len(others)/(windowTargets-roomiest)])
	}
	return targets
}
