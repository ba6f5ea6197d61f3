package report

import (
	"cmp"
	"context"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/projection"
)

// maxExamples is how many nodes a Blocker quotes.
const maxExamples = 3

// Blocker is a cause that keeps some nodes in the end state.
type Blocker struct {
	Cause consolidate.Cause `json:"cause"`
	// Nodes counts those that it is the first cause for, and HourlyCost is their price.
	Nodes      int     `json:"nodes"`
	HourlyCost float64 `json:"hourlyCost"`
	// Liftable is set for a setting or a protection. HourlySaving is then what lifting it alone would save.
	Liftable     bool    `json:"liftable"`
	HourlySaving float64 `json:"hourlySaving"`
	// Examples complete the sentence "A node stays, because".
	Examples []string `json:"examples,omitempty"`
}

func (o *Outlook) addBlockers(ctx context.Context, end *projection.Projection) error {
	worth, err := end.Blockers(ctx)
	if err != nil {
		return err
	}
	o.unfinished = o.unfinished || worth.Unfinished
	o.SettledHourlyCost = roundDollars(o.FinalHourlyCost - worth.Settling)
	o.UnblockedHourlyCost = roundDollars(o.SettledHourlyCost - worth.Together)
	blockers := map[consolidate.Cause]*Blocker{}
	for _, n := range ofPools(end.Nodes) {
		b := entry(blockers, cmp.Or(n.Blocked.Cause, consolidate.NotSearched))
		b.Nodes, b.HourlyCost = b.Nodes+1, roundDollars(b.HourlyCost+n.Price)
		if text := n.Blocked.Message; text != "" && len(b.Examples) < maxExamples && !slices.Contains(b.Examples, text) {
			b.Examples = append(b.Examples, text)
		}
	}
	for cause, saving := range worth.Savings {
		if saving = roundDollars(saving); saving > 0 || blockers[cause] != nil {
			b := entry(blockers, cause)
			b.Liftable, b.HourlySaving = true, saving
		}
	}
	o.Blockers = []Blocker{}
	for cause, b := range blockers {
		b.Cause = cause
		o.Blockers = append(o.Blockers, *b)
	}
	slices.SortFunc(o.Blockers, func(a, b Blocker) int {
		return cmp.Or(cmp.Compare(b.HourlySaving, a.HourlySaving), oneIf(b.Liftable)-oneIf(a.Liftable), cmp.Compare(b.HourlyCost, a.HourlyCost), cmp.Compare(a.Cause, b.Cause))
	})
	return nil
}

// causeTitles say in a few words, for someone who does not run the cluster, what keeps some nodes.
var causeTitles = map[consolidate.Cause]string{
	consolidate.Unmanaged:            "Their NodePool is gone",
	consolidate.Leaving:              "Their drain is held up",
	consolidate.Disabled:             "Consolidation is off in their NodePool",
	consolidate.Policy:               "Their NodePool removes only empty nodes",
	consolidate.Busy:                 "Pods are on their way to them",
	consolidate.PoolBudget:           "Their NodePool's disruption budget is zero",
	consolidate.ConsolidateAfter:     "Their NodePool waits more than a day",
	consolidate.UnaskedFilter:        "A scheduler plugin cannot be asked about a move",
	consolidate.PriceUnknown:         "Their price is not known",
	consolidate.DoNotDisrupt:         "Pods or nodes are marked do-not-disrupt",
	consolidate.NotSafeToEvict:       "Pods are marked as not safe to evict",
	consolidate.RunsToCompletion:     "Jobs would lose their work",
	consolidate.Gang:                 "Pods of a gang depend on each other",
	consolidate.NoController:         "Nothing would replace a pod",
	consolidate.UnknownController:    "An operator's pods may not be safe to evict",
	consolidate.NodeName:             "Pods name their node",
	consolidate.ToleratesRemoval:     "Pods could come back to a node that is going",
	consolidate.DisruptionBudget:     "A PodDisruptionBudget allows no eviction",
	consolidate.Unavailable:          "A workload has too few replicas to spare one",
	consolidate.Recovering:           "A workload has not recovered from a move",
	consolidate.Stopped:              "Moves are stopped, since workloads fail after them",
	consolidate.NotSearched:          "The search has not come to them",
	consolidate.NoRoom:               "Their pods fit nowhere else",
	consolidate.NoCheaperReplacement: "Nothing cheaper holds their pods",
	consolidate.SavingTooSmall:       "The saving is not worth the evictions",
	consolidate.SpotToSpotDisabled:   "Spot nodes are not replaced by other spot nodes",
	consolidate.TooFewTypes:          "Too few cheaper instance types would do",
	consolidate.NoMargin:             "Another scheduler might misplace their pods",
	consolidate.Spread:               "They keep replicas apart",
	consolidate.EvictionOrder:        "Their pods cannot leave one by one",
	consolidate.Headroom:             "They hold a CapacityBuffer's spare room",
}

// Title is the cause in a few words.
func (b Blocker) Title() string { return cmp.Or(causeTitles[b.Cause], string(b.Cause)) }
