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

// A window is the candidates that are searched together. It has up to maxWindowCandidates of them, and up to
// maxWindowDestinations other nodes are offered to their pods.
const (
	maxWindowCandidates   = 96
	maxWindowDestinations = 64
)

// scan is the progress of one search of every candidate, window by window, which may take many passes.
type scan struct {
	searched sets.Set[string]
	// lastPool had the last window.
	lastPool string
	// fingerprint is that of the cluster when the scan began.
	fingerprint fingerprint
}

// fingerprint is a hash of the cluster that changes whenever a search could come out differently.
type fingerprint uint64

// fingerprint must be taken before the layout is changed.
func (l *layout) fingerprint() fingerprint {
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
	for _, set := range l.offeringSets {
		for _, o := range set.undominated {
			bytes = binary.AppendUvarint(bytes, math.Float64bits(o.Price))
		}
	}
	for _, n := range l.existing {
		if !n.candidate && !n.openInTarget {
			continue
		}
		bytes = append(bytes, n.name...)
		for _, number := range []int64{int64(n.template.ID), int64(len(n.ownPods)), n.free[l.cpu], n.free[l.memory], int64(n.coarseMinSaving * 1e3),
			int64(math.Float64bits(n.price)), bit(n.candidate), bit(n.openInTarget)} {
			bytes = binary.AppendVarint(bytes, number)
		}
		flush()
	}
	return fingerprint(flush())
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// resume starts the scan over if the cluster has changed since it began. A scan of several windows is completed first.
func (s *scan) resume(c *clusterState, current fingerprint) {
	maps.DeleteFunc(s.searched, func(name string, _ sets.Empty) bool { return c.byName[name] == nil || !c.byName[name].candidate })
	mayRestart := len(s.searched) == len(c.candidates) || len(c.candidates) <= maxWindowCandidates
	if current != s.fingerprint && mayRestart || len(s.searched) == 0 {
		s.searched, s.fingerprint = sets.New[string](), current
	}
}

// searchAgain has a node included in a later window of this scan.
func (s *scan) searchAgain(name string) { s.searched.Delete(name) }

// nextWindow returns the next candidates to search, or nil if the scan is complete. Pools take turns,
// and within a pool the emptiest nodes come first.
func (s *scan) nextWindow(l *layout) []*layoutNode {
	unsearched := map[string][]*layoutNode{}
	for _, n := range l.candidates {
		if !s.searched.Has(n.name) {
			unsearched[n.pool.name()] = append(unsearched[n.pool.name()], l.existing[n.index])
		}
	}
	if len(unsearched) == 0 {
		return nil
	}
	pools := slices.Sorted(maps.Keys(unsearched))
	first, found := slices.BinarySearch(pools, s.lastPool)
	if found {
		first++
	}
	var window []*layoutNode
	for i := range pools {
		name := pools[(first+i)%len(pools)]
		nodes := unsearched[name]
		if i > 0 && len(window)+len(nodes) > maxWindowCandidates {
			break
		}
		l.sortEmptiestFirst(nodes)
		window = append(window, nodes[:min(len(nodes), maxWindowCandidates)]...)
		s.lastPool = name
	}
	// Nodes that were searched before may still be worth merging with these.
	if len(l.candidates) <= maxWindowCandidates {
		window = l.candidateNodes()
		l.sortEmptiestFirst(window)
		slices.SortStableFunc(window, func(a, b *layoutNode) int { return cmp.Compare(a.pool.name(), b.pool.name()) })
	} else if len(window) < maxWindowCandidates/2 {
		earlier := slices.DeleteFunc(l.candidateNodes(), func(n *layoutNode) bool { return !s.searched.Has(n.name) || n.pool != window[0].pool })
		l.sortEmptiestFirst(earlier)
		window = append(window, earlier[:min(len(earlier), maxWindowCandidates/2)]...)
	}
	for _, n := range window {
		s.searched.Insert(n.name)
	}
	return window
}

// sortEmptiestFirst sorts existing nodes by the part of their CPU and memory that is free.
func (l *layout) sortEmptiestFirst(nodes []*layoutNode) {
	free := make(map[*layoutNode]float64, len(nodes))
	for _, n := range nodes {
		for _, resource := range []int{l.cpu, l.memory} {
			free[n] += float64(n.free[resource]) / float64(max(n.allocatable[resource], 1))
		}
	}
	slices.SortStableFunc(nodes, func(a, b *layoutNode) int { return cmp.Compare(free[b], free[a]) })
}

// destinationsFor returns the nodes that may take a window's pods: its own, and a sample of the others that have room for some.
func (l *layout) destinationsFor(window []*layoutNode) []*layoutNode {
	var destinations []*layoutNode
	// templates are those that any of the pods may run on.
	var templates bitset.Set
	minCPU, minMemory := int64(math.MaxInt64), int64(math.MaxInt64)
	for _, n := range window {
		if n.openInTarget {
			destinations = append(destinations, n)
		}
		for _, pod := range n.ownPods {
			if templates == nil {
				templates = make(bitset.Set, len(pod.group.Templates))
			}
			for i, word := range pod.group.Templates {
				templates[i] |= word
			}
			minCPU, minMemory = min(minCPU, pod.group.size[l.cpu]), min(minMemory, pod.group.size[l.memory])
		}
	}
	inWindow := sets.New(window...)
	others := slices.DeleteFunc(slices.Clone(l.existing), func(n *layoutNode) bool {
		return templates == nil || inWindow.Has(n) || !n.openInTarget || n.removed || !templates.Has(n.template.ID) ||
			n.free[l.cpu] < minCPU || n.free[l.memory] < minMemory
	})
	if len(others) <= maxWindowDestinations {
		return append(destinations, others...)
	}
	// The emptiest few are there for the large pods. The rest are sampled evenly, or the nodes that are best emptied would be filled.
	l.sortEmptiestFirst(others)
	const emptiest = maxWindowDestinations / 4
	const sampled = maxWindowDestinations - emptiest
	destinations, others = append(destinations, others[:emptiest]...), others[emptiest:]
	for i := range sampled {
		destinations = append(destinations, others[i*len(others)/sampled])
	}
	return destinations
}
