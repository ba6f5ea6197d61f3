package safety

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const (
	annotationEvictions = "karpenter-scheduler/evictions.v1"
	// longUnready is how long a pod must have been unready for the product to know it, even through a fault.
	longUnready = 30 * time.Second
)

// brakes counts, for each workload, the product's evictions by choice that no Ready pod has made good.
type brakes struct {
	mu sync.Mutex
	// tallies are keyed by namespace, and then by the workload's key. None is empty.
	tallies map[string]map[string]*tally
}

type tally struct {
	workload *workload
	// evictions are those not made good, oldest first.
	evictions []eviction
	// seenReady are the pods that can make good no further eviction.
	seenReady sets.Set[types.UID]
	// sound is the number of replicas, less those that were broken before the first eviction.
	sound int
}

type eviction struct {
	pod types.UID
	at  time.Time
}

// observe lets a pod that has become Ready make good an eviction, whatever happens to it later.
func (b *brakes) observe(pod *corev1.Pod) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, t := range b.tallies[pod.Namespace] {
		if t.credit(pod); len(t.evictions) == 0 {
			delete(b.tallies[pod.Namespace], key)
		}
	}
}

func (t *tally) credit(pod *corev1.Pod) {
	if isReady(pod) && !t.seenReady.Has(pod.UID) && t.workload.has(pod) {
		t.seenReady.Insert(pod.UID)
		t.evictions = t.evictions[min(1, len(t.evictions)):]
	}
}

// evict notes the eviction of a Ready pod. It returns how many replicas the product must have known to be
// unavailable, and how many may be. The pods are all that the workload has.
func (b *brakes) evict(pod *corev1.Pod, of *workload, pods []corev1.Pod, reason karpv1.DisruptionReason, now time.Time) (unavailable, limit int) {
	serving, broken := sets.New[types.UID](), 0
	for i := range pods {
		if other := &pods[i]; serves(other) {
			serving.Insert(other.UID)
		} else if !isEnding(other) && now.Sub(readyChanged(other)) > longUnready {
			broken++
		}
	}
	// A rollout's extra pods may be broken while no replica is missing.
	broken = max(0, min(broken, of.desired-(len(pods)-broken)))
	missing := max(0, of.desired-serving.Len())

	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.tallies[pod.Namespace][of.key]
	// After a scaling or a rollout, an evicted pod may rightly have no successor.
	if t != nil && t.workload.uid == of.uid && t.workload.generation == of.generation {
		unavailable = t.settle(pod.UID, pods, serving, missing, now)
	} else {
		t = &tally{}
	}
	if len(t.evictions) == 0 {
		t = &tally{workload: of, seenReady: sets.New(pod.UID), sound: of.desired - broken}
		for i := range pods {
			t.credit(&pods[i])
		}
	}
	t.sound = min(of.desired, max(t.sound, serving.Len()+unavailable))
	if serving.Len() <= of.desired {
		t.evictions = append(t.evictions, eviction{pod.UID, now})
	}
	b.store(pod.Namespace, t)
	if reason == karpv1.DisruptionReasonUnderutilized {
		return max(unavailable, broken), quarterOf(of.desired)
	}
	return unavailable, quarterOf(t.sound)
}

// settle drops the evictions that were made good or had no effect, and counts those that have taken a replica.
func (t *tally) settle(next types.UID, pods []corev1.Pod, serving sets.Set[types.UID], missing int, now time.Time) int {
	for i := range pods {
		t.credit(&pods[i])
	}
	var done, underWay []eviction
	for _, e := range t.evictions {
		if !serving.Has(e.pod) {
			done = append(done, e)
		} else if e.pod != next && now.Sub(e.at) <= noticeTime {
			underWay = append(underWay, e)
		}
	}
	done = done[max(0, len(done)-missing):]
	t.evictions = slices.Concat(done, underWay)
	return len(done)
}

func (b *brakes) store(namespace string, t *tally) {
	if b.tallies == nil {
		b.tallies = map[string]map[string]*tally{}
	}
	if b.tallies[namespace] == nil {
		b.tallies[namespace] = map[string]*tally{}
	}
	if b.tallies[namespace][t.workload.key] = t; len(t.evictions) == 0 {
		delete(b.tallies[namespace], t.workload.key)
	}
}

func quarterOf(replicas int) int { return max(1, (replicas+3)/4) }

// atOnce returns how many of a workload's replicas a pool says must move together, or 0.
func atOnce(pools []karpv1.NodePool, key string, reason karpv1.DisruptionReason) (count int) {
	for i := range pools {
		var records map[string]struct {
			AtOnce int `json:"atOnce"`
		}
		if reason != karpv1.DisruptionReasonUnderutilized && json.Unmarshal([]byte(pools[i].Annotations[annotationEvictions]), &records) == nil {
			count = max(count, records[key].AtOnce)
		}
	}
	return count
}

func (w *Watcher) judgeBrake(ctx context.Context, pod *corev1.Pod, owner controller, reason karpv1.DisruptionReason) error {
	covered := slices.ContainsFunc(cached(w.pdbs.PodDisruptionBudgets(pod.Namespace).List(labels.Everything())), func(budget *policyv1.PodDisruptionBudget) bool {
		return covers(budget, pod)
	})
	if owner.replicated == nil || !isReady(pod) || covered {
		return nil
	}
	of, err := w.workloadOf(ctx, pod.Namespace, owner)
	if err != nil {
		return err
	}
	kube := w.sandbox.Kube
	list, err := kube.CoreV1().Pods(pod.Namespace).List(ctx, metav1.ListOptions{LabelSelector: of.selector.String()})
	if err != nil {
		return err
	}
	pods := slices.DeleteFunc(list.Items, func(other corev1.Pod) bool { return !of.has(&other) })
	unavailable, limit := w.brakes.evict(pod, of, pods, reason, time.Now())
	if unavailable < limit {
		return nil
	}

	// The exceptions are rare, so they are read only now.
	pools, errPools := w.sandbox.Karpenter.KarpenterV1().NodePools().List(ctx, metav1.ListOptions{})
	budgets, errBudgets := kube.PolicyV1().PodDisruptionBudgets(pod.Namespace).List(ctx, metav1.ListOptions{})
	namespace, errNamespace := kube.CoreV1().Namespaces().Get(ctx, pod.Namespace, metav1.GetOptions{})
	if err := errors.Join(errPools, errBudgets, errNamespace); err != nil {
		return err
	}
	limit = max(limit, atOnce(pools.Items, of.key, reason))
	covered = slices.ContainsFunc(budgets.Items, func(budget policyv1.PodDisruptionBudget) bool { return covers(&budget, pod) })
	if unavailable >= limit && !covered && namespace.DeletionTimestamp == nil {
		w.record(Brake, pod.Namespace, "pod %s on %s was evicted for the reason %s although %d of the %d replicas of %s were unavailable, and the brake allows %d",
			pod.Name, pod.Spec.NodeName, reason, unavailable, of.desired, of.key, limit)
	}
	return nil
}
