package explain

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/room"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/makeroom"
)

// waitsForRoom returns the pods that room has to be made for, of the needs that pass the test.
func (e *Explainer) waitsForRoom(ctx context.Context, concerns func(room.Need) bool) ([]makeroom.Wait, error) {
	e.state.Reload()
	reader := makeroom.Reader{Env: e.env, State: e.state, Executor: e.disrupter.Executor(), Filters: e.state.Filters}
	return reader.Explain(ctx, concerns)
}

// roomFor returns where room has to be made for a pod, if anywhere.
func (e *Explainer) roomFor(ctx context.Context, pod *corev1.Pod) ([]makeroom.Wait, error) {
	if _, waits := room.WaitingSince(pod); !waits {
		return nil, nil
	}
	return e.waitsForRoom(ctx, func(need room.Need) bool {
		return slices.ContainsFunc(need.Pods, func(other *corev1.Pod) bool { return other.UID == pod.UID })
	})
}

// wait writes a need for room. The subject ends in a form of "wait".
func (p *printer) wait(subject string, w makeroom.Wait) {
	p.line("%s for room %s.", subject, w.Where)
	switch {
	case w.UnderWay:
	case w.Move == "":
		p.line("  None can be made: %s.", w.Blocker)
	case w.Blocker == "":
		p.line("  It can be made by %s.", w.Move)
	default:
		p.line("  It can be made by %s, but %s.", w.Move, w.Blocker)
	}
}

func podsWait(pods []string) string {
	if len(pods) == 1 {
		return "Pod " + pods[0] + " waits"
	}
	subject := "Pods " + strings.Join(pods[:min(len(pods), maxListed)], ", ")
	if len(pods) > maxListed {
		subject += " and others"
	}
	return subject + " wait"
}
