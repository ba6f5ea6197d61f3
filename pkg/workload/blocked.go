package workload

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Cause is the kind of thing that keeps a pod on its node. The values appear in metrics and in the output of explain.
type Cause string

// The causes.
const (
	CauseDoNotDisrupt      Cause = "do_not_disrupt"
	CauseNotSafeToEvict    Cause = "not_safe_to_evict"
	CauseRunsToCompletion  Cause = "runs_to_completion"
	CauseGang              Cause = "gang"
	CauseNoController      Cause = "no_controller"
	CauseUnknownController Cause = "unknown_controller"
	CauseNodeName          Cause = "node_name"
	CauseToleratesRemoval  Cause = "tolerates_removal"
	CausePDB               Cause = "pod_disruption_budget"
	CauseTerminating       Cause = "pod_terminating"
	// CauseUnavailable is the brake for a workload that has as many replicas unavailable as it may.
	CauseUnavailable Cause = "replicas_unavailable"
	// CauseRecovering is the brake for a workload whose successors have not come.
	CauseRecovering Cause = "recovering"
	// CauseStopped is the brake for all workloads.
	CauseStopped Cause = "disruption_stopped"
)

// Brake reports whether the cause is one of the brake's.
func (c Cause) Brake() bool {
	return c == CauseUnavailable || c == CauseRecovering || c == CauseStopped
}

// BlockedError says why a pod may not be evicted just now.
type BlockedError struct {
	Cause Cause
	// Pod is the pod's namespace/name.
	Pod     string
	Message string
	// Lasting is false if the pod only waits for other replicas, which are expected to be Ready soon, or may end at any moment.
	Lasting bool
	// Until is when the cause ends, if time alone ends it.
	Until time.Time
}

func (e *BlockedError) Error() string { return e.Message }

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func blocked(pod *corev1.Pod, cause Cause, lasting bool, message string) *BlockedError {
	return &BlockedError{Cause: cause, Pod: nameOf(pod), Message: message, Lasting: lasting}
}
