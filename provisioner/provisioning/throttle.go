package provisioning

import (
	"maps"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// throttleTime is how long a namespace is throttled once its pods were too slow to plan.
const throttleTime = 30 * time.Minute

// throttle says which of a slow namespace's groups the next batch tries.
type throttle struct {
	maxGroups int
	until     time.Time
	// slowTrials counts the slow trials that each group was in. Those with the fewest go first, so that
	// one slow pod does not stand before the others for ever. The map is replaced, never changed.
	slowTrials map[nodeless.Key]int
}

// tightened is the throttle after these groups were too slow together. It never lasts longer for that,
// since a group that needs more time than a trial has can be planned only once the throttle has ended.
func (t throttle) tightened(slow []nodeless.Group) throttle {
	slowTrials := map[nodeless.Key]int{}
	maps.Copy(slowTrials, t.slowTrials)
	for _, group := range slow {
		slowTrials[group.Key]++
	}
	if t.until.IsZero() {
		t.until = time.Now().Add(throttleTime)
	}
	return throttle{maxGroups: max(len(slow)/4, 1), until: t.until, slowTrials: slowTrials}
}

func (s *BatchSolver) activeThrottles(now time.Time) map[string]throttle {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.throttles, func(_ string, t throttle) bool { return now.After(t.until) })
	return maps.Clone(s.throttles)
}

func (s *BatchSolver) setThrottle(namespace string, t throttle) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.throttles[namespace] = t
}
