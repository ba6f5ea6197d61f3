package planner

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Owner names a ReplicaSet or a StatefulSet. The ReplicaSets of one Deployment are spread separately,
// as the scheduler does it: the old one's pods are about to go, and must not decide where the new one's stay.
type Owner struct{ Namespace, Kind, Name string }

func (o Owner) String() string { return o.Namespace + "/" + o.Kind + "/" + o.Name }

// ReplicaOf returns the pod's owner, if the pod counts for the default spread.
func ReplicaOf(pod *corev1.Pod) (Owner, bool) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != workload.KindReplicaSet && owner.Kind != workload.KindStatefulSet || !workload.Movable(pod) {
		return Owner{}, false
	}
	return Owner{pod.Namespace, owner.Kind, owner.Name}, true
}

// statesSpread reports whether the pod has a topology spread of its own, which takes the default's place.
func statesSpread(pod *corev1.Pod) bool { return len(pod.Spec.TopologySpreadConstraints) > 0 }
