package state

import (
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// PoolBackoff backs off from the pools whose new nodes refuse a group's pods. Plans avoid a node that
// has refused them, but that alone would only buy the next. It has a lock of its own, because the
// planner reads it while it runs.
type PoolBackoff struct {
	cache *kube.Cache
	key   func(*corev1.Pod) nodeless.Key
	// awaitsLocalVolume tells the pods for which a node is bought on the guess that it will have their volume.
	awaitsLocalVolume func(*corev1.Pod) bool

	mu      sync.Mutex
	byGroup map[nodeless.Key]map[string]poolFailures
}

var _ cluster.PoolRefusals = (*PoolBackoff)(nil)

// poolFailures is about one generation of a pool.
type poolFailures struct {
	generation int64
	reason     string
	// refused counts the new nodes that refused the pods, and delays nodes for pods that have none.
	refused FailedScaleUps
	// wasted also counts the nodes of dropped moves, and delays nodes for moves and for local volumes.
	wasted FailedScaleUps
}

// AddRefusal counts a node that was bought for the group, and refuses it.
func (b *PoolBackoff) AddRefusal(key nodeless.Key, claim *karpv1.NodeClaim, reason string, now time.Time) {
	b.add(key, claim, reason, true, now)
}

// AddDropped counts a node that was bought for a move which had to be dropped: the node was too small, or nobody could say whether it takes the pods.
func (b *PoolBackoff) AddDropped(key nodeless.Key, claim *karpv1.NodeClaim, reason string, now time.Time) {
	b.add(key, claim, reason, false, now)
}

func (b *PoolBackoff) add(key nodeless.Key, claim *karpv1.NodeClaim, reason string, refused bool, now time.Time) {
	pool := b.cache.PoolOf(claim)
	if pool == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.byGroup, func(_ nodeless.Key, pools map[string]poolFailures) bool {
		maps.DeleteFunc(pools, func(_ string, old poolFailures) bool { return now.Sub(old.wasted.Last) > 2*maxMoveBackoff })
		return len(pools) == 0
	})
	failures := b.byGroup[key][pool.Name]
	if failures.generation != pool.Generation {
		failures = poolFailures{generation: pool.Generation}
	}
	if !failures.wasted.Precede(claim) {
		return
	}
	failures.reason, failures.wasted = reason, failures.wasted.add(now, 0, minMoveBackoff, maxMoveBackoff)
	if failures.refused.Expired(now) {
		failures.refused = FailedScaleUps{}
	}
	if refused {
		failures.refused = failures.refused.Add(now)
	}
	if b.byGroup[key] == nil {
		b.byGroup[key] = map[string]poolFailures{}
	}
	b.byGroup[key][pool.Name] = failures
}

// onPod ends a pool's backoff when one of the group's pods is bound to a node that the pool has launched since.
func (b *PoolBackoff) onPod(old, pod *corev1.Pod) {
	if old == nil || pod == nil || old.Spec.NodeName != "" || pod.Spec.NodeName == "" {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.byGroup) == 0 {
		return
	}
	if claim := b.cache.ClaimOfPod(pod); claim != nil {
		pools, name := b.byGroup[b.key(pod)], claim.Labels[karpv1.LabelNodePool]
		if pools[name].wasted.Precede(claim) {
			delete(pools, name)
		}
	}
}

// Of implements cluster.PoolRefusals.
func (b *PoolBackoff) Of(key string, pod *corev1.Pod) map[string]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	byPool := b.byGroup[nodeless.Key(key)]
	if len(byPool) == 0 {
		return nil
	}
	reasons, now, mayStay := map[string]string{}, time.Now(), b.mayStay(pod)
	for name, failures := range byPool {
		if pool, err := b.cache.NodePools.Get(name); err != nil || pool.Generation != failures.generation {
			continue
		}
		if until := failures.wasted.Until(); mayStay && now.Before(until) {
			reasons[name] = fmt.Sprintf("the last node bought for the pod did not take it (%s); none is bought to move it before %s",
				failures.reason, until.UTC().Format(time.RFC3339))
		} else if now.Before(until) && failures.refused.Count > 0 && b.awaitsLocalVolume(pod) {
			reasons[name] = fmt.Sprintf("the last node bought for the pod did not take it, and may have no local volume for it (%s); the next is bought at %s",
				failures.reason, until.UTC().Format(time.RFC3339))
		} else if until := failures.refused.Until(); now.Before(until) {
			reasons[name] = fmt.Sprintf("%d nodes in a row were bought for the pod and refused it (%s); the next is bought at %s",
				failures.refused.Count, failures.reason, until.UTC().Format(time.RFC3339))
		}
	}
	return reasons
}

// mayStay reports whether the stand-in is for a pod that runs on a node which is not being deleted.
func (b *PoolBackoff) mayStay(standIn *corev1.Pod) bool {
	pod, err := b.cache.Pods.Pods(standIn.Namespace).Get(standIn.Name)
	if err != nil || pod.Spec.NodeName == "" {
		return false
	}
	claim := b.cache.ClaimOfPod(pod)
	return claim != nil && claim.DeletionTimestamp == nil
}
