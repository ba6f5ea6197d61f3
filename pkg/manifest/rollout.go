package manifest

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

var rolloutVersion = schema.GroupVersion{Group: "argoproj.io", Version: "v1alpha1"}

const rolloutRevisionLabel = "rollouts-pod-template-hash"

// rolloutUpdateFields are those of a Rollout's spec that say how it is updated, and not what runs afterwards.
var rolloutUpdateFields = []string{
	"analysis", "minReadySeconds", "paused", "progressDeadlineAbort", "progressDeadlineSeconds", "restartAt", "revisionHistoryLimit", "rollbackWindow", "strategy",
}

// rollout is what a plan needs of an Argo Rollout. Its template is validated when it is admitted as a pod.
type rollout struct {
	metav1.PartialObjectMetadata `json:"-"`

	Spec struct {
		Replicas    *int32                 `json:"replicas"`
		Selector    *metav1.LabelSelector  `json:"selector"`
		Template    corev1.PodTemplateSpec `json:"template"`
		WorkloadRef *struct {
			reference

			ScaleDown string `json:"scaleDown"`
		} `json:"workloadRef"`
	} `json:"spec"`
}

// readRollout is strict about the fields that it needs. Others may be of a later release of Argo's, and get a note.
func readRollout(ctx context.Context, _ schema.GroupVersionKind, at origin, data []byte) (runtime.Object, error) {
	var needed struct {
		Spec map[string]json.RawMessage `json:"spec"`
	}
	if err := decode.Loosely(data, &needed); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(needed.Spec)) {
		if slices.Contains([]string{"replicas", "selector", "template", "workloadRef"}, name) {
			continue
		}
		if delete(needed.Spec, name); !slices.Contains(rolloutUpdateFields, name) {
			warning.AddWarning(ctx, "", fmt.Sprintf("unknown field %q is ignored", "spec."+name))
		}
	}
	data, err := json.Marshal(needed)
	if err != nil {
		return nil, err
	}
	r := &rollout{}
	if err := decode.Strict(data, r); err != nil {
		return nil, err
	}
	return r, r.validate(at.name)
}

func (r *rollout) validate(name string) error {
	spec := field.NewPath("spec")
	switch ref, hasTemplate := r.Spec.WorkloadRef, len(r.Spec.Template.Spec.Containers) > 0; {
	case name == "":
		return field.Required(field.NewPath("metadata", "name"), "")
	case ptr.Deref(r.Spec.Replicas, 1) < 0:
		return field.Invalid(spec.Child("replicas"), *r.Spec.Replicas, "must be greater than or equal to 0")
	case ref == nil && !hasTemplate:
		return field.Required(spec.Child("template", "spec", "containers"), "a Rollout needs a template or a workloadRef")
	case ref == nil:
		return nil
	case hasTemplate:
		return field.Forbidden(spec.Child("template"), "a Rollout with a workloadRef takes its template from there")
	}
	if sources := []string{kindDeployment, kindPodTemplate, kindReplicaSet}; !slices.Contains(sources, r.Spec.WorkloadRef.Kind) {
		return field.NotSupported(spec.Child("workloadRef", "kind"), r.Spec.WorkloadRef.Kind, sources)
	}
	return nil
}

func (w *workload) fromRollout(r *rollout) {
	w.rollout, w.replicas, w.selector = r, int(ptr.Deref(r.Spec.Replicas, 1)), r.Spec.Selector
	if r.Spec.WorkloadRef == nil {
		w.setRolloutTemplate(r.Spec.Template)
	}
}

func (w *workload) setRolloutTemplate(template corev1.PodTemplateSpec) {
	w.setRevisionTemplate(template, uidOf(kindRollout, w.at.namespace, w.at.name), rolloutRevisionLabel)
}

// resolveRollouts gives each Rollout the template of its workloadRef, whose own pods it takes the place of.
func (l *loader) resolveRollouts(owners owners) {
	for _, w := range l.workloads {
		if w.rollout == nil || w.template != nil {
			continue
		}
		ref := w.rollout.Spec.WorkloadRef
		switch o := l.set.Find(ref.Kind, w.at.namespace, ref.Name).(type) {
		case *appsv1.Deployment:
			w.setRolloutTemplate(*o.Spec.Template.DeepCopy())
		case *appsv1.ReplicaSet:
			w.setRolloutTemplate(*o.Spec.Template.DeepCopy())
		case *corev1.PodTemplate:
			w.setRolloutTemplate(*o.Template.DeepCopy())
		default:
			w.idle = fmt.Sprintf("spec.workloadRef: %s %s is not in the input", ref.Kind, ref.Name)
			continue
		}
		w.templatePath = "the template of spec.workloadRef: "
		if referred := owners.find(w.at.namespace, ref.reference); referred != nil {
			referred.idle = "a Rollout has it as its workloadRef, and is counted instead"
			if referred.replicas > 0 && (ref.ScaleDown == "" || ref.ScaleDown == "never") {
				referred.idle += "; without scaleDown, a cluster also runs this object's replicas until they are set to 0"
			}
		}
	}
}
