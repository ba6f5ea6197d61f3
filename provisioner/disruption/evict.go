package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	evictionPoll = 500 * time.Millisecond
	// evictionRetry is the time between two requests to evict one pod.
	evictionRetry = 5 * time.Second
	// maxSuccessorWait is how long a node that stays is kept tainted for successors that have no node yet.
	maxSuccessorWait = time.Minute
)

// eviction is the last step of a move whose node stays. It evicts the move's pods under the rules of a
// drain, and lasts until they have ended and their successors are bound, so that none can come back.
//
// Nothing of it is stored. If the process dies, the node is unmarked and keeps the pods that it still has.
type eviction struct {
	*evictor
	move *move
	// emptiedAt is when the last of the pods had ended.
	emptiedAt time.Time
}

// evictor evicts pods from a node that stays, as their PodDisruptionBudgets and the brake allow.
type evictor struct {
	env    *provisioner.Env
	claim  *karpv1.NodeClaim
	reason karpv1.DisruptionReason
	// why completes the sentence "Evicted from the node, because".
	why   string
	drain workload.Drain
	// asked is when each pod's eviction was last asked for.
	asked   map[types.UID]time.Time
	evicted sets.Set[types.UID]
	// waitsFor is why a pod was last kept.
	waitsFor error
}

func newEvictor(env *provisioner.Env, claim *karpv1.NodeClaim, reason karpv1.DisruptionReason, why string, began time.Time) *evictor {
	return &evictor{env: env, claim: claim, reason: reason, why: why, drain: workload.Drain{Motive: workload.MotiveOf(reason), Began: began},
		asked: map[types.UID]time.Time{}, evicted: sets.New[types.UID]()}
}

func (m *move) evictPods(ctx context.Context) error {
	e := &eviction{evictor: newEvictor(m.executor.env, m.Claims[0], m.Reason, m.Why, time.Now()), move: m}
	return wait.PollUntilContextCancel(ctx, evictionPoll, true, e.step)
}

func (e *eviction) step(ctx context.Context) (done bool, err error) {
	m := e.move
	if len(m.remaining()) == 0 {
		// Something else is removing the node, and its drain takes over.
		return true, m.clearReasonOfDeleted(ctx)
	}
	view := m.executor.env.Workloads.View()
	pods := m.podsOf(e.claim)
	running := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || e.evicted.Has(pod.UID) })
	if len(running) > 0 && m.Recheck != nil {
		if err := m.Recheck(e.claim); err != nil && len(e.evicted) == 0 {
			return false, err
		} else if err != nil {
			// The pods that have gone were enough.
			return true, nil
		}
	}
	for _, pod := range running {
		if err := e.evict(ctx, view, pod); err != nil {
			return false, err
		}
	}
	late := view.Now.Sub(e.drain.Began) >= moveTimeout
	switch {
	case late && len(running) > 0:
		return false, fmt.Errorf("after %s, not all pods are evicted: %w", moveTimeout, e.waitsFor)
	case len(pods) > 0:
		return late, nil
	case e.emptiedAt.IsZero():
		e.emptiedAt = view.Now
	}
	unbound := slices.ContainsFunc(m.Only, func(pod *corev1.Pod) bool { return view.AwaitsNode(pod, e.drain.Began) })
	return !unbound || view.Now.Sub(e.emptiedAt) >= maxSuccessorWait, nil
}

// evict evicts the pod if it is its turn. An error means that waiting for that is of no use.
func (e *evictor) evict(ctx context.Context, view *workload.View, pod *corev1.Pod) error {
	env := e.env
	if err := view.Protection(pod, e.drain.Motive); err != nil {
		return err
	}
	if view.Now.Sub(e.asked[pod.UID]) < evictionRetry {
		return nil
	}
	// The first check saves the request for a pod that a PodDisruptionBudget is known to keep.
	obstacle := env.Workloads.CheckPDBs(pod)
	if obstacle == nil {
		obstacle = env.Workloads.BeginEviction(e.drain, pod)
	}
	if blocked, is := errors.AsType[*workload.BlockedError](obstacle); is && blocked.Lasting {
		return obstacle
	} else if obstacle != nil {
		e.waitsFor = obstacle
		return nil
	}
	e.asked[pod.UID] = view.Now
	err := kube.Evict(ctx, env.Kube, pod, e.claim.Labels[karpv1.LabelNodePool], reasonLabel(e.reason))
	if kube.IgnoreNotFound(err) == nil {
		e.evicted.Insert(pod.UID)
		env.Events.Normal(pod, "Evicted", "Evicted from node %s, because %s", pod.Spec.NodeName, e.why)
		return nil
	}
	if kube.HadNoEffect(err) {
		env.Workloads.EvictionRefused(pod)
	}
	e.waitsFor = fmt.Errorf("pod %s/%s cannot be evicted: %w", pod.Namespace, pod.Name, err)
	return nil
}
