package consolidate

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// savedTarget is the target layout as it is kept between passes. It goes by names, since each pass reads the cluster anew.
type savedTarget struct {
	removed sets.Set[string]
	places  map[podKey]savedPlace
	// relaxations are by the name of the pool.
	relaxations map[string]savedRelaxation
}

// savedPlace is an existing node or, if node is empty, a replacement: its number within the target, and the index of its offering set.
type savedPlace struct {
	node                     string
	replacement, offeringSet int
}

// savedRelaxation lasts while its pool has steps to make, and no more replicas than when it was saved.
type savedRelaxation struct {
	relaxation relaxation
	replicas   int
}

// saveTarget writes down the steps that have yet to start.
func (l *layout) saveTarget(waiting []step) savedTarget {
	saved := savedTarget{removed: sets.New[string](), places: map[podKey]savedPlace{}, relaxations: map[string]savedRelaxation{}}
	numbers := map[*layoutNode]int{}
	for _, s := range waiting {
		for _, n := range s.replacements {
			numbers[n] = len(numbers)
		}
		for _, n := range s.sources {
			saved.removed.Insert(n.name)
			saved.relaxations[n.pool.name()] = savedRelaxation{n.pool.spread.relaxation, n.pool.spread.replicas}
		}
		for _, pod := range s.pods() {
			if to := l.at[pod.index]; to.isReplacement() {
				saved.places[pod.key()] = savedPlace{replacement: numbers[to], offeringSet: to.offeringSet.index}
			} else {
				saved.places[pod.key()] = savedPlace{node: to.name}
			}
		}
	}
	return saved
}

// loadTarget applies to a new layout as much of an earlier target as still holds. It returns the nodes for which it does not.
func (l *layout) loadTarget(saved savedTarget) (disturbed []*layoutNode) {
	for name, earlier := range saved.relaxations {
		if p := l.pools[name]; p != nil && p.spread.replicas <= earlier.replicas {
			p.spread.relaxation = earlier.relaxation
		}
	}
	var unplaced []*movablePod
	for _, n := range l.candidates {
		if saved.removed.Has(n.name) && !n.excluded {
			unplaced = l.remove(l.existing[n.index], unplaced)
		}
	}
	// A spread constraint may let a pod into its domain only after others are in theirs, so this takes several rounds.
	replacements := map[int]*layoutNode{}
	for before := -1; before != len(unplaced); {
		before = len(unplaced)
		unplaced = slices.DeleteFunc(unplaced, func(pod *movablePod) bool {
			place, known := saved.places[pod.key()]
			return known && l.putInSavedPlace(pod, place, replacements)
		})
	}
	if len(unplaced) > 0 {
		disturbed = l.placeOrRestore(unplaced)
	}
	return append(disturbed, l.prune()...)
}

// placeOrRestore finds each pod a new place, or else restores its node. It returns the nodes of the pods that it tried.
func (l *layout) placeOrRestore(pods []*movablePod) (origins []*layoutNode) {
	destinations := slices.DeleteFunc(slices.Clone(l.existing), func(n *layoutNode) bool { return !n.openInTarget })
	a := newAnnealer(l, l.candidateNodes(), destinations)
	for _, pod := range pods {
		origin := l.originOf(pod)
		if !origin.removed {
			continue
		}
		origins = append(origins, origin)
		if !a.place(pod, 0) {
			l.restore(origin)
		}
	}
	return origins
}

// putInSavedPlace reports whether the pod could be put there. replacements has those loaded so far, by their saved number.
func (l *layout) putInSavedPlace(pod *movablePod, place savedPlace, replacements map[int]*layoutNode) bool {
	if place.node != "" {
		n := l.byName[place.node]
		if n == nil || !l.mayMoveTo(pod, l.existing[n.index]) {
			return false
		}
		l.put(pod, l.existing[n.index])
		return true
	}
	i := slices.IndexFunc(pod.offeringSets, func(set *offeringSet) bool { return set.index == place.offeringSet })
	if i < 0 {
		return false
	}
	to, own := replacements[place.replacement], l.originOf(pod).mergeSet
	if to == nil {
		to = l.newReplacement(pod.offeringSets[i], own)
	}
	if own != nil && own != to.mergeSet {
		l.joinMergeSets(own, to.mergeSet)
	}
	if l.offeringWith(pod, to) == nil {
		return false
	}
	replacements[place.replacement] = to
	l.put(pod, to)
	return true
}

// joinMergeSets makes one of two sets that turn out to share a replacement, unless that would be too large. It cannot be undone.
func (l *layout) joinMergeSets(from, into *mergeSet) {
	if from.size+into.size > maxMergeSize {
		return
	}
	for _, n := range l.replacements {
		if n.mergeSet == from {
			n.mergeSet = into
			for _, pod := range n.pods {
				l.originOf(pod).mergeSet = into
			}
		}
	}
	into.size += from.size
	from.size = 0
}
