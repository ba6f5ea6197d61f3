package pack

// effort is how hard a problem is worked at. A step is one look at one item.
type effort struct {
	// maxSubsets and maxSplits bound the problems that are solved exactly.
	maxSubsets, maxSplits int
	// Items are of one shape if their shares of all resources are in the same proportions, to one in shapeSteps,
	// which is under 256. Beyond maxShapes, a sample stands for them.
	shapeSteps float64
	maxShapes  int
	// The weights are found in estimateRounds, and move at estimateRate in the first.
	estimateRounds int
	estimateRate   float64
	// yieldTolerance is how far below the next kind's last known yield a fresh fill may be and still be bought.
	// Without it, near-equal kinds would all be refilled for every bin.
	yieldTolerance float64
	// roomKept is the share of a bin's room that is still free when the items are next compared.
	roomKept float64
	// In round n, the values move by firstMove/n^decay of the way to what the items cost.
	firstMove, decay float64
}

var (
	// thorough solves about a dozen distinct items exactly, or a thousand equal ones.
	thorough = effort{maxSubsets: 4096, maxSplits: 600_000, shapeSteps: 200, maxShapes: 160,
		estimateRounds: 36, estimateRate: 1.5, yieldTolerance: 0.002, roomKept: 0.75, firstMove: 0.6, decay: 0.3}
	brief = effort{maxSubsets: 1024, maxSplits: 100_000, shapeSteps: 12, maxShapes: 48,
		estimateRounds: 28, estimateRate: 1.8, yieldTolerance: 0.003, roomKept: 0.5, firstMove: 0.5, decay: 0.5}
)

const (
	// A thorough search may take these steps, and all parts of a problem together no more than maxSteps.
	baseSteps, stepsPerCopy, stepsPerBin, maxSteps = 150_000, 250, 30_000, 4_000_000
	// A brief one may take these. The parts share briefBaseSteps.
	briefBaseSteps, briefStepsPerCopy, briefStepsPerBin, briefStepsPerBatch = 150_000, 120, 1_500, 5_000

	// A brief search also ends after some rounds in a row that each save less than minGain: minIdleRounds of them,
	// and one more for each gapPerRound by which the packing is above the cost that is good enough.
	minGain, minIdleRounds, gapPerRound = 0.0005, 5, 0.0025
)

// allowedSteps is how long the search may be, given its first packing.
func (p *packer) allowedSteps(all []ItemCount, first packing) int {
	bins, copies, parts := 0, 0, max(p.Parts, 1)
	for _, b := range first.batches {
		bins += b.times
	}
	for _, entry := range all {
		copies += entry.Count
	}
	if p.Brief {
		return briefBaseSteps/parts + briefStepsPerCopy*copies + briefStepsPerBin*bins + briefStepsPerBatch*len(first.batches)
	}
	return min(baseSteps+p.ExtraSteps+stepsPerCopy*copies+stepsPerBin*bins, maxSteps/parts)
}

// hasStalled reports whether the search is to end after so many rounds without a gain.
func (p *packer) hasStalled(rounds int, cost, goodEnough float64) bool {
	return p.Brief && float64(rounds) >= minIdleRounds+(cost/goodEnough-1)/gapPerRound
}
