package kubelet

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	kubelettypes "k8s.io/kubernetes/pkg/kubelet/types"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Rejection is a pod that a kubelet refused, or ended to make room for a critical pod.
type Rejection struct {
	Namespace, Pod, Node string
	// Reason is the pod's status.reason, such as OutOfcpu.
	Reason, Message string
}

func (r Rejection) String() string {
	return fmt.Sprintf("%s/%s on %s: %s: %s", r.Namespace, r.Pod, r.Node, r.Reason, r.Message)
}

type refusal struct {
	pod             *corev1.Pod
	reason, message string
}

// admit decides which pods must fail when one more arrives on a node: none, the newcomer, or
// those that a critical newcomer pushes out.
func admit(pod *corev1.Pod, residents []*corev1.Pod, node *corev1.Node) []refusal {
	refused := check(pod, residents, node)
	if refused == nil {
		return nil
	}
	if !kubelettypes.IsCriticalPod(pod) {
		return []refusal{*refused}
	}
	// Each resident stays if the newcomer still fits beside it, the most important first.
	var staying, preemptable []*corev1.Pod
	for _, resident := range residents {
		if kubelettypes.Preemptable(pod, resident) {
			preemptable = append(preemptable, resident)
		} else {
			staying = append(staying, resident)
		}
	}
	if check(pod, staying, node) != nil {
		return []refusal{*refused}
	}
	slices.SortStableFunc(preemptable, func(a, b *corev1.Pod) int {
		return cmp.Compare(schedulinghelpers.PodPriority(b), schedulinghelpers.PodPriority(a))
	})
	var victims []refusal
	for _, resident := range preemptable {
		if with := append(slices.Clip(staying), resident); check(pod, with, node) == nil {
			staying = with
		} else {
			victims = append(victims, refusal{resident, "Preempting", "Preempted to admit the critical pod " + pod.Name})
		}
	}
	return victims
}

// check runs the real kubelet's general predicates.
func check(pod *corev1.Pod, residents []*corev1.Pod, node *corev1.Node) *refusal {
	info := framework.NewNodeInfo(residents...)
	info.SetNode(node)
	if failures := scheduler.AdmissionCheck(withoutClaimedResources(pod), info, false); len(failures) > 0 {
		if lack := failures[0].InsufficientResource; lack != nil {
			return &refusal{pod, "OutOf" + string(lack.ResourceName), fmt.Sprintf(
				"Pod was rejected: it requests %d %s, and %d of %d is in use", lack.Requested, lack.ResourceName, lack.Used, lack.Capacity)}
		}
		return &refusal{pod, failures[0].Name, "Pod was rejected: " + failures[0].Reason}
	}
	noExecute := func(taint *corev1.Taint) bool { return taint.Effect == corev1.TaintEffectNoExecute }
	if taint, found := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, noExecute, false); found {
		return &refusal{pod, "TaintToleration", "Pod was rejected: it does not tolerate " + taint.ToString()}
	}
	return nil
}
