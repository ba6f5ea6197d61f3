package slot

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Victims is which pods of a lower priority a pod may preempt.
type Victims int

const (
	// AnyVictims is the zero value, so that a pod keeps a nomination that an earlier leader made for it.
	AnyVictims Victims = iota
	// Placeholders are the pods of negative priority. They exist to be preempted, so no pod waits for a
	// new node while it could have a placeholder's room.
	Placeholders
	// NoVictims leaves the pod to the provisioner.
	NoVictims
)

// AskToPreempt decides whom a pod that fits no node may preempt. If that is any pod, nothing is bought
// for it until Rejected ends the attempt. Otherwise it is woken once it may preempt any pod.
func (s *PendingPods) AskToPreempt(pod *corev1.Pod) Victims {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.findOrAdd(pod)
	switch {
	case p == nil:
		return AnyVictims
	case s.rules(time.Now()).mayPreemptAny(p):
		p.victims, p.state = AnyVictims, statePreempting
	case s.Nominations.isActive(pod.UID):
		// The last answer holds. DefaultPreemption has to run, and see the victims terminating, to keep the nomination.
	case len(s.placeholders) > 0:
		p.victims = Placeholders
	default:
		p.victims = NoVictims
	}
	p.waits.set(waitToPreempt, p.victims != AnyVictims)
	return p.victims
}

// AskGangToPreempt reports whether pods that kube-scheduler places as one group may preempt any pod.
func (s *PendingPods) AskGangToPreempt(pods []*corev1.Pod) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	rules, allowed := s.rules(time.Now()), false
	for _, pod := range pods {
		// DefaultPreemption has to run, and see the victims terminating, to keep a nomination.
		if p := s.findOrAdd(pod); p != nil && (rules.gangMode(p) == GangPreempts || rules.mayPreemptAny(p) || s.Nominations.isActive(pod.UID)) {
			allowed = true
		}
	}
	for _, pod := range pods {
		if p := s.pods.byUID[pod.UID]; p != nil {
			p.waits.set(waitToPreempt, !allowed)
		}
	}
	return allowed
}
