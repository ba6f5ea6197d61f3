// Package surge has the successor of a Deployment's pod running before the pod is evicted.
//
// The disruption executor and the drain call Advance, which releases a pod: it takes the pod out of its
// ReplicaSet, which then creates the successor (see pkg/surge). The loop here undoes a release that
// has failed or that nothing waits for. It goes by the pod and its node alone, so it also cleans
// up after a dead process, and it runs even if surges are off.
package surge

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/lru"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	workers        = 4
	writeTimeout   = 15 * time.Second
	podsRemembered = 1 << 12
	byReplicaSet   = "surge/replicaSet"
)

// Controller is safe for concurrent use.
type Controller struct {
	env     *provisioner.Env
	loop    *reconcile.Loop
	enabled bool

	replicaSets appslisters.ReplicaSetLister
	services    corelisters.ServiceLister
	// These are nil while surges are off.
	pods              cache.Indexer
	deployments       appslisters.DeploymentLister
	deploymentsSynced cache.InformerSynced
	volumeClaims      corelisters.PersistentVolumeClaimLister

	// restored holds the versions of pods that have been put back, which the cache may still show as released.
	restored *lru.Cache
	// refused holds, by UID, when the API server last refused to have a pod put back.
	refused *lru.Cache
	// releasing keeps the times in the records in the order of the writes.
	releasing reconcile.Mutex

	mu sync.Mutex
	// backoffs are by the UID of a ReplicaSet, so a rollout starts afresh.
	backoffs map[types.UID]*BackoffError
}

// version is a pod as it was at one time.
type version struct {
	uid             types.UID
	resourceVersion string
}

func versionOf(pod *corev1.Pod) version { return version{pod.UID, pod.ResourceVersion} }

// New registers the loop's informers and handlers. Unless it is enabled, it releases no pod.
func New(env *provisioner.Env, enabled bool) (*Controller, error) {
	c := &Controller{env: env, enabled: enabled, replicaSets: env.Cache.Informers.Apps().V1().ReplicaSets().Lister(),
		services: env.Cache.Informers.Core().V1().Services().Lister(),
		backoffs: map[types.UID]*BackoffError{}, restored: lru.New(podsRemembered), refused: lru.New(podsRemembered)}
	c.loop = reconcile.NewLoop("surge", c.sync).PruneWith(env.Cache.HasPod)
	if err := env.Cache.WatchPods(c.podChanged); err != nil || !enabled {
		return c, err
	}
	core, deployments := env.Cache.Informers.Core().V1(), env.Cache.Optional.Kube.Apps().V1().Deployments()
	c.pods, c.volumeClaims = core.Pods().Informer().GetIndexer(), core.PersistentVolumeClaims().Lister()
	c.deployments, c.deploymentsSynced = deployments.Lister(), deployments.Informer().HasSynced
	return c, errors.Join(
		env.Cache.Optional.Register("deployments", deployments.Informer()),
		core.Pods().Informer().AddIndexers(cache.Indexers{byReplicaSet: func(object any) ([]string, error) {
			if owner := surge.Owner(object.(*corev1.Pod)); owner != nil {
				return []string{string(owner.UID)}, nil
			}
			return nil, nil
		}}),
	)
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) { c.loop.Run(ctx, workers) }

// Advance takes the next step for a pod whose node is tainted and is to go. It returns what the
// pod's eviction waits for, or "" if that is nothing but its PodDisruptionBudget. An error means
// that the pod has to stay for now.
func (c *Controller) Advance(ctx context.Context, pod *corev1.Pod) (awaited string, err error) {
	awaited = fmt.Sprintf("pod %s/%s waits for its successor to be available", pod.Namespace, pod.Name)
	if surge.Released(pod) {
		if !c.awaitsSuccessor(pod) {
			return "", nil
		}
		return awaited, nil
	}
	d := c.decide(pod)
	if d.refusal != nil {
		c.env.Events.Warning(pod, "SurgeSkipped", "The pod is evicted like any other, because %v", d.refusal)
	}
	if !d.surges {
		return "", d.postponed
	}
	return awaited, c.release(ctx, d.Subject)
}

func (c *Controller) release(ctx context.Context, s surge.Subject) error {
	c.releasing.Lock()
	defer c.releasing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	pod, pods, now := s.Pod, c.podsOf(s.ReplicaSet), time.Now()
	if pods.Shrinking() {
		return nil
	}
	deadline := now.Add(surge.Timeout(s.Deployment))
	released, err := surge.Release(pod, pods.Serving(), now, deadline)
	if err == nil {
		_, err = patch.Object(ctx, c.env.Kube.CoreV1().Pods(pod.Namespace), pod, released, patch.OptimisticLock)
	}
	switch {
	case kube.IsGone(err):
		// The cache is behind, and the caller comes again.
		return nil
	case isRefusal(err):
		length := initialBackoff
		if kube.LacksRightToPatch(err) {
			length = initialDeniedBackoff
		}
		return c.backOff(s.ReplicaSet, length, fmt.Sprintf("pod %s/%s may not be taken out of its ReplicaSet: %v", pod.Namespace, pod.Name, err))
	case err != nil:
		return fmt.Errorf("taking pod %s/%s out of its ReplicaSet: %w", pod.Namespace, pod.Name, err)
	}
	meter.Surges.WithLabelValues("started").Inc()
	klog.FromContext(ctx).Info("Surging", "pod", klog.KObj(pod), "node", pod.Spec.NodeName, "deadline", deadline)
	c.env.Events.Normal(pod, "Surging", "Node %s is to go. The pod serves on, outside ReplicaSet %s, until its successor is available; that has until %s",
		pod.Spec.NodeName, s.ReplicaSet.Name, formatTime(deadline))
	return nil
}

func (c *Controller) hasAvailableSuccessor(pod *corev1.Pod) bool {
	_, restored := c.restored.Get(versionOf(pod))
	set := c.replicaSetOf(pod)
	return c.enabled && !restored && set != nil && c.podsOf(set).CanEvict(pod)
}

// isRefusal reports whether a role or an admission policy stands in the way, so that asking again at once is of no use.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
