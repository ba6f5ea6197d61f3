package metrics

import (
	"errors"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

var (
	claimSeries = newKindSeries("nodeclaim")
	poolSeries  = newKindSeries("nodepool")
	classSeries = newKindSeries("ec2nodeclass")
	nodeSeries  = newKindSeries("node")
)

// kindSeries are what Karpenter reports of each kind's conditions.
type kindSeries struct {
	count, age, terminating *prometheus.Desc
	transitions             *prometheus.CounterVec
	lasted, termination     *prometheus.HistogramVec
}

func newKindSeries(kind string) *kindSeries {
	return &kindSeries{
		count:       gauge("operator_"+kind+"_status_condition_count", "1 for each condition of each object.", "namespace", "name", "type", "status", labelReason),
		age:         gauge("operator_"+kind+"_status_condition_current_status_seconds", "How long the condition has had its status.", "namespace", "name", "type", "status", labelReason),
		terminating: gauge("operator_"+kind+"_termination_current_time_seconds", "How long ago an object that is still there was deleted.", "namespace", "name"),
		transitions: counter("operator_"+kind+"_status_condition_transitions_total", "Changes of conditions, by their new status.", "type", "status", labelReason),
		lasted:      histogram("operator_"+kind+"_status_condition_transition_seconds", "How long a condition had a status before it changed.", "type", "status", "to_status"),
		termination: histogram("operator_"+kind+"_termination_duration_seconds", "Time from an object's deletion until it is gone."),
	}
}

// kind reports the objects of one kind.
type kind func(scrape)

func (r *Reporter) watchKinds() error {
	karpenter := r.env.Cache.KarpenterInformers.Karpenter().V1()
	return errors.Join(
		watchKind(r, claimSeries, karpenter.NodeClaims().Informer(), func(c *karpv1.NodeClaim) []metav1.Condition { return c.Status.Conditions }),
		watchKind(r, poolSeries, karpenter.NodePools().Informer(), func(p *karpv1.NodePool) []metav1.Condition { return p.Status.Conditions }),
		watchKind(r, classSeries, r.env.Cache.KarpenterInformers.AWS().V1().EC2NodeClasses().Informer(),
			func(c *awsv1.EC2NodeClass) []metav1.Condition { return c.Status.Conditions }),
		watchKind(r, nodeSeries, r.env.Cache.Informers.Core().V1().Nodes().Informer(), nodeConditions),
	)
}

func watchKind[T any, P interface {
	*T
	metav1.Object
}](r *Reporter, series *kindSeries, informer cache.SharedInformer, conditions func(P) []metav1.Condition) error {
	r.kinds = append(r.kinds, func(s scrape) {
		for _, object := range informer.GetStore().List() {
			series.report(s, object.(P), conditions(object.(P)))
		}
	})
	return kube.Watch(informer, func(old, current *T) {
		if !r.reporting.Load() {
			return
		}
		before, after, gone := splitUpdate[T, P](old, current)
		if before != nil {
			series.countTransitions(conditions(before), conditions(after))
		}
		if gone != nil && gone.GetDeletionTimestamp() != nil {
			series.termination.WithLabelValues().Observe(secondsSince(*gone.GetDeletionTimestamp()))
		}
	})
}

func nodeConditions(node *corev1.Node) []metav1.Condition {
	conditions := make([]metav1.Condition, len(node.Status.Conditions))
	for i, c := range node.Status.Conditions {
		conditions[i] = metav1.Condition{Type: string(c.Type), Status: metav1.ConditionStatus(c.Status), Reason: c.Reason, LastTransitionTime: c.LastTransitionTime}
	}
	return conditions
}

func (r *Reporter) reportKinds(s scrape) {
	if r.options.TotalsOnly {
		return
	}
	for _, report := range r.kinds {
		report(s)
	}
}

func (k *kindSeries) report(s scrape, object metav1.Object, conditions []metav1.Condition) {
	for i, c := range conditions {
		// Nothing keeps a Node from listing a type twice.
		if indexOf(conditions, c.Type) == i {
			s.set(k.count, 1, "", object.GetName(), c.Type, string(c.Status), c.Reason)
			s.set(k.age, secondsSince(c.LastTransitionTime), "", object.GetName(), c.Type, string(c.Status), c.Reason)
		}
	}
	if deleted := object.GetDeletionTimestamp(); deleted != nil {
		s.set(k.terminating, secondsSince(*deleted), "", object.GetName())
	}
}

func (k *kindSeries) countTransitions(before, after []metav1.Condition) {
	for i, c := range after {
		at := indexOf(before, c.Type)
		if indexOf(after, c.Type) != i || at >= 0 && before[at].Status == c.Status {
			continue
		}
		k.transitions.WithLabelValues(c.Type, string(c.Status), c.Reason).Inc()
		if at >= 0 {
			lasted := max(c.LastTransitionTime.Sub(before[at].LastTransitionTime.Time), 0)
			k.lasted.WithLabelValues(c.Type, string(before[at].Status), string(c.Status)).Observe(lasted.Seconds())
		}
	}
}

func indexOf(conditions []metav1.Condition, conditionType string) int {
	return slices.IndexFunc(conditions, func(c metav1.Condition) bool { return c.Type == conditionType })
}
