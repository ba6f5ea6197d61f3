package trial

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// progress is how far a step has come. The remedy is for a step that gets no further.
type progress struct {
	done, failed bool
	text, remedy string
}

const readLog = "read the controller's log: kubectl logs -n kube-system -l app.kubernetes.io/name=karpenter"

// unmet describes those of the conditions that Ready depends on which are not true.
func unmet(object condition.Object) string {
	var texts []string
	for _, name := range object.ReadyDependencies() {
		if c := condition.Get(object, name); c != nil && c.Status != metav1.ConditionTrue {
			texts = append(texts, fmt.Sprintf("%s is %s: %s", name, c.Status, c.Message))
		}
	}
	return cmp.Or(strings.Join(texts, "; "), "the controller has not looked at it")
}

func poolProgress(class *awsv1.EC2NodeClass, pool *karpv1.NodePool) progress {
	switch {
	case !condition.IsTrue(class, condition.Ready):
		return progress{text: "the class is not Ready: " + unmet(class), remedy: "correct what the condition names, or " + readLog}
	case !condition.IsTrue(pool, condition.Ready):
		return progress{text: "the pool is not Ready: " + unmet(pool), remedy: readLog}
	default:
		return progress{done: true, text: "the controller made a pool and a class Ready"}
	}
}

// nodeProgress goes by the claim that has come furthest. The warning is the latest about the pod, the pool or the class.
func nodeProgress(claims []karpv1.NodeClaim, warning string) progress {
	p := progress{text: "no NodeClaim exists: " + cmp.Or(warning, "no event says why"), remedy: "if a policy or a quota rules out small types, give --instance-types; or " + readLog}
	for i := range claims {
		claim := &claims[i]
		what := fmt.Sprintf("%s (%s)", claim.Status.ProviderID, claim.Labels[corev1.LabelInstanceTypeStable])
		switch {
		case condition.IsTrue(claim, karpv1.ConditionInitialized):
			return progress{done: true, text: fmt.Sprintf("%s joined as %s", what, claim.Status.NodeName)}
		case condition.IsTrue(claim, karpv1.ConditionRegistered):
			p = progress{text: what + " joined, but " + unmet(claim), remedy: "see that the network plugin tolerates every taint, and that the node role lets it pull images and assign addresses"}
		case condition.IsTrue(claim, karpv1.ConditionLaunched):
			p = progress{text: what + " was launched and has not joined", remedy: "look at the node role's access entry, the route and security group to the API server, and the user data"}
		default:
			p.text = "no instance was launched: " + cmp.Or(warning, unmet(claim))
		}
	}
	return p
}

func podProgress(pod *corev1.Pod) progress {
	p := progress{text: fmt.Sprintf("the pod is %s", cmp.Or(pod.Status.Phase, corev1.PodPending)), remedy: "give --image one that the node can pull and that keeps running, and look at the network plugin"}
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			p.text += ": " + strings.TrimSpace(waiting.Reason+" "+waiting.Message)
		}
	}
	switch {
	case cluster.PodReady(pod) || pod.Status.Phase == corev1.PodSucceeded:
		return progress{done: true, text: fmt.Sprintf("%s bound a pod to %s, where it ran", pod.Spec.SchedulerName, pod.Spec.NodeName)}
	case pod.Status.Phase == corev1.PodFailed:
		p.failed, p.text = true, strings.TrimSpace(p.text+" "+pod.Status.Reason+" "+pod.Status.Message)
	case pod.Spec.NodeName == "":
		p.text, p.remedy = "the pod is not bound", "see that a profile of the controller's is named "+pod.Spec.SchedulerName+", or "+readLog
	}
	return p
}
