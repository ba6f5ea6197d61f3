package safety

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// countsAgainstLimits leaves out the claims that are on their way out: a pool at its limit may replace them.
func countsAgainstLimits(claim *karpv1.NodeClaim) bool {
	return claim.DeletionTimestamp == nil && voluntaryReason(claim) == "" && claim.Annotations[annotationOverLimit] == ""
}

// limitBreach says which limit nodes of these capacities exceed, or returns "".
func limitBreach(limits corev1.ResourceList, capacities []corev1.ResourceList) string {
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		limit := limits[name]
		var used resource.Quantity
		for _, capacity := range capacities {
			used.Add(capacity[name])
		}
		if name == karpv1.ResourceNodes {
			used.Set(int64(len(capacities)))
		}
		if used.Cmp(limit) > 0 {
			return fmt.Sprintf("it brings %s to %s, and the limit is %s", name, &used, &limit)
		}
	}
	return ""
}

// leastCapacity is a launched claim's capacity, and otherwise the least that Fleet's choice can have.
func leastCapacity(claim *karpv1.NodeClaim, capacityOfType map[string]corev1.ResourceList) corev1.ResourceList {
	if len(claim.Status.Capacity) > 0 {
		return claim.Status.Capacity
	}
	var least corev1.ResourceList
	for _, requirement := range claim.Spec.Requirements {
		if requirement.Key != corev1.LabelInstanceTypeStable || requirement.Operator != corev1.NodeSelectorOpIn {
			continue
		}
		for _, typeName := range requirement.Values {
			capacity := capacityOfType[typeName]
			if least == nil {
				least = capacity.DeepCopy()
			}
			for name, quantity := range least {
				if quantity.Cmp(capacity[name]) > 0 {
					least[name] = capacity[name]
				}
			}
		}
	}
	// A node class decides these two, so the catalogue's figures are no lower bound.
	delete(least, corev1.ResourcePods)
	delete(least, corev1.ResourceEphemeralStorage)
	return least
}

func (w *Watcher) judgeCreation(ctx context.Context, claim *karpv1.NodeClaim) error {
	// The cache spares a burst in a pool without limits a list for every claim.
	cached, err := w.sandbox.KarpenterInformers.Karpenter().V1().NodePools().Lister().Get(claim.Labels[karpv1.LabelNodePool])
	if err == nil && len(cached.Spec.Limits) == 0 {
		return nil
	}
	pool, claims, err := w.poolOf(ctx, claim)
	if pool == nil {
		return err
	}
	if slices.ContainsFunc(claims, func(other karpv1.NodeClaim) bool { return other.Name == claim.Name }) {
		return nil // The reply to its creation was lost, and this request will be refused.
	}
	born := birth{limits: pool.Spec.Limits, siblings: map[string]bool{}}
	for i := range claims {
		born.siblings[claims[i].Name] = countsAgainstLimits(&claims[i])
	}
	if w.withinLimits(claim, claims, born) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.births[claim.Name] = born
	}
	return nil
}

func (w *Watcher) judgeLaunch(ctx context.Context, claim *karpv1.NodeClaim) error {
	w.mu.Lock()
	born, known := w.births[claim.Name]
	delete(w.births, claim.Name)
	w.mu.Unlock()
	if !known {
		return nil
	}
	pool, claims, err := w.poolOf(ctx, claim)
	if pool != nil {
		w.withinLimits(claim, claims, born)
	}
	return err
}

func (w *Watcher) withinLimits(claim *karpv1.NodeClaim, claims []karpv1.NodeClaim, born birth) bool {
	capacities := []corev1.ResourceList{leastCapacity(claim, w.capacityOfType)}
	for i := range claims {
		if sibling := &claims[i]; born.siblings[sibling.Name] && countsAgainstLimits(sibling) {
			capacities = append(capacities, leastCapacity(sibling, w.capacityOfType))
		}
	}
	w.count(Limits, claim.Labels[karpv1.LabelNodePool])
	breach := limitBreach(born.limits, capacities)
	if breach != "" {
		w.record(Limits, claim.Labels[karpv1.LabelNodePool], "claim %s was created although %s", claim.Name, breach)
	}
	return breach == ""
}
