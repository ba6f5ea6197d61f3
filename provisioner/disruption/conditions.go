package disruption

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	conditionWorkers = 10
	driftEvery       = 5 * time.Minute
	// classDebouncePerClaim gathers a class's changes.
	classDebouncePerClaim = 20 * time.Millisecond
	// recordEvery is the least time between two writes of a claim's lastPodEventTime.
	recordEvery = 10 * time.Second
	// recordArrivalWithin is how long a pod's arrival waits for another write to the claim's status.
	recordArrivalWithin = time.Minute
)

// conditionController keeps each claim's Drifted and Consolidatable conditions and its lastPodEventTime current.
type conditionController struct {
	env  *provisioner.Env
	loop *reconcile.Loop

	mu sync.Mutex
	// podEvents is by node name.
	podEvents map[string]podEvent
}

// podEvent is when a pod last came or went. The claim learns it at due, which is zero once it has.
type podEvent struct{ at, due time.Time }

func newConditionController(env *provisioner.Env) (*conditionController, error) {
	m := &conditionController{env: env, podEvents: map[string]podEvent{}}
	m.loop = reconcile.NewLoop("marks", m.sync).PruneWith(env.Cache.HasClaim)
	env.Cloud.OnChange(m.classChanged)
	return m, errors.Join(
		env.Cache.WatchClaims(func(_, claim *karpv1.NodeClaim) {
			if claim != nil {
				m.loop.Add(claim.Name)
			}
		}),
		env.Cache.WatchPools(m.poolChanged),
		env.Cache.WatchPods(m.podChanged),
		env.Cache.WatchNodes(func(old, node *corev1.Node) {
			if node == nil {
				m.mu.Lock()
				defer m.mu.Unlock()
				delete(m.podEvents, old.Name)
			}
		}),
	)
}

func (m *conditionController) run(ctx context.Context) { m.loop.Run(ctx, conditionWorkers) }

// classChanged is called for most launches. A claim that may have ceased to be drifted does not wait,
// since its node would go for nothing.
func (m *conditionController) classChanged(class string) {
	delay := m.env.Cache.ScaledDelay(0, classDebouncePerClaim)
	for _, claim := range m.env.Cache.Claims() {
		switch {
		case claim.Spec.NodeClassRef.Name != class:
		case condition.IsTrue(claim, karpv1.ConditionDrifted):
			m.loop.Add(claim.Name)
		default:
			m.loop.AddAfter(claim.Name, delay)
		}
	}
}

func (m *conditionController) poolChanged(old, pool *karpv1.NodePool) {
	if pool == nil || old != nil && old.UID == pool.UID && old.Generation == pool.Generation {
		return
	}
	for _, claim := range m.env.Cache.ClaimsOf(pool.Name) {
		m.loop.Add(claim.Name)
	}
}

func (m *conditionController) podChanged(old, pod *corev1.Pod) {
	occupies := func(pod *corev1.Pod) bool { return pod != nil && pod.Spec.NodeName != "" && workload.Movable(pod) }
	switch {
	case occupies(old) == occupies(pod):
	case old == nil:
		// At start-up every pod is new to the cache, however long ago it was bound.
		m.note(pod, boundAt(pod), recordArrivalWithin)
	case occupies(old):
		// The pods of a node that is gone are deleted after it, and would be remembered for ever.
		if _, err := m.env.Cache.Nodes.Get(old.Spec.NodeName); err == nil {
			m.note(old, time.Now(), 0)
		}
	default:
		m.note(pod, time.Now(), recordArrivalWithin)
	}
}

func boundAt(pod *corev1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionTrue && c.LastTransitionTime.Time.Before(time.Now()) {
			return latest(c.LastTransitionTime.Time, pod.CreationTimestamp.Time)
		}
	}
	return pod.CreationTimestamp.Time
}

// note takes note of a pod event. An arrival can wait, since a new leader reads it from the pod, and
// its write then neither competes with the bindings of a burst nor has to be made twice.
func (m *conditionController) note(pod *corev1.Pod, at time.Time, canWait time.Duration) {
	m.mu.Lock()
	event := m.podEvents[pod.Spec.NodeName]
	due := at.Add(canWait)
	sooner := event.due.IsZero() || due.Before(event.due)
	if sooner {
		event.due = due
	}
	event.at = latest(event.at, at)
	m.podEvents[pod.Spec.NodeName] = event
	m.mu.Unlock()
	// Otherwise a sync is due already, and one for each pod of a burst would slow its binding.
	if claim := m.env.Cache.ClaimOfPod(pod); claim != nil && (sooner || condition.IsTrue(claim, karpv1.ConditionConsolidatable)) {
		m.loop.Add(claim.Name)
	}
}

func (m *conditionController) lastPodEvent(claim *karpv1.NodeClaim) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return latest(m.podEvents[claim.Status.NodeName].at, claim.Status.LastPodEventTime.Time)
}

// consolidatableAt is when the node's consolidateAfter has run, if it ever does.
func (m *conditionController) consolidatableAt(claim *karpv1.NodeClaim) (at time.Time, ever bool) {
	pool := m.env.Cache.PoolOf(claim)
	if pool == nil || pool.Spec.Replicas != nil || !provisioner.Initialized(claim) {
		return time.Time{}, false
	}
	var after time.Duration
	if text := pool.Spec.Disruption.ConsolidateAfter; text != "" {
		if after, ever = text.Get(); !ever {
			return time.Time{}, false
		}
	}
	initialized := condition.Get(claim, karpv1.ConditionInitialized).LastTransitionTime.Time
	return latest(m.lastPodEvent(claim), initialized).Add(after), true
}

func (m *conditionController) sync(ctx context.Context, name string) (time.Duration, error) {
	claim := m.env.Cache.Claim(name)
	if claim == nil || claim.DeletionTimestamp != nil || !condition.IsTrue(claim, karpv1.ConditionLaunched) {
		return 0, nil
	}
	// What is read only in part would differ from the node in ways that the whole does not.
	pool := m.env.Cache.PoolOf(claim)
	if len(claim.Unread.Errors()) > 0 || pool != nil && len(pool.Unrecognized()) > 0 {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var err error
	if pool != nil && claim.Annotations[karpv1.AnnotationNodePoolHashVersion] != provisioner.PoolHashVersion {
		if claim, err = m.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) { upgradeHash(claim, pool) }); err != nil {
			return 0, kube.IgnoreNotFound(err)
		}
	}
	var again time.Duration
	wasDrifted := condition.IsTrue(claim, karpv1.ConditionDrifted)
	claim, err = m.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		now, before := time.Now(), slices.Clone(claim.Status.Conditions)
		m.markDrift(claim, now)
		untilConsolidatable := m.markConsolidatable(claim)
		isWritten := !slices.Equal(before, claim.Status.Conditions)
		again = reconcile.Soonest(driftEvery, untilConsolidatable, m.recordPodEvent(claim, isWritten, now))
	})
	if err != nil {
		return 0, kube.IgnoreNotFound(err)
	}
	if drift := condition.Get(claim, karpv1.ConditionDrifted); drift != nil && !wasDrifted {
		m.env.Events.Normal(claim, karpv1.ConditionDrifted, "%s: %s", drift.Reason, drift.Message)
	}
	return again, nil
}

// recordPodEvent returns how long to wait if there is a newer event that it is too soon to record. It is never too soon
// if the status is written anyway.
func (m *conditionController) recordPodEvent(claim *karpv1.NodeClaim, isWritten bool, now time.Time) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	event, known := m.podEvents[claim.Status.NodeName]
	if last, recorded := event.at.Truncate(time.Second), claim.Status.LastPodEventTime.Time; last.After(recorded) {
		if wait := latest(event.due, recorded.Add(recordEvery)).Sub(now); wait > 0 && !isWritten {
			return wait
		}
		claim.Status.LastPodEventTime = metav1.NewTime(last)
	}
	if known {
		m.podEvents[claim.Status.NodeName] = podEvent{at: event.at}
	}
	return 0
}

// markConsolidatable returns how long until the condition is due, if it is yet to be. It is not set while pods are on their
// way to the node.
func (m *conditionController) markConsolidatable(claim *karpv1.NodeClaim) time.Duration {
	at, ever := m.consolidatableAt(claim)
	now := time.Now()
	if ever && !now.Before(at) {
		if claim.Annotations[slot.Annotation] == "" {
			condition.SetTrue(claim, karpv1.ConditionConsolidatable, now)
		}
		return 0
	}
	condition.Remove(claim, karpv1.ConditionConsolidatable)
	return max(at.Sub(now), 0)
}
