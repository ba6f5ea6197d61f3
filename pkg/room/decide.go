package room

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Decide returns the move that helps the most of a need's pods. Moving some pods away comes before
// replacing the node, since it evicts fewer. The error says why no room can be made just now.
func (s *Search) Decide(ctx context.Context, need Need) (*Move, error) {
	if need.Node == "" {
		return s.repack(ctx, need)
	}
	evicting, evictErr := s.evictSome(ctx, need)
	if evictErr == nil && len(evicting.For) == len(need.Pods) {
		return evicting, nil
	}
	replacing, replaceErr := s.replace(ctx, need)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case replaceErr == nil && (evictErr != nil || len(replacing.For) > len(evicting.For)):
		return replacing, nil
	case evictErr == nil:
		return evicting, nil
	case errors.Is(evictErr, errWouldEmpty) || evictErr.Error() == replaceErr.Error():
		return nil, replaceErr
	default:
		return nil, fmt.Errorf("%w; and %w", evictErr, replaceErr)
	}
}

// replace plans all of the node's pods afresh, together with those that wait for it.
func (s *Search) replace(ctx context.Context, need Need) (*Move, error) {
	// Every new node is planned with its DaemonSets, so their pods are not asked for.
	daemons := filter(need.Pods, func(pod *corev1.Pod) bool { return !resizing(pod) && workload.Daemon(pod) })
	pending := filter(need.Pods, func(pod *corev1.Pod) bool { return !resizing(pod) && !workload.Daemon(pod) })
	if len(daemons)+len(pending) == 0 {
		return nil, errors.New("a larger node would not help, since a pod loses its resize when it is evicted")
	}
	if err := s.checkReplaceable(ctx, need, daemons); err != nil {
		return nil, err
	}
	best, err := s.replaceWith(ctx, need.Node, pending)
	// Waiting pods can crowd out the running ones that must share their node, so fewer are tried.
	for count := len(pending) / 2; err != nil && count > 0; count /= 2 {
		best, err = s.replaceWith(ctx, need.Node, pending[:count])
	}
	if err != nil && len(pending) > 0 && len(daemons) > 0 {
		best, err = s.replaceWith(ctx, need.Node, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("the node cannot be replaced: %w", err)
	}
	best.For = slices.Concat(daemons, best.Placed)
	return best, nil
}

// replaceWith returns a replacement of the node that places as many of the pending pods as it can.
func (s *Search) replaceWith(ctx context.Context, node string, pending []*corev1.Pod) (*Move, error) {
	anywhere := &Move{Nodes: []string{node}, Placed: pending, closed: s.unsuitable()}
	err := s.plan(ctx, anywhere)
	if len(pending) == 0 || err == nil && len(anywhere.Placed) == len(pending) {
		return anywhere, err
	}
	// The planner fills existing room first, and may have put a pod where those that follow it do not fit.
	onNewNodes := &Move{Nodes: []string{node}, Placed: pending, closed: closedNodes{all: true}}
	if newErr := s.plan(ctx, onNewNodes); err != nil || newErr == nil && len(onNewNodes.Placed) > len(anywhere.Placed) {
		return onNewNodes, newErr
	}
	return anywhere, nil
}

func (s *Search) checkReplaceable(ctx context.Context, need Need, daemons []*corev1.Pod) error {
	pool := planner.PoolNamed(s.in.Pools, need.Pool)
	switch {
	case pool == nil:
		return fmt.Errorf("NodePool %s does not exist", need.Pool)
	case pool.NodePool.Spec.Replicas != nil:
		return fmt.Errorf("NodePool %s has a fixed number of replicas, so its nodes are not replaced by larger ones", need.Pool)
	}
	// Without this check, a DaemonSet that no type can hold would drive all pods out of the pool.
	for _, pod := range daemons {
		fork, owner := s.snapshot.Fork(), cluster.OwnerOf(pod, "DaemonSet")
		i := slices.IndexFunc(fork.Cluster.DaemonSets, func(set *appsv1.DaemonSet) bool { return set.UID == owner.UID })
		if i < 0 {
			return fmt.Errorf("the DaemonSet of pod %s is gone", nameOf(pod))
		}
		daemonPod := cluster.DaemonPod(fork.Cluster.DaemonSets[i])
		fork.Cluster.DaemonSets = slices.Delete(slices.Clone(fork.Cluster.DaemonSets), i, i+1)
		if reason, err := s.planAlone(ctx, fork, *pool, daemonPod); err != nil {
			return err
		} else if reason != "" {
			return fmt.Errorf("no new node would hold pod %s: %s", nameOf(pod), reason)
		}
	}
	if !slices.ContainsFunc(s.snapshot.Node(need.Node).Pods, movable) && len(daemons) == len(need.Pods) {
		return errors.New("the node runs no pod that needs it, so no other is bought in its place")
	}
	return s.checkDisruptable(need.Node)
}
