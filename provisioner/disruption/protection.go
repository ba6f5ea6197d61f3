package disruption

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/surge"
)

// checkAnnotations names the annotation of the node or of a pod that keeps the node, if one does.
func (g *Gate) checkAnnotations(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim, node *corev1.Node, pods []*corev1.Pod) error {
	veto := karpv1.AnnotationDoNotDisrupt
	if reason == karpv1.DisruptionReasonUnhealthy {
		veto = karpv1.AnnotationDoNotRepair
	}
	if node.Annotations[veto] == "true" {
		return fmt.Errorf("node %s has the annotation %s", node.Name, veto)
	}
	if overrulesPods(reason, claim) {
		return nil
	}
	slices.SortFunc(pods, compare.Objects)
	for _, pod := range pods {
		if g.env.Protected(pod, time.Now()) {
			return fmt.Errorf("pod %s/%s has the annotation %s", pod.Namespace, pod.Name, karpv1.AnnotationDoNotDisrupt)
		}
	}
	return nil
}

// checkPDBs returns a *provisioner.PDBError if one of the pods could not be evicted just now.
func (g *Gate) checkPDBs(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim, pods []*corev1.Pod) error {
	if overrulesPods(reason, claim) {
		return nil
	}
	slices.SortFunc(pods, compare.Objects)
	for _, pod := range pods {
		if workload.Evictable(pod) || workload.Movable(pod) {
			err := g.surge.CheckPDBs(pod)
			if _, rests := errors.AsType[*surge.RestError](err); rests {
				return fmt.Errorf("%w: %w", ErrBusy, err)
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// overrulesPods takes a grace period as its owner's consent that a node which has to go will, in the end, go.
func overrulesPods(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) bool {
	_, bounded := claim.Spec.TerminationGracePeriod.Get()
	return bounded && !toSaveMoney(reason)
}

func toSaveMoney(reason karpv1.DisruptionReason) bool {
	return reason == karpv1.DisruptionReasonEmpty || reason == karpv1.DisruptionReasonUnderutilized
}
