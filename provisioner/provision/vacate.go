package provision

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const (
	// calmTime is how long room must have been free before a node is given up for it. Room that
	// pods keep taking and leaving would have a node bought and removed each time.
	calmTime = 10 * time.Minute
	// Each try costs a solve, so a pass makes mostVacated, and a node gets one in vacateEvery.
	mostVacated = 4
	vacateEvery = time.Minute
)

// restless names the nodes that a pod has left within calmTime, and forgets the others.
func (s *spareRoom) restless(now time.Time) sets.Set[string] {
	nodes := sets.New[string]()
	s.lastLeft.Range(func(node, at any) bool {
		if now.Sub(at.(time.Time)) < calmTime {
			nodes.Insert(node.(string))
		} else {
			s.lastLeft.CompareAndDelete(node, at)
		}
		return true
	})
	return nodes
}

// offerToVacate names the nodes that only seats keep, and those that could take the seats. It is for
// WhenEmpty pools: elsewhere consolidation moves the room. It needs the lock.
func (p *Provisioner) offerToVacate(pass *seating, sites []*site, restless sets.Set[string], now time.Time) {
	// A new leader does not know when pods last left.
	if now.Sub(p.started) < calmTime {
		return
	}
	var due []*site
	hosts := sets.New[string]()
	for _, s := range sites {
		switch name := s.name(); {
		case pass.sites[name] != s || !s.ready || s.leaving || s.settling:
		case !pass.ask.Idle.Has(name):
			if !restless.Has(name) && !s.doomed(now) && s.sinceReady >= calmTime {
				hosts.Insert(name)
			}
		case len(s.spare) > 0 && now.Sub(s.vacateTried) >= vacateEvery:
			if pool := p.env.Cache.PoolOf(s.claim); s.goesIfEmpty(pool) && pool.Spec.Disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty {
				due = append(due, s)
			}
		}
	}
	if len(hosts) == 0 {
		return
	}
	slices.SortStableFunc(due, func(a, b *site) int { return a.vacateTried.Compare(b.vacateTried) })
	pass.ask.Hosts = hosts
	for _, s := range due[:min(len(due), mostVacated)] {
		s.vacateTried, pass.ask.Vacate = now, append(pass.ask.Vacate, s.name())
	}
}
