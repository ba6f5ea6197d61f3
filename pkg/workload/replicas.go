package workload

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

const (
	// startupPeriod is how long a replica may be not Ready and still count as starting.
	startupPeriod = time.Minute
	// steadyPeriod is how long a successor must be Ready until it is trusted. One without a readiness probe is Ready until it crashes.
	steadyPeriod = 3 * time.Minute
)

// replicas counts the pods of a workload.
type replicas struct {
	// known is false if no controller of the workload can be read. Then desired is the most pods that it is known to have had.
	known   bool
	desired int
	ready   int
	// unreadySince has an entry for each pod that is neither Ready nor terminating.
	unreadySince []time.Time
	// awaited counts the terminating pods whose successors may be created only once they are gone.
	awaited int
	// terminating counts all terminating pods, and steady the pods that have been Ready for steadyPeriod.
	terminating, steady int
	createFailure       string
	pods                []*corev1.Pod
}

func (r *replicas) live() int { return r.ready + len(r.unreadySince) }

// missing counts the pods that should have been created by now.
func (r *replicas) missing() int { return max(r.desired-r.live()-r.awaited, 0) }

// unreadyAfter counts the pods that have been not Ready only since after the given time.
func (r *replicas) unreadyAfter(t time.Time) (count int) {
	for _, since := range r.unreadySince {
		if since.After(t) {
			count++
		}
	}
	return count
}

func (v *View) replicas(id ID) *replicas {
	return memoize(&v.counted, id, func() *replicas {
		r := &replicas{}
		if id == "" {
			return r
		}
		controllers := v.Source.ReplicaSets(id)
		if own := v.controller(id); own != nil {
			controllers = []*Controller{own}
		}
		if r.known = len(controllers) > 0; !r.known {
			v.count(r, id)
			r.desired = max(r.live()+r.awaited, v.Records[id].Ready)
			return r
		}
		var parentReplicas int
		for _, c := range controllers {
			v.count(r, c.ID)
			if c.Replicas > 0 {
				r.desired, parentReplicas = r.desired+c.Replicas, max(parentReplicas, c.ParentReplicas)
				r.createFailure = cmp.Or(r.createFailure, c.CreateFailure)
			}
		}
		// During a rollout the ReplicaSets together want more pods than the Deployment does.
		if parentReplicas > 0 {
			r.desired = min(r.desired, parentReplicas)
		}
		return r
	})
}

func (v *View) count(r *replicas, controller ID) {
	replacesAtOnce := controller.kind() == KindReplicaSet || controller.kind() == KindReplicationController
	for _, pod := range v.Source.Pods(controller) {
		r.pods = append(r.pods, pod)
		switch {
		case Finished(pod):
		case pod.DeletionTimestamp != nil || v.Source.Evicted(pod):
			if r.terminating++; !replacesAtOnce {
				r.awaited++
			}
		case cluster.PodReady(pod):
			if r.ready++; v.Now.Sub(readinessChanged(pod)) >= steadyPeriod {
				r.steady++
			}
		default:
			r.unreadySince = append(r.unreadySince, readinessChanged(pod))
		}
	}
}

func (v *View) serves(pod *corev1.Pod) bool { return Serves(pod) && !v.Source.Evicted(pod) }

// readinessChanged is since when the pod has been Ready, or has not been.
func readinessChanged(pod *corev1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.LastTransitionTime.After(pod.CreationTimestamp.Time) {
			return c.LastTransitionTime.Time
		}
	}
	return pod.CreationTimestamp.Time
}
