package pack

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
)

// randomProblem sells three shapes of bin in four sizes, each less a fixed overhead.
func randomProblem(seed uint64, items, maxCopies int) Problem {
	random := rand.New(rand.NewPCG(seed, 0))
	var p Problem
	for i := range items {
		cpu := 100 * (1 + random.Int64N(30))
		item := Item{Size: Vector{1, cpu, cpu * (1 + random.Int64N(7))}, Count: 1 + random.IntN(maxCopies)}
		if random.IntN(4) == 0 {
			item.Rules = []Rule{{ID: i % 3, Weight: 1, Limit: 1 + random.IntN(4)}}
		}
		p.Items = append(p.Items, item)
	}
	for _, cores := range []int64{2, 4, 8, 16} {
		for _, ratio := range []int64{2, 4, 8} {
			kind := Kind{Price: float64(cores*(28+3*ratio)) / 1000, Room: Vector{8 * cores, 1000*cores - 200, 930*cores*ratio - 500}, Accepts: bitset.New(items)}
			for i := range items {
				if cores == 16 || random.IntN(8) > 0 {
					kind.Accepts.Add(i)
				}
			}
			p.Kinds = append(p.Kinds, kind)
		}
	}
	return p
}

// checkBins fails if a bin breaks a constraint, and returns the copies left out.
func checkBins(t *testing.T, p Problem, bins []Bin) (left int) {
	t.Helper()
	packed, budgets := make([]int, len(p.Items)), slices.Clone(p.Budgets)
	for _, bin := range bins {
		kind := p.Kinds[bin.Kind]
		room, weights := slices.Clone(kind.Room), map[int]int{}
		for _, entry := range bin.Contents {
			packed[entry.Item] += entry.Count
			room.Add(p.Items[entry.Item].Size, -entry.Count)
			for _, rule := range p.Items[entry.Item].Rules {
				weights[rule.ID] += rule.Weight * entry.Count
			}
		}
		for _, entry := range bin.Contents {
			if !kind.Accepts.Has(entry.Item) || slices.Min(room) < 0 ||
				slices.ContainsFunc(p.Items[entry.Item].Rules, func(r Rule) bool { return weights[r.ID] > r.Limit }) {
				t.Fatalf("item %d may not be in %+v", entry.Item, bin)
			}
		}
		Charge(kind.Draws, budgets, kind.Room[0]-room[0], 1)
	}
	if slices.ContainsFunc(budgets, func(b int64) bool { return b < 0 }) {
		t.Fatalf("the budgets end at %v", budgets)
	}
	for i, item := range p.Items {
		if packed[i] > item.Count {
			t.Fatalf("item %d is packed %d times of %d", i, packed[i], item.Count)
		}
		left += item.Count - packed[i]
	}
	return left
}

func TestPackingsAreWholeValidAndRepeatable(t *testing.T) {
	for seed := range uint64(60) {
		p := randomProblem(seed, 1+int(seed%20), 30)
		bins := Pack(p)
		if left := checkBins(t, p, bins); left > 0 {
			t.Errorf("seed %d: %d copies are left out", seed, left)
		}
		if !reflect.DeepEqual(bins, Pack(p)) {
			t.Errorf("seed %d: a second packing differs", seed)
		}
	}
}

func TestBudgetsAreKept(t *testing.T) {
	for seed := range uint64(60) {
		p := randomProblem(seed, 1+int(seed%20), 30)
		p.Budgets = []int64{40_000, 60}
		for k := range p.Kinds {
			p.Kinds[k].Draws = []Draw{{Budget: 0, PerBin: p.Kinds[k].Room[1]}, {Budget: 1, PerBin: 1, PerPod: 1}}
		}
		bins := Pack(p)
		if checkBins(t, p, bins); len(bins) == 0 {
			t.Errorf("seed %d: nothing is bought", seed)
		}
	}
}

// The search is what larger problems get. Here it is held against the exact answer.
func TestSearchComesNearTheOptimum(t *testing.T) {
	const problems = 200
	var sum, worst float64
	for seed := range uint64(problems) {
		p := newPacker(randomProblem(seed, 4, 5))
		optimum, solved := p.exact(p.packable())
		if !solved {
			t.Fatalf("seed %d is too large to solve exactly", seed)
		}
		ratio := p.search(p.packable()).cost / optimum.cost
		if ratio < 1-1e-9 {
			t.Errorf("seed %d: the search beats the exact answer", seed)
		}
		sum, worst = sum+ratio, max(worst, ratio)
	}
	if mean := sum / problems; mean > 1.01 || worst > 1.15 {
		t.Errorf("the search costs %.4f of the optimum on average, and %.4f at worst", mean, worst)
	}
}
