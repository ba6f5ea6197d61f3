package safety

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// drainState is a claim's name, and the reason of its condition Drained.
type drainState struct{ claim, reason string }

func drainReason(claim *karpv1.NodeClaim) string {
	if drained := condition.Get(claim, karpv1.ConditionDrained); drained != nil {
		return drained.Reason
	}
	return ""
}

// drainHistory remembers the reasons of the condition Drained, whose own time does not move when only its reason does.
type drainHistory struct {
	mu      sync.Mutex
	current map[string]string
	ended   map[drainState]time.Time
}

func (h *drainHistory) observe(claim *karpv1.NodeClaim, gone bool, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current == nil {
		h.current, h.ended = map[string]string{}, map[drainState]time.Time{}
	}
	maps.DeleteFunc(h.ended, func(_ drainState, at time.Time) bool { return now.Sub(at) > noticeTime })
	if before, had := h.current[claim.Name]; had {
		h.ended[drainState{claim.Name, before}] = now
		delete(h.current, claim.Name)
	}
	if reason := drainReason(claim); !gone && (reason == drainBlocked || reason == awaitingSuccessors) {
		h.current[claim.Name] = reason
	}
}

// recent returns the states that the product may still take to be the present ones.
func (h *drainHistory) recent(now time.Time) sets.Set[drainState] {
	h.mu.Lock()
	defer h.mu.Unlock()
	states := sets.New[drainState]()
	for claim, reason := range h.current {
		states.Insert(drainState{claim, reason})
	}
	for state, at := range h.ended {
		if now.Sub(at) <= noticeTime {
			states.Insert(state)
		}
	}
	return states
}
