package safety

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// removal is a way to end a pod.
type removal string

const (
	evicted    removal = "evicted"
	deleted    removal = "deleted"
	terminated removal = "ended with its instance"
)

func (w *Watcher) judgeTermination(ctx context.Context, instance sandbox.Instance) error {
	pods, err := w.podsOn(ctx, instance.NodeName)
	if err != nil {
		return err
	}
	for i := range pods {
		if pod := &pods[i]; !staysToTheEnd(pod) {
			if err := w.judgeRemoval(ctx, pod, terminated); err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
	}
	return nil
}

func (w *Watcher) judgeRemoval(ctx context.Context, pod *corev1.Pod, how removal) error {
	if beyondProtection(pod, nil, time.Now()) {
		return nil
	}
	var budgets []policyv1.PodDisruptionBudget
	if how != evicted { // The Eviction API enforces PDBs itself.
		list, err := w.sandbox.Kube.PolicyV1().PodDisruptionBudgets(pod.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		budgets = list.Items
	}
	claims := w.cachedClaims()
	chosen := slices.IndexFunc(claims, func(claim *karpv1.NodeClaim) bool {
		return claim.Status.NodeName == pod.Spec.NodeName && voluntaryReason(claim) != ""
	})
	if how != terminated && (chosen < 0 || belongsToNode(pod)) && protection(pod, budgets, nil, time.Now()) == "" {
		return nil
	}
	instances := w.sandbox.Instances()
	at := slices.IndexFunc(instances, func(instance sandbox.Instance) bool { return instance.NodeName == pod.Spec.NodeName })
	if at < 0 {
		return nil // The pod died with its instance, and only its record is removed.
	}
	claim, err := w.claimOf(ctx, instances[at], claims)
	if err != nil {
		return err
	}
	now := time.Now()
	switch by := protection(pod, budgets, claim, now); {
	case how == terminated && claim != nil && cameDuringDrain(pod, claim) && now.Sub(arrived(pod)) <= noticeTime:
		// Another scheduler may have bound it after the product's last look at the node.
	case by != "":
		w.record(ProtectedPods, pod.Namespace, "pod %s on %s was %s although %s protects it", pod.Name, pod.Spec.NodeName, how, by)
	case how == terminated && owedEviction(pod, claim, now):
		w.record(ProtectedPods, pod.Namespace, "pod %s on %s was %s, and never evicted", pod.Name, pod.Spec.NodeName, how)
	case choiceOf(claim, now) != "" && !belongsToNode(pod) && !beyondProtection(pod, claim, now):
		return w.judgeChoice(ctx, pod, claim, how)
	}
	return nil
}

// claimOf reads an instance's claim from the API server, or returns nil if it has none. The cached claims spare it a list.
func (w *Watcher) claimOf(ctx context.Context, instance sandbox.Instance, known []*karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	names := func(claim *karpv1.NodeClaim) bool { return strings.HasSuffix(claim.Status.ProviderID, "/"+instance.ID) }
	api := w.sandbox.Karpenter.KarpenterV1().NodeClaims()
	if at := slices.IndexFunc(known, names); at >= 0 {
		if claim, err := api.Get(ctx, known[at].Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return claim, err
		}
	}
	claims, err := api.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i := range claims.Items {
		if names(&claims.Items[i]) {
			return &claims.Items[i], nil
		}
	}
	return nil, nil
}

// judgeChoice applies the rules that hold only while a disruption is by choice.
func (w *Watcher) judgeChoice(ctx context.Context, pod *corev1.Pod, claim *karpv1.NodeClaim, how removal) error {
	owner, err := w.controllerOf(ctx, pod)
	if err != nil {
		return err
	}
	reason := voluntaryReason(claim)
	if why := whyKept(pod, owner, reason); why != "" {
		w.record(Work, pod.Namespace, "pod %s on %s was %s for the reason %s although %s", pod.Name, pod.Spec.NodeName, how, reason, why)
		return nil
	}
	if how != evicted {
		return nil
	}
	return w.judgeBrake(ctx, pod, owner, reason)
}
