package surge

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	releasedPoll = time.Second
	retryRefused = time.Minute
	// clockSkew is how far the clock of an earlier leader may have been ahead.
	clockSkew = 5 * time.Minute
)

func (c *Controller) podChanged(_, pod *corev1.Pod) {
	if pod != nil && pod.Spec.NodeName != "" && surge.Released(pod) {
		c.loop.Add(cache.MetaObjectToName(pod).String())
	}
}

func (c *Controller) sync(ctx context.Context, key string) (time.Duration, error) {
	name, err := cache.ParseObjectName(key)
	if err != nil {
		return 0, err
	}
	pod, err := c.env.Cache.Pods.Pods(name.Namespace).Get(name.Name)
	if err != nil || !c.Surging(pod) {
		return 0, kube.IgnoreNotFound(err)
	}
	if at, refused := c.refused.Get(pod.UID); refused {
		if left := retryRefused - time.Since(at.(time.Time)); left > 0 {
			return left, nil
		}
	}
	node, err := c.env.Cache.Nodes.Get(pod.Spec.NodeName)
	if err != nil {
		// Kubernetes collects a pod without a node. Put back, it might have its ReplicaSet delete the successor.
		return releasedPoll, kube.IgnoreNotFound(err)
	}
	set := c.replicaSetOf(pod)
	if why := c.whyCancelled(c.env.Writer.NewestNode(node), set); why != "" {
		return releasedPoll, c.restore(ctx, pod, corev1.EventTypeNormal, "cancelled", why)
	}
	if why := whyFailed(pod, set, time.Now()); why != "" && !c.hasAvailableSuccessor(pod) {
		backoff := c.backOff(set, initialBackoff, fmt.Sprintf("the successor of pod %s %s", key, why))
		return releasedPoll, c.restore(ctx, pod, corev1.EventTypeWarning, "failed", backoff.Error())
	}
	return releasedPoll, nil
}

func (c *Controller) whyCancelled(node *corev1.Node, set *appsv1.ReplicaSet) string {
	switch {
	case !c.enabled:
		return "surges are off"
	case !cluster.MarkedForRemoval(node):
		return fmt.Sprintf("node %s stays", node.Name)
	case set == nil || set.Spec.Replicas != nil && *set.Spec.Replicas == 0:
		return "its ReplicaSet wants no pods any more"
	default:
		return ""
	}
}

// whyFailed completes the sentence "The successor".
func whyFailed(pod *corev1.Pod, set *appsv1.ReplicaSet, now time.Time) string {
	record, intact := surge.RecordOf(pod)
	if !intact {
		return fmt.Sprintf("is not awaited, because the annotation %s cannot be read", surge.AnnotationReleased)
	}
	if record.Since.After(now.Add(clockSkew)) {
		return fmt.Sprintf("is not awaited, because the annotation %s is dated in the future", surge.AnnotationReleased)
	}
	for _, c := range set.Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason == "FailedCreate" {
			return "cannot be created: " + c.Message
		}
	}
	if now.After(record.Deadline) {
		return fmt.Sprintf("was not available within %s", record.Deadline.Sub(record.Since))
	}
	return ""
}

// restore gives a pod back to its ReplicaSet, which then has one too many and deletes the least ready.
func (c *Controller) restore(ctx context.Context, pod *corev1.Pod, eventType, outcome, why string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	c.restored.Add(versionOf(pod), nil)
	switch _, err := patch.Object(ctx, c.env.Kube.CoreV1().Pods(pod.Namespace), pod, surge.PutBack(pod, c.ownerOf(pod)), patch.OptimisticLock); {
	case kube.IsGone(err):
		return nil
	case isRefusal(err):
		c.noteRefusal(ctx, pod, err)
		return nil
	case err != nil:
		return fmt.Errorf("putting pod %s/%s back in its ReplicaSet: %w", pod.Namespace, pod.Name, err)
	}
	c.refused.Remove(pod.UID)
	meter.Surges.WithLabelValues(outcome).Inc()
	klog.FromContext(ctx).Info("Gave up a surge", "pod", klog.KObj(pod), "cause", why)
	c.env.Events.Event(pod, eventType, "SurgeAbandoned", "The pod is back in its ReplicaSet: "+why)
	return nil
}

// noteRefusal tells of a pod's first refusal only.
func (c *Controller) noteRefusal(ctx context.Context, pod *corev1.Pod, refusal error) {
	c.restored.Remove(versionOf(pod))
	if _, told := c.refused.Get(pod.UID); !told {
		klog.FromContext(ctx).Error(refusal, "A pod may not be put back in its ReplicaSet; delete it once its successor is available", "pod", klog.KObj(pod))
		c.env.Events.Warning(pod, "SurgeStranded", "The pod may not be put back in its ReplicaSet; delete it once its successor is available: %v", refusal)
	}
	c.refused.Add(pod.UID, time.Now())
}

// stranded reports whether a released pod is left as it is, to be evicted like any other. The right
// to put it back goes when surges are turned off, so waiting would keep its node for ever.
func (c *Controller) stranded(pod *corev1.Pod) bool {
	_, refused := c.refused.Get(pod.UID)
	return refused && !c.enabled
}
