package kubelet

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// podState is what a kubelet has to say about a pod. Its zero value is a pod that has not started.
type podState struct {
	phase           corev1.PodPhase
	ready           bool
	reason, message string
}

func (s podState) ended() bool { return hasEnded(s.phase) }

func hasEnded(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}

func isPodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// publish reports a pod's state if it changed, and removes a deleted pod once it has ended.
func (k *Kubelets) publish(ctx context.Context, one *kubelet, run *run) error {
	pod := run.pod
	pods := k.Client.CoreV1().Pods(pod.Namespace)
	if run.state != run.reported || run.size != run.reportedSize {
		if run.state != run.reported {
			run.stateChanged = time.Now()
		}
		patch, err := run.statusPatch(one.Address)
		if err != nil {
			return err
		}
		if _, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
			return err
		}
		run.reported, run.reportedSize = run.state, run.size
	}
	if pod.DeletionTimestamp == nil || !run.state.ended() || run.removed {
		return nil
	}
	err := pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	run.removed = err == nil || apierrors.IsConflict(err)
	return err
}

// conditionPatch sets a condition in a strategic merge patch, or removes it with the directive "delete".
type conditionPatch struct {
	corev1.PodCondition
	Directive string `json:"$patch,omitempty"`
}

func (r *run) statusPatch(hostAddress string) ([]byte, error) {
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   struct {
			corev1.PodStatus
			Conditions []conditionPatch `json:"conditions,omitempty"`
		} `json:"status"`
	}
	// The UID keeps the patch off a successor of the same name.
	patch.Metadata.UID, patch.Status.PodStatus = r.pod.UID, r.status(hostAddress)
	for _, condition := range patch.Status.PodStatus.Conditions {
		patch.Status.Conditions = append(patch.Status.Conditions, conditionPatch{PodCondition: condition})
	}
	if r.size.pending == "" && r.size != r.reportedSize {
		patch.Status.Conditions = append(patch.Status.Conditions, conditionPatch{corev1.PodCondition{Type: corev1.PodResizePending}, "delete"})
	}
	return json.Marshal(patch)
}

func (r *run) status(hostAddress string) corev1.PodStatus {
	status := corev1.PodStatus{
		ObservedGeneration: r.pod.Generation, Phase: r.state.phase, Reason: r.state.reason, Message: r.state.message,
		HostIP: hostAddress, HostIPs: []corev1.HostIP{{IP: hostAddress}},
	}
	if r.size.pending != "" {
		status.Conditions = append(status.Conditions, corev1.PodCondition{
			Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: r.size.pending, Message: r.size.message,
			ObservedGeneration: r.size.observed, LastTransitionTime: metav1.NewTime(r.size.pendingSince),
		})
	}
	if r.started.IsZero() {
		return status
	}
	started, changed := metav1.NewTime(r.started), metav1.NewTime(r.stateChanged)
	status.StartTime = &started
	status.Conditions = append(status.Conditions,
		corev1.PodCondition{Type: corev1.PodInitialized, Status: corev1.ConditionTrue, LastTransitionTime: started},
		corev1.PodCondition{Type: corev1.ContainersReady, Status: conditionStatus(r.state.ready), LastTransitionTime: changed},
		corev1.PodCondition{Type: corev1.PodReady, Status: conditionStatus(r.state.ready), LastTransitionTime: changed},
	)
	for _, container := range r.allocated.Spec.InitContainers {
		state, until := podState{phase: corev1.PodSucceeded, ready: true}, started
		if container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			state, until = r.state, changed
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses, containerStatus(container, state, started, until))
	}
	for _, container := range r.allocated.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, containerStatus(container, r.state, started, changed))
	}
	return status
}

// containerStatus reports the allocated resources as the actual ones too, since a resize takes no time here.
func containerStatus(container corev1.Container, state podState, started, finished metav1.Time) corev1.ContainerStatus {
	status := corev1.ContainerStatus{
		Name: container.Name, Image: container.Image, Ready: state.ready, Started: new(!state.ended()),
		AllocatedResources: container.Resources.Requests,
		Resources:          &corev1.ResourceRequirements{Requests: container.Resources.Requests, Limits: container.Resources.Limits},
	}
	switch state.phase {
	case corev1.PodSucceeded:
		status.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: started, FinishedAt: finished}
	case corev1.PodFailed:
		status.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Error", ExitCode: 143, StartedAt: started, FinishedAt: finished}
	default:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: started}
	}
	return status
}
