package instance

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
)

// RelabelEndedReservations labels as on-demand the nodes whose capacity reservation has ended. Their
// instances run on, at the on-demand price. It goes by the cache.
func (m *Manager) RelabelEndedReservations(ctx context.Context) error {
	var errs []error
	for _, claim := range m.kube.Claims() {
		if instance, _ := m.cache.Get(claim.Status.ProviderID); outlivesReservation(claim, instance) {
			errs = append(errs, relabelOnDemand(ctx, m.kube, claim))
		}
	}
	return errors.Join(errs...)
}

// outlivesReservation is never true in a capacity block, whose instances EC2 terminates when it ends.
func outlivesReservation(claim *karpv1.NodeClaim, instance api.Instance) bool {
	return claim.Labels[karpv1.LabelCapacityType] == karpv1.CapacityTypeReserved && claim.DeletionTimestamp == nil &&
		claim.Labels[awsv1.LabelCapacityReservationType] != string(awsv1.CapacityReservationTypeCapacityBlock) &&
		!instance.DescribedAt.IsZero() && instance.State == cloud.InstanceRunning && instance.Reservation == ""
}

// relabelOnDemand writes the claim after its Node, so that after a failure the claim still shows that there is work to do.
func relabelOnDemand(ctx context.Context, client *kube.Client, claim *karpv1.NodeClaim) error {
	relabel := func(object *metav1.ObjectMeta) {
		metav1.SetMetaDataLabel(object, karpv1.LabelCapacityType, karpv1.CapacityTypeOnDemand)
		delete(object.Labels, awsv1.LabelCapacityReservationID)
		delete(object.Labels, awsv1.LabelCapacityReservationType)
		delete(object.Labels, awsv1.LabelCapacityReservationInterruptible)
	}
	if claim.Status.NodeName == "" {
		return nil // Its labels are yet to be copied to a Node.
	}
	nodes := client.Core.CoreV1().Nodes()
	node, err := nodes.Get(ctx, claim.Status.NodeName, metav1.GetOptions{})
	if err == nil && node.Spec.ProviderID == claim.Status.ProviderID {
		edited := node.DeepCopy()
		relabel(&edited.ObjectMeta)
		_, err = patch.Object(ctx, nodes, node, edited)
	}
	if kube.IgnoreNotFound(err) != nil {
		return err
	}
	edited := claim.DeepCopy()
	relabel(&edited.ObjectMeta)
	if _, err := patch.Object(ctx, client.Karpenter.KarpenterV1().NodeClaims(), claim, edited); err != nil {
		return kube.IgnoreNotFound(err)
	}
	client.Events.Event(claim, corev1.EventTypeNormal, "CapacityReservationEnded",
		"Reservation "+claim.Labels[awsv1.LabelCapacityReservationID]+" has ended, so the instance now runs on demand")
	return nil
}
