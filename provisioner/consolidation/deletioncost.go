package consolidation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	// writesPerSecond leaves most of the provisioner's rate limit to launches and drains.
	writesPerSecond = 50
	// After writesPerSync the pods are read again.
	writesPerSync = 500
	costsKey      = "pods"
	// retryWithoutRole is the wait for a missing role, and retryDenied for a pod whose patch an admission policy has denied.
	retryWithoutRole = 10 * time.Minute
	retryDenied      = time.Hour
)

// deletionCostWriter keeps the pods' deletion costs as wanted. It takes back those that it wrote and are not wanted any more.
type deletionCostWriter struct {
	env     *provisioner.Env
	loop    *reconcile.Loop
	limiter flowcontrol.RateLimiter
	// steers is Options.SteersScaleDown.
	steers func(schedulerName string) bool
	ranks  atomic.Pointer[map[string]consolidate.ScaleDownRank]
	// clean is set while steers is nil and nothing of ours is left.
	clean atomic.Bool

	// Only sync touches the rest. forbiddenAt is when the role was last missing, or zero if a write has succeeded since.
	forbiddenAt time.Time
	// denied is when an admission policy last denied each pod's patch.
	denied map[types.UID]time.Time
}

func newDeletionCostWriter(env *provisioner.Env, steers func(string) bool) *deletionCostWriter {
	w := &deletionCostWriter{env: env, steers: steers, denied: map[types.UID]time.Time{}, limiter: flowcontrol.NewTokenBucketRateLimiter(writesPerSecond, writesPerSecond)}
	w.loop = reconcile.NewLoop("deletion-costs", w.sync)
	return w
}

func (w *deletionCostWriter) run(ctx context.Context) { w.loop.Run(ctx, 1) }

func (w *deletionCostWriter) want(ranks map[string]consolidate.ScaleDownRank) {
	if w.ranks.Store(&ranks); !w.clean.Load() {
		w.loop.Add(costsKey)
	}
}

// podUpdated takes our costs off a ReplicaSet as soon as a user sets one, since a scale-down is likely to follow.
func (w *deletionCostWriter) podUpdated(old, pod *corev1.Pod) {
	if consolidate.HasOwnDeletionCost(pod) && !consolidate.HasOwnDeletionCost(old) && w.ranks.Load() != nil {
		w.loop.Add(costsKey)
	}
}

func (w *deletionCostWriter) sync(ctx context.Context, _ string) (time.Duration, error) {
	// The right to patch pods goes with the feature, so a clean-up that was forbidden is not tried again.
	if !w.forbiddenAt.IsZero() && (w.steers == nil || time.Since(w.forbiddenAt) < retryWithoutRole) {
		return 0, nil
	}
	pods, _ := w.env.Cache.Pods.List(labels.Everything()) // Listers return no errors.
	if w.steers != nil {
		maps.DeleteFunc(w.denied, func(_ types.UID, since time.Time) bool { return time.Since(since) >= retryDenied })
	}
	edits := slices.DeleteFunc(costEdits(pods, *w.ranks.Load(), w.steers), func(e costEdit) bool { return !w.denied[e.pod.UID].IsZero() })
	w.clean.Store(w.steers == nil && len(edits) == 0)
	var errs []error
	for _, e := range edits[:min(len(edits), writesPerSync)] {
		if err := w.limiter.Wait(ctx); err != nil {
			return 0, err
		}
		// The patch fails on a conflict, because a user may have set a cost since. A pod that has changed is seen to in the next sync.
		_, err := patch.Object(ctx, w.env.Kube.CoreV1().Pods(e.pod.Namespace), e.pod, e.apply(), patch.OptimisticLock)
		if err == nil {
			costWrites.WithLabelValues("success").Inc()
			w.forbiddenAt = time.Time{}
		} else if !kube.IsGone(err) {
			costWrites.WithLabelValues("error").Inc()
			errs = append(errs, fmt.Errorf("pod %s/%s: %w", e.pod.Namespace, e.pod.Name, err))
		}
		if kube.LacksRightToPatch(err) {
			w.noteRefusal(ctx, err, len(edits))
			return 0, nil
		}
		if apierrors.IsForbidden(err) {
			w.denied[e.pod.UID] = time.Now()
		}
	}
	if len(errs) > 0 {
		return 0, fmt.Errorf("writing %d deletion costs: %w", len(errs), errors.Join(errs[:min(len(errs), 3)]...))
	}
	if len(edits) > writesPerSync {
		return time.Second, nil
	}
	return 0, nil
}

func (w *deletionCostWriter) noteRefusal(ctx context.Context, refusal error, pods int) {
	if w.forbiddenAt.IsZero() {
		klog.FromContext(ctx).Error(refusal, "Pods may not be patched, so their deletion costs stay as they are", "pods", pods,
			"remedy", "grant the role karpenter-scheduler-deletion-costs or, with --steer-scale-down and the gate PodDeletionCostManagement off, remove the annotations yourself")
	}
	w.forbiddenAt = time.Now()
}

// costEdit gives a pod a cost or, with zero, takes ours away.
type costEdit struct {
	pod  *corev1.Pod
	cost int32
}

func (e costEdit) apply() *corev1.Pod {
	pod := e.pod.DeepCopy()
	if e.cost != 0 {
		text := strconv.Itoa(int(e.cost))
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, corev1.PodDeletionCost, text)
		pod.Annotations[consolidate.AnnotationDeletionCost] = text
		return pod
	}
	if !consolidate.HasOwnDeletionCost(pod) {
		delete(pod.Annotations, corev1.PodDeletionCost)
	}
	delete(pod.Annotations, consolidate.AnnotationDeletionCost)
	return pod
}

// costEdits returns what is to be written, the lowest cost first. A ReplicaSet in which a user has
// set any cost is left to that user, since ours would outweigh it.
func costEdits(pods []*corev1.Pod, ranks map[string]consolidate.ScaleDownRank, steers func(schedulerName string) bool) []costEdit {
	replicaSets := map[cluster.Owner][]*corev1.Pod{}
	for _, pod := range pods {
		if owner := cluster.OwnerOf(pod, "ReplicaSet"); steers != nil && owner != (cluster.Owner{}) && pod.DeletionTimestamp == nil {
			replicaSets[owner] = append(replicaSets[owner], pod)
		}
	}
	// A policy that hands pods over leaves a ReplicaSet with pods of both schedulers for a while.
	isSteered := func(pod *corev1.Pod) bool { return steers(pod.Spec.SchedulerName) }
	costs := map[types.UID]int32{}
	for _, replicas := range replicaSets {
		if slices.ContainsFunc(replicas, isSteered) && !slices.ContainsFunc(replicas, consolidate.HasOwnDeletionCost) {
			maps.Copy(costs, consolidate.DeletionCosts(replicas, ranks))
		}
	}
	var edits []costEdit
	for _, pod := range pods {
		cost := costs[pod.UID]
		written, ours := pod.Annotations[consolidate.AnnotationDeletionCost]
		stale := written != strconv.Itoa(int(cost)) || written != pod.Annotations[corev1.PodDeletionCost]
		if pod.DeletionTimestamp == nil && (cost == 0 && ours || cost != 0 && stale) {
			edits = append(edits, costEdit{pod, cost})
		}
	}
	slices.SortFunc(edits, func(a, b costEdit) int { return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.pod.UID, b.pod.UID)) })
	return edits
}
