package consolidate

import (
	"hash/fnv"
	"time"
)

// minRejectionTime is how long a rejection stands at least, unless the node's own pods change. After that it stands
// until anything in the cluster does.
const minRejectionTime = time.Minute

// outcome is why a candidate stayed when it was last searched. It is kept from pass to pass.
type outcome struct {
	blocked *Blocked
	// askPlanner is set if the model may have missed a move that the planner would find.
	askPlanner bool
	// plannedAt is when the planner or the filters were last asked about the node.
	plannedAt time.Time
	// rejection is set if they refused its move. Otherwise the outcome is an estimate on the model.
	rejection *rejection
}

// rejection keeps a move that the planner or the filters have refused from being proposed again.
type rejection struct {
	// mayDelete is set if the node may still go without a replacement.
	mayDelete bool
	// podsHash and fingerprint are those of the node and of the cluster at the time.
	podsHash    uint64
	fingerprint fingerprint
}

// recordEstimate records an outcome that was found on the model, unless a rejection stands.
func (p *pass) recordEstimate(n *node, result *outcome) {
	if earlier := p.search.outcomes[n.name]; earlier != nil {
		if earlier.rejection != nil {
			return
		}
		result.plannedAt = earlier.plannedAt
	}
	p.search.outcomes[n.name] = result
}

// recordRejection records that the planner or the filters have refused a move of the nodes.
func (p *pass) recordRejection(nodes []*node, blocked *Blocked, mayDelete bool) {
	for _, n := range nodes {
		p.search.outcomes[n.name] = &outcome{blocked: blocked, plannedAt: p.Now,
			rejection: &rejection{mayDelete: mayDelete, podsHash: n.podsHash(), fingerprint: p.fingerprint}}
	}
}

// applyRejections restricts the candidates whose rejections still stand, and has the others searched again.
func (p *pass) applyRejections() {
	for _, n := range p.candidates {
		last := p.search.outcomes[n.name]
		if last == nil || last.rejection == nil {
			continue
		}
		clusterChanged := last.rejection.fingerprint != p.fingerprint
		if last.rejection.podsHash != n.podsHash() || clusterChanged && p.Now.Sub(last.plannedAt) >= minRejectionTime {
			last.rejection = nil
			p.search.scan.searchAgain(n.name)
			continue
		}
		n.excluded, n.deleteOnly = !last.rejection.mayDelete, true
	}
}

func (n *node) podsHash() uint64 {
	hash := fnv.New64a()
	for _, pod := range n.ownPods {
		_, _ = hash.Write([]byte(pod.Name + "/")) // Hashes do not fail.
	}
	return hash.Sum64()
}
