package termination

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	// retryEviction is the time between evictions of a pod that were refused for no reason we can watch.
	retryEviction = 10 * time.Second
	// retryAllowed is that time while the cache shows that the budget which refused allows it.
	retryAllowed = 100 * time.Millisecond
)

// attempt is the latest request to remove a pod.
type attempt struct {
	at time.Time
	// refusal is empty if the request was granted.
	refusal string
	byPDB   bool
	// inDoubt is set if the request failed in a way that leaves open whether it took effect.
	inDoubt bool
}

// evictInTurn is evict for a pod that the brake lets go. For any other, the error is the brake's.
func (c *Controller) evictInTurn(ctx context.Context, m *machine, view *workload.View, pod *corev1.Pod) (refusal string, err error) {
	// The pods of a dead machine serve no more, whatever their status says.
	if m.instanceDead {
		return c.evict(ctx, m, pod, view.Now), nil
	}
	// The view is cheap to ask again, but does not have the latest evictions.
	if err = view.Brake(pod, m.drain); err == nil && !c.mayAsk(m, pod, view.Now) {
		return m.attempts[pod.UID].refusal, nil
	} else if err == nil {
		err = c.env.Workloads.BeginEviction(m.drain, pod)
	}
	if err != nil {
		c.await(m, pod)
		return "", err
	}
	return c.finishEviction(ctx, m, pod, view.Now), nil
}

// finishEviction is evict for a pod that BeginEviction has counted. It takes that back if the pod is known to stay.
func (c *Controller) finishEviction(ctx context.Context, m *machine, pod *corev1.Pod, now time.Time) (refusal string) {
	if refusal = c.evict(ctx, m, pod, now); refusal != "" && !m.attempts[pod.UID].inDoubt {
		c.env.Workloads.EvictionRefused(pod)
	}
	return refusal
}

// evictTogether evicts all of the pods if their PodDisruptionBudgets and the brake allow that, and otherwise says why not.
func (c *Controller) evictTogether(ctx context.Context, m *machine, view *workload.View, pods []*corev1.Pod) (refusal string) {
	if err := view.CheckPDBsTogether(pods); err != nil {
		return err.Error()
	}
	if err := c.env.Workloads.BeginEviction(m.drain, pods...); err != nil && !m.instanceDead {
		return err.Error()
	}
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil {
			refusal = cmp.Or(refusal, c.finishEviction(ctx, m, pod, view.Now))
		}
	}
	return refusal
}

// mayAsk reports whether it is time to ask for the pod's eviction, for the first time or again.
func (c *Controller) mayAsk(m *machine, pod *corev1.Pod, now time.Time) bool {
	last := m.attempts[pod.UID]
	pause := retryEviction
	if last.byPDB && c.env.Workloads.CheckPDBs(pod) == nil {
		pause = retryAllowed
	}
	return now.Sub(last.at) >= pause
}

// evict asks for a pod's eviction unless it is too soon to ask again, and says why the pod stays, if it does.
func (c *Controller) evict(ctx context.Context, m *machine, pod *corev1.Pod, now time.Time) (refusal string) {
	if !c.mayAsk(m, pod, now) {
		return m.attempts[pod.UID].refusal
	}
	err := kube.Evict(ctx, c.env.Kube, pod, m.node.Labels[karpv1.LabelNodePool], c.cause(m))
	result := attempt{at: now}
	switch {
	case err == nil:
		c.env.Events.Normal(pod, "Evicted", "Evicted because node %s is being removed (%s)", m.node.Name, c.cause(m))
	case apierrors.IsNotFound(err):
	default:
		result.refusal, result.byPDB = c.explain(pod, err)
		result.inDoubt = !kube.HadNoEffect(err)
	}
	m.attempts[pod.UID] = result
	return result.refusal
}

// cause is a word for why the machine goes.
func (c *Controller) cause(m *machine) string {
	if m.claim == nil {
		return "deleted"
	}
	return c.env.Writer.WhyRemoved(m.claim)
}

func (c *Controller) explain(pod *corev1.Pod, refusal error) (why string, byPDB bool) {
	if err := c.env.Workloads.CheckPDBs(pod); err != nil {
		// The same, but for a note on why a pod that asks for a surge gets none.
		return cmp.Or(c.surge.CheckPDBs(pod), err).Error(), true
	}
	// The cache has yet to show that the budget is spent, but the API server names it.
	if cause, ok := apierrors.StatusCause(refusal, policyv1.DisruptionBudgetCause); ok {
		return fmt.Sprintf("pod %s/%s cannot be evicted: %s", pod.Namespace, pod.Name, cause.Message), true
	}
	return fmt.Sprintf("pod %s/%s cannot be evicted: %v", pod.Namespace, pod.Name, refusal), apierrors.IsConflict(refusal)
}

// deletePod removes a pod whatever protects it, with as much of its grace period as is left.
func (c *Controller) deletePod(ctx context.Context, m *machine, pod *corev1.Pod, now time.Time) error {
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	// Zero would free the pod's name while it may still run, and a StatefulSet would then run it twice.
	grace := max(min(m.drain.Deadline.Sub(now), workload.GracePeriod(pod)).Round(time.Second), time.Second)
	options.GracePeriodSeconds = new(int64(grace.Seconds()))
	switch err := c.env.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options); {
	case err == nil:
		c.env.Events.Warning(pod, "Disrupted", "Deleted whatever protects it, because node %s is terminated at %s",
			m.node.Name, m.drain.Deadline.UTC().Format(time.RFC3339))
	case !kube.IsGone(err):
		return fmt.Errorf("deleting pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return nil
}
