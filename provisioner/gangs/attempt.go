package gangs

import (
	"fmt"
	"maps"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/backoff"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	// refusalTime is how long a gang does not ask again for a fleet that was refused.
	refusalTime = time.Minute
	// maxRefusals ends an attempt that would otherwise go through every instance type of a wide pool.
	maxRefusals = 20
	// maxShortTime is how long a gang keeps part of its room while the rest cannot be had. It allows one more try
	// after a refusal.
	maxShortTime = 2 * refusalTime
	// A gang that has given its room back waits from minBackoff to maxBackoff before it tries again.
	minBackoff, maxBackoff = time.Minute, 10 * time.Minute
	// minStartTime is how long a node must have had to start before a gang's timeout is held against its pool.
	minStartTime = 10 * time.Minute
)

// attempt lasts from when a gang first holds room until all of that is ready, or has been given back.
type attempt struct {
	began time.Time
	// shortSince is since when the gang has lacked an instance that it could not get. It is zero if it lacks none.
	shortSince time.Time
	// launching has, by the claim's name, the fleet of each claim that has no instance yet.
	launching map[string]*gang.Refusal
	refusals  []refusal
}

type refusal struct {
	gang.Refusal
	at time.Time
}

// noteLaunches finds out which fleets were refused: their claims have gone without ever having an instance.
func (a *attempt) noteLaunches(bought map[string]*state.Node, now time.Time) {
	for name, fleet := range a.launching {
		switch n := bought[name]; {
		case n != nil && n.Launched():
			delete(a.launching, name)
		case n == nil || n.Phase.Leaving():
			a.refusals = append(a.refusals, refusal{*fleet, now})
			maps.DeleteFunc(a.launching, func(_ string, other *gang.Refusal) bool { return other == fleet })
		}
	}
}

// standingRefusals returns those that plans have to avoid.
func (a *attempt) standingRefusals(now time.Time) (standing []gang.Refusal) {
	for _, r := range a.refusals {
		if now.Sub(r.at) < refusalTime {
			standing = append(standing, r.Refusal)
		}
	}
	return standing
}

// brokenFleets returns the claims that wait for an instance along with others that are gone. Those were refused, or
// a leader died before it had created them. Launched alone, the claims would be part of a gang.
func brokenFleets(bought map[string]*state.Node) (broken []*state.Node) {
	left := map[string]int{}
	for _, n := range bought {
		if !n.Phase.Leaving() {
			left[cluster.GangClaimOf(n.Claim).Fleet]++
		}
	}
	for _, n := range bought {
		if claim := cluster.GangClaimOf(n.Claim); !n.Launched() && !n.Phase.Leaving() && left[claim.Fleet] < claim.FleetSize {
			broken = append(broken, n)
		}
	}
	return broken
}

// failedToStart returns the claims whose launches have timed out along with their gang. By default a gang's deadline
// comes just before theirs, so their pool would otherwise never learn of them. A claim that has drifted says nothing of
// the settings that its pool has now.
func failedToStart(bought map[string]*state.Node, now time.Time) (claims []*karpv1.NodeClaim) {
	for _, n := range bought {
		starting := n.Launched() && (n.Phase == state.Starting || n.Phase == state.Stalled)
		if starting && now.Sub(n.Claim.CreationTimestamp.Time) >= minStartTime && !condition.IsTrue(n.Claim, karpv1.ConditionDrifted) {
			claims = append(claims, n.Claim)
		}
	}
	return claims
}

// gangBackoff counts the attempts in a row that ended with the room being given back.
type gangBackoff struct {
	failures int
	until    time.Time
	// reason is why the last one did.
	reason string
}

func (b *gangBackoff) add(reason string, now time.Time) {
	b.failures++
	b.until = now.Add(backoff.After(b.failures, minBackoff, maxBackoff))
	b.reason = fmt.Sprintf("%s; it holds no room, and is tried again at %s", reason, b.until.UTC().Format(time.RFC3339))
}
