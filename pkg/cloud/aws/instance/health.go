package instance

import (
	"context"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// StatusChecks returns the claims' instances that fail a status check, have maintenance scheduled, or are
// in one of the given capacity blocks, which are about to end. The last are returned even with an error.
func (m *Manager) StatusChecks(ctx context.Context, expiringBlocks sets.Set[string]) ([]cloud.Interruption, error) {
	launched := m.kube.ClaimsWhere(func(claim *karpv1.NodeClaim) bool { return claim.Status.ProviderID != "" })
	if len(launched) == 0 {
		return nil, nil
	}
	var ending []cloud.Interruption
	ours := sets.New[string]()
	for _, claim := range launched {
		id := cloud.InstanceID(claim.Status.ProviderID)
		ours.Insert(id)
		if block := claim.Labels[awsv1.LabelCapacityReservationID]; expiringBlocks.Has(block) {
			ending = append(ending, cloud.Interruption{Kind: cloud.ReservationInterrupted, InstanceID: id, Detail: "capacity block " + block + " is about to end"})
		}
	}
	client, err := m.connect(ctx)
	if err != nil {
		return ending, err
	}
	problems, err := client.StatusProblems(ctx)
	if err != nil {
		return ending, api.Classify(err)
	}
	return append(ending, slices.DeleteFunc(problems, func(i cloud.Interruption) bool { return !ours.Has(i.InstanceID) })...), nil
}

// transientXID matches the NVIDIA error codes that a reboot may clear, in a reason such as NvidiaXID48Error.
var transientXID = regexp.MustCompile(`XID(46|48|54|62|63|95|109|110|136|140|143|155|156|158)(\D|$)`)

// RepairPolicies lists the Node conditions that call for repair. Those other than Ready are set by EKS's node monitoring agent.
func RepairPolicies() []cloud.RepairPolicy {
	const usual = 30 * time.Minute
	return []cloud.RepairPolicy{
		{Condition: corev1.NodeReady, Status: corev1.ConditionFalse, Toleration: usual},
		{Condition: corev1.NodeReady, Status: corev1.ConditionUnknown, Toleration: usual},
		{Condition: "AcceleratedHardwareReady", Status: corev1.ConditionFalse, Toleration: 10 * time.Minute, Rebootable: transientXID},
		{Condition: "StorageReady", Status: corev1.ConditionFalse, Toleration: usual},
		{Condition: "NetworkingReady", Status: corev1.ConditionFalse, Toleration: usual},
		{Condition: "KernelReady", Status: corev1.ConditionFalse, Toleration: usual},
		{Condition: "ContainerRuntimeReady", Status: corev1.ConditionFalse, Toleration: usual},
	}
}
