package manifest

import (
	"fmt"
	"math"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
)

// pendingRequest is a ProvisioningRequest, whose templates may come later in the input.
type pendingRequest struct {
	at     origin
	object *autoscalingv1.ProvisioningRequest
}

func (l *loader) addGang(g *gang.Gang) { l.set.gangs = append(l.set.gangs, report.Gang{Gang: g}) }

func (l *loader) addKubernetesGang(group *schedulingv1beta1.PodGroup) error {
	path := field.NewPath("spec", "schedulingPolicy")
	switch policy := group.Spec.SchedulingPolicy; {
	case (policy.Basic == nil) == (policy.Gang == nil):
		return field.Required(path, "set exactly one of basic and gang")
	case policy.Gang != nil && policy.Gang.MinCount < 1:
		return field.Invalid(path.Child("gang", "minCount"), policy.Gang.MinCount, "must be at least 1")
	case policy.Gang != nil:
		l.addGang(gang.FromKubernetes(group))
	}
	return nil
}

// resolveRequests admits each request's templates as pods.
func (l *loader) resolveRequests() {
	for _, r := range l.requests {
		if gang.StageOf(r.object) == gang.Foreign {
			l.diagnostics.notef(r.at, "skipped: it is for another controller")
			continue
		}
		templates, err := l.admitTemplates(r)
		g := gang.FromRequest(r.object)
		if err == nil {
			g.Sets, err = gang.SetsOf(r.object, templates, math.MaxUint16)
		}
		if err != nil {
			l.diagnostics.fail(r.at, err)
			continue
		}
		if g.Min > gang.DefaultMaxRequestPods {
			l.diagnostics.notef(r.at, "its %d pods are more than --max-request-pods allows by default", g.Min)
		}
		l.addGang(g)
	}
}

func (l *loader) admitTemplates(r pendingRequest) (map[string]*corev1.Pod, error) {
	pods := map[string]*corev1.Pod{}
	for i, set := range r.object.Spec.PodSets {
		name := set.PodTemplateRef.Name
		template, found := l.set.Find(kindPodTemplate, r.at.namespace, name).(*corev1.PodTemplate)
		if !found {
			continue
		}
		pod := cluster.PodFrom(&template.Template)
		pod.ObjectMeta = metav1.ObjectMeta{Namespace: r.at.namespace, Name: name, Labels: pod.Labels}
		var err error
		if pods[name], err = l.admission.admit(pod, r.at, &l.diagnostics); err != nil {
			return nil, fmt.Errorf("spec.podSets[%d].podTemplateRef: PodTemplate %s: %w", i, name, err)
		}
	}
	return pods, nil
}

// noteMissingGangs tells of the pods that name a gang whose object is not in the input.
func (l *loader) noteMissingGangs() {
	for _, w := range l.set.workloads {
		id := cluster.GangOf(w.template)
		kind, _, _ := strings.Cut(string(id.Kind), ".")
		if _, declared := l.seen[identity{kind, id.Namespace, id.Name}]; !id.IsZero() && !declared {
			l.diagnostics.notef(w.at, "%s is not in the input, so the pods are planned one by one", id)
		}
	}
}

// podSpecOf returns the spec of a pod or of a workload's pods, or nil for any other object.
func podSpecOf(object runtime.Object) *corev1.PodSpec {
	switch o := object.(type) {
	case *corev1.Pod:
		return &o.Spec
	case *batchv1.Job:
		return &o.Spec.Template.Spec
	case *batchv1.CronJob:
		return &o.Spec.JobTemplate.Spec.Template.Spec
	case *appsv1.Deployment:
		return &o.Spec.Template.Spec
	case *appsv1.StatefulSet:
		return &o.Spec.Template.Spec
	case *appsv1.ReplicaSet:
		return &o.Spec.Template.Spec
	default:
		return nil
	}
}
