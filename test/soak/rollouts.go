package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	// sameMoment is how close together a replica's turning Ready and the reactions to that come.
	sameMoment = 100 * time.Millisecond
	// forcedPatience is a little less than the time for which a forced drain waits for a rollout.
	forcedPatience = 4 * time.Minute
)

// rolloutWatcher finds the breach of a PodDisruptionBudget that the API server cannot prevent. When a replica turns Ready, its
// rollout deletes a pod without asking the budget. If a drain evicts another at that moment, the budget allows that too.
type rolloutWatcher struct {
	// needed returns how many Ready pods an app's PodDisruptionBudget asks for.
	needed func(app string) int
	// canWait reports whether a node's drain has the time to wait for a rollout.
	canWait func(nodeName string) bool

	mu       sync.Mutex
	apps     map[string]*availability
	breaches []error
}

// availability is how many pods of an app serve, and when that last changed in each way.
type availability struct {
	serving                       int
	turnedReady, evicted, deleted time.Time
}

func (c *cluster) watchRollouts(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	c.rollouts.canWait = func(nodeName string) bool { return c.isChosen(nodeName) || c.hasJustExpired(nodeName) }
	c.rollouts.needed = func(app string) int {
		budget, err := c.Kube.PolicyV1().PodDisruptionBudgets(namespace).Get(ctx, app, metav1.GetOptions{})
		if err != nil {
			// The app has none, or the API server is restarting.
			return 0
		}
		return int(budget.Status.DesiredHealthy)
	}
	_, err := c.Informers.Core().V1().Pods().Informer().AddEventHandler(reconcile.Handler(func(old, current *corev1.Pod) {
		c.rollouts.observe(old, current, time.Now())
	}))
	return err
}

// hasJustExpired reports whether a node that EC2 is not taking has passed its expireAfter less than forcedPatience ago.
func (c *cluster) hasJustExpired(nodeName string) bool {
	return slices.ContainsFunc(c.cachedClaims(), func(claim *karpv1.NodeClaim) bool {
		life, finite := claim.Spec.ExpireAfter.Get()
		return claim.Status.NodeName == nodeName && claim.Annotations[provisioner.AnnotationInterruption] == "" && claim.DeletionTimestamp != nil &&
			finite && time.Since(claim.CreationTimestamp.Time) >= life && time.Since(claim.DeletionTimestamp.Time) < forcedPatience
	})
}

// observe takes a change of a pod. Either version may be nil.
func (w *rolloutWatcher) observe(old, current *corev1.Pod, now time.Time) {
	if serves(old) == serves(current) {
		return
	}
	pod := cmp.Or(current, old)
	w.mu.Lock()
	defer w.mu.Unlock()
	app := w.app(pod.Labels[labelApp])
	if serves(current) {
		app.serving, app.turnedReady = app.serving+1, now
		return
	}
	app.serving--
	switch why := whyDisrupted(pod); {
	case why == reasonEvicted && w.canWait(pod.Spec.NodeName):
		app.evicted = now
	case why == "" && (current == nil || current.DeletionTimestamp != nil):
		app.deleted = now
	default:
		return
	}
	if max(now.Sub(app.turnedReady), now.Sub(app.evicted), now.Sub(app.deleted)) > sameMoment {
		return
	}
	if needed := w.needed(pod.Labels[labelApp]); app.serving < needed {
		w.breaches = append(w.breaches, fmt.Errorf("a pod of %s was evicted just as its controller deleted another: %d serve, and its PodDisruptionBudget needs %d",
			pod.Labels[labelApp], app.serving, needed))
	}
}

func (w *rolloutWatcher) app(name string) *availability {
	if w.apps == nil {
		w.apps = map[string]*availability{}
	}
	if w.apps[name] == nil {
		w.apps[name] = &availability{}
	}
	return w.apps[name]
}

func (w *rolloutWatcher) err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return errors.Join(w.breaches...)
}

// serves reports whether a pod, which may be nil, is Ready and not terminating.
func serves(pod *corev1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil && trueCondition(pod, corev1.PodReady) != nil
}
