package disruption

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	// A node's turn lasts a hundredth of its life, up to maxTurn, unless it needs longer to boot and drain.
	turnsInLife, maxTurn = 100, 15 * time.Minute
	// drainTime is what a turn allows for the drain.
	drainTime = time.Minute
	// No node is replaced more than maxLead, or half its life, early. That covers a budget that closes for a long weekend.
	maxLead = 4 * 24 * time.Hour
)

// expiration replaces nodes in turn, early enough for all to be gone by their expireAfter.
type expiration struct{}

func (expiration) reason() karpv1.DisruptionReason { return provisioner.ReasonExpired }

// recheck finds nothing, since a claim's expireAfter cannot be changed.
func (expiration) recheck(*karpv1.NodeClaim) error { return nil }

func (expiration) propose(candidates []candidate, now time.Time) (proposals []proposal, next time.Duration) {
	byPool := map[string][]candidate{}
	for _, c := range candidates {
		if provisioner.Initialized(c.claim) {
			byPool[c.pool.Name] = append(byPool[c.pool.Name], c)
		}
	}
	for _, nodes := range byPool {
		claims := make([]*karpv1.NodeClaim, len(nodes))
		for i := range nodes {
			claims[i] = nodes[i].claim
		}
		starts := replacementStarts(claims, nodes[0].pool.Spec.Disruption.Budgets, now)
		for _, c := range nodes {
			if start, soon := starts[c.claim.Name]; soon && !now.Before(start) {
				expiry, _ := provisioner.Expiry(c.claim)
				proposals = append(proposals, proposal{c, fmt.Sprintf("it reaches its expireAfter of %s at %s", c.claim.Spec.ExpireAfter, expiry.UTC().Format(time.RFC3339)), expiry})
			}
		}
	}
	return proposals, 0
}

// replacementStarts returns, for the claims of one pool that expire within maxLead, when each one's
// replacement has to begin. It works backwards from the last expiry, and gives each node the latest turn
// that the budgets leave free.
func replacementStarts(claims []*karpv1.NodeClaim, budgets []karpv1.Budget, now time.Time) map[string]time.Time {
	nodes := len(claims)
	expiryOf := func(claim *karpv1.NodeClaim) time.Time { at, _ := provisioner.Expiry(claim); return at }
	claims = slices.DeleteFunc(slices.Clone(claims), func(claim *karpv1.NodeClaim) bool {
		at, finite := provisioner.Expiry(claim)
		return !finite || at.Sub(now) > maxLead || provisioner.Leaving(claim)
	})
	slices.SortFunc(claims, func(a, b *karpv1.NodeClaim) int {
		return cmp.Or(expiryOf(b).Compare(expiryOf(a)), cmp.Compare(b.Name, a.Name))
	})

	starts := make(map[string]time.Time, len(claims))
	// taken has the start of each turn given so far, the latest first.
	var taken []time.Time
	for _, claim := range claims {
		expiry, turn := expiryOf(claim), turnOf(claim)
		earliest := latest(now, expiry.Add(-expiry.Sub(claim.CreationTimestamp.Time)/2))
		start := expiry.Add(-turn)
		if len(taken) > 0 && taken[len(taken)-1].Before(start) {
			start = taken[len(taken)-1]
		}
		for start.After(earliest) {
			// A budget that cannot be read allows nothing.
			limit, _ := Limit(budgets, provisioner.ReasonExpired, nodes, start)
			if limit == 0 {
				start = start.Add(-turn)
			} else if i := len(taken) - limit; i >= 0 && taken[i].Before(start.Add(turn)) {
				start = taken[i].Add(-turn)
			} else {
				break
			}
		}
		taken = append(taken, start)
		starts[claim.Name] = latest(start, earliest)
	}
	return starts
}

// turnOf is how long the claim's replacement is given. The claim's own boot shows how slow its pool is.
func turnOf(claim *karpv1.NodeClaim) time.Duration {
	life, _ := claim.Spec.ExpireAfter.Get()
	boot := condition.Get(claim, karpv1.ConditionInitialized).LastTransitionTime.Sub(claim.CreationTimestamp.Time)
	return max(2*max(boot, 0)+drainTime, min(life/turnsInLife, maxTurn))
}
