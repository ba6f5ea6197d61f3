package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// KindProvisioningRequest is the kind's name.
const KindProvisioningRequest = "ProvisioningRequest"

// The classes of request that are served.
const (
	// ClassCheckCapacity books room on the nodes that exist, and buys none.
	ClassCheckCapacity = "check-capacity." + Group
	// ClassAtomicScaleUp buys nodes for all of the pods or for none.
	ClassAtomicScaleUp = "best-effort-atomic-scale-up." + Group
)

// Each of these annotations names the request whose room a pod is to take. Older clients write the second.
const (
	AnnotationConsume           = Group + "/consume-provisioning-request"
	AnnotationConsumeDeprecated = "cluster-autoscaler.kubernetes.io/consume-provisioning-request"
)

// The keys of spec.parameters that other autoscalers know too.
const (
	// ParameterNoRetry with the value "true" fails a check that finds no room, which is otherwise repeated.
	ParameterNoRetry = "noRetry"
	// ParameterValidUntilSeconds is how long after its creation a request that is not provisioned fails.
	ParameterValidUntilSeconds = "ValidUntilSeconds"
	// ParameterProcessorInstance addresses a check to one instance of the Cluster Autoscaler.
	ParameterProcessorInstance = "processorInstance"
)

// The conditions of a ProvisioningRequest.
const (
	// ConditionAccepted is true once the request has been read and is being worked on.
	ConditionAccepted = "Accepted"
	// ConditionProvisioned is true once room is held for every pod, on nodes that take pods.
	ConditionProvisioned = "Provisioned"
	// ConditionFailed is true once the request has been given up for good.
	ConditionFailed = "Failed"
	// ConditionBookingExpired is true once room is held no longer for the pods that have not come.
	ConditionBookingExpired = "BookingExpired"
	// ConditionCapacityRevoked is true if the room was lost before any pod came, and could not be replaced.
	ConditionCapacityRevoked = "CapacityRevoked"
)

// ProvisioningRequest asks for room for some sets of pods, all of them or none, before the pods exist.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=provisioningrequests,scope=Namespaced,shortName=provreq;provreqs
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Provisioned",type=string,JSONPath=`.status.conditions[?(@.type=="Provisioned")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Provisioned")].reason`
// +kubebuilder:printcolumn:name="Failed",type=string,JSONPath=`.status.conditions[?(@.type=="Failed")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ProvisioningRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="spec cannot be changed"
	Spec ProvisioningRequestSpec `json:"spec"`
	// +optional
	Status ProvisioningRequestStatus `json:"status,omitzero"`
}

// ProvisioningRequestList is a list of ProvisioningRequests.
//
// +kubebuilder:object:root=true
type ProvisioningRequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ProvisioningRequest `json:"items"`
}

// ProvisioningRequestSpec says which pods need room, and how it is to be had.
type ProvisioningRequestSpec struct {
	// PodSets are the pods, by shape.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	PodSets []PodSet `json:"podSets"`
	// ProvisioningClassName is check-capacity.autoscaling.x-k8s.io or best-effort-atomic-scale-up.autoscaling.x-k8s.io.
	// A request of any other class is left to another controller.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	ProvisioningClassName string `json:"provisioningClassName"`
	// Parameters are settings of the class.
	// +kubebuilder:validation:MaxProperties=100
	// +optional
	Parameters map[string]Parameter `json:"parameters,omitempty"`
}

// Parameter is the value of one setting.
//
// +kubebuilder:validation:MaxLength=255
type Parameter string

// PodSet is a number of pods of one shape.
type PodSet struct {
	// PodTemplateRef names a PodTemplate in the request's namespace.
	PodTemplateRef Reference `json:"podTemplateRef"`
	// Count is how many pods there will be.
	// +kubebuilder:validation:Minimum=1
	Count int32 `json:"count"`
}

// Reference names an object in the same namespace.
type Reference struct {
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

// ProvisioningRequestStatus is how far the request has come.
type ProvisioningRequestStatus struct {
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// ProvisioningClassDetails has the key zone once the room is held, if all of it is in one zone.
	// +kubebuilder:validation:MaxProperties=64
	// +optional
	ProvisioningClassDetails map[string]Detail `json:"provisioningClassDetails,omitempty"`
}

// Detail is one fact about the room that was provisioned.
//
// +kubebuilder:validation:MaxLength=32768
type Detail string
