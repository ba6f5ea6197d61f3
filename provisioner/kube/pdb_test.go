package kube

import (
	"cmp"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
)

func TestPDBsAreReadAsTheEvictionAPIReadsThem(t *testing.T) {
	type pdb = policyv1.PodDisruptionBudget
	const refused = "shop/first allows no eviction of pod web"
	for name, c := range map[string]struct {
		// edit starts from a ready pod, a spent budget that covers it, and one that covers nothing.
		edit func(pod *corev1.Pod, first, second *pdb)
		want string
	}{
		"spent":           {func(*corev1.Pod, *pdb, *pdb) {}, refused},
		"not spent":       {func(_ *corev1.Pod, b, _ *pdb) { b.Status.DisruptionsAllowed = 1 }, ""},
		"status is stale": {func(_ *corev1.Pod, b, _ *pdb) { b.Status.DisruptionsAllowed, b.Generation = 1, 2 }, refused},
		"other pods":      {func(_ *corev1.Pod, b, _ *pdb) { b.Spec.Selector.MatchLabels = map[string]string{"app": "db"} }, ""},
		"other namespace": {func(_ *corev1.Pod, b, _ *pdb) { b.Namespace = "bank" }, ""},
		"all labels":      {func(p *corev1.Pod, b, _ *pdb) { b.Spec.Selector.MatchLabels = p.Labels }, refused},
		"one label of two": {func(_ *corev1.Pod, b, _ *pdb) {
			b.Spec.Selector.MatchLabels = map[string]string{"app": "db", "tier": "frontend"}
		}, ""},
		"an expression": {func(_ *corev1.Pod, b, _ *pdb) {
			b.Spec.Selector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: "app", Operator: metav1.LabelSelectorOpExists}}
		}, refused},
		"pending pod":      {func(p *corev1.Pod, _, _ *pdb) { p.Status.Phase = corev1.PodPending }, ""},
		"terminating pod":  {func(p *corev1.Pod, _, _ *pdb) { p.DeletionTimestamp = &metav1.Time{} }, ""},
		"unready, healthy": {func(p *corev1.Pod, _, _ *pdb) { p.Status.Conditions = nil }, ""},
		"unready, short":   {func(p *corev1.Pod, b, _ *pdb) { p.Status.Conditions, b.Status.CurrentHealthy = nil, 1 }, refused},
		"unready, AlwaysAllow": {func(p *corev1.Pod, b, _ *pdb) {
			p.Status.Conditions, b.Status.CurrentHealthy, b.Spec.UnhealthyPodEvictionPolicy = nil, 1, new(policyv1.AlwaysAllow)
		}, ""},
		"two that allow": {func(_ *corev1.Pod, a, b *pdb) {
			a.Status.DisruptionsAllowed, b.Status.DisruptionsAllowed, b.Spec.Selector = 1, 1, a.Spec.Selector
		}, "more than one PodDisruptionBudget covers it: first, second"},
	} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: map[string]string{"app": "web", "tier": "frontend"}},
			Status:     corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		}
		first := &pdb{
			ObjectMeta: metav1.ObjectMeta{Name: "first"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
			Status:     policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 2, DesiredHealthy: 2},
		}
		second := &pdb{ObjectMeta: metav1.ObjectMeta{Name: "second"}}
		c.edit(pod, first, second)
		cached, err := newCache(Clients{}, informers.NewSharedInformerFactory(nil, 0))
		if err != nil {
			t.Fatal(err)
		}
		first.Namespace, second.Namespace = cmp.Or(first.Namespace, pod.Namespace), pod.Namespace
		if err := errors.Join(cached.pdbs.GetStore().Add(second), cached.pdbs.GetStore().Add(first)); err != nil {
			t.Fatal(err)
		}
		if err := (&Workloads{cache: cached}).CheckPDBs(pod); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
