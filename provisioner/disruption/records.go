package disruption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// recordWorkloads stores, on the claims' pools, how the workloads of their pods stand before the first eviction.
// If only is set, it has the pods that are evicted.
func recordWorkloads(ctx context.Context, env *provisioner.Env, claims []*karpv1.NodeClaim, only []*corev1.Pod, together map[workload.ID]int) error {
	view := env.Workloads.View()
	for _, claim := range claims {
		added, pool := view.Record(onlyThese(env.Cache.PodsOn(claim.Status.NodeName), only), together), env.Cache.PoolOf(claim)
		if len(added) == 0 || pool == nil {
			continue
		}
		if err := editRecords(ctx, env, pool, added.Merge); err != nil {
			return fmt.Errorf("recording the workloads of node %s: %w", claim.Status.NodeName, err)
		}
	}
	return nil
}

// editRecords writes what change makes of a pool's records. It starts from none if they cannot be read.
func editRecords(ctx context.Context, env *provisioner.Env, pool *karpv1.NodePool, change func(workload.Records) workload.Records) error {
	var encodeErr error
	_, err := env.Writer.EditPool(ctx, pool, func(pool *karpv1.NodePool) {
		records, err := workload.DecodeRecords(pool.Annotations[workload.Annotation])
		if err != nil {
			env.Events.Warning(pool, "InvalidEvictionRecords", "Forgetting which workloads are yet to recover from evictions: %v", err)
		}
		var text string
		if text, encodeErr = change(records).Encode(); text != "" {
			metav1.SetMetaDataAnnotation(&pool.ObjectMeta, workload.Annotation, text)
		} else if encodeErr == nil {
			delete(pool.Annotations, workload.Annotation)
		}
	})
	return cmp.Or(err, encodeErr)
}

// adoptRecords stores on any pool the records that a pool has lost, by its deletion or by being overwritten,
// so that they also outlast a restart.
func adoptRecords(ctx context.Context, env *provisioner.Env) error {
	pools := env.Cache.Pools()
	heir := slices.IndexFunc(pools, func(pool *karpv1.NodePool) bool { return pool.DeletionTimestamp == nil })
	if heir < 0 {
		return nil
	}
	return env.Workloads.AdoptRecords(func(orphaned workload.Records) error { return editRecords(ctx, env, pools[heir], orphaned.Merge) })
}

// reviewRecords removes the records of workloads that have recovered, and tells of those that have not.
func reviewRecords(ctx context.Context, env *provisioner.Env) error {
	failing := env.Workloads.View().Failing
	stopped := workload.Stopped(failing)
	meter.FailingWorkloads.WithLabelValues().Set(float64(len(failing)))
	if stopped == "" {
		meter.DisruptionStopped.WithLabelValues().Set(0)
	} else {
		meter.DisruptionStopped.WithLabelValues().Set(1)
	}
	leaving := func(pod *corev1.Pod) bool {
		claim := env.Writer.NewestClaim(env.Cache.ClaimOfPod(pod))
		return claim != nil && provisioner.DisruptionReasonOf(claim) != ""
	}
	errs := []error{adoptRecords(ctx, env)}
	for _, pool := range env.Cache.Pools() {
		if stopped != "" {
			env.Events.Remind(pool, corev1.EventTypeWarning, "DisruptionStopped", "No pod that serves is moved until some workloads recover: %s", stopped)
		}
		if _, recorded := pool.Annotations[workload.Annotation]; !recorded {
			continue
		}
		errs = append(errs, kube.IgnoreNotFound(editRecords(ctx, env, pool, func(records workload.Records) workload.Records {
			return env.Workloads.View().Review(records, leaving)
		})))
	}
	return errors.Join(errs...)
}
