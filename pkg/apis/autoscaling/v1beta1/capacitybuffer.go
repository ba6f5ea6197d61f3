package v1beta1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

// StrategyActiveCapacity is the default provisioning strategy: the spare room is on running nodes.
const StrategyActiveCapacity = "buffer.x-k8s.io/active-capacity"

// The conditions of a CapacityBuffer. It has no Ready.
const (
	ConditionReadyForProvisioning = "ReadyForProvisioning"
	ConditionProvisioning         = "Provisioning"
)

// The reasons of the condition ReadyForProvisioning.
const (
	ReasonResolved            = "Resolved"
	ReasonScalableRefNotFound = "ScalableRefNotFound"
	ReasonPodTemplateNotFound = "PodTemplateNotFound"
	ReasonResolutionFailed    = "ResolutionFailed"
)

// The reasons of the condition Provisioning.
const (
	ReasonFitsExistingCapacity    = "FitsExistingCapacity"
	ReasonRequiresNewCapacity     = "RequiresNewCapacity"
	ReasonNotReadyForProvisioning = "NotReadyForProvisioning"
	ReasonBufferEmpty             = "BufferEmpty"
)

// CapacityBuffer asks for spare room for a number of pods of one shape.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=capacitybuffers,scope=Namespaced,shortName=cb,categories=autoscaling
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Strategy",type=string,JSONPath=`.spec.provisioningStrategy`
// +kubebuilder:printcolumn:name="PodTemplate",type=string,JSONPath=`.status.podTemplateRef.name`
// +kubebuilder:printcolumn:name="Replicas",type=integer,JSONPath=`.status.replicas`
// +kubebuilder:printcolumn:name="ConditionsType",type=string,JSONPath=`.status.conditions[*].type`
// +kubebuilder:printcolumn:name="ConditionsStatus",type=string,JSONPath=`.status.conditions[*].status`
// +kubebuilder:printcolumn:name="ConditionsReason",type=string,JSONPath=`.status.conditions[*].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type CapacityBuffer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec CapacityBufferSpec `json:"spec"`
	// +optional
	Status CapacityBufferStatus `json:"status,omitzero"`

	// Unread has what the stored object holds and this type cannot.
	Unread decode.Unread `json:"-"`
}

// UnmarshalJSON reads what it can, and lists the rest in Unread.
func (b *CapacityBuffer) UnmarshalJSON(data []byte) (err error) {
	b.Unread, err = decode.Leniently(data, b.Plain())
	return err
}

// Plain returns the object as a type without UnmarshalJSON, for strict decoding.
func (b *CapacityBuffer) Plain() any {
	type plain CapacityBuffer
	return (*plain)(b)
}

// CapacityBufferList is a list of CapacityBuffers.
//
// +kubebuilder:object:root=true
type CapacityBufferList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []CapacityBuffer `json:"items"`
}

// CapacityBufferSpec gives the shape and the number of the pods that room is kept for.
//
// +kubebuilder:validation:XValidation:rule="!has(self.podTemplateRef) || !has(self.scalableRef)",message="podTemplateRef and scalableRef cannot both be set"
// +kubebuilder:validation:XValidation:rule="!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)",message="podTemplateRef needs replicas or limits"
type CapacityBufferSpec struct {
	// ProvisioningStrategy is repeated in the status. The room is always kept on running nodes.
	// +kubebuilder:default="buffer.x-k8s.io/active-capacity"
	ProvisioningStrategy *string `json:"provisioningStrategy,omitempty"`
	// PodTemplateRef names a PodTemplate in the buffer's namespace, which gives the pods' shape.
	PodTemplateRef *LocalObjectRef `json:"podTemplateRef,omitempty"`
	// ScalableRef names a workload in the buffer's namespace, whose template gives the pods' shape.
	ScalableRef *ScalableRef `json:"scalableRef,omitempty"`
	// Replicas is the number of pods to keep room for. With a percentage, the larger of the two applies.
	// +kubebuilder:validation:Minimum=0
	Replicas *int32 `json:"replicas,omitempty"`
	// Percentage is the number of pods as a share of the workload's replicas, rounded up.
	// +kubebuilder:validation:Minimum=0
	Percentage *int32 `json:"percentage,omitempty"`
	// Limits cap the summed requests of the pods. Alone, they ask for as many pods as they hold.
	Limits corev1.ResourceList `json:"limits,omitempty"`
}

// LocalObjectRef names an object in the buffer's namespace.
type LocalObjectRef struct {
	// Name is the object's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}

// ScalableRef names a workload in the buffer's namespace.
type ScalableRef struct {
	// APIGroup is the workload's group. Empty means apps.
	APIGroup string `json:"apiGroup,omitempty"`
	// Kind is Deployment, StatefulSet or ReplicaSet.
	// +kubebuilder:validation:MinLength=1
	Kind string `json:"kind"`
	// Name is the workload's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}

// CapacityBufferStatus says what the spec came to.
type CapacityBufferStatus struct {
	// PodTemplateRef names the PodTemplate in use.
	PodTemplateRef *LocalObjectRef `json:"podTemplateRef,omitempty"`
	// PodTemplateGeneration is the generation of that PodTemplate.
	PodTemplateGeneration *int64 `json:"podTemplateGeneration,omitempty"`
	// Replicas is the number of pods that room is kept for.
	Replicas *int32 `json:"replicas,omitempty"`
	// ProvisioningStrategy repeats that of the spec.
	ProvisioningStrategy *string `json:"provisioningStrategy,omitempty"`
	// Conditions say whether the spec is usable (ReadyForProvisioning) and whether the room is there (Provisioning).
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
