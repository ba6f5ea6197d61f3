package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

// NodeClaim asks for one node, and follows it from launch to termination.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=nodeclaims,scope=Cluster,categories=karpenter
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.metadata.labels.node\.kubernetes\.io/instance-type`
// +kubebuilder:printcolumn:name="Capacity",type=string,JSONPath=`.metadata.labels.karpenter\.sh/capacity-type`
// +kubebuilder:printcolumn:name="Zone",type=string,JSONPath=`.metadata.labels.topology\.kubernetes\.io/zone`
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.status.nodeName`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="ImageID",type=string,priority=1,JSONPath=`.status.imageID`
// +kubebuilder:printcolumn:name="ID",type=string,priority=1,JSONPath=`.status.providerID`
// +kubebuilder:printcolumn:name="NodePool",type=string,priority=1,JSONPath=`.metadata.labels.karpenter\.sh/nodepool`
// +kubebuilder:printcolumn:name="NodeClass",type=string,priority=1,JSONPath=`.spec.nodeClassRef.name`
// +kubebuilder:printcolumn:name="Drifted",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Drifted")].status`
type NodeClaim struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a NodeClaim's spec cannot be changed"
	Spec NodeClaimSpec `json:"spec"`
	// +optional
	Status NodeClaimStatus `json:"status,omitzero"`

	// Unread has what the stored object holds and this type cannot.
	Unread decode.Unread `json:"-"`
}

// UnmarshalJSON reads what it can, and lists the rest in Unread.
func (c *NodeClaim) UnmarshalJSON(data []byte) (err error) {
	c.Unread, err = decode.Leniently(data, c.Plain())
	return err
}

// Plain returns the object as a type without UnmarshalJSON, for strict decoding.
func (c *NodeClaim) Plain() any {
	type plain NodeClaim
	return (*plain)(c)
}

// NodeClaimList is a list of NodeClaims.
//
// +kubebuilder:object:root=true
type NodeClaimList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeClaim `json:"items"`
}

// NodeClaimSpec describes the node that is wanted.
type NodeClaimSpec struct {
	// NodeClassRef names the object that holds the cloud's settings for the node.
	NodeClassRef NodeClassReference `json:"nodeClassRef"`
	// Requirements constrain the node's labels, and so its instance type, zone and capacity type.
	// +kubebuilder:validation:MaxItems=100
	Requirements []Requirement `json:"requirements"`
	// Taints are put on the node.
	// +kubebuilder:validation:items:XValidation:rule="self.key != ''",message="a taint needs a key"
	// +kubebuilder:validation:items:XValidation:rule="self.effect in ['NoSchedule', 'PreferNoSchedule', 'NoExecute']",message="effect must be NoSchedule, PreferNoSchedule or NoExecute"
	Taints []corev1.Taint `json:"taints,omitempty"`
	// StartupTaints are put on the node for something else to remove. Pods need not tolerate them.
	// +kubebuilder:validation:items:XValidation:rule="self.key != ''",message="a taint needs a key"
	// +kubebuilder:validation:items:XValidation:rule="self.effect in ['NoSchedule', 'PreferNoSchedule', 'NoExecute']",message="effect must be NoSchedule, PreferNoSchedule or NoExecute"
	StartupTaints []corev1.Taint `json:"startupTaints,omitempty"`
	// ExpireAfter is how long after its creation the node is removed, or Never.
	// +kubebuilder:default="720h"
	// +kubebuilder:validation:Pattern=`^(([0-9]+[hms])+|Never)$`
	ExpireAfter Duration `json:"expireAfter,omitempty"`
	// TerminationGracePeriod bounds a drain: when it ends, pods are deleted whatever protects them.
	// Without it a drain may wait for ever.
	// +kubebuilder:validation:Pattern=`^([0-9]+[hms])+$`
	TerminationGracePeriod Duration `json:"terminationGracePeriod,omitempty"`
	// Resources are what the node must have room for.
	// +optional
	Resources ResourceRequirements `json:"resources,omitzero"`
}

// ResourceRequirements are what a node must have room for.
type ResourceRequirements struct {
	// Requests are the least allocatable resources that will do.
	Requests corev1.ResourceList `json:"requests,omitempty"`
}

// NodeClassReference names a node class.
type NodeClassReference struct {
	// Group is the class's API group, without a version: karpenter.k8s.aws.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:Pattern=`^[^/]*$`
	Group string `json:"group"`
	// Kind is the class's kind: EC2NodeClass.
	// +kubebuilder:validation:MinLength=1
	Kind string `json:"kind"`
	// Name is the class's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}

// NodeClaimStatus describes the node that was launched.
type NodeClaimStatus struct {
	// ProviderID identifies the instance, as the Node's spec.providerID does.
	ProviderID string `json:"providerID,omitempty"`
	// NodeName is set once the Node has registered.
	NodeName string `json:"nodeName,omitempty"`
	// ImageID is the machine image that the instance booted from.
	ImageID string `json:"imageID,omitempty"`
	// Capacity is the node's expected capacity.
	Capacity corev1.ResourceList `json:"capacity,omitempty"`
	// Allocatable is the part of the capacity that is expected to be left for pods.
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
	// LastPodEventTime is when a pod last came or went. consolidateAfter runs from it.
	// +optional
	LastPodEventTime metav1.Time `json:"lastPodEventTime,omitzero"`
	// Conditions follow the node's life. Ready sums up Launched, Registered and Initialized.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
