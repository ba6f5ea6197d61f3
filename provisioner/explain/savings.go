package explain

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
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// Savings is what consolidation would do now.
type Savings struct {
	// HourlyCost is that of the NodeClaims whose price is known.
	HourlyCost float64 `json:"hourlyCost"`
	// HourlySaving is that of Moves, and LaterHourlySaving that of the nodes that await their turn.
	HourlySaving      float64 `json:"hourlySaving"`
	LaterHourlySaving float64 `json:"laterHourlySaving"`
	Moves             []Move  `json:"moves"`
	// Stays has every other node that has a NodeClaim.
	Stays []Stay `json:"stays"`
	// Unfinished is set if the search was cut short, so that there may be more to save.
	Unfinished bool `json:"unfinished,omitempty"`
	// ListHourlyCost is HourlyCost without NodeOverlays, if they change a price. Overlays has the state of each.
	ListHourlyCost float64          `json:"listHourlyCost,omitempty"`
	Overlays       []overlay.Status `json:"overlays,omitempty"`
	// SpotShares are those of all workloads that ask for one. Moves keep each pod on its capacity type.
	SpotShares []SpotShare `json:"spotShares,omitempty"`
	// Gates are the feature gates that the cluster's objects call for, as the answer takes them to be.
	Gates []takeover.Gate `json:"gates,omitempty"`

	// spare counts spare pods by node and buffer.
	spare map[string]map[string]int
}

// Move is some nodes that go together.
type Move struct {
	Remove []Machine `json:"remove"`
	Launch []Machine `json:"launch,omitempty"`
	Pods   []Hop     `json:"pods,omitempty"`
	// Spare counts, by CapacityBuffer, the pods whose spare room is kept elsewhere afterwards.
	Spare        map[string]int `json:"spare,omitempty"`
	HourlySaving float64        `json:"hourlySaving"`
}

// Hop is where a pod goes: to a node, or to the move's launch of this index.
type Hop struct {
	Pod    string `json:"pod"`
	Node   string `json:"node,omitempty"`
	Launch *int   `json:"launch,omitempty"`
	// Surges is set if its successor is to be available before it is evicted.
	Surges bool `json:"surges,omitempty"`
}

// Stay is why a node stays.
type Stay struct {
	Machine
	Cause consolidate.Cause `json:"cause"`
	// Message completes the sentence "The node stays, because".
	Message string `json:"message"`
	// Pod is set if one pod is the cause, and ReplacementPrice if prices were compared.
	Pod              string  `json:"pod,omitempty"`
	ReplacementPrice float64 `json:"replacementPrice,omitempty"`
}

// Savings searches the whole cluster.
func (e *Explainer) Savings(ctx context.Context) (*Savings, error) {
	e.state.Reload()
	in, err := e.consolidation.Input(ctx)
	if err != nil {
		return nil, err
	}
	if in.Cluster.Nodes, err = e.placeRemainingSparePods(ctx, in.Input); err != nil {
		return nil, err
	}
	moves, last, err := search(ctx, in)
	if err != nil {
		return nil, fmt.Errorf("searching for savings: %w", err)
	}
	savings := &Savings{LaterHourlySaving: last.Later, Unfinished: last.Unfinished, Moves: []Move{}, Stays: []Stay{},
		Overlays: e.env.Offerings.OverlayStatuses(), SpotShares: e.shares(), Gates: e.gates, spare: map[string]map[string]int{}}
	for _, view := range in.Cluster.Nodes {
		savings.spare[view.Node.Name] = spareAmong(view.Pods)
	}
	for _, move := range moves {
		savings.Moves = append(savings.Moves, e.describe(move))
	}
	var listed float64
	spent := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(in.Managed)) {
		claim := in.Managed[name].Claim
		m := e.machine(claim, e.env.Cache.NodeOf(claim))
		savings.HourlyCost, listed = savings.HourlyCost+m.Price, listed+cmp.Or(m.ListPrice, m.Price)
		found, stays := last.Blocked[name]
		if !stays {
			continue
		}
		stay := Stay{Machine: m, Cause: found.Cause, Message: found.Message, Pod: found.Pod, ReplacementPrice: roundDollars(found.ReplacementPrice)}
		if found.Cause == consolidate.Empty && e.goesAsEmpty(e.env.Cache.PoolOf(claim), &stay, spent, savings) {
			continue
		}
		savings.Stays = append(savings.Stays, stay)
	}
	slices.SortStableFunc(savings.Moves, func(a, b Move) int { return cmp.Compare(b.HourlySaving, a.HourlySaving) })
	for _, move := range savings.Moves {
		savings.HourlySaving += move.HourlySaving
	}
	savings.HourlyCost, savings.HourlySaving, savings.LaterHourlySaving = roundDollars(savings.HourlyCost), roundDollars(savings.HourlySaving), roundDollars(savings.LaterHourlySaving)
	if roundDollars(listed) != savings.HourlyCost {
		savings.ListHourlyCost = roundDollars(listed)
	}
	return savings, nil
}

// roundDollars drops what adding prices leaves in their last digits.
func roundDollars(dollars float64) float64 { return math.Round(dollars*1e9) / 1e9 }

// goesAsEmpty counts a node that the search leaves to the loop for empty nodes, or says which budget keeps it.
func (e *Explainer) goesAsEmpty(pool *karpv1.NodePool, stay *Stay, spent map[string]int, savings *Savings) bool {
	if pool == nil {
		return false
	}
	switch limit, left := e.disrupter.Executor().Budget(pool, karpv1.DisruptionReasonEmpty); {
	case spent[pool.Name] < left:
		spent[pool.Name]++
		savings.Moves = append(savings.Moves, Move{Remove: []Machine{stay.Machine}, HourlySaving: stay.Price})
		return true
	case limit == 0:
		stay.Cause, stay.Message = consolidate.PoolBudget, fmt.Sprintf("the disruption budgets of NodePool %s allow no node to go for being Empty just now", pool.Name)
	default:
		stay.Cause, stay.Message = consolidate.AwaitsTurn, "it is empty, and waits for its NodePool's disruption budget"
		savings.LaterHourlySaving += stay.Price
	}
	return false
}

func (e *Explainer) describe(move *consolidate.Move) Move {
	described := Move{HourlySaving: roundDollars(move.Saving()), Spare: map[string]int{}}
	addHops := func(shares []planner.Share, to Hop) {
		for _, share := range shares {
			if buffer, spare := headroom.Of(share.Group.Pod); spare {
				described.Spare[buffer] += len(share.Names)
				continue
			}
			for _, name := range share.Names {
				pod, err := e.env.Cache.Pods.Pods(share.Group.Pod.Namespace).Get(name)
				to.Pod, to.Surges = share.Group.Pod.Namespace+"/"+name, err == nil && e.disrupter.Surge().Surges(pod)
				described.Pods = append(described.Pods, to)
			}
		}
	}
	for _, name := range slices.Concat(move.Nodes, move.Next) {
		described.Remove = append(described.Remove, e.machine(e.find(name)))
	}
	for _, placement := range move.Plan.Existing {
		addHops(placement.Pods, Hop{Node: placement.NodeName})
	}
	for i := range move.Plan.Nodes {
		described.Launch = append(described.Launch, toLaunch(&move.Plan.Nodes[i]))
		addHops(move.Plan.Nodes[i].Pods, Hop{Launch: &i})
	}
	slices.SortFunc(described.Pods, func(a, b Hop) int { return cmp.Compare(a.Pod, b.Pod) })
	return described
}
