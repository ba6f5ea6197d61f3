package explain

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
)

// Edits are pools and node classes to lay over the live ones of the same names, or beside them.
type Edits struct {
	// Names has each as "NodePool general".
	Names   []string
	Pools   []*karpv1.NodePool
	Classes ClassEdits
}

// ClassEdits are the cloud's part of some Edits.
type ClassEdits interface {
	// Apply has the Explainer's cloud.Classes answer for the edited classes, until the returned function is called.
	Apply() (undo func())
	// Drift says why the edits would drift a claim. A reason that is not Known may or may not come true.
	Drift(claim *karpv1.NodeClaim) cloud.Drift
}

// applyEdits sets the input's Edited, Edits and Drifted.
func (e *Explainer) applyEdits(in *report.OutlookInput, edits *Edits) error {
	edited := in.Live
	edited.Facts = maps.Clone(in.Live.Facts)
	pools := map[string]*karpv1.NodePool{}
	for _, pool := range in.Live.Pools {
		pools[pool.NodePool.Name] = pool.NodePool
	}
	for _, pool := range edits.Pools {
		pools[pool.Name] = pool
	}
	for name, managed := range edited.Managed {
		claim, facts := managed.Claim, edited.Facts[name]
		live, node := planner.PoolNamed(in.Live.Pools, claim.Labels[karpv1.LabelNodePool]), e.env.Cache.NodeOf(claim)
		if live == nil || provisioner.Leaving(claim) {
			continue
		}
		wasDrifted, ofClass := facts.Drifted, edits.Classes.Drift(claim)
		drift := disruption.DriftIfEdited(claim, node, live.NodePool, pools[live.NodePool.Name])
		if drift.Reason == "" {
			drift = ofClass
		}
		facts.Drifted = drift.Reason != "" || disruption.DriftedFromClass(claim)
		if edited.Facts[name] = facts; facts.Drifted && !wasDrifted {
			in.Drifted = append(in.Drifted, report.DriftedNode{NodeSummary: e.summaryOf(claim, node), Reason: drift.Reason, Message: drift.Message, Uncertain: !drift.Known})
		}
	}

	defer edits.Classes.Apply()()
	edited.Pools = nil
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		edited.Pools = append(edited.Pools, e.offeredBy(pools[name], edited.Now))
	}
	e.readPools(&edited)
	in.Edited, in.Edits = &edited, edits.Names

	var errs []error
	for _, pool := range slices.SortedFunc(slices.Values(edits.Pools), func(a, b *karpv1.NodePool) int { return cmp.Compare(a.Name, b.Name) }) {
		if ref := pool.Spec.Template.Spec.NodeClassRef; ref.IsEC2NodeClass() && !e.env.Cloud.Class(ref.Name).Exists {
			errs = append(errs, fmt.Errorf("NodePool %s: spec.template.spec.nodeClassRef.name: neither the cluster nor the files have an EC2NodeClass %q", pool.Name, ref.Name))
		}
	}
	return errors.Join(errs...)
}
