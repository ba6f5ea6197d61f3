package cluster

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// DaemonPod returns the pod that a DaemonSet puts on each node, as its controller and the API
// server would complete it.
func DaemonPod(set *appsv1.DaemonSet) *corev1.Pod {
	pod := PodFrom(&set.Spec.Template)
	pod.Namespace, pod.Name = set.Namespace, set.Name
	pod.UID = types.UID("daemon/" + set.Namespace + "/" + set.Name)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}

	tolerated := []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeDiskPressure,
		corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable}
	if pod.Spec.HostNetwork {
		tolerated = append(tolerated, corev1.TaintNodeNetworkUnavailable)
	}
	for _, key := range tolerated {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	return pod
}

// DaemonPods returns the pod of each DaemonSet that is not being deleted.
func (o Objects) DaemonPods() (pods []*corev1.Pod) {
	for _, set := range o.DaemonSets {
		if set.DeletionTimestamp == nil {
			pods = append(pods, DaemonPod(set))
		}
	}
	return pods
}

// RunsOn reports whether a DaemonSet's controller would put this pod on the node.
func RunsOn(daemon *corev1.Pod, node *corev1.Node) bool {
	if daemon.Spec.NodeName != "" && daemon.Spec.NodeName != node.Name {
		return false
	}
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(daemon).Match(node) // A broken term matches nothing.
	return matches && Tolerates(daemon, node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute)
}

// Tolerates reports whether the pod tolerates all of the node's taints of these effects.
func Tolerates(pod *corev1.Pod, node *corev1.Node, effects ...corev1.TaintEffect) bool {
	if len(node.Spec.Taints) == 0 {
		return true
	}
	_, blocked := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
		func(taint *corev1.Taint) bool { return slices.Contains(effects, taint.Effect) }, true)
	return !blocked
}

// MissingDaemons returns those of the daemons that belong on the node and have no pod there yet.
func (n *Node) MissingDaemons(daemons []*corev1.Pod) []*corev1.Pod {
	present := map[types.NamespacedName]bool{}
	for _, pod := range n.Pods {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
			present[types.NamespacedName{Namespace: pod.Namespace, Name: owner.Name}] = true
		}
	}
	var missing []*corev1.Pod
	for _, daemon := range daemons {
		if !present[types.NamespacedName{Namespace: daemon.Namespace, Name: daemon.Name}] && RunsOn(daemon, n.Node) {
			missing = append(missing, daemon)
		}
	}
	return missing
}
