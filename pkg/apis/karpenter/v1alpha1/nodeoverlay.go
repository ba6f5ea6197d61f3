package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

// The reasons for which an overlay's ValidationSucceeded is False.
const (
	ReasonRuntimeValidation = "RuntimeValidation"
	ReasonConflict          = "Conflict"
)

// NodeOverlay corrects the price of the nodes that it selects, or adds to their capacity.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=nodeoverlays,scope=Cluster,shortName=overlays,categories=karpenter
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Weight",type=integer,priority=1,JSONPath=`.spec.weight`
type NodeOverlay struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec NodeOverlaySpec `json:"spec"`
	// +optional
	Status NodeOverlayStatus `json:"status,omitzero"`

	// Unread has what the stored object holds and this type cannot.
	Unread decode.Unread `json:"-"`
}

// UnmarshalJSON reads what it can, and lists the rest in Unread.
func (o *NodeOverlay) UnmarshalJSON(data []byte) (err error) {
	o.Unread, err = decode.Leniently(data, o.Plain())
	return err
}

// Plain returns the object as a type without UnmarshalJSON, for strict decoding.
func (o *NodeOverlay) Plain() any {
	type plain NodeOverlay
	return (*plain)(o)
}

// NodeOverlayList is a list of NodeOverlays.
//
// +kubebuilder:object:root=true
type NodeOverlayList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeOverlay `json:"items"`
}

// NodeOverlaySpec selects nodes and says what differs about them.
//
// +kubebuilder:validation:XValidation:rule="!has(self.price) || !has(self.priceAdjustment)",message="price and priceAdjustment cannot both be set"
type NodeOverlaySpec struct {
	// Requirements select nodes by their well-known labels and by those of their pool. An empty list selects all.
	// +kubebuilder:validation:MaxItems=100
	Requirements []Requirement `json:"requirements"`
	// Price replaces the hourly price.
	// +kubebuilder:validation:Pattern=`^[0-9]+(\.[0-9]+)?$`
	Price *string `json:"price,omitempty"`
	// PriceAdjustment changes the hourly price by a signed amount, such as +0.05, or percentage, such as -28%.
	// No price falls below 0.
	// +kubebuilder:validation:Pattern=`^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-([0-9]{1,2}(\.[0-9]+)?|100)%)$`
	PriceAdjustment *string `json:"priceAdjustment,omitempty"`
	// Capacity lists extended resources that the nodes will have once something on them advertises them.
	// +kubebuilder:validation:XValidation:rule="!('cpu' in self || 'memory' in self || 'ephemeral-storage' in self || 'pods' in self)",message="cpu, memory, ephemeral-storage and pods cannot be overlaid"
	Capacity corev1.ResourceList `json:"capacity,omitempty"`
	// Weight orders overlays: for the price, and for each resource, the heaviest applies. No weight counts as 0.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10000
	Weight *int32 `json:"weight,omitempty"`
}

// Requirement constrains one label of a node.
//
// +kubebuilder:validation:XValidation:rule="!(self.operator in ['In', 'NotIn']) || (has(self.values) && size(self.values) > 0)",message="operators In and NotIn need at least one value"
// +kubebuilder:validation:XValidation:rule="!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))",message="operators Gt, Lt, Gte and Lte need exactly one value, a whole number of 0 or more"
type Requirement struct {
	// Key is the label's key.
	// +kubebuilder:validation:MaxLength=316
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	// +kubebuilder:validation:XValidation:rule="self != 'kubernetes.io/hostname'",message="the label kubernetes.io/hostname is restricted"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([^/]*[.])?karpenter[.]sh/') || self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool']",message="the label domain karpenter.sh is restricted to its well-known labels"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([^/]*[.])?karpenter[.]k8s[.]aws/') || self.matches('^karpenter[.]k8s[.]aws/(instance-(category|family|generation|size|cpu|cpu-manufacturer|cpu-sustained-clock-speed-mhz|memory|hypervisor|local-nvme|ebs-bandwidth|network-bandwidth|encryption-in-transit-supported|capability-flex|tenancy|gpu-(name|manufacturer|count|memory)|accelerator-(name|manufacturer|count))|capacity-reservation-(id|type|interruptible)|placement-group-(id|partition)|ec2nodeclass)$')",message="the label domain karpenter.k8s.aws is restricted to its well-known labels"
	Key string `json:"key"`
	// Operator relates the label to the values.
	// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist;Gt;Lt;Gte;Lte
	Operator corev1.NodeSelectorOperator `json:"operator"`
	// Values are label values for In and NotIn, or one whole number for a comparison.
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$`
	// +listType=atomic
	Values []string `json:"values,omitempty"`
}

// NodeOverlayStatus says whether an overlay is in force.
type NodeOverlayStatus struct {
	// Conditions say whether the overlay is applied. Ready repeats ValidationSucceeded.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// StatusConditions implements condition.Object.
func (o *NodeOverlay) StatusConditions() *[]metav1.Condition { return &o.Status.Conditions }

// ReadyDependencies implements condition.Object.
func (*NodeOverlay) ReadyDependencies() []string {
	return []string{karpv1.ConditionValidationSucceeded}
}
