package provisioning

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// An unschedulable group is planned again once the planner's inputs have changed, but no sooner than
// after minRequeueDelay, and in any case after maxRequeueDelay.
const minRequeueDelay, maxRequeueDelay = time.Second, time.Minute

// unschedulableResult is why nothing could be bought for a group. While it is current, batches leave the group out.
type unschedulableResult struct {
	reason        string
	pods          int
	at            time.Time
	inputsVersion int64
	// backoffUntil, if set, is how long the result stays current whatever changes.
	backoffUntil time.Time
	// notified has the pods that have had an event with this reason since notifiedSince.
	notified      map[types.UID]bool
	notifiedSince time.Time
}

func newResult(reason string, now time.Time) *unschedulableResult {
	return &unschedulableResult{reason: reason, at: now, notified: map[types.UID]bool{}, notifiedSince: now}
}

func (r *unschedulableResult) isCurrent(inputsVersion int64, now time.Time) bool {
	age := now.Sub(r.at)
	return now.Before(r.backoffUntil) || age < minRequeueDelay || age < maxRequeueDelay && r.inputsVersion == inputsVersion
}

// isDue reports whether a group needs planning.
func (q *Queue) isDue(key nodeless.Key, g *state.Group, now time.Time) bool {
	unserved, result := g.Unserved(), q.unschedulable[key]
	if unserved == 0 || result == nil {
		return unserved > 0
	}
	hasGrown := unserved > result.pods && !now.Before(result.backoffUntil)
	return hasGrown || !result.isCurrent(q.state.InputsVersion(), now)
}

// UnschedulableReason returns why no node can be bought for the group, or "". Pods preempt when there is
// a reason, so a group that is only throttled has none.
func (q *Queue) UnschedulableReason(key nodeless.Key, now time.Time) string {
	if result := q.unschedulable[key]; result != nil && result.isCurrent(q.state.InputsVersion(), now) && result.reason != reasonThrottled {
		return result.reason
	}
	return ""
}

// Unschedulable reports whether the last plan left the group's pods unplaced, and whether the group is backing off.
func (q *Queue) Unschedulable(key nodeless.Key, now time.Time) (unplaced, backingOff bool) {
	result := q.unschedulable[key]
	return result != nil, result != nil && now.Before(result.backoffUntil)
}

// BackOff keeps the group out of batches for a while.
func (q *Queue) BackOff(key nodeless.Key, reason string, now time.Time, delay time.Duration) {
	result := newResult(reason, now)
	result.backoffUntil = now.Add(delay)
	q.unschedulable[key] = result
}

// recordResults remembers which of the request's groups the plan left unplaced. It takes the state lock.
func (q *Queue) recordResults(request *state.Request, plan *planner.Plan, inputsVersion int64) {
	defer q.state.Lock().Unlock()
	now := time.Now()
	results := map[nodeless.Key]*unschedulableResult{}
	for _, unplaced := range plan.Unplaced {
		key := unplaced.Group.Key
		if results[key] == nil {
			result := newResult(unplaced.Reason, now)
			result.inputsVersion = inputsVersion
			if last := q.unschedulable[key]; last != nil && last.reason == result.reason && now.Sub(last.notifiedSince) < kube.RemindAfter {
				result.notified, result.notifiedSince = last.notified, last.notifiedSince
			}
			results[key] = result
		}
		results[key].pods += len(unplaced.Names)
	}
	for i := range request.Groups {
		delete(q.unschedulable, request.Groups[i].Key)
	}
	maps.Copy(q.unschedulable, results)
}

// takeUnnotified returns the pods that have yet to hear why they get no node, and counts them as
// notified. It takes the state lock.
func (q *Queue) takeUnnotified(request *state.Request, unplaced planner.Unplaced) (pods []*corev1.Pod) {
	defer q.state.Lock().Unlock()
	result := q.unschedulable[unplaced.Group.Key]
	for _, name := range unplaced.Names {
		if pod := request.Pods[unplaced.Group.Key][name]; result != nil && !result.notified[pod.UID] {
			result.notified[pod.UID] = true
			pods = append(pods, pod)
		}
	}
	return pods
}
