package consolidate

import (
	"context"
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Search carries from one pass to the next the target layout, how far the cluster has been searched, and the moves
// that have been made. All of that may be lost without harm. It is not safe for concurrent use.
type Search struct {
	target     savedTarget
	scan       scan
	history    history
	spotShares spotShares
	// outcomes say why the candidates that have been searched stay, by the node's name.
	outcomes map[string]*outcome
	// These say, by name, since when a node has not been quiet, and since when it has been blocked by unavailable replicas.
	unquietSince, awaitsReplicasSince map[string]time.Time
}

// NewSearch returns a search that remembers nothing.
func NewSearch() *Search {
	return &Search{
		scan:                scan{searched: sets.New[string]()},
		history:             history{backoffs: map[workload.ID]workloadBackoff{}},
		spotShares:          spotShares{failures: map[string]rebalanceFailure{}},
		outcomes:            map[string]*outcome{},
		unquietSince:        map[string]time.Time{},
		awaitsReplicasSince: map[string]time.Time{},
	}
}

// pass is the state of one call of Pass.
type pass struct {
	*clusterState
	search *Search
	// target is the layout that the cluster is to reach.
	target *layout
	// fingerprint is that of the cluster as the pass found it.
	fingerprint fingerprint
	report      *Report
}

// Pass searches with bounded effort, and returns the moves that can start now. It changes nothing in
// the input. Call Started for each move that is then made.
func (s *Search) Pass(ctx context.Context, in Input) (*Report, error) {
	c := newClusterState(in)
	s.history.workloadOf = in.Pods.Workload
	s.history.update(c)
	report := &Report{
		Blocked:   make(map[string]Blocked, len(c.nodes)),
		Backfires: s.history.findBackfires(c),
		Misplaced: s.spotShares.update(c),
	}
	defer func() {
		report.ScaleDown, report.Emptying = c.rankForScaleDown(report), c.emptyingNodes(report)
		c.attributeToBuffers(report)
	}()

	s.findCandidates(c)
	c.setMinSavings(&s.history)
	for _, n := range c.nodes {
		if n.blocked != nil {
			report.Blocked[n.name] = *n.blocked
		} else if len(n.ownPods) == 0 {
			report.Blocked[n.name] = *because(Empty, "it runs no pod that needs it, and is left to go as empty")
		}
	}
	maps.DeleteFunc(s.outcomes, func(name string, _ *outcome) bool { return c.byName[name] == nil })
	if len(c.movablePods) == 0 {
		s.target = savedTarget{}
		return report, nil
	}

	if err := c.buildModel(ctx, &s.history); err != nil {
		return nil, fmt.Errorf("building the planner's model of the cluster: %w", err)
	}
	p := &pass{clusterState: c, search: s, target: newLayout(c), report: report}
	p.fingerprint = p.target.fingerprint()
	p.applyRejections()
	if err := p.improveTarget(ctx); err != nil {
		return nil, err
	}

	waiting, err := p.dispatch(ctx)
	if err != nil {
		return nil, err
	}
	s.target = p.target.saveTarget(waiting)
	for _, move := range report.Moves {
		s.target.removed.Insert(move.Next...)
	}
	p.completeReport(waiting)
	return report, nil
}
