package provision

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// recheckTime is how long suspect slots are judged before a batch has its turn.
const recheckTime = 250 * time.Millisecond

// suspicion is a site whose slots are to be judged again: its node without them, and their pods.
type suspicion struct {
	site   *site
	node   cluster.Node
	groups []nodeless.Group
}

// recheck asks the planner how many of a suspect site's pods it still holds, and frees the rest to
// be planned again.
func (p *Provisioner) recheck(ctx context.Context) error {
	if !p.hasSuspects() {
		return nil
	}
	p.planning.Lock()
	defer p.planning.Unlock()
	q, suspicions := p.suspicions()
	for i := range q.Cluster.Nodes {
		q.Cluster.Nodes[i].Closed = true
	}
	q.IgnorePreferences = true
	began := time.Now()
	for _, suspect := range suspicions {
		at := slices.IndexFunc(q.Cluster.Nodes, func(n cluster.Node) bool { return n.Node == suspect.node.Node })
		others := q.Cluster.Nodes[at]
		q.Groups, q.Cluster.Nodes[at] = suspect.groups, suspect.node
		plan, err := solve(ctx, planner.Solve, q.Input)
		q.Cluster.Nodes[at] = others
		p.acquit(ctx, suspect.site, plan)
		if err != nil {
			return err
		}
		if time.Since(began) > recheckTime {
			break
		}
	}
	signal(p.wakeKeeper)
	return nil
}

func (p *Provisioner) hasSuspects() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for e := range maps.Values(p.book) {
		if e.suspect {
			return true
		}
	}
	return false
}

func (p *Provisioner) suspicions() (*question, []suspicion) {
	p.mu.Lock()
	defer p.mu.Unlock()
	sites := p.surveyAll(time.Now())
	q, nominated := p.newQuestion(sites), p.ledger.Nominated()
	var suspicions []suspicion
	for _, s := range sites {
		if s.suspect = s.suspect && !s.leaving && s.openPlaces() > 0; !s.suspect {
			continue
		}
		if s.claim != nil && s.node != nil {
			// If the node is smaller than its type was thought to be, the next plan must know.
			p.env.Cloud.Observe(s.claim, s.node)
		}
		suspect := suspicion{site: s, node: s.onceTerminated(p.snapshotOf(s, nominated[s.name()]))}
		for _, pl := range s.slots {
			if open := s.open(pl); open > 0 && pl.pod != nil {
				group := nodeless.Group{Key: pl.Group, Pod: p.AsJudged(pl.pod), Names: []string{pl.pod.Name}}
				for i := 1; i < open; i++ {
					group.Names = append(group.Names, pl.pod.Name+"-"+strconv.Itoa(i))
				}
				suspect.groups = append(suspect.groups, group)
			}
		}
		suspicions = append(suspicions, suspect)
	}
	return q, suspicions
}

// acquit ends a suspicion, and with it the places that the plan, if there is one, could not fill.
func (p *Provisioner) acquit(ctx context.Context, s *site, plan *planner.Plan) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.suspect = false
	if plan == nil {
		return
	}
	for _, unplaced := range plan.Unplaced {
		if pl := s.find(unplaced.Group.Key); pl != nil {
			klog.FromContext(ctx).Info("A node no longer holds the pods planned for it", "holder", s.holder, "workload", unplaced.Group.Workload(), "pods", len(unplaced.Names))
			if pl.Count <= len(unplaced.Names) {
				p.noteMisfit(s, pl, time.Now())
			}
			if !s.settling && !pl.Move {
				// A storage driver that never came shows only once the node has settled.
				p.countAgainstPool(s, pl, "the filters refuse it there", time.Now())
			}
			s.shrink(pl, min(len(unplaced.Names), s.open(pl)), broken)
		}
	}
}
