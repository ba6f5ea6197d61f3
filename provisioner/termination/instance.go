package termination

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// instancePoll is the most time between two questions to the cloud about one instance.
const instancePoll = 5 * time.Second

// reclaimed reports whether the cloud has said that it is taking the machine away.
func (c *Controller) reclaimed(m *machine) bool {
	if m.claim == nil {
		return false
	}
	notice, interrupted := provisioner.InterruptionOf(m.claim)
	return interrupted && notice.Reclaims()
}

// dead reports whether nothing runs on the machine any more, so that there is nothing to drain.
// In doubt it says no, and the drain goes on while the cloud cannot be reached.
func (c *Controller) dead(ctx context.Context, m *machine) bool {
	// A Node stays Ready for most of a minute after its kubelet's last word. The first look at such a
	// node is put off, so that a slow cloud does not delay the start of its drain.
	mayBeDead := !provisioner.NodeReady(m.node) || c.reclaimed(m) && time.Since(m.firstSeen) >= instancePoll
	if !mayBeDead || time.Since(m.checked) < instancePoll {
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

// release lets the claim go only once its Node is gone, because the claim is how a later process finds
// the Node and how others know that its instance has ended. The Node's removal brings another sync.
func (c *Controller) release(ctx context.Context, m *machine) error {
	nodesGone := true
	for _, node := range c.env.Cache.NodesWithProviderID(m.providerID) {
		gone, err := c.releaseNode(ctx, c.env.Writer.NewestNode(node))
		if err != nil {
			return err
		}
		nodesGone = nodesGone && gone
	}
	if !nodesGone && !m.released {
		// The instance may have ended by itself, and without this the claim would go on spending its pool's budgets.
		m.note(karpv1.ConditionInstanceTerminating, metav1.ConditionTrue, "", "")
		return nil
	}
	m.progress = nil
	if m.claim == nil || m.released || !provisioner.HasFinalizer(m.claim) {
		return nil
	}
	if _, err := c.env.Writer.EditClaim(ctx, m.claim, provisioner.RemoveFinalizer); err != nil {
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

// releaseNode deletes a Node and removes our finalizer. It reports whether the Node is known to be gone.
func (c *Controller) releaseNode(ctx context.Context, node *corev1.Node) (gone bool, err error) {
	// Read while the name is still this node's.
	pods := c.env.Cache.PodsOn(node.Name)
	if err := c.env.Writer.DeleteNode(ctx, node); err != nil {
		return false, err
	}
	var held bool
	var others []string
	_, err = c.env.Writer.EditNode(ctx, node, func(node *corev1.Node) {
		held = provisioner.HasFinalizer(node)
		provisioner.RemoveFinalizer(node)
		others = node.Finalizers
	})
	if err != nil {
		return apierrors.IsNotFound(err), kube.IgnoreNotFound(err)
	}
	if held {
		meter.NodesTerminated.WithLabelValues(node.Labels[karpv1.LabelNodePool], node.Labels[corev1.LabelTopologyZone]).Inc()
		c.deleteReplicasOfDeadInstance(ctx, pods)
	}
	if claim := c.env.Cache.ClaimOf(node); claim != nil && len(others) > 0 {
		c.env.Events.RemindClaimAndNode(claim, corev1.EventTypeNormal, "AwaitingNodeFinalizers",
			"The instance is gone, and the NodeClaim stays until Node %s loses these finalizers: %s", node.Name, strings.Join(others, ", "))
	}
	// Only a write shows that the list of finalizers is current.
	return held && len(others) == 0, nil
}

// deleteReplicasOfDeadInstance removes the replicas that died with an instance. Kubernetes would do so a minute later, and
// by then the room that was bought for them would have been given back. Other pods are left to
// Kubernetes, which tells a Job why its pod failed.
func (c *Controller) deleteReplicasOfDeadInstance(ctx context.Context, pods []*corev1.Pod) {
	for _, pod := range pods {
		if !workload.Replica(pod) || !workload.Movable(pod) {
			continue
		}
		options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
		options.GracePeriodSeconds = new(int64(0))
		if err := c.env.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options); err != nil && !kube.IsGone(err) {
			klog.FromContext(ctx).Error(err, "Leaving a dead instance's pod to Kubernetes", "pod", klog.KObj(pod))
		}
	}
}
