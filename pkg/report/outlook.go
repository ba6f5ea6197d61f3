package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/projection"
)

// OutlookInput is a cluster, and perhaps edits to it.
type OutlookInput struct {
	Live projection.Input
	// Edited is the cluster with the edits made, or nil. Edits names them, as "NodePool general".
	Edited *projection.Input
	Edits  []string
	// Drifted are the nodes that the edits make drift.
	Drifted []DriftedNode
}

// Outlook is where consolidation would come to rest if the workloads stayed as they are. A field named Final… is for
// that end state, and the one without the prefix for today.
type Outlook struct {
	FinalHourlyCost float64 `json:"finalHourlyCost"`
	// Evictions are all those on the way, for drift too. A pod that moves twice counts twice.
	Evictions  int `json:"evictions"`
	Nodes      int `json:"nodes"`
	FinalNodes int `json:"finalNodes"`
	// IdleHourlyCost is that of the room that no pod requests. With the costs of Namespaces it sums to the whole.
	IdleHourlyCost      float64 `json:"idleHourlyCost"`
	FinalIdleHourlyCost float64 `json:"finalIdleHourlyCost"`
	// PendingPods have no node. What is bought for them is part of FinalHourlyCost.
	PendingPods      int             `json:"pendingPods"`
	FinalPendingPods int             `json:"finalPendingPods"`
	Pools            []PoolCost      `json:"pools"`
	Namespaces       []NamespaceCost `json:"namespaces"`
	// Path starts with today's cost, and has a point for each move.
	Path []projection.Point `json:"path"`
	// HandedOver is set if default-scheduler binds some pods.
	HandedOver *HandedOver `json:"handedOver,omitempty"`
	// SettledHourlyCost is the cost an hour or more after the end state, when smaller savings are taken too.
	SettledHourlyCost float64 `json:"settledHourlyCost"`
	// UnblockedHourlyCost is SettledHourlyCost with all Blockers lifted that can be.
	UnblockedHourlyCost float64       `json:"unblockedHourlyCost"`
	Blockers            []Blocker     `json:"blockers"`
	Concentration       Concentration `json:"concentration"`
	// WhatIf is set if the outlook is for edited pools and classes.
	WhatIf *WhatIf `json:"whatIf,omitempty"`
	// Drifted are the nodes that the edits make drift. AlreadyDrifted counts those that have drifted without them.
	Drifted        []DriftedNode `json:"drifted"`
	AlreadyDrifted int           `json:"alreadyDrifted"`
	// PriceSource and Notes are the caller's to set. UnpricedNodes counts the nodes that are in no cost.
	PriceSource   PriceSource `json:"priceSource"`
	UnpricedNodes int         `json:"unpricedNodes"`
	Notes         []string    `json:"notes,omitempty"`

	// unfinished is set if one of the searches was cut short.
	unfinished bool
}

// PriceSource is where prices come from. The values appear in output.
type PriceSource string

// The sources of prices.
const (
	AccountPrices PriceSource = "account"
	CatalogPrices PriceSource = "catalog"
	BuiltInPrices PriceSource = "built-in"
)

// HandedOver is the end state if karpenter-scheduler bound default-scheduler's pods from now on.
type HandedOver struct {
	Pods            int     `json:"pods"`
	FinalHourlyCost float64 `json:"finalHourlyCost"`
	FinalNodes      int     `json:"finalNodes"`
	Evictions       int     `json:"evictions"`
	// HourlySaving is the part of the saving that needs the pods handed over. It may be negative.
	HourlySaving float64 `json:"hourlySaving"`

	idleHourlyCost float64
}

// WhatIf compares the end state with that of the cluster as it is.
type WhatIf struct {
	// Edits name the objects that were laid over the live ones.
	Edits                   []string `json:"edits"`
	UneditedFinalHourlyCost float64  `json:"uneditedFinalHourlyCost"`
	UneditedEvictions       int      `json:"uneditedEvictions"`
}

// DriftedNode is a node that an edit makes drift.
type DriftedNode struct {
	NodeSummary
	// Reason and Message are as its Drifted condition would have them.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Uncertain is set if that depends on what an edited selector finds in AWS. The node is taken to drift.
	Uncertain bool `json:"uncertain,omitempty"`
	// Blocker is why it would not be replaced.
	Blocker string `json:"blocker,omitempty"`
}

// FindOutlook is FindSavings with the Outlook set. Both inputs are of the same cluster.
func FindOutlook(ctx context.Context, now SavingsInput, in OutlookInput) (_ *Savings, err error) {
	if now.Input.Input, err = placeRemainingSparePods(ctx, now.Input.Input, now.Buffers); err != nil {
		return nil, fmt.Errorf("finding room for CapacityBuffers: %w", err)
	}
	if in.Live.Cluster = now.Cluster; in.Edited != nil {
		edited := *in.Edited
		edited.Cluster, in.Edited = now.Cluster, &edited
	}
	s, err := FindSavings(ctx, now)
	if err != nil {
		return nil, err
	}
	return s, s.addOutlook(ctx, in)
}

func (s *Savings) addOutlook(ctx context.Context, in OutlookInput) error {
	subject := cmp.Or(in.Edited, &in.Live)
	end, err := projection.Run(ctx, *subject)
	if err != nil {
		return err
	}
	today := in.Live.Today()
	o := &Outlook{FinalHourlyCost: roundDollars(end.HourlyCost()), Evictions: len(end.Evictions), PendingPods: len(in.Live.Pending), FinalPendingPods: end.Unplaced,
		Concentration: concentrationOf(subject.Pods, today, end.Nodes)}
	for _, point := range end.Path {
		o.Path = append(o.Path, projection.Point{Evictions: point.Evictions, HourlyCost: roundDollars(point.HourlyCost)})
	}
	o.addPools(today, end)
	o.addNamespaces(subject, today, end)
	o.addDrift(subject, in.Drifted, end)
	o.unfinished = end.Unfinished
	if in.Edited != nil {
		unedited, err := projection.Run(ctx, in.Live)
		if err != nil {
			return fmt.Errorf("without the edits: %w", err)
		}
		o.WhatIf = &WhatIf{Edits: in.Edits, UneditedFinalHourlyCost: roundDollars(unedited.HourlyCost()), UneditedEvictions: len(unedited.Evictions)}
		o.unfinished = o.unfinished || unedited.Unfinished
	}
	if err := o.addHandedOver(ctx, subject); err != nil {
		return fmt.Errorf("with pods handed over: %w", err)
	}
	if err := o.addBlockers(ctx, end); err != nil {
		return err
	}
	s.Outlook, s.Unfinished = o, s.Unfinished || o.unfinished
	return nil
}

func (o *Outlook) addDrift(in *projection.Input, drifted []DriftedNode, end *projection.Projection) {
	o.Drifted = append([]DriftedNode{}, drifted...)
	slices.SortFunc(o.Drifted, func(a, b DriftedNode) int { return cmp.Compare(a.Name(), b.Name()) })
	for i := range o.Drifted {
		o.Drifted[i].Blocker = end.Unreplaced[o.Drifted[i].Name()]
	}
	for _, facts := range in.Facts {
		if facts.Drifted {
			o.AlreadyDrifted++
		}
	}
	o.AlreadyDrifted -= len(o.Drifted)
}

func (o *Outlook) addHandedOver(ctx context.Context, in *projection.Input) error {
	h := &HandedOver{}
	for _, namespace := range o.Namespaces {
		h.Pods += namespace.PodsToHandOver
	}
	if h.Pods == 0 {
		return nil
	}
	end, err := projection.Run(ctx, in.HandedOver())
	if err != nil {
		return err
	}
	if end.Unfinished {
		// Half a search would say that handing over costs money.
		o.unfinished = true
		return nil
	}
	h.FinalHourlyCost, h.Evictions, h.idleHourlyCost = roundDollars(end.HourlyCost()), len(end.Evictions), billOf(end.Nodes).Idle
	h.FinalNodes, h.HourlySaving = len(ofPools(end.Nodes)), roundDollars(o.FinalHourlyCost-h.FinalHourlyCost)
	o.HandedOver = h
	return nil
}
