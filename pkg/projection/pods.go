package projection

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// pods implements consolidate.Pods for the simulation. A successor gets the answers of the real pod that it stands for.
type pods struct {
	real         consolidate.Pods
	findObstacle func(*corev1.Pod) []consolidate.Blocked
	// originals has the real pod of each successor, and obstacles what has been found for each real pod.
	originals map[*corev1.Pod]*corev1.Pod
	obstacles map[*corev1.Pod][]consolidate.Blocked
}

func (p *pods) original(pod *corev1.Pod) *corev1.Pod {
	if original := p.originals[pod]; original != nil {
		return original
	}
	return pod
}

// successor returns the pod that takes this one's place on another node. It has the same name.
func (p *pods) successor(pod *corev1.Pod, node string, created time.Time) *corev1.Pod {
	next, sized := *pod, p.AsJudged(pod).Spec
	next.CreationTimestamp, next.DeletionTimestamp, next.Status = metav1.NewTime(created), nil, corev1.PodStatus{}
	next.Spec.NodeName, next.Spec.InitContainers, next.Spec.Containers, next.Spec.Resources = node, sized.InitContainers, sized.Containers, sized.Resources
	p.originals[&next] = p.original(pod)
	return &next
}

func (p *pods) obstaclesOf(pod *corev1.Pod) []consolidate.Blocked {
	if p.findObstacle == nil || headroom.IsSpare(pod) {
		return nil
	}
	pod = p.original(pod)
	found, known := p.obstacles[pod]
	if !known {
		found = p.findObstacle(pod)
		p.obstacles[pod] = found
	}
	return found
}

func (p *pods) Key(pod *corev1.Pod) nodeless.Key                    { return p.real.Key(p.original(pod)) }
func (p *pods) AsJudged(pod *corev1.Pod) *corev1.Pod                { return p.real.AsJudged(p.original(pod)) }
func (p *pods) Schedules(pod *corev1.Pod) bool                      { return p.real.Schedules(p.original(pod)) }
func (p *pods) Workload(pod *corev1.Pod) workload.ID                { return p.real.Workload(p.original(pod)) }
func (p *pods) Limit(pod *corev1.Pod) workload.Limit                { return p.real.Limit(p.original(pod)) }
func (*pods) Draining(*corev1.Pod) bool                             { return false }
func (*pods) GrownSince(*corev1.Pod, time.Time) (grown, known bool) { return false, false }

// CanHandOver reports whether default-scheduler binds the pod, and karpenter-scheduler could in its place.
func (in *Input) CanHandOver(pod *corev1.Pod) bool {
	return workload.Movable(pod) && ofDefaultScheduler(pod) && !in.Pods.Schedules(pod)
}

func ofDefaultScheduler(pod *corev1.Pod) bool {
	return pod.Spec.SchedulerName == "" || pod.Spec.SchedulerName == corev1.DefaultSchedulerName
}

// HandedOver returns the input with default-scheduler's pods bound by karpenter-scheduler from now on.
func (in *Input) HandedOver() Input {
	after := *in
	after.Pods, after.Facts = handedOver{in.Pods}, make(map[string]Facts, len(in.Facts))
	for name, facts := range in.Facts {
		// Our scheduler keeps a pod off a node that is being removed, whatever it tolerates.
		facts.Obstacles = slices.DeleteFunc(slices.Clone(facts.Obstacles), func(b consolidate.Blocked) bool { return b.Cause == consolidate.ToleratesRemoval })
		after.Facts[name] = facts
	}
	return after
}

type handedOver struct{ consolidate.Pods }

func (h handedOver) Schedules(pod *corev1.Pod) bool {
	return ofDefaultScheduler(pod) || h.Pods.Schedules(pod)
}

func (h handedOver) AsJudged(pod *corev1.Pod) *corev1.Pod {
	if ofDefaultScheduler(pod) && !h.Pods.Schedules(pod) {
		return slot.ToleratingOurTaints(h.Pods.AsJudged(pod))
	}
	return h.Pods.AsJudged(pod)
}
