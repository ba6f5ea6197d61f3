package pack

import "slices"

// surcharges are tried in turn, until one leaves items out. Each is how much the use of a budget
// weighs against money.
var surcharges = []float64{100, 2, 0.3}

// packWithinBudgets tries to leave out fewer items than the cheapest packing did, by adding a charge for
// the budgets that ran out to each kind's price. Under a limit on the number of bins, say, it then buys larger ones.
func packWithinBudgets(problem Problem, cheapest packing) packing {
	left := slices.Clone(problem.Budgets)
	for _, b := range cheapest.batches {
		Charge(problem.Kinds[b.Kind].Draws, left, b.load[0], b.times)
	}
	spent := make([]bool, len(left))
	for _, kind := range problem.Kinds {
		for _, d := range kind.Draws {
			spent[d.Budget] = spent[d.Budget] || d.PerBin+d.PerPod > left[d.Budget]
		}
	}
	best := cheapest
	for _, surcharge := range surcharges {
		charged := problem
		charged.Kinds = slices.Clone(problem.Kinds)
		for k := range charged.Kinds {
			for _, d := range charged.Kinds[k].Draws {
				if spent[d.Budget] {
					charged.Kinds[k].Price += surcharge * cheapest.cost * float64(d.PerBin) / float64(max(problem.Budgets[d.Budget], 1))
				}
			}
		}
		trial := solve(charged)
		trial.cost = 0
		for _, b := range trial.batches {
			trial.cost += problem.Kinds[b.Kind].Price * float64(b.times)
		}
		if trial.beats(best) {
			best = trial
		}
		if trial.leftOut > 0 || problem.Quick {
			break
		}
	}
	return best
}
