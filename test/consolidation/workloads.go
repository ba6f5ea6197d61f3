package consolidation

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Key implements consolidate.Pods.
func (c *Cluster) Key(pod *corev1.Pod) nodeless.Key { return c.byUID[pod.UID].workload.key }

// AsJudged implements consolidate.Pods.
func (c *Cluster) AsJudged(pod *corev1.Pod) *corev1.Pod { return c.byUID[pod.UID].workload.Template }

// Schedules implements consolidate.Pods.
func (c *Cluster) Schedules(*corev1.Pod) bool { return !c.OtherScheduler }

// Workload implements consolidate.Pods.
func (*Cluster) Workload(pod *corev1.Pod) workload.ID { return workload.ControllerID(pod) }

// Limit implements consolidate.Pods.
func (c *Cluster) Limit(pod *corev1.Pod) workload.Limit { return c.current.Limit(pod, workload.Saving) }

// Draining implements consolidate.Pods. Only moves drain nodes here, and their room is never judged.
func (*Cluster) Draining(*corev1.Pod) bool { return false }

// GrownSince implements consolidate.Pods.
func (c *Cluster) GrownSince(pod *corev1.Pod, since time.Time) (grown, known bool) {
	w := c.byID[workload.ControllerID(pod)]
	return w != nil && !w.grown.Before(since), w != nil
}

// workloads returns the product's own rules about evictions, over this cluster as it is now.
func (c *Cluster) workloads() *workload.View {
	view := &workload.View{Source: source{c}, Now: c.Now, Records: c.records}
	view.Failing = view.FailingWorkloads()
	return view
}

// source implements workload.Source.
type source struct{ *Cluster }

func (s source) Controller(id workload.ID) *workload.Controller {
	if w := s.byID[id]; w != nil {
		return &workload.Controller{ID: id, Replicas: w.Replicas, Template: &corev1.PodTemplateSpec{Spec: w.Template.Spec}}
	}
	return nil
}

func (s source) Pods(id workload.ID) []*corev1.Pod {
	if w := s.byID[id]; w != nil {
		return objects(w.pods)
	}
	return nil
}

func (s source) PDBs(pod *corev1.Pod) []*policyv1.PodDisruptionBudget {
	w := s.byID[workload.ControllerID(pod)]
	if w == nil || w.MaxUnavailable == nil {
		return nil
	}
	status := policyv1.PodDisruptionBudgetStatus{ExpectedPods: int32(w.Replicas), DesiredHealthy: int32(max(w.Replicas-*w.MaxUnavailable, 0))}
	for _, pod := range w.pods {
		if workload.Serves(pod.Pod) {
			status.CurrentHealthy++
		}
	}
	status.DisruptionsAllowed = max(status.CurrentHealthy-status.DesiredHealthy, 0)
	return []*policyv1.PodDisruptionBudget{{ObjectMeta: w.Template.ObjectMeta, Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}, Status: status}}
}

func (source) ReplicaSets(workload.ID) []*workload.Controller { return nil }
func (source) BeforeResize(*corev1.Pod) *corev1.Pod           { return nil }
func (source) MayBePinnedAgainstSpread(*corev1.Pod) bool      { return false }
func (source) Evicted(*corev1.Pod) bool                       { return false }

func objects(pods []*Pod) []*corev1.Pod {
	all := make([]*corev1.Pod, len(pods))
	for i, pod := range pods {
		all[i] = pod.Pod
	}
	return all
}
