package provision

import (
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// A pod that still runs loses nothing by staying, so its backoff starts at the first node that was
// bought in vain, and grows further than that of a pod without a node.
const minMoveBackoff, maxMoveBackoff = 10 * time.Minute, 24 * time.Hour

// poolRefusals backs off from the pools whose new nodes refuse a group. A refusal by one node says
// nothing of the next, so without this a node would be bought in every boot time.
type poolRefusals struct {
	env *provisioner.Env

	mu      sync.Mutex
	byGroup map[nodeless.Key]map[string]poolRefusal
}

var _ cluster.PoolRefusals = (*poolRefusals)(nil)

// poolRefusal is about one generation of a pool.
type poolRefusal struct {
	generation int64
	reason     string
	// refused counts the new nodes in a row that refused the pods, and wasted also those that could not be asked.
	refused, wasted misfits
}

func (r poolRefusal) movesResume() time.Time {
	return r.wasted.last.Add(min(minMoveBackoff<<min(r.wasted.count-1, 8), maxMoveBackoff))
}

// add counts a node that was bought for the group, and refuses it.
func (r *poolRefusals) add(key nodeless.Key, claim *karpv1.NodeClaim, reason string, now time.Time) {
	r.count(key, claim, reason, true, now)
}

// addUnanswered counts a node that was bought for a move, which was dropped because nobody could say whether it takes the pods.
func (r *poolRefusals) addUnanswered(key nodeless.Key, claim *karpv1.NodeClaim, reason string, now time.Time) {
	r.count(key, claim, reason, false, now)
}

func (r *poolRefusals) count(key nodeless.Key, claim *karpv1.NodeClaim, reason string, refused bool, now time.Time) {
	pool := r.env.Cache.PoolOf(claim)
	if pool == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byGroup, func(_ nodeless.Key, pools map[string]poolRefusal) bool {
		maps.DeleteFunc(pools, func(_ string, old poolRefusal) bool { return now.Sub(old.wasted.last) > 2*maxMoveBackoff })
		return len(pools) == 0
	})
	record := r.byGroup[key][pool.Name]
	if record.generation != pool.Generation {
		record = poolRefusal{generation: pool.Generation}
	}
	// Nodes that were bought together count once.
	if createdBefore(claim, record.wasted.last) {
		return
	}
	record.reason, record.wasted = reason, misfits{record.wasted.count + 1, now}
	if now.Sub(record.refused.last) > misfitMemory {
		record.refused = misfits{}
	}
	if refused {
		record.refused = misfits{record.refused.count + 1, now}
	}
	if r.byGroup[key] == nil {
		r.byGroup[key] = map[string]poolRefusal{}
	}
	r.byGroup[key][pool.Name] = record
}

// createdBefore goes by whole seconds, as the claim's timestamp does.
func createdBefore(claim *karpv1.NodeClaim, t time.Time) bool {
	return claim.CreationTimestamp.Time.Before(t.Truncate(time.Second))
}

// forgetOnBinding ends a pool's backoff when a node that it has launched since takes one of the group's pods.
func (r *poolRefusals) forgetOnBinding(old, pod *corev1.Pod) {
	if old == nil || pod == nil || old.Spec.NodeName != "" || pod.Spec.NodeName == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.byGroup) == 0 {
		return
	}
	if claim := r.env.Cache.ClaimOfPod(pod); claim != nil {
		pools, name := r.byGroup[nodeless.KeyOf(old)], claim.Labels[karpv1.LabelNodePool]
		if !createdBefore(claim, pools[name].wasted.last) {
			delete(pools, name)
		}
	}
}

// Of implements cluster.PoolRefusals.
func (r *poolRefusals) Of(key string, pod *corev1.Pod) map[string]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	records := r.byGroup[nodeless.Key(key)]
	if len(records) == 0 {
		return nil
	}
	reasons, now, mayStay := map[string]string{}, time.Now(), r.mayStay(pod)
	for name, record := range records {
		if pool, err := r.env.Cache.NodePools.Get(name); err != nil || pool.Generation != record.generation {
			continue
		}
		if until := record.movesResume(); mayStay && now.Before(until) {
			reasons[name] = fmt.Sprintf("the last node bought for the pod did not take it (%s); none is bought to move it before %s", record.reason, until.UTC().Format(time.RFC3339))
		} else if until := record.refused.last.Add(record.refused.pause()); now.Before(until) {
			reasons[name] = fmt.Sprintf("%d nodes in a row were bought for the pod and refused it (%s); the next is bought at %s", record.refused.count, record.reason, until.UTC().Format(time.RFC3339))
		}
	}
	return reasons
}

// mayStay reports whether the stand-in is for a pod that runs on a node which is not being deleted.
func (r *poolRefusals) mayStay(standIn *corev1.Pod) bool {
	pod, err := r.env.Cache.Pods.Pods(standIn.Namespace).Get(standIn.Name)
	if err != nil || pod.Spec.NodeName == "" {
		return false
	}
	claim := r.env.Cache.ClaimOfPod(pod)
	return claim != nil && claim.DeletionTimestamp == nil
}
