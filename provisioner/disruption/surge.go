package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const (
	surgePoll = 500 * time.Millisecond
	// maxSurgeWait holds even if a pod's record is written anew again and again.
	maxSurgeWait = moveTimeout + surge.MaxWait + maxBudgetWaitToSave
)

// errSurging means that all is well, and that successors are yet to be available.
var errSurging = errors.New("pods are surging")

// surge returns nil once every pod that surges could be evicted. It comes before the claims are
// deleted, so that a successor which never serves leaves the nodes as they were.
func (m *move) surge(ctx context.Context, claims []*karpv1.NodeClaim) error {
	env, surger := m.executor.env, m.executor.surge
	var pods []*corev1.Pod
	for _, claim := range claims {
		// A node that has to go in the end leaves its surges to the drain, which its grace period bounds.
		if !ignoresPodProtection(m.Reason, claim) {
			pods = append(pods, m.podsOf(claim)...)
		}
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !surger.Surging(pod) && !surger.WouldSurge(pod) })
	slices.SortFunc(pods, compare.Objects)
	if m.Replacement != nil && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return m.surged[pod.UID] == nil }) {
		m.Replacement.AdmitSuccessors(ctx, pods)
	}
	if len(m.surged) == 0 {
		m.surgesBegan = time.Now()
	}
	var waiting, spent error
	for _, pod := range pods {
		m.surged[pod.UID] = pod
		awaited, err := surger.Advance(ctx, pod)
		switch {
		case err != nil:
			return err
		case awaited != "":
			m.awaited, waiting = awaited, errSurging
		case spent == nil:
			spent = env.Workloads.CheckPDBs(pod)
		}
		if record, intact := surge.RecordOf(pod); intact && surge.Released(pod) {
			needed := min(record.Deadline.Add(maxBudgetWaitToSave).Sub(m.surgesBegan), maxSurgeWait)
			m.deadline = latest(m.deadline, m.surgesBegan.Add(needed))
		}
	}
	if waiting == nil {
		return spent
	}
	m.spentSince = time.Time{}
	m.recordEvent("DisruptionWaitingReadiness", "No pod is evicted until the successors of the pods that surge are available")
	return waiting
}

// replanAfterSurge finds new room for a move whose room is lost, if the successors of its own surges may have taken it.
// Otherwise it returns the loss.
//
// Another scheduler puts a successor where it likes, and would do the same at each new try of the move. If the move began
// anew, the node would stay for good, and its replacement would be bought again and again. Pods that are moved to make room
// have places that were chosen for that, and get no others.
func (m *move) replanAfterSurge(ctx context.Context, lost error) error {
	if workload.MotiveOf(m.Reason) == workload.MakingRoom || m.replans >= len(m.surged) {
		return lost
	}
	m.replans, m.accepted = m.replans+1, false
	destinations, err := m.Replacement.Replan(ctx, m.annotations())
	if m.setDestinations(destinations); err != nil {
		return fmt.Errorf("%w, and no other was found: %w", lost, err)
	}
	return nil
}

// failedSurge says why one of the move's surges was given up, if one was.
func (m *move) failedSurge() error {
	for _, pod := range m.surged {
		if err := m.executor.surge.InBackoff(pod); err != nil {
			return err
		}
	}
	return nil
}
