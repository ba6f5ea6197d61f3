package provision

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const (
	// freeMisfits lets a plan learn from a node, such as its type's true memory, before any pause.
	freeMisfits  = 2
	firstPause   = time.Minute
	longestPause = 30 * time.Minute
	// misfitMemory is how long after a group's last misfit they are all forgotten.
	misfitMemory = 2 * longestPause
)

// misfits counts the times in a row that a group's new nodes held none of its pods.
type misfits struct {
	count int
	last  time.Time
}

func (m misfits) pause() time.Duration {
	if m.count <= freeMisfits {
		return 0
	}
	return min(firstPause<<min(m.count-freeMisfits-1, 8), longestPause)
}

// noteMisfit pauses a group whose new nodes keep refusing it, for a cause that plans cannot see, such
// as a static pod or a taint from user data. Otherwise it would get a useless node in every boot time.
func (p *Provisioner) noteMisfit(s *site, pl *place, now time.Time) {
	m := p.misfits[pl.Group]
	// Nodes that were bought together count once.
	if s.purchase == nil || !s.settling || s.node == nil || pl.Since.Before(m.last) || slices.ContainsFunc(s.pods, workload.Movable) {
		return
	}
	for key, other := range p.misfits {
		if now.Sub(other.last) > misfitMemory {
			delete(p.misfits, key)
		}
	}
	m = misfits{count: p.misfits[pl.Group].count + 1, last: now}
	p.misfits[pl.Group] = m
	pause := m.pause()
	if pause == 0 {
		return
	}
	reason := fmt.Sprintf("%d nodes in a row were bought for it and did not hold it, the last being %s; the next is bought in %s", m.count, s.node.Name, pause)
	p.verdicts[pl.Group] = &verdict{reason: reason, at: now, pausedUntil: now.Add(pause), told: map[types.UID]bool{}, toldAt: now}
	for _, pod := range p.ledger.Wanting(pl.Group) {
		p.env.Events.Warning(pod, "FailedScheduling", "No node can be bought for the pod: %s", reason)
	}
}
