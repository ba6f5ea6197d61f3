package explain

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provisioning"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// readOnlyScheduler binds nothing. In place of the scheduler's cache it has the pods that the API server shows as bound.
type readOnlyScheduler struct {
	cache  *kube.Cache
	serves func(schedulerName string) bool
}

func (s readOnlyScheduler) Serves(schedulerName string) bool { return s.serves(schedulerName) }
func (readOnlyScheduler) Wake([]*corev1.Pod)                 {}

func (s readOnlyScheduler) Nodes() map[string]cluster.Node {
	nodes, _ := s.cache.Nodes.List(labels.Everything()) // Listers return no errors.
	withPods := make(map[string]cluster.Node, len(nodes))
	for _, node := range nodes {
		withPods[node.Name] = cluster.Node{Node: node, Pods: byName(s.cache.PodsOn(node.Name))}
	}
	return withPods
}

func (s readOnlyScheduler) Node(name string) (cluster.Node, bool) {
	node, err := s.cache.Nodes.Get(name)
	if err != nil {
		return cluster.Node{}, false
	}
	return cluster.Node{Node: node, Pods: byName(s.cache.PodsOn(name))}, true
}

// readOnlyRoom knows what is held on the nodes, and holds no room for a move.
type readOnlyRoom struct {
	*state.Cluster
	provisioning.Previewer
}

func (readOnlyRoom) PlanOnto(context.Context, karpv1.DisruptionReason, *karpv1.NodeClaim, *karpv1.NodeClaim) (provisioner.Replacement, error) {
	return nil, errors.ErrUnsupported
}

func (readOnlyRoom) PlanWithout(context.Context, karpv1.DisruptionReason, []*karpv1.NodeClaim) (provisioner.Replacement, error) {
	return nil, errors.ErrUnsupported
}

// readOnlyCloud knows what each node class offers, and refuses all that concerns instances.
type readOnlyCloud struct{ cloud.Classes }

func (readOnlyCloud) Launch(context.Context, *karpv1.NodeClaim, *overlay.Layer) (*cloud.Launched, error) {
	return nil, errors.ErrUnsupported
}

func (readOnlyCloud) Find(context.Context, *karpv1.NodeClaim) (cloud.Instance, error) {
	return cloud.Instance{}, errors.ErrUnsupported
}

func (readOnlyCloud) Tag(context.Context, *karpv1.NodeClaim) (map[string]string, error) {
	return nil, errors.ErrUnsupported
}

func (readOnlyCloud) StatusChecks(context.Context) ([]cloud.Interruption, error) {
	return nil, errors.ErrUnsupported
}

func (readOnlyCloud) List(context.Context) ([]cloud.Instance, error) {
	return nil, errors.ErrUnsupported
}
func (readOnlyCloud) Terminate(context.Context, string) error               { return errors.ErrUnsupported }
func (readOnlyCloud) Reboot(context.Context, string) error                  { return errors.ErrUnsupported }
func (readOnlyCloud) Interruptions() cloud.Queue                            { return nil }
func (readOnlyCloud) Interrupted(*karpv1.NodeClaim, cloud.InterruptionKind) {}
func (readOnlyCloud) RepairPolicies() []cloud.RepairPolicy                  { return nil }
func (readOnlyCloud) Run(context.Context)                                   {}
