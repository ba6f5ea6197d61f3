package headroom

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// MaxReplicas bounds a buffer's size, whatever its spec comes to.
const MaxReplicas = 10_000

// The kinds that a buffer may refer to.
const (
	KindPodTemplate = "PodTemplate"
	KindDeployment  = "Deployment"
	KindStatefulSet = "StatefulSet"
	KindReplicaSet  = "ReplicaSet"
)

// Buffer is a resolved CapacityBuffer: how many spare pods it asks for, and what they look like.
type Buffer struct {
	// Name is namespace/name.
	Name     string
	Replicas int
	// Pod stands for each spare pod. It is shared: never modify it.
	Pod *corev1.Pod
	// TemplateGeneration is that of the PodTemplate, if the buffer names one.
	TemplateGeneration int64
	// Notes name the parts of the spec or the template that have no effect.
	Notes []string
	// Unreadable, if set, is why the spec cannot be read in full. Replicas is then the size that the buffer last had.
	Unreadable string
}

// ErrNotFound is in the error for a buffer whose PodTemplate or workload does not exist.
var ErrNotFound = errors.New("does not exist")

// Find returns the typed object of one of the four kinds, or nil if there is none.
type Find func(kind, namespace, name string) (runtime.Object, error)

// Sample returns a pod that the workload owns, or nil, and whether that was made from its current template.
type Sample func(workload runtime.Object) (pod *corev1.Pod, current bool)

// Resolve works out the shape and the number of a buffer's pods. An error names the field at fault.
func Resolve(object *autoscalingv1beta1.CapacityBuffer, find Find) (Buffer, error) {
	return ResolveAsAdmitted(object, find, func(runtime.Object) (*corev1.Pod, bool) { return nil, false })
}

// ResolveAsAdmitted is Resolve in a cluster, where a workload's pods show what admission adds to its template.
func ResolveAsAdmitted(object *autoscalingv1beta1.CapacityBuffer, find Find, sample Sample) (Buffer, error) {
	unread := slices.DeleteFunc(object.Unread.Errors(), func(err *field.Error) bool { return !strings.HasPrefix(err.Field, "spec") }).ToAggregate()
	if unread == nil {
		return resolve(object, find, sample)
	}
	// The buffer keeps the size in its status, which Karpenter writes too. With no room at all it would lose its nodes.
	last := object.DeepCopy()
	last.Spec.Replicas, last.Spec.Percentage, last.Spec.Limits = object.Status.Replicas, nil, nil
	b, err := resolve(last, find, sample)
	if err != nil {
		return Buffer{}, unread
	}
	b.Unreadable = unread.Error()
	return b, nil
}

func resolve(object *autoscalingv1beta1.CapacityBuffer, find Find, sample Sample) (Buffer, error) {
	from, err := sourceOf(object, find)
	if err != nil {
		return Buffer{}, err
	}
	pod := cluster.PodFrom(from.template)
	switch {
	case pod.Spec.NodeName != "":
		return Buffer{}, fmt.Errorf("%s: its pods set nodeName, so they are never scheduled", from.field)
	case slices.ContainsFunc(pod.Spec.ResourceClaims, func(claim corev1.PodResourceClaim) bool { return claim.ResourceClaimName != nil }):
		return Buffer{}, fmt.Errorf("%s: its resourceClaims name a ResourceClaim, whose devices cannot be kept spare; use a ResourceClaimTemplate", from.field)
	}
	if from.workload != nil {
		if admitted, current := sample(from.workload); admitted != nil {
			addAdmitted(&pod.Spec, admitted.Spec.DeepCopy(), current)
		}
	}
	b := Buffer{Name: object.Namespace + "/" + object.Name, Pod: pod, TemplateGeneration: from.generation, Notes: object.Unread.Ignored()}
	if from.claimsVolumes || slices.ContainsFunc(pod.Spec.Volumes, cluster.IsAttached) {
		b.Notes = append(b.Notes, "the pods' volumes are left out, so the room may be in any zone and counts no attachments")
	}
	makeSpare(pod, object)
	if err := b.setReplicas(&object.Spec, from); err != nil {
		return Buffer{}, err
	}
	return b, nil
}

// source is the object that gives a buffer its shape.
type source struct {
	// field names it in errors.
	field      string
	template   *corev1.PodTemplateSpec
	generation int64
	// workload is nil for a PodTemplate.
	workload      runtime.Object
	claimsVolumes bool
	replicas      *int32
}

func sourceOf(object *autoscalingv1beta1.CapacityBuffer, find Find) (source, error) {
	var field, kind, name string
	switch template, workload := object.Spec.PodTemplateRef, object.Spec.ScalableRef; {
	case (template == nil) == (workload == nil):
		return source{}, errors.New("spec: set exactly one of podTemplateRef and scalableRef")
	case template != nil:
		field, kind, name = "spec.podTemplateRef", KindPodTemplate, template.Name
	case workload.APIGroup != "" && workload.APIGroup != appsv1.GroupName:
		return source{}, fmt.Errorf("spec.scalableRef.apiGroup: %.64q is not apps", workload.APIGroup)
	case !slices.Contains([]string{KindDeployment, KindStatefulSet, KindReplicaSet}, workload.Kind):
		return source{}, fmt.Errorf("spec.scalableRef.kind: %.64q is not Deployment, StatefulSet or ReplicaSet", workload.Kind)
	default:
		field, kind, name = "spec.scalableRef", workload.Kind, workload.Name
	}
	field = fmt.Sprintf("%s: %s %.253s", field, kind, name)
	found, err := find(kind, object.Namespace, name)
	if err != nil {
		return source{}, fmt.Errorf("%s: %w", field, err)
	}
	switch o := found.(type) {
	case *corev1.PodTemplate:
		return source{field: field, template: &o.Template, generation: o.Generation}, nil
	case *appsv1.Deployment:
		return source{field: field, template: &o.Spec.Template, workload: o, replicas: o.Spec.Replicas}, nil
	case *appsv1.ReplicaSet:
		return source{field: field, template: &o.Spec.Template, workload: o, replicas: o.Spec.Replicas}, nil
	case *appsv1.StatefulSet:
		return source{field: field, template: &o.Spec.Template, workload: o, replicas: o.Spec.Replicas, claimsVolumes: len(o.Spec.VolumeClaimTemplates) > 0}, nil
	default:
		return source{}, fmt.Errorf("%s %w in namespace %s", field, ErrNotFound, object.Namespace)
	}
}

// addAdmitted takes from a real pod what the template leaves open. The selectors and tolerations of
// one that is not current may be an older template's, so they count only for the sake of a RuntimeClass.
func addAdmitted(spec, admitted *corev1.PodSpec, current bool) {
	spec.InitContainers, spec.Containers = withAdmitted(spec.InitContainers, admitted.InitContainers), withAdmitted(spec.Containers, admitted.Containers)
	if spec.SchedulerName == "" || spec.SchedulerName == corev1.DefaultSchedulerName {
		spec.SchedulerName = admitted.SchedulerName
	}
	if current {
		spec.Overhead, spec.Tolerations, spec.NodeSelector = admitted.Overhead, admitted.Tolerations, admitted.NodeSelector
	} else if spec.RuntimeClassName != nil && ptr.Equal(spec.RuntimeClassName, admitted.RuntimeClassName) {
		spec.Overhead, spec.Tolerations = admitted.Overhead, append(spec.Tolerations, admitted.Tolerations...)
		spec.NodeSelector = overlaid(admitted.NodeSelector, spec.NodeSelector)
	}
}

func withAdmitted(own, admitted []corev1.Container) []corev1.Container {
	for _, container := range admitted {
		if i := slices.IndexFunc(own, func(c corev1.Container) bool { return c.Name == container.Name }); i >= 0 {
			own[i].Resources.Requests = overlaid(container.Resources.Requests, own[i].Resources.Requests)
		} else {
			own = append(own, container)
		}
	}
	return own
}

func overlaid[M ~map[K]V, K comparable, V any](under, over M) M {
	both := make(M, len(under)+len(over))
	maps.Copy(both, under)
	maps.Copy(both, over)
	return both
}

// setReplicas works out the number of pods from spec.replicas, spec.percentage and spec.limits.
func (b *Buffer) setReplicas(spec *autoscalingv1beta1.CapacityBufferSpec, from source) error {
	size, sized := int64(ptr.Deref(spec.Replicas, 0)), spec.Replicas != nil
	if spec.Percentage != nil && from.workload != nil {
		size, sized = max(size, (int64(*spec.Percentage)*int64(ptr.Deref(from.replicas, 1))+99)/100), true
	} else if spec.Percentage != nil {
		b.Notes = append(b.Notes, "spec.percentage has no effect without a scalableRef")
	}
	requests := cluster.Requests(b.Pod)
	for _, name := range slices.Sorted(maps.Keys(spec.Limits)) {
		limit := cluster.Amount(name, spec.Limits[name])
		switch {
		case limit < 0:
			return fmt.Errorf("spec.limits[%.64s]: must not be negative", name)
		case requests[name] == 0:
			b.Notes = append(b.Notes, fmt.Sprintf("spec.limits[%.64s] has no effect, because the pods request none", name))
		case !sized || limit/requests[name] < size:
			size, sized = limit/requests[name], true
		}
	}
	if !sized {
		return errors.New("spec: set replicas, a percentage of a scalableRef, or limits on a resource that the pods request")
	}
	if size > MaxReplicas {
		b.Notes = append(b.Notes, fmt.Sprintf("the spec comes to %d pods, and a buffer has at most %d", size, MaxReplicas))
	}
	b.Replicas = int(min(max(size, 0), MaxReplicas))
	return nil
}

// makeSpare keeps the pod's labels, so that it is placed under the rules that a real one would meet. It
// drops the annotations, such as do-not-disrupt, which are about running pods.
func makeSpare(pod *corev1.Pod, object *autoscalingv1beta1.CapacityBuffer) {
	pod.ObjectMeta = metav1.ObjectMeta{
		Namespace: object.Namespace, Name: object.Name, UID: types.UID(uidPrefix + object.Namespace + "/" + object.Name),
		Labels: overlaid(pod.Labels, map[string]string{labelSpare: "true"}),
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: autoscalingv1beta1.SchemeGroupVersion.String(), Kind: "CapacityBuffer", Name: object.Name, UID: object.UID, Controller: new(true),
		}},
	}
	spec := &pod.Spec
	spec.Priority, spec.PriorityClassName, spec.Volumes, spec.SchedulingGates = new(int32(math.MinInt32)), "", nil, nil
	if spec.SchedulerName == "" {
		spec.SchedulerName = corev1.DefaultSchedulerName
	}
}
