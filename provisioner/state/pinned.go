package state

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// PutBeforeNewReplicas lets a pod that a volume pins to a zone have the place in its spread which slots hold there for replicas
// without a volume. Those can go elsewhere, and the pod could never run if they came first.
//
// Their slots keep their room, but in this request no selector counts them. A slot that is then one too many for a spread is
// found when it is revalidated.
func (r *Request) PutBeforeNewReplicas(pod *corev1.Pod) {
	listers := r.Cluster.Listers
	pin := listers.OwnVolume(pod)
	if pin == nil || !listers.MayBePinnedAgainstSpread(pod) {
		return
	}
	takesItsPlace := func(other *corev1.Pod) bool {
		return other.Spec.NodeName == "" && cluster.CountsInSpreadOf(pod, other) && listers.OwnVolume(other) == nil
	}
	for i := range r.Cluster.Nodes {
		node := &r.Cluster.Nodes[i]
		if storagehelpers.CheckNodeAffinity(pin, node.Node.Labels) != nil || !slices.ContainsFunc(node.Pods, takesItsPlace) {
			continue
		}
		node.Pods = slices.Clone(node.Pods)
		for j, other := range node.Pods {
			if takesItsPlace(other) {
				unlabelled := *other
				unlabelled.Labels = nil
				node.Pods[j] = &unlabelled
			}
		}
	}
}
