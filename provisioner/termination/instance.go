package termination

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

// instancePoll is the most time between two questions to the cloud about one instance.
const instancePoll = 5 * time.Second

// reclaimed reports whether the cloud has said that it is taking the machine away.
func (c *Controller) reclaimed(m *machine) bool {
	if m.claim == nil {
		return false
	}
	kinds := []cloud.InterruptionKind{cloud.SpotInterrupted, cloud.ReservationInterrupted, cloud.Stopped, cloud.Terminated}
	return slices.Contains(kinds, cloud.InterruptionKind(c.env.WhyDeleted(m.claim)))
}

// dead reports whether nothing runs on the machine any more, so that there is nothing to drain.
// In doubt it says no, and the drain goes on while the cloud cannot be reached.
func (c *Controller) dead(ctx context.Context, m *machine) bool {
	// A Node stays Ready for most of a minute after its kubelet's last word. The first look at such a
	// node is put off, so that a slow cloud does not delay the start of its drain.
	suspect := !provisioner.NodeReady(m.node) || c.reclaimed(m) && time.Since(m.firstSeen) >= instancePoll
	if !suspect || time.Since(m.checked) < instancePoll {
		return false
	}
	defer func() { m.checked = time.Now() }()
	ctx, cancel := context.WithTimeout(ctx, instancePoll)
	defer cancel()
	claim := m.claim
	if claim == nil {
		claim = &karpv1.NodeClaim{Status: karpv1.NodeClaimStatus{ProviderID: m.providerID}}
	}
	instance, err := c.env.Cloud.Find(ctx, claim)
	if err != nil {
		return errors.Is(err, cloud.ErrInstanceNotFound)
	}
	return instance.State == cloud.InstanceStopped || instance.State == cloud.InstanceTerminating
}

func (c *Controller) terminate(ctx context.Context, m *machine) (time.Duration, error) {
	// Every change to the node and its pods brings a sync, and none of them is news of the instance.
	if wait := time.Until(m.asked.Add(time.Second)); wait > 0 {
		return wait, nil
	}
	err := c.env.Cloud.Terminate(ctx, m.providerID)
	if err != nil && !errors.Is(err, cloud.ErrInstanceNotFound) {
		c.warn(m, "FailedTermination", "The instance could not be terminated: %v", err)
		return 0, fmt.Errorf("terminating the instance: %w", err)
	}
	if m.terminated.IsZero() {
		m.terminated = time.Now()
	}
	if err != nil {
		return 0, c.release(ctx, m)
	}
	m.asked = time.Now()
	m.note(karpv1.ConditionInstanceTerminating, metav1.ConditionTrue, "", "")
	return min(max(time.Since(m.terminated), time.Second), instancePoll), nil
}

// release lets the Node go before the claim, which is how a later process would find the Node.
func (c *Controller) release(ctx context.Context, m *machine) error {
	m.progress = nil
	for _, node := range c.env.NodesWithProviderID(m.providerID) {
		if err := c.releaseNode(ctx, c.env.NewestNode(node)); provisioner.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if m.claim == nil || m.released || !provisioner.HasFinalizer(m.claim) {
		return nil
	}
	if _, err := c.env.EditClaim(ctx, m.claim, provisioner.RemoveFinalizer); err != nil {
		return err
	}
	m.released = true
	labels := m.claim.Labels
	meter.ClaimsTerminated.WithLabelValues(labels[karpv1.LabelNodePool], labels[karpv1.LabelCapacityType], labels[corev1.LabelTopologyZone]).Inc()
	meter.ClaimTermination.WithLabelValues(labels[karpv1.LabelNodePool]).Observe(time.Since(m.claim.DeletionTimestamp.Time).Seconds())
	c.env.Events.Normal(m.claim, "Finalized", "Instance %s is gone", m.providerID)
	klog.FromContext(ctx).Info("Removed a node", "nodeClaim", m.claim.Name, "node", m.claim.Status.NodeName, "providerID", m.providerID)
	return nil
}

func (c *Controller) releaseNode(ctx context.Context, node *corev1.Node) error {
	// Read while the name is still this node's.
	pods := c.env.PodsOn(node.Name)
	if err := c.env.DeleteNode(ctx, node); err != nil || !provisioner.HasFinalizer(node) {
		return err
	}
	var held bool
	_, err := c.env.EditNode(ctx, node, func(node *corev1.Node) {
		held = provisioner.HasFinalizer(node)
		provisioner.RemoveFinalizer(node)
	})
	if err == nil && held {
		meter.NodesTerminated.WithLabelValues(node.Labels[karpv1.LabelNodePool], node.Labels[corev1.LabelTopologyZone]).Inc()
		c.bury(ctx, pods)
	}
	return err
}

// bury removes the replicas that died with an instance. Kubernetes would do so a minute later, and
// by then the room that was bought for them would have been given back. Other pods are left to
// Kubernetes, which tells a Job why its pod failed.
func (c *Controller) bury(ctx context.Context, pods []*corev1.Pod) {
	for _, pod := range pods {
		if !workload.Replica(pod) || !workload.Movable(pod) {
			continue
		}
		options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
		options.GracePeriodSeconds = new(int64(0))
		if err := c.env.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options); err != nil && !provisioner.IsGone(err) {
			klog.FromContext(ctx).Error(err, "Leaving a dead instance's pod to Kubernetes", "pod", klog.KObj(pod))
		}
	}
}
