package report

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// SavingsInput is the cluster as consolidation sees it, and what else the report tells of it.
type SavingsInput struct {
	consolidate.Input
	Buffers []headroom.Buffer
	// EmptyBudgets has, by pool, the disruption budget for empty nodes.
	EmptyBudgets map[string]consolidate.Budget
	Summarize    SummaryFunc
	// Surges reports whether a pod's successor would be available before the pod is evicted.
	Surges     func(namespace, name string) bool
	Overlays   []overlay.Status
	SpotCounts spotshare.WorkloadCounts
	Gates      []Gate
}

// Savings is what consolidation would do now, and where it would come to rest.
type Savings struct {
	// HourlyCost is that of the NodeClaims whose price is known.
	HourlyCost float64 `json:"hourlyCost"`
	// Outlook is set only by FindOutlook.
	*Outlook
	// HourlySaving is that of Moves, and LaterHourlySaving that of the nodes that await their turn.
	HourlySaving      float64 `json:"hourlySaving"`
	LaterHourlySaving float64 `json:"laterHourlySaving"`
	Moves             []Move  `json:"moves"`
	// Stays has every other node that has a NodeClaim.
	Stays []BlockedNode `json:"stays"`
	// Unfinished is set if the search was cut short, so that there may be more to save.
	Unfinished bool `json:"unfinished,omitempty"`
	// ListHourlyCost is HourlyCost without NodeOverlays, if they change a price. Overlays has the state of each.
	ListHourlyCost float64          `json:"listHourlyCost,omitempty"`
	Overlays       []overlay.Status `json:"overlays,omitempty"`
	// SpotShares are those of all workloads that ask for one. Moves keep each pod on its capacity type.
	SpotShares []SpotShare `json:"spotShares,omitempty"`
	// Gates are the feature gates that the cluster's objects call for, as the answer takes them to be.
	Gates []Gate `json:"gates,omitempty"`

	// spare counts spare pods by node and buffer.
	spare map[string]map[string]int
}

// BlockedNode is a node that stays, and why.
type BlockedNode struct {
	NodeSummary
	Cause consolidate.Cause `json:"cause"`
	// Message completes the sentence "The node stays, because".
	Message string `json:"message"`
	// Pod is set if one pod is the cause, and ReplacementPrice if prices were compared.
	Pod              string  `json:"pod,omitempty"`
	ReplacementPrice float64 `json:"replacementPrice,omitempty"`
}

// Gate is a feature gate that the cluster's objects call for.
type Gate struct {
	Name string `json:"name"`
	On   bool   `json:"on"`
	// Sign names one object that calls for it.
	Sign string `json:"sign"`
	// EffectIfOff says what happens without it.
	EffectIfOff string `json:"-"`
}

// FindSavings searches the whole cluster.
func FindSavings(ctx context.Context, in SavingsInput) (_ *Savings, err error) {
	if in.Input.Input, err = placeRemainingSparePods(ctx, in.Input.Input, in.Buffers); err != nil {
		return nil, fmt.Errorf("finding room for CapacityBuffers: %w", err)
	}
	moves, last, err := search(ctx, in.Input)
	if err != nil {
		return nil, fmt.Errorf("searching for savings: %w", err)
	}
	s := &Savings{Unfinished: last.Unfinished, Moves: []Move{}, Stays: []BlockedNode{},
		Overlays: in.Overlays, SpotShares: spotShares(in.SpotCounts), Gates: in.Gates, spare: map[string]map[string]int{}}
	for _, node := range in.Cluster.Nodes {
		s.spare[node.Node.Name] = countSpare(node.Pods)
	}
	for _, move := range moves {
		s.Moves = append(s.Moves, describeMove(&in, move))
	}
	var listCost float64
	emptyBudgets := maps.Clone(in.EmptyBudgets)
	for _, name := range slices.Sorted(maps.Keys(in.Managed)) {
		node := in.Summarize(name)
		s.HourlyCost += node.Price
		listCost += cmp.Or(node.ListPrice, node.Price)
		blocked, stays := last.Blocked[name]
		pool := in.Managed[name].Claim.Labels[karpv1.LabelNodePool]
		if budget, hasPool := emptyBudgets[pool]; hasPool && blocked.Cause == consolidate.Empty {
			// The search leaves empty nodes to the disruption loop, which has a budget of its own for them.
			switch {
			case budget.Left > 0:
				budget.Left--
				emptyBudgets[pool], stays = budget, false
				s.Moves = append(s.Moves, Move{Remove: []NodeSummary{node}, HourlySaving: node.Price})
			case budget.Limit == 0:
				blocked.Cause, blocked.Message = consolidate.PoolBudget, fmt.Sprintf("the disruption budgets of NodePool %s allow no node to go for being Empty just now", pool)
			default:
				blocked.Cause, blocked.Message = consolidate.AwaitsTurn, "it is empty, and waits for its NodePool's disruption budget"
			}
		}
		if blocked.Cause == consolidate.AwaitsTurn {
			s.LaterHourlySaving += savingOf(node, blocked)
		}
		if stays {
			s.Stays = append(s.Stays, BlockedNode{NodeSummary: node, Cause: blocked.Cause, Message: blocked.Message,
				Pod: blocked.Pod, ReplacementPrice: roundDollars(blocked.ReplacementPrice)})
		}
	}
	slices.SortStableFunc(s.Moves, func(a, b Move) int { return cmp.Compare(b.HourlySaving, a.HourlySaving) })
	for _, move := range s.Moves {
		s.HourlySaving += move.HourlySaving
	}
	s.HourlyCost, s.HourlySaving, s.LaterHourlySaving = roundDollars(s.HourlyCost), roundDollars(s.HourlySaving), roundDollars(s.LaterHourlySaving)
	if roundDollars(listCost) != s.HourlyCost {
		s.ListHourlyCost = roundDollars(listCost)
	}
	return s, nil
}

// savingOf is the part, by price, that a node which awaits its turn has in the saving of the nodes that it goes with.
// The search's own sum also has nodes that wait for something else, and lacks those that only the planner can move.
func savingOf(node NodeSummary, blocked consolidate.Blocked) float64 {
	if blocked.Price == 0 {
		return node.Price
	}
	return node.Price * (1 - blocked.ReplacementPrice/blocked.Price)
}

// roundDollars drops the floating-point error of a sum of prices. It keeps those of reservations, which are tiny.
func roundDollars(dollars float64) float64 { return math.Round(dollars*1e9) / 1e9 }

// caveats say what the answer takes for granted or leaves out, but for prices.
func (s *Savings) caveats() []string {
	return slices.Concat(s.assumptions(), s.searchCaveats(), s.Notes)
}

func (s *Savings) searchCaveats() (sentences []string) {
	if s.Unfinished {
		sentences = append(sentences, "The search was cut short, so there may be more.")
	}
	for _, gate := range s.Gates {
		if gate.On {
			sentences = append(sentences, fmt.Sprintf("This assumes that the gate %s is on, since %s. It is off by default, and then %s.", gate.Name, gate.Sign, gate.EffectIfOff))
		} else {
			sentences = append(sentences, fmt.Sprintf("This assumes that the gate %s is off, although %s: %s.", gate.Name, gate.Sign, gate.EffectIfOff))
		}
	}
	return sentences
}

// Text is the answer for people.
func (s *Savings) Text() string {
	var out printer
	out.line("The nodes of NodePools cost %s.", dollars(s.HourlyCost))
	if s.ListHourlyCost > 0 {
		out.line("Without NodeOverlays they cost %s.", dollars(s.ListHourlyCost))
	}
	if s.Outlook != nil {
		out.endState(s)
	}
	for _, sentence := range s.searchCaveats() {
		out.line("%s", sentence)
	}
	if s.Outlook != nil {
		out.outlook(s.Outlook)
		if s.WhatIf != nil {
			// The next moves are those of the cluster without the edits.
			return out.String()
		}
		out.line("")
	}
	out.nextMoves(s)
	return out.String()
}

func (p *printer) nextMoves(s *Savings) {
	if len(s.Moves) == 0 {
		p.line("No node can go now.")
	} else {
		p.line("Consolidation would now save %s.", dollars(s.HourlySaving))
	}
	if s.LaterHourlySaving > 0 {
		p.line("The nodes that await their turn would save a further %s.", dollars(s.LaterHourlySaving))
	}
	for i := range s.Moves {
		p.line("\nMove %d saves $%.4f an hour:", i+1, s.Moves[i].HourlySaving)
		p.move(&s.Moves[i])
	}
	if off := slices.DeleteFunc(slices.Clone(s.SpotShares), func(share SpotShare) bool { return share.Spot == share.WantedSpot }); len(off) > 0 {
		p.line("\nSpot shares that are off (%d):", len(off))
		p.list("  ", each(off, SpotShare.text))
	}
	byCause := map[consolidate.Cause][]string{}
	for _, node := range s.Stays {
		byCause[node.Cause] = append(byCause[node.Cause], node.Name()+": "+node.Message)
	}
	commonestFirst := func(a, b consolidate.Cause) int { return cmp.Or(len(byCause[b])-len(byCause[a]), cmp.Compare(a, b)) }
	for _, cause := range slices.SortedFunc(maps.Keys(byCause), commonestFirst) {
		p.line("\nStaying for %s (%d):", cause, len(byCause[cause]))
		p.list("  ", byCause[cause])
	}
}
