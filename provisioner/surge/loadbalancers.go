package surge

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// KeepsInLoadBalancers reports whether a node that is to go has to stay in its load balancers for now. That is so while one
// of its pods has to serve until a successor does, or serves and gets traffic only through this node.
func (c *Controller) KeepsInLoadBalancers(nodeName string) bool {
	return slices.ContainsFunc(c.env.Cache.PodsOn(nodeName), func(pod *corev1.Pod) bool {
		return workload.Evictable(pod) && c.awaitsSuccessor(pod) || workload.Movable(pod) && workload.Serves(pod) && c.hasNodeLocalTraffic(pod)
	})
}

// hasNodeLocalTraffic reports whether a Service with externalTrafficPolicy: Local selects the pod. No other node forwards
// that Service's traffic to the pod, so the pod is down once its node has left the load balancers, although it is Ready and
// its PodDisruptionBudget counts it.
func (c *Controller) hasNodeLocalTraffic(pod *corev1.Pod) bool {
	services, _ := c.services.Services(pod.Namespace).List(labels.Everything()) // Listers return no errors.
	return slices.ContainsFunc(services, func(service *corev1.Service) bool {
		return service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && len(service.Spec.Selector) > 0 &&
			labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(pod.Labels))
	})
}
