package manifest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	schedulinghelpers "k8s.io/kubernetes/pkg/apis/scheduling/v1"
	podregistry "k8s.io/kubernetes/pkg/registry/core/pod"
	"k8s.io/utils/ptr"
)

// admission does to a pod what the default admission plugins that affect scheduling do.
type admission struct {
	priorityClasses map[string]*schedulingv1.PriorityClass
	defaultPriority *schedulingv1.PriorityClass
	runtimeClasses  map[string]*nodev1.RuntimeClass
}

func newAdmission() admission {
	a := admission{priorityClasses: map[string]*schedulingv1.PriorityClass{}, runtimeClasses: map[string]*nodev1.RuntimeClass{}}
	for _, class := range schedulinghelpers.SystemPriorityClasses() {
		a.priorityClasses[class.Name] = class
	}
	return a
}

func (a *admission) addPriorityClass(class *schedulingv1.PriorityClass) error {
	if class.GlobalDefault {
		if a.defaultPriority != nil {
			return field.Forbidden(field.NewPath("globalDefault"), fmt.Sprintf("PriorityClass %s is the default already", a.defaultPriority.Name))
		}
		a.defaultPriority = class
	}
	a.priorityClasses[class.Name] = class
	return nil
}

// admit returns the pod as the API server would store it. It may change its argument.
func (a *admission) admit(pod *corev1.Pod, at origin, diagnostics *diagnostics) (*corev1.Pod, error) {
	legacyscheme.Scheme.Default(pod)
	if exported := !pod.CreationTimestamp.IsZero(); exported {
		// Its cluster has applied the classes already, so the input need not hold them.
		undoCreation(&pod.Spec)
	} else if err := errors.Join(a.setPriority(&pod.Spec, at, diagnostics), a.applyRuntimeClass(&pod.Spec)); err != nil {
		return nil, err
	}
	ctx := context.Background()
	// A workload's template has had its warnings already.
	if at.kind == kindPod {
		ctx = warning.WithWarningRecorder(ctx, warnings{diagnostics, at})
	}
	created, err := createBuiltin(ctx, podregistry.Strategy, corev1.SchemeGroupVersion.WithKind(kindPod), pod)
	if err != nil {
		return nil, err
	}
	pod = created.(*corev1.Pod)
	return pod, checkRequests(pod)
}

// checkRequests refuses what would overflow the scheduler's sums, and so seem to fit anywhere.
func checkRequests(pod *corev1.Pod) error {
	const maxRequest = 1e15
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if request := requests[name]; request.AsApproximateFloat64() > maxRequest {
			return fmt.Errorf("spec.containers: the requests for %s are above the limit of 1P", name)
		}
	}
	return nil
}

// undoCreation removes what a stored pod may have and a new one may not.
func undoCreation(spec *corev1.PodSpec) {
	spec.EphemeralContainers = nil
	visitLabelKeys(spec, func(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator) {
		if selector != nil {
			selector.MatchExpressions = slices.DeleteFunc(selector.MatchExpressions, func(merged metav1.LabelSelectorRequirement) bool {
				return merged.Operator == operator && slices.Contains(keys, merged.Key)
			})
		}
	})
}

func (a *admission) setPriority(spec *corev1.PodSpec, at origin, diagnostics *diagnostics) error {
	class := a.defaultPriority
	if spec.PriorityClassName != "" {
		class = a.priorityClasses[spec.PriorityClassName]
	}
	switch {
	case class != nil:
		spec.PriorityClassName = class.Name
	case spec.PriorityClassName == "":
		class = &schedulingv1.PriorityClass{}
	default:
		// Priority only orders pods when limits bite, which is too little to refuse a plan for.
		class = &schedulingv1.PriorityClass{Value: ptr.Deref(spec.Priority, 0)}
		diagnostics.notef(at, "PriorityClass %s is not in the input; its priority is taken as %d", spec.PriorityClassName, class.Value)
	}
	if spec.Priority != nil && *spec.Priority != class.Value {
		return field.Invalid(field.NewPath("spec", "priority"), *spec.Priority, "comes from priorityClassName and cannot be set")
	}
	spec.Priority = new(class.Value)
	spec.PreemptionPolicy = new(ptr.Deref(class.PreemptionPolicy, corev1.PreemptLowerPriority))
	return nil
}

func (a *admission) applyRuntimeClass(spec *corev1.PodSpec) error {
	class := &nodev1.RuntimeClass{}
	if name := spec.RuntimeClassName; name != nil && *name != "" {
		if class = a.runtimeClasses[*name]; class == nil {
			return field.Invalid(field.NewPath("spec", "runtimeClassName"), *name, "add this RuntimeClass to the input: it decides the pod's overhead and nodes")
		}
	}
	overhead := ptr.Deref(class.Overhead, nodev1.Overhead{}).PodFixed
	if len(spec.Overhead) > 0 && !equality.Semantic.DeepEqual(spec.Overhead, overhead) {
		return field.Forbidden(field.NewPath("spec", "overhead"), "comes from runtimeClassName and cannot be set")
	}
	spec.Overhead = overhead
	if class.Scheduling == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(class.Scheduling.NodeSelector)) {
		value := class.Scheduling.NodeSelector[key]
		if own, set := spec.NodeSelector[key]; set && own != value {
			return field.Invalid(field.NewPath("spec", "nodeSelector").Key(key), own, fmt.Sprintf("RuntimeClass %s requires %q", class.Name, value))
		}
		if spec.NodeSelector == nil {
			spec.NodeSelector = map[string]string{}
		}
		spec.NodeSelector[key] = value
	}
	spec.Tolerations = append(spec.Tolerations, class.Scheduling.Tolerations...)
	return nil
}
