package provisioning

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// bindChecker asks whether a pod could be bound to a real node, which plans can only assume.
type bindChecker struct {
	client kubernetes.Interface
	state  *state.Cluster
}

// check asks the filters, the extenders and admission, in the order in which a scheduler would. It returns nil if all agree.
func (c bindChecker) check(ctx context.Context, d destination) (*slot.Refusal, error) {
	successor, filters := c.state.ForFilters(d.pod), c.state.Filters
	refusals, err := filters.Verify(ctx, []cluster.Node{d.snapshot}, []planner.Assignment{{Pod: withoutPeers(successor), Count: d.pods}})
	if err != nil {
		return nil, err
	} else if len(refusals) > 0 {
		return &slot.Refusal{Reason: refusals[0].Reason}, nil
	}
	ours := c.state.PendingPods.Serves(d.pod.Spec.SchedulerName)
	if extenders, exist := filters.(planner.Extenders); exist && ours {
		if objection, err := extenders.AskExtenders(withNewIdentity(successor), d.snapshot.Node); err != nil {
			return nil, err
		} else if objection != "" {
			return &slot.Refusal{Reason: objection}, nil
		}
	}
	denial, err := c.dryRunBinding(ctx, d.pod, d.snapshot.Node.Name)
	if denial == "" {
		return nil, err
	}
	if !ours {
		// A policy that denies us even the node that the pod is on goes by who asks, and another scheduler will.
		if denial, err := c.dryRunBinding(ctx, d.pod, d.pod.Spec.NodeName); denial != "" || err != nil {
			return nil, err
		}
	}
	return &slot.Refusal{Reason: denial, Certainty: slot.Denied}, nil
}

// withoutPeers returns the pod without the constraints that depend on pods of other nodes and on the
// order of the evictions. Those are the plan's to verify, and say nothing of one node.
func withoutPeers(pod *corev1.Pod) *corev1.Pod {
	alone := *pod
	alone.Spec.TopologySpreadConstraints = nil
	if affinity := pod.Spec.Affinity; affinity != nil {
		alone.Spec.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity, PodAntiAffinity: affinity.PodAntiAffinity}
	}
	return &alone
}

// withNewIdentity sets a successor apart from the running pod, so that an extender which keeps state
// for a pod does not change that of the running one. A StatefulSet's successor does have the same name.
func withNewIdentity(successor *corev1.Pod) *corev1.Pod {
	pod := *successor
	pod.UID, pod.ResourceVersion = uuid.NewUUID(), ""
	if _, keepsName := pod.Labels[appsv1.StatefulSetPodNameLabel]; !keepsName {
		pod.Name += "-next"
	}
	return &pod
}

// dryRunBinding returns why admission would deny the binding of a running pod to the node, or "". The
// API server runs admission first, and only then finds that the pod has a node, which is a conflict.
func (c bindChecker) dryRunBinding(ctx context.Context, pod *corev1.Pod, node string) (denial string, err error) {
	err = c.client.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	var answer apierrors.APIStatus
	switch {
	case err == nil:
		return "", nil
	case slot.IsDenial(err):
		return err.Error(), nil
	case errors.As(err, &answer) && answer.Status().Code < http.StatusInternalServerError && !apierrors.IsTooManyRequests(err):
		// Besides the conflict, this is a missing right or a webhook that takes no dry run. Neither
		// would pass with time, and neither may keep a node for good.
		return "", nil
	default:
		return "", fmt.Errorf("a dry run of the binding: %w", err)
	}
}

// recordFailure remembers an answer other than yes, so that the next plan differs. It returns why the move must end.
func (c bindChecker) recordFailure(d destination, refusal *slot.Refusal, unanswered error) error {
	node, pod := d.snapshot.Node.Name, d.pod.Namespace+"/"+d.pod.Name
	if unanswered != nil {
		if d.bought != nil {
			c.state.PoolBackoff.AddDropped(d.group, d.bought, unanswered.Error(), time.Now())
		}
		return fmt.Errorf("asking whether node %s takes pod %s: %w", node, pod, unanswered)
	}
	if d.bought != nil {
		c.state.PoolBackoff.AddRefusal(d.group, d.bought, refusal.Reason, time.Now())
	}
	c.state.PendingPods.Refusals.Add(d.group, node, slot.Refusal{Reason: refusal.Reason, Certainty: max(refusal.Certainty, slot.Confirmed)})
	return fmt.Errorf("node %s refuses pod %s: %s", node, pod, refusal.Reason)
}
