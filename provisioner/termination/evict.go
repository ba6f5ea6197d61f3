package termination

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	// retryEviction is the time between evictions of a pod that were refused for no reason we can watch.
	retryEviction = 10 * time.Second
	// retryAllowed is that time while the cache shows that the budget which refused allows it.
	retryAllowed = 100 * time.Millisecond
	// answerWait is how long a node's next eviction waits for the answer to the one before. Evictions that reach a
	// PodDisruptionBudget at the same moment conflict, and the API server then pauses for half a second, so they are
	// not sent all at once. But slow answers must not use up a spot warning.
	answerWait = 200 * time.Millisecond
	// evictionsAtOnce bounds the evictions that are under way on all nodes together.
	evictionsAtOnce = 64
)

// attempt is the latest request to remove a pod.
type attempt struct {
	// at is when the answer came, and retryAfter the pause that it asks for, if any.
	at         time.Time
	retryAfter time.Duration
	// refusal is empty if the request was granted.
	refusal string
	byPDB   bool
	// inDoubt is set if the request failed in a way that leaves open whether it took effect.
	inDoubt bool
}

// attempts has the latest attempt for each pod of a machine. It is safe for concurrent use.
type attempts struct {
	byUID sync.Map
	// underWay counts the requests that have no answer yet. A sync waits for them before it ends.
	underWay sync.WaitGroup
}

func (a *attempts) last(pod *corev1.Pod) attempt {
	stored, _ := a.byUID.Load(pod.UID)
	last, _ := stored.(attempt)
	return last
}

// awaitRefusals waits for all answers, and says why those of the pods stay whose eviction was refused.
func (a *attempts) awaitRefusals(pods []*corev1.Pod) (refusals []string) {
	a.underWay.Wait()
	for _, pod := range pods {
		if refusal := a.last(pod).refusal; refusal != "" {
			refusals = append(refusals, refusal)
		}
	}
	return refusals
}

// evictInTurn sends a pod's eviction, unless it is too soon to ask again or the sync is out of time. An error is the brake's.
func (c *Controller) evictInTurn(ctx context.Context, m *machine, view *workload.View, pod *corev1.Pod) error {
	// The pods of a dead machine serve no more, whatever their status says.
	braked := !m.instanceDead
	// The view is cheap to ask again, but does not have the latest evictions.
	if err := view.Brake(pod, m.drain); braked && err != nil {
		return err
	}
	// The wait for other evictions comes before the brake, whose answer holds only for the moment.
	if !c.mayAsk(m, pod, view.Now) || c.evictions.Acquire(ctx, 1) != nil {
		return nil
	}
	release := func() { c.evictions.Release(1) }
	if braked {
		// Not even a panic may keep the pod's place among evictionsAtOnce.
		if err := reconcile.Safely(func() error { return c.env.Workloads.BeginEviction(m.drain, pod) }); err != nil {
			release()
			return err
		}
	}
	c.send(ctx, m, pod, release)
	return nil
}

// evictTogether evicts all of the pods if their PodDisruptionBudgets and the brake allow that, and otherwise says why not.
// The brake admits them in one step, so they do not wait for other nodes' evictions.
func (c *Controller) evictTogether(ctx context.Context, m *machine, view *workload.View, pods []*corev1.Pod) (refusal string) {
	if err := view.CheckPDBsTogether(pods); err != nil {
		return err.Error()
	}
	if err := c.env.Workloads.BeginEviction(m.drain, pods...); err != nil && !m.instanceDead {
		return err.Error()
	}
	var running []*corev1.Pod
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		if running = append(running, pod); c.mayAsk(m, pod, view.Now) {
			c.send(ctx, m, pod, func() {})
		} else {
			c.takeBackIfRefused(m, pod)
		}
	}
	return cmp.Or(m.attempts.awaitRefusals(running)...)
}

// mayAsk reports whether it is time to ask for the pod's eviction, for the first time or again.
func (c *Controller) mayAsk(m *machine, pod *corev1.Pod, now time.Time) bool {
	last := m.attempts.last(pod)
	pause := min(cmp.Or(last.retryAfter, retryEviction), retryEviction)
	if last.byPDB && c.env.Workloads.CheckPDBs(pod) == nil {
		pause = retryAllowed
	}
	return now.Sub(last.at) >= pause
}

// send asks for a pod's eviction, and calls done once the answer is noted. It returns then, or after answerWait.
func (c *Controller) send(ctx context.Context, m *machine, pod *corev1.Pod, done func()) {
	answered := make(chan struct{})
	m.attempts.underWay.Go(func() {
		defer close(answered)
		defer done()
		if err := reconcile.Safely(func() error {
			m.attempts.byUID.Store(pod.UID, c.evict(ctx, m, pod))
			return nil
		}); err != nil {
			m.attempts.byUID.Store(pod.UID, attempt{at: time.Now(), refusal: cannotEvict(pod, err.Error()), inDoubt: true})
		}
		c.takeBackIfRefused(m, pod)
	})
	select {
	case <-answered:
	case <-time.After(answerWait):
	}
}

// takeBackIfRefused takes back BeginEviction for a pod that is known to stay.
func (c *Controller) takeBackIfRefused(m *machine, pod *corev1.Pod) {
	if last := m.attempts.last(pod); last.refusal != "" && !last.inDoubt {
		c.env.Workloads.EvictionRefused(pod)
	}
}

// evict makes one request. It runs beside the machine's sync, so it must not change the machine.
func (c *Controller) evict(ctx context.Context, m *machine, pod *corev1.Pod) attempt {
	err := kube.Evict(ctx, c.env.Kube, pod, m.node.Labels[karpv1.LabelNodePool], c.cause(m))
	seconds, _ := apierrors.SuggestsClientDelay(err)
	result := attempt{at: time.Now(), retryAfter: time.Duration(seconds) * time.Second}
	switch {
	case err == nil:
		c.env.Events.Normal(pod, "Evicted", "Evicted because node %s is being removed (%s)", m.node.Name, c.cause(m))
	case apierrors.IsNotFound(err):
	default:
		result.refusal, result.byPDB = c.explain(pod, err)
		result.inDoubt = !kube.HadNoEffect(err)
	}
	return result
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
		return cannotEvict(pod, cause.Message), true
	}
	return cannotEvict(pod, refusal.Error()), apierrors.IsConflict(refusal)
}

func cannotEvict(pod *corev1.Pod, why string) string {
	return fmt.Sprintf("pod %s/%s cannot be evicted: %s", pod.Namespace, pod.Name, why)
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
