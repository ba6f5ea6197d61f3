package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

// serviceKinds are what befalls the services that the seed has made up, and the DaemonSets beside them.
var serviceKinds = []kind{
	{name: "service scaled", cards: 10, slow: true, inject: (*mix).scaleService},
	{name: "service autoscaled", cards: 4, slow: true, inject: (*mix).autoscaleService},
	{name: "service rolled out", cards: 5, slow: true, inject: (*mix).rollOutService},
	{name: "pod resized in place", cards: 3, slow: true, inject: (*mix).resizePod},
	{name: "successors refused", cards: 2, slow: true, inject: (*mix).refuseSuccessors},
	{name: "successors never Ready", cards: 2, slow: true, inject: (*mix).keepSuccessorsUnready},
	{name: "every pool drifted while successors fail", cards: 2, slow: true, inject: (*mix).driftWhileSuccessorsFail},
	{name: "PodDisruptionBudget of zero", cards: 2, slow: true, inject: (*mix).closeBudget},
	{name: "DaemonSet added, resized or removed", cards: 2, slow: true, inject: (*mix).changeDaemonSet},
}

func (m *mix) patchService(ctx context.Context, s service, patch string) (err error) {
	if s.Management == "" {
		_, err = m.Kube.AppsV1().Deployments(namespace).Patch(ctx, s.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	} else {
		_, err = m.Kube.AppsV1().StatefulSets(namespace).Patch(ctx, s.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	}
	return err
}

func (m *mix) setReplicas(ctx context.Context, s service, replicas int) error {
	return m.patchService(ctx, s, fmt.Sprintf(`{"spec":{"replicas":%d}}`, s.drainable(replicas)))
}

func withCPU(cpu string) string {
	return fmt.Sprintf(`{"spec":{"containers":[{"name":"app","resources":{"requests":{"cpu":%q}}}]}}`, cpu)
}

func (m *mix) scaleService(ctx context.Context, c card) error {
	c.struck()
	return m.setReplicas(ctx, pick(c, m.services...), c.IntN(maxServiceReplicas+1))
}

// autoscaleService goes up or down by a replica at a time, as a HorizontalPodAutoscaler does.
func (m *mix) autoscaleService(ctx context.Context, c card) error {
	s, from, step := pick(c, m.services...), 1, 1
	if c.IntN(2) == 0 {
		from, step = maxServiceReplicas, -1
	}
	m.meanwhile("replicas of "+s.Name, func() {
		for i := 0; i < maxServiceReplicas && reconcile.Sleep(ctx, m.maxFault/10); i++ {
			if m.setReplicas(ctx, s, from+i*step) == nil {
				c.struck()
			}
		}
	})
	return nil
}

func (m *mix) rollOutService(ctx context.Context, c card) error {
	c.struck()
	return m.patchService(ctx, pick(c, m.services...), `{"spec":{"template":`+withCPU(pickCPU(c))+`}}`)
}

func (m *mix) podsOf(s service) []*corev1.Pod {
	pods, _ := m.Informers.Core().V1().Pods().Lister().List(labels.SelectorFromSet(labels.Set{labelApp: s.Name})) // Listers return no errors.
	return pods
}

func (m *mix) resizePod(ctx context.Context, c card) error {
	for _, pod := range m.podsOf(pick(c, m.services...)) {
		if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
			_, err := m.Kube.CoreV1().Pods(namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, []byte(withCPU(pickCPU(c))), metav1.PatchOptions{}, "resize")
			if apierrors.IsForbidden(err) {
				// A real API server refuses a size that the whole node could not hold.
				return nil
			}
			c.struck()
			return kube.IgnoreNotFound(err)
		}
	}
	return nil
}

// undoLater waits for a fault's time or the storm's end, and then undoes the fault. The API server may be restarting.
func (m *mix) undoLater(ctx context.Context, after time.Duration, undo func(context.Context) error) {
	reconcile.Sleep(ctx, after)
	for ctx = context.WithoutCancel(ctx); m.Err() == nil && undo(ctx) != nil; {
		reconcile.Sleep(ctx, m.lookEvery)
	}
}

// refuseSuccessors takes a service's account away, without which the API server refuses its pods.
func (m *mix) refuseSuccessors(ctx context.Context, c card) error {
	s := pick(c, m.services...)
	m.meanwhile("account of "+s.Name, func() {
		if m.Kube.CoreV1().ServiceAccounts(namespace).Delete(ctx, s.Name, metav1.DeleteOptions{}) == nil {
			c.struck()
		}
		m.undoLater(ctx, c.between(m.maxFault, 3*m.maxFault), func(ctx context.Context) error { return m.apply(ctx, "account", s) })
	})
	return nil
}

// keepSuccessorsUnready has a service's pods fail their readiness probes if they start within some time.
func (m *mix) keepSuccessorsUnready(ctx context.Context, c card) error {
	m.keepUnready(ctx, pick(c, m.services...), c.between(m.maxFault, 3*m.maxFault), c.struck)
	return nil
}

func (m *mix) keepUnready(ctx context.Context, s service, length time.Duration, struck func()) {
	setReadyAfter := func(ctx context.Context, pod *corev1.Pod, value string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, kubelet.ReadyAfter, value)
		_, err := m.Kube.CoreV1().Pods(namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		return kube.IgnoreNotFound(err)
	}
	m.meanwhile("readiness of "+s.Name, func() {
		began, failing := time.Now().Truncate(time.Second), map[types.UID]*corev1.Pod{}
		for ends := began.Add(length); time.Now().Before(ends) && reconcile.Sleep(ctx, s.ReadyAfter/3); {
			for _, pod := range m.podsOf(s) {
				if pod.CreationTimestamp.After(began) && failing[pod.UID] == nil {
					if failing[pod.UID] = pod; setReadyAfter(ctx, pod, "never") == nil {
						struck()
					}
				}
			}
		}
		for _, pod := range failing {
			m.undoLater(ctx, 0, func(ctx context.Context) error { return setReadyAfter(ctx, pod, s.ReadyAfter.String()) })
		}
	})
}

// driftWhileSuccessorsFail is what a bad image does: every node is to be replaced, and pods do not come back.
func (m *mix) driftWhileSuccessorsFail(ctx context.Context, c card) error {
	var errs []error
	for _, p := range pools {
		errs = append(errs, m.drift(ctx, c, p.Name))
	}
	length := c.between(m.maxFault, 3*m.maxFault)
	for _, s := range m.services {
		m.keepUnready(ctx, s, length, c.struck)
	}
	return errors.Join(errs...)
}

// closeBudget at times also deletes the node of one of the pods, whose drain is then blocked.
func (m *mix) closeBudget(ctx context.Context, c card) error {
	budgeted := slices.DeleteFunc(slices.Clone(m.services), func(s service) bool { return s.MaxUnavailable == "" && s.MinAvailable == 0 })
	if len(budgeted) == 0 {
		return nil
	}
	s := pick(c, budgeted...)
	m.meanwhile("budget of "+s.Name, func() {
		if m.apply(ctx, "service budget", s.withClosedBudget()) == nil {
			c.struck()
		}
		if c.IntN(2) == 0 && reconcile.Sleep(ctx, m.lookEvery) {
			m.deleteNodeOf(ctx, s)
		}
		m.undoLater(ctx, c.between(m.maxFault, 4*m.maxFault), func(ctx context.Context) error { return m.apply(ctx, "service budget", s) })
	})
	return nil
}

func (m *mix) deleteNodeOf(ctx context.Context, s service) {
	for _, pod := range m.podsOf(s) {
		if pod.Status.Phase == corev1.PodRunning {
			_ = m.Kube.CoreV1().Nodes().Delete(ctx, pod.Spec.NodeName, metav1.DeleteOptions{}) // The API server may be restarting.
			return
		}
	}
}

func (m *mix) changeDaemonSet(ctx context.Context, c card) error {
	if c.struck(); c.IntN(4) == 0 {
		return kube.IgnoreNotFound(m.Kube.AppsV1().DaemonSets(namespace).Delete(ctx, "monitor", metav1.DeleteOptions{}))
	}
	return m.apply(ctx, "monitor", struct{ CPU, Priority string }{pick(c, "50m", "150m", "300m"), pick(c, "", "system-node-critical")})
}
