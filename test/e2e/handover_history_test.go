package e2e

import (
	"cmp"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

// podHistory records what a watch showed of a test's pods, deleted ones included. The pods' own
// timestamps are in whole seconds, which is too coarse.
type podHistory struct {
	mu   sync.Mutex
	pods map[types.UID]*podRecord
}

type podRecord struct {
	app                            string
	created, bound, ready, deleted time.Time
	preempted, failed              bool
}

func wasPreempted(r *podRecord) bool { return r.preempted }
func hasFailed(r *podRecord) bool    { return r.failed }

func watchPods(env *harness.Env) *podHistory {
	history := &podHistory{pods: map[types.UID]*podRecord{}}
	observe := func(object any, gone bool) {
		if pod, ok := object.(*corev1.Pod); ok && pod.Namespace == env.Name {
			history.observe(pod, gone, time.Now())
		}
	}
	informer := env.Informers.Core().V1().Pods().Informer()
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { observe(object, false) },
		UpdateFunc: func(_, object any) { observe(object, false) },
		DeleteFunc: func(object any) { observe(object, true) },
	})
	env.Must(err)
	env.T.Cleanup(func() { env.Must(informer.RemoveEventHandler(registration)) })
	return history
}

func (h *podHistory) observe(pod *corev1.Pod, gone bool, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.pods[pod.UID]
	if r == nil {
		r = &podRecord{app: pod.Labels[harness.AppLabel], created: now}
		h.pods[pod.UID] = r
	}
	first := func(moment *time.Time, reached bool) {
		if reached && moment.IsZero() {
			*moment = now
		}
	}
	first(&r.bound, pod.Spec.NodeName != "")
	first(&r.deleted, gone || pod.DeletionTimestamp != nil)
	for _, c := range pod.Status.Conditions {
		first(&r.ready, c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue)
		r.preempted = r.preempted || c.Type == corev1.DisruptionTarget && c.Reason == corev1.PodReasonPreemptionByScheduler
	}
	// A container that is stopped for its pod's deletion fails too, but only a kubelet's refusal has a reason.
	r.failed = r.failed || pod.Status.Phase == corev1.PodFailed && (pod.DeletionTimestamp == nil || pod.Status.Reason != "")
}

func (h *podHistory) count(matches func(*podRecord) bool) (count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.pods {
		if matches(r) {
			count++
		}
	}
	return count
}

// since returns the pods created from start on. One that was never bound, or never Ready, counts as
// having waited until its deletion or until now.
func (h *podHistory) since(start, now time.Time) (records podRecords) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.pods {
		if record := *r; !record.created.Before(start) {
			record.bound, record.ready = cmp.Or(r.bound, r.deleted, now), cmp.Or(r.ready, r.deleted, now)
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b podRecord) int { return a.created.Compare(b.created) })
	return records
}

// podRecords are sorted by creation. A pod's wait runs from its creation until it is Ready.
type podRecords []podRecord

func (rs podRecords) of(app string) podRecords {
	return slices.DeleteFunc(slices.Clone(rs), func(r podRecord) bool { return r.app != app })
}

// span runs from the first creation until the last pod is Ready.
func (rs podRecords) span() (span time.Duration) {
	for _, r := range rs {
		span = max(span, r.ready.Sub(rs[0].created))
	}
	return span
}

func (rs podRecords) meanWait() (mean time.Duration) {
	for _, r := range rs {
		mean += r.ready.Sub(r.created) / time.Duration(len(rs))
	}
	return mean
}

func (rs podRecords) longestWait() (longest time.Duration) {
	for _, r := range rs {
		longest = max(longest, r.ready.Sub(r.created))
	}
	return longest
}

// mostOvertaken is the most pods that were bound before an older pod of the same app. Bindings run
// concurrently, so moments within a second of each other count as the same.
func (rs podRecords) mostOvertaken() (most int) {
	for i, older := range rs {
		count := 0
		for _, younger := range rs[i+1:] {
			if younger.app == older.app && younger.created.Sub(older.created) > time.Second && older.bound.Sub(younger.bound) > time.Second {
				count++
			}
		}
		most = max(most, count)
	}
	return most
}
