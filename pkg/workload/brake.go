package workload

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

const (
	// maxUnavailablePercent is the PodDisruptionBudget that a workload without one is taken to have.
	maxUnavailablePercent = 25
	// While the successors of stopThreshold workloads fail, the fault is taken to be the cluster's.
	stopThreshold = 5
	// stopWindow is how long after its disruption a workload counts towards that. Without it, workloads
	// that their owners have abandoned would add up over months.
	stopWindow = 24 * time.Hour
)

// Brake returns a *BlockedError if the pod's workload cannot spare it just now: too many of its replicas are
// unavailable, its rollout is about to take one, or the successors of pods that were evicted earlier fail. A pod that is not Ready
// can be spared, unless that could deadlock an ordered StatefulSet. The workload's PodDisruptionBudget is checked separately.
func (v *View) Brake(pod *corev1.Pod, drain Drain) error {
	return v.BrakeTogether([]*corev1.Pod{pod}, drain)
}

// BrakeTogether is Brake for pods that cannot move one by one. If their node has to go, they may be more than the brake
// allows, but still wait for the replicas that are unavailable elsewhere.
func (v *View) BrakeTogether(pods []*corev1.Pod, drain Drain) error {
	going := map[ID]int{}
	for _, pod := range pods {
		id, counted := v.Of(pod), 0
		if drain.Motive.Optional() {
			counted = going[id]
		}
		if err := v.brake(pod, drain, counted, func(*corev1.Pod) bool { return false }); err != nil {
			return err
		}
		if err := v.yieldToRollout(pod, drain, going[id]); err != nil {
			return err
		}
		if v.serves(pod) {
			going[id]++
		}
	}
	return nil
}

// BrakeNode is Brake for the pods of a node that is yet to be drained.
func (v *View) BrakeNode(pods []*corev1.Pod, motive Motive) error {
	if motive == Renewal && v.HasFailingSuccessor(pods) {
		// The drain evicts the failing successors, and holds back the other pods until that has helped.
		return nil
	}
	for _, pod := range pods {
		goesToo := func(other *corev1.Pod) bool { return motive == Renewal && other.Spec.NodeName == pod.Spec.NodeName }
		if err := v.brake(pod, Drain{Motive: motive, Began: v.Now}, 0, goesToo); err != nil {
			return err
		}
		if rival := v.pendingRival(pod); rival != nil {
			why := fmt.Sprintf("pod %s is pending, and could take the place of pod %s in their spread for good", nameOf(rival), pod.Name)
			return blocked(pod, CauseUnavailable, v.unlikelyToRecover(v.Of(pod)), why)
		}
	}
	return nil
}

// pendingRival returns a pending replica of the pod's StatefulSet, if volumes may pin both to a zone in which their required spread
// allows only one. It keeps a drain from beginning, but holds up none that has begun: as many replicas run either way.
func (v *View) pendingRival(pod *corev1.Pod) *corev1.Pod {
	if !Stateful(pod) || !v.serves(pod) || !v.Source.MayBePinnedAgainstSpread(pod) {
		return nil
	}
	replicas := v.replicas(ControllerID(pod)).pods
	if i := slices.IndexFunc(replicas, func(other *corev1.Pod) bool { return other.Spec.NodeName == "" }); i >= 0 {
		return replicas[i]
	}
	return nil
}

// HasFailingSuccessor reports whether one of a node's pods is a successor that fails, so that replacing the node may fix it.
func (v *View) HasFailingSuccessor(pods []*corev1.Pod) bool {
	return len(v.Records) > 0 && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		if !Movable(pod) || cluster.PodReady(pod) || v.Now.Sub(readinessChanged(pod)) < startupPeriod {
			return false
		}
		// An older pod is no successor, and fails for some other reason than a node that we gave it.
		id := v.Of(pod)
		return pod.CreationTimestamp.After(v.Records[id].Since.Add(-SuccessorTimeout)) && v.successorFailure(id) != ""
	})
}

// brake is the brake for one pod. going is how many Ready replicas count as evicted already, and goesToo says which
// unready replicas leave along with the pod.
func (v *View) brake(pod *corev1.Pod, drain Drain, going int, goesToo func(*corev1.Pod) bool) error {
	if !v.brakeApplies(pod, drain) {
		return nil
	}
	if !v.serves(pod) {
		return v.brakeUnready(pod, drain, goesToo)
	}
	id := v.Of(pod)
	r := v.replicas(id)
	held := func(cause Cause, why string) error {
		return blocked(pod, cause, drain.Motive != Forced && v.unlikelyToRecover(id), why)
	}
	if drain.Motive != Forced {
		if why := Stopped(v.Failing); why != "" {
			return held(CauseStopped, why)
		}
		if why := v.successorFailure(id); why != "" {
			return held(CauseRecovering, fmt.Sprintf("pods of %s were moved, and %s", id, why))
		}
		// One eviction shows whether the controller can create pods at all.
		if r.missing() > 0 && (drain.Motive == Saving || v.belowRecord(id)) {
			return held(CauseUnavailable, fmt.Sprintf("%s has %d of its %d pods, and the others are yet to be created", id, r.live()+r.awaited, r.desired))
		}
	}
	if id == "" {
		return nil
	}
	if why := v.outOfOrder(pod, drain.Motive, goesToo); why != "" {
		return held(CauseUnavailable, why)
	}
	of, together := v.baseline(id, drain), v.recordedAtOnce(id, drain.Motive)
	if unavailable, allowed := of-r.ready+going, max(maxUnavailable(of), together); unavailable >= allowed && len(covering(pod, v.Source.PDBs(pod))) == 0 {
		return held(CauseUnavailable, fmt.Sprintf("%s has %d of %d replicas unavailable, and without a PodDisruptionBudget at most %d may be", id, unavailable, of, allowed))
	}
	return nil
}

func (v *View) brakeApplies(pod *corev1.Pod, drain Drain) bool {
	return Movable(pod) && (drain.Motive != Forced || v.Now.Before(drain.brakeEnds(pod)))
}

// brakeUnready is the brake for a pod that does not serve. Evicting it takes nothing from the workload, but it
// keeps its place in a required spread only while it has a node: see awaitsPinnedReplica.
func (v *View) brakeUnready(pod *corev1.Pod, drain Drain, goesToo func(*corev1.Pod) bool) error {
	if drain.Motive == Forced || !v.Source.MayBePinnedAgainstSpread(pod) || pod.DeletionTimestamp != nil || v.Source.Evicted(pod) {
		return nil
	}
	if why := v.outOfOrder(pod, drain.Motive, goesToo); why != "" {
		return blocked(pod, CauseUnavailable, v.unlikelyToRecover(v.Of(pod)), why)
	}
	return nil
}

func maxUnavailable(replicas int) int {
	return max(cluster.PercentOf(replicas, maxUnavailablePercent), 1)
}

// recordedAtOnce is the workload's Record.AtOnce. It applies only to a node that has to go.
func (v *View) recordedAtOnce(id ID, motive Motive) int {
	if motive.Optional() {
		return 0
	}
	return v.Records[id].AtOnce
}

// baseline is how many replicas the share of unavailable ones is taken of. For a node that has to go,
// it leaves out those that were broken before the drain, since a new node may be what fixes them.
func (v *View) baseline(id ID, drain Drain) int {
	r := v.replicas(id)
	if drain.Motive == Saving {
		return r.desired
	}
	expected := r.ready + r.awaited + r.unreadyAfter(drain.Began.Add(-startupPeriod))
	if r.createFailure == "" {
		expected += r.missing()
	}
	return min(max(expected, v.Records[id].Ready), r.desired)
}

// successorFailure says how the successors of a workload's evicted pods fail, or returns "" if they do not.
// It completes the sentence "Pods were moved, and".
func (v *View) successorFailure(id ID) string {
	if !v.belowRecord(id) {
		return ""
	}
	r, record := v.replicas(id), v.Records[id]
	wanted, coming := min(record.Ready, r.desired), r.ready+r.awaited+r.unreadyAfter(v.Now.Add(-startupPeriod))
	switch {
	case coming >= wanted:
		return ""
	case r.missing() > 0 && r.createFailure != "":
		return "their successors cannot be created: " + r.createFailure
	case coming+r.missing() < wanted:
		return fmt.Sprintf("only %d of the %d that were Ready are Ready again", r.ready, wanted)
	case r.terminating == 0 && v.Now.Sub(record.Since) >= creationTime(id):
		return "their successors have not been created"
	}
	return ""
}

// creationTime is how long a workload's controller may take to create a successor. A Job backs off first.
func creationTime(id ID) time.Duration {
	if id.kind() == KindJob {
		return SuccessorTimeout
	}
	return startupPeriod
}

// unlikelyToRecover reports whether a workload that the brake holds is not expected to get better soon.
func (v *View) unlikelyToRecover(id ID) bool {
	r, longAgo := v.replicas(id), v.Now.Add(-SuccessorTimeout)
	return r.missing() > 0 && r.createFailure != "" || r.awaited+r.unreadyAfter(longAgo) == 0 && v.Records[id].Since.Before(longAgo)
}

// FailingWorkloads returns, in order, the workloads that were disrupted lately and whose successors fail.
func (v *View) FailingWorkloads() (failing []ID) {
	for id, record := range v.Records {
		// Where the controller cannot be read, missing pods may have finished or been scaled down.
		if r := v.replicas(id); v.Now.Sub(record.Since) < stopWindow && (r.known || len(r.unreadySince) > 0) && v.successorFailure(id) != "" {
			failing = append(failing, id)
		}
	}
	slices.Sort(failing)
	return failing
}

// Stopped says why no pod that serves is evicted by choice, if so many workloads fail. Otherwise it returns "".
func Stopped(failing []ID) string {
	if len(failing) < stopThreshold {
		return ""
	}
	return fmt.Sprintf("the successors of moved pods fail in %d workloads, among them %s, %s and %s", len(failing), failing[0], failing[1], failing[2])
}
