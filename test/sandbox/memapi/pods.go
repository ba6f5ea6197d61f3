package memapi

import (
	"cmp"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
)

func setCondition(pod *corev1.Pod, kind corev1.PodConditionType, reason string) {
	podutil.UpdatePodCondition(&pod.Status, &corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, Reason: reason})
	_, condition := podutil.GetPodCondition(&pod.Status, kind)
	condition.LastTransitionTime = condition.LastTransitionTime.Rfc3339Copy()
}

func (s *Server) bind(asked request, binding *corev1.Binding) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	current, err := asked.get(asked.key)
	if err != nil {
		return err
	}
	pod := clone(current.(*corev1.Pod))
	if pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || cmp.Or(binding.UID, pod.UID) != pod.UID {
		return apierrors.NewConflict(corev1.Resource("pods/binding"), pod.Name, errors.New("the pod is bound already, is being deleted or has been replaced"))
	}
	pod.Spec.NodeName, pod.Status.NominatedNodeName = binding.Target.Name, ""
	setCondition(pod, corev1.PodScheduled, "")
	s.store(asked.resource, pod)
	return nil
}

// evict tells the observer only of an eviction that the pod's budget allows just then.
func (s *Server) evict(asked request, eviction *policyv1.Eviction) error {
	options := cmp.Or(eviction.DeleteOptions, &metav1.DeleteOptions{})
	s.mu.Lock()
	pod, _, err := s.checkEviction(asked, options)
	s.mu.Unlock()
	if err != nil || len(options.DryRun) > 0 || asked.isDryRun() {
		return err
	}
	asked.observe(asked.Context(), Write{Resource: asked.name.Resource, Subresource: asked.subresource, Old: pod})

	s.mu.Lock()
	defer s.mu.Unlock()
	pod, charged, err := s.checkEviction(asked, options)
	if err != nil {
		return err
	}
	if charged != nil {
		charged = clone(charged)
		charged.Status.DisruptionsAllowed--
		if charged.Status.DisruptedPods == nil {
			charged.Status.DisruptedPods = map[string]metav1.Time{}
		}
		charged.Status.DisruptedPods[pod.Name] = metav1.Now().Rfc3339Copy()
		s.store(s.budgets(), charged)
	}
	pod = clone(pod)
	setCondition(pod, corev1.DisruptionTarget, "EvictionByEvictionAPI")
	s.store(asked.resource, pod)
	s.markDeleted(asked.resource, pod, options.GracePeriodSeconds)
	return nil
}

func (s *Server) budgets() *resource {
	return s.resources[policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets")]
}

// checkEviction returns the pod if it may be evicted, and the budget that this would draw on, if any.
func (s *Server) checkEviction(asked request, options *metav1.DeleteOptions) (*corev1.Pod, *policyv1.PodDisruptionBudget, error) {
	current, err := asked.get(asked.key)
	if err == nil {
		err = checkPreconditions(asked, current, options.Preconditions)
	}
	if err != nil {
		return nil, nil, err
	}
	pod := current.(*corev1.Pod)
	if podutil.IsPodTerminal(pod) || pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return pod, nil, nil
	}
	var budget *policyv1.PodDisruptionBudget
	for _, object := range s.budgets().selected(inNamespace(pod.Namespace)) {
		candidate := object.(*policyv1.PodDisruptionBudget)
		if selector, err := metav1.LabelSelectorAsSelector(candidate.Spec.Selector); err != nil || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		if budget != nil {
			return nil, nil, apierrors.NewInternalError(fmt.Errorf("pod %s has more than one PodDisruptionBudget", pod.Name))
		}
		budget = candidate
	}
	switch {
	case budget == nil || !podutil.IsPodReady(pod) && letsUnreadyPodsGo(budget):
		return pod, nil, nil
	case budget.Status.ObservedGeneration < budget.Generation || budget.Status.DisruptionsAllowed <= 0:
		refusal := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "The disruption budget " + budget.Name + " allows none"}}
		return nil, nil, refusal
	default:
		return pod, budget, nil
	}
}

func letsUnreadyPodsGo(budget *policyv1.PodDisruptionBudget) bool {
	return ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, policyv1.IfHealthyBudget) == policyv1.AlwaysAllow ||
		budget.Status.DesiredHealthy > 0 && budget.Status.CurrentHealthy >= budget.Status.DesiredHealthy
}
