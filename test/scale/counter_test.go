package scale

import (
	"errors"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// counter follows the sandbox's watches, since listing so many pods again and again would load the machine.
type counter struct {
	mu     sync.Mutex
	counts counts
	// claimed is when a claim first had a slot for each group.
	claimed map[nodeless.Key]time.Time
	// costWritten is when a pod's deletion cost last changed.
	costWritten time.Time
}

// counts leave out the pods of DaemonSets.
type counts struct {
	pods, running int
	// A claim is coming until its instance is tagged, which is the last step of its launch.
	claims, coming, going int
	// changed is when one of the numbers last did.
	firstPod, changed time.Time
}

func newCounter(b *testing.B, s *sandbox.Sandbox) *counter {
	c := &counter{claimed: map[nodeless.Key]time.Time{}}
	must(b, errors.Join(
		kube.Watch(s.Informers.Core().V1().Pods().Informer(), func(old, pod *corev1.Pod) {
			c.update(func() { c.countPod(old, -1); c.countPod(pod, 1); c.noteCost(old, pod) })
		}),
		kube.Watch(s.KarpenterInformers.Karpenter().V1().NodeClaims().Informer(), func(old, claim *karpv1.NodeClaim) {
			c.update(func() { c.countClaim(old, -1); c.countClaim(claim, 1) })
		})))
	return c
}

func (c *counter) update(count func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.counts
	if count(); c.counts != before {
		c.counts.changed = time.Now()
	}
}

func (c *counter) countPod(pod *corev1.Pod, sign int) {
	if pod == nil || workload.Daemon(pod) {
		return
	}
	if c.counts.firstPod.IsZero() {
		c.counts.firstPod = time.Now()
	}
	c.counts.pods += sign
	if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
		c.counts.running += sign
	}
}

func (c *counter) noteCost(old, pod *corev1.Pod) {
	if old != nil && pod != nil && old.Annotations[corev1.PodDeletionCost] != pod.Annotations[corev1.PodDeletionCost] {
		c.costWritten = time.Now()
	}
}

func (c *counter) lastCostWritten() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.costWritten
}

func (c *counter) countClaim(claim *karpv1.NodeClaim, sign int) {
	if claim == nil {
		return
	}
	c.counts.claims += sign
	if provisioner.Leaving(claim) {
		c.counts.going += sign
	} else if claim.Annotations[awsv1.AnnotationTagged] == "" {
		c.counts.coming += sign
	}
	slots, _ := slot.Decode(claim.Annotations) // A pod whose slot cannot be read is awaited in vain.
	for _, held := range slots {
		if c.claimed[held.Group].IsZero() {
			c.claimed[held.Group] = time.Now()
		}
	}
}

func (c *counter) now() counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts
}

// claimedAt is zero until a claim has a slot for the pod.
func (c *counter) claimedAt(pod *corev1.Pod) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.claimed[nodeless.KeyOf(pod)]
}
