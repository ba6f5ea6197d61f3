package kubelet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/ebs"
)

// Annotations that script a pod's simulated containers. Each holds a Go duration, or "never".
const (
	// ReadyAfter runs from the pod's start until it is Ready.
	ReadyAfter = "sandbox.karpenter-scheduler/ready-after"
	// RunFor runs from the start of a pod that is not restarted, a Job's say, until it succeeds.
	RunFor = "sandbox.karpenter-scheduler/run-for"
	// StopAfter runs from the pod's deletion until it exits, within its grace period.
	StopAfter = "sandbox.karpenter-scheduler/stop-after"
)

const volumePoll = 200 * time.Millisecond

// runs are the pods that a kubelet has ruled on.
type runs map[types.UID]*run

type run struct {
	// pod is as the API server has it, and allocated has the resources that the kubelet has granted.
	pod, allocated                  *corev1.Pod
	started, stateChanged, stopping time.Time
	// state is where the pod is, and reported is where the API server last heard it was.
	state, reported    podState
	size, reportedSize sizing
	removed            bool
}

func (k *Kubelets) syncPods(ctx context.Context, nodeName string) (time.Duration, error) {
	k.mu.Lock()
	one := k.byNodeName[nodeName]
	stopped := one == nil || one.stopped
	k.mu.Unlock()
	node, err := k.nodes.Get(nodeName)
	if stopped || apierrors.IsNotFound(err) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	arrivals, err := k.refresh(one)
	if err != nil {
		return 0, err
	}
	// A scheduler counts a pod that waits to grow at its new size, so resizes come before arrivals.
	one.runs.resize(node, time.Now())
	for _, pod := range arrivals {
		if err := k.rule(ctx, one, pod, node); err != nil {
			return 0, err
		}
	}
	behaviour, clock := k.behaviourOf(one), &alarm{now: time.Now()}
	var failures []error
	for _, run := range one.runs {
		k.advance(ctx, run, node, behaviour, clock)
		if err := k.publish(ctx, one, run); err != nil && !apierrors.IsNotFound(err) {
			failures = append(failures, err)
		}
	}
	return clock.next, errors.Join(failures...)
}

// refresh brings the runs up to date with the cache, and returns the pods not seen before, oldest first.
func (k *Kubelets) refresh(one *kubelet) ([]*corev1.Pod, error) {
	bound, err := k.pods.ByIndex(byNode, one.Hostname)
	if err != nil {
		return nil, err
	}
	var arrivals []*corev1.Pod
	present := make(map[types.UID]bool, len(bound))
	for _, object := range bound {
		pod, ok := object.(*corev1.Pod)
		if !ok {
			continue
		}
		present[pod.UID] = true
		if run := one.runs[pod.UID]; run != nil {
			run.pod = pod
		} else {
			arrivals = append(arrivals, pod)
		}
	}
	maps.DeleteFunc(one.runs, func(uid types.UID, _ *run) bool { return !present[uid] })
	slices.SortFunc(arrivals, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return arrivals, nil
}

// rule admits or rejects a pod.
func (k *Kubelets) rule(ctx context.Context, one *kubelet, pod *corev1.Pod, node *corev1.Node) error {
	residents := one.runs.admitted(nil)
	var refusals []refusal
	if pod.DeletionTimestamp == nil && !hasEnded(pod.Status.Phase) && len(admit(pod, residents, node)) > 0 {
		// The scheduler may have seen a newer Node than our cache has.
		fresh, err := k.Client.CoreV1().Nodes().Get(ctx, node.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		refusals = admit(pod, residents, fresh)
	}
	one.runs[pod.UID] = newRun(pod)
	for _, refused := range refusals {
		one.runs[refused.pod.UID].state = podState{phase: corev1.PodFailed, reason: refused.reason, message: refused.message}
		rejection := Rejection{refused.pod.Namespace, refused.pod.Name, node.Name, refused.reason, refused.message}
		klog.FromContext(ctx).Info("Rejected a pod", "rejection", rejection.String())
		k.mu.Lock()
		k.rejections = append(k.rejections, rejection)
		k.mu.Unlock()
	}
	return nil
}

// advance moves a pod's containers on to where they are by now.
func (k *Kubelets) advance(ctx context.Context, run *run, node *corev1.Node, behaviour Behaviour, clock *alarm) {
	pod := run.pod
	restarts := pod.Spec.RestartPolicy == corev1.RestartPolicyAlways
	switch {
	case run.state.ended():
	case hasEnded(pod.Status.Phase):
		run.state = podState{phase: pod.Status.Phase}
		run.reported = run.state
	case pod.DeletionTimestamp != nil:
		if run.stopping.IsZero() {
			run.stopping = clock.now
		}
		exit := run.stopping.Add(scripted(ctx, pod, StopAfter, behaviour.PodStopTime))
		if !run.started.IsZero() && !clock.due(exit) && !clock.due(pod.DeletionTimestamp.Time) {
			return
		}
		run.state = podState{phase: corev1.PodFailed}
		if restarts && !run.started.IsZero() {
			run.state.phase = corev1.PodSucceeded // Servers exit cleanly on SIGTERM; batch work is cut short.
		}
	case run.started.IsZero() && !pod.Spec.HostNetwork && !isReady(node):
		// The pod network comes up with the node.
	case run.started.IsZero() && !k.volumesAttached(pod, node):
		clock.due(clock.now.Add(volumePoll))
	default:
		if run.started.IsZero() {
			run.started = clock.now
		}
		run.state = podState{phase: corev1.PodRunning, ready: clock.due(run.started.Add(scripted(ctx, pod, ReadyAfter, behaviour.PodStartTime)))}
		if !restarts && clock.due(run.started.Add(scripted(ctx, pod, RunFor, Never))) {
			run.state = podState{phase: corev1.PodSucceeded}
		}
		// The node controller marks the pods of a node that is not Ready; they recover with it.
		if run.reported.ready && !isPodReady(pod) && isReady(node) {
			run.reported.ready = false
		}
	}
}

func scripted(ctx context.Context, pod *corev1.Pod, annotation string, otherwise time.Duration) time.Duration {
	text, ok := pod.Annotations[annotation]
	if !ok {
		return otherwise
	}
	if text == "never" {
		return Never
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		klog.FromContext(ctx).Error(err, `Annotation is neither a duration nor "never"`, "pod", klog.KObj(pod), "annotation", annotation)
		return otherwise
	}
	return duration
}

// volumesAttached reports whether the pod's claims are bound, and its EBS volumes attached to the node.
func (k *Kubelets) volumesAttached(pod *corev1.Pod, node *corev1.Node) bool {
	for _, volume := range pod.Spec.Volumes {
		var claimName string
		switch {
		case volume.PersistentVolumeClaim != nil:
			claimName = volume.PersistentVolumeClaim.ClaimName
		case volume.Ephemeral != nil:
			claimName = ephemeral.VolumeClaimName(pod, &volume)
		default:
			continue
		}
		claim, err := k.claims.PersistentVolumeClaims(pod.Namespace).Get(claimName)
		if err != nil {
			return false
		}
		bound, err := k.volumes.Get(claim.Spec.VolumeName)
		if err != nil || ebs.Manages(bound) && !ebs.Attached(bound, node) {
			return false
		}
	}
	return true
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
