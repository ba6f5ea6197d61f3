package room

import (
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/backoff"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const (
	// No room is made for a workload for initialBackoff after a move that did not help it, and twice as long after each further one.
	initialBackoff, maxBackoff = 5 * time.Minute, 24 * time.Hour
	// A wait that comes back later than repeatWindow after its move has some new cause.
	repeatWindow = time.Hour
	// A workload is forgotten when it has had neither a move nor a backoff for this long.
	forgetAfter = 24 * time.Hour
)

// History notices moves that did not help, because of something that plans do not see, and keeps them from being
// repeated at once. The zero value is ready. It is not safe for concurrent use.
type History struct {
	workloads map[workload.ID]*attempts
}

// attempts are the moves that were made for one workload.
type attempts struct {
	// served has the waits that those moves should have ended, and when.
	served map[waitID]time.Time
	// until is the end of the current or last backoff, and failures counts the moves that did not help.
	until    time.Time
	failures int
	// last is the later of the last move and the end of the last backoff.
	last time.Time
}

// waitID tells one wait for room from another.
type waitID struct {
	// subject is the UID of the pod or, for a DaemonSet, the name of the claim whose node it waits for. size is the pod's requests.
	subject, size string
}

func waitOf(pod *corev1.Pod, claim string) waitID {
	w := waitID{subject: string(pod.UID), size: fmt.Sprint(cluster.Requests(pod))}
	if workload.Daemon(pod) {
		w.subject = claim
	}
	return w
}

func workloadOf(pod *corev1.Pod) workload.ID {
	if id := workload.ControllerID(pod); id != "" {
		return id
	}
	return workload.NewID(pod.Namespace, "Pod", pod.Name)
}

// Made records a move that has been carried out for the pods. The claims are those that should now have room for them.
func (h *History) Made(pods []*corev1.Pod, claims []string, now time.Time) {
	if h.workloads == nil {
		h.workloads = map[workload.ID]*attempts{}
	}
	maps.DeleteFunc(h.workloads, func(_ workload.ID, a *attempts) bool { return now.Sub(a.last) > forgetAfter })
	for _, pod := range pods {
		a := h.workloads[workloadOf(pod)]
		if a == nil {
			a = &attempts{served: map[waitID]time.Time{}}
			h.workloads[workloadOf(pod)] = a
		}
		a.last = now
		maps.DeleteFunc(a.served, func(_ waitID, at time.Time) bool { return now.Sub(at) >= repeatWindow })
		if !workload.Daemon(pod) {
			a.served[waitOf(pod, "")] = now
			continue
		}
		for _, claim := range claims {
			a.served[waitOf(pod, claim)] = now
		}
	}
}

// Check takes note that the pod needs room, on the claim's node if it is a DaemonSet's. If a move should have
// given it that room, a backoff starts. It fails for as long as the pod's workload is in one.
func (h *History) Check(pod *corev1.Pod, claim string, now time.Time) error {
	a := h.workloads[workloadOf(pod)]
	if a == nil {
		return nil
	}
	if at, served := a.served[waitOf(pod, claim)]; served && now.Sub(at) < repeatWindow {
		clear(a.served)
		a.failures++
		a.until = now.Add(backoff.After(a.failures, initialBackoff, maxBackoff))
		a.last = a.until
	}
	if now.Before(a.until) {
		return fmt.Errorf("room was made for %s and that did not help, so the next try is not before %s", workloadOf(pod), a.until.UTC().Format(time.RFC3339))
	}
	return nil
}
