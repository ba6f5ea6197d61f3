package explain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/room"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/makeroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// Pod says why a pod waits.
func (e *Explainer) Pod(ctx context.Context, namespace, name string) (*report.Pod, error) {
	pod, err := e.env.Cache.Pods.Pods(namespace).Get(name)
	if err != nil {
		return nil, fmt.Errorf("pod %s/%s does not exist, or has finished", namespace, name)
	}
	preview := e.state.Reload()
	in := report.PodInput{Snapshot: e.snapshot(preview), Pod: pod, PendingPods: e.state.PendingPods, Summarize: e.summarize, SpotCounts: e.spotCounts(namespace)}
	in.Refusal = func() string { return e.refusalOf(ctx, pod) }
	held := preview.Held[e.state.Key(pod)]
	if forGang := preview.HeldForGang[cluster.GangOf(pod)]; len(forGang) > 0 {
		held = forGang
	} else if len(held) > 0 {
		in.Stalled = !slices.ContainsFunc(held, func(n *state.Node) bool { return n.Phase != state.Stalled })
	}
	for _, node := range held {
		in.Held = append(in.Held, e.summarizeHeld(node))
	}
	answer, err := report.ExplainPod(ctx, in)
	if err != nil {
		return nil, err
	}
	answer.Surge = e.disrupter.Surge().Describe(pod)
	if _, waits := room.WaitingSince(pod); waits {
		answer.Room, err = e.roomWaits(ctx, func(need room.Need) bool {
			return slices.ContainsFunc(need.Pods, func(other *corev1.Pod) bool { return other.UID == pod.UID })
		})
	}
	return answer, err
}

// roomWaits says what would be done about each need for room that the function selects.
func (e *Explainer) roomWaits(ctx context.Context, selects func(room.Need) bool) ([]report.RoomWait, error) {
	e.state.Reload()
	reader := makeroom.Reader{Env: e.env, State: e.state, Executor: e.disrupter.Executor(), Filters: e.state.Filters}
	return reader.Explain(ctx, selects)
}
