package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

// ResourceNodes counts nodes in a pool's limits and status.
const ResourceNodes corev1.ResourceName = "nodes"

// NodePool says which nodes may be launched, how many, and when they may be removed.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=nodepools,scope=Cluster,categories=karpenter
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.nodes
// +kubebuilder:printcolumn:name="NodeClass",type=string,JSONPath=`.spec.template.spec.nodeClassRef.name`
// +kubebuilder:printcolumn:name="Nodes",type=string,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Weight",type=integer,priority=1,JSONPath=`.spec.weight`
// +kubebuilder:printcolumn:name="CPU",type=string,priority=1,JSONPath=`.status.resources.cpu`
// +kubebuilder:printcolumn:name="Memory",type=string,priority=1,JSONPath=`.status.resources.memory`
type NodePool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec NodePoolSpec `json:"spec"`
	// +optional
	Status NodePoolStatus `json:"status,omitzero"`

	// Unread has what the stored object holds and this type cannot.
	Unread decode.Unread `json:"-"`
}

// UnmarshalJSON reads what it can, and lists the rest in Unread.
func (p *NodePool) UnmarshalJSON(data []byte) (err error) {
	p.Unread, err = decode.Leniently(data, p.Plain())
	return err
}

// Plain returns the object as a type without UnmarshalJSON, for strict decoding.
func (p *NodePool) Plain() any {
	type plain NodePool
	return (*plain)(p)
}

// NodePoolList is a list of NodePools.
//
// +kubebuilder:object:root=true
type NodePoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodePool `json:"items"`
}

// NodePoolSpec describes a pool.
//
// +kubebuilder:validation:XValidation:rule="has(self.replicas) == has(oldSelf.replicas)",message="replicas cannot be added to or removed from an existing pool"
// +kubebuilder:validation:XValidation:rule="!has(self.replicas) || !has(self.weight)",message="a pool with replicas cannot have a weight"
// +kubebuilder:validation:XValidation:rule="!has(self.replicas) || !has(self.limits) || size(self.limits) == 0 || (size(self.limits) == 1 && 'nodes' in self.limits)",message="a pool with replicas can have no limit other than nodes"
type NodePoolSpec struct {
	// Template is what each of the pool's NodeClaims starts from.
	Template NodeClaimTemplate `json:"template"`
	// Disruption says when the pool's nodes may be removed or replaced.
	// +kubebuilder:default={consolidateAfter: "0s"}
	// +optional
	Disruption Disruption `json:"disruption,omitzero"`
	// Limits cap the summed capacity of the pool's nodes. The resource "nodes" caps their number.
	Limits corev1.ResourceList `json:"limits,omitempty"`
	// Weight orders pools: heavier ones are used first. No weight counts as 0.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Weight *int32 `json:"weight,omitempty"`
	// Replicas makes the pool static: it holds this many nodes, whatever pods are pending.
	// +kubebuilder:validation:Minimum=0
	Replicas *int64 `json:"replicas,omitempty"`
}

// NodeClaimTemplate is what a pool's NodeClaims start from.
type NodeClaimTemplate struct {
	// +optional
	ObjectMeta `json:"metadata,omitzero"`

	Spec NodeClaimTemplateSpec `json:"spec"`
}

// ObjectMeta is the metadata that a pool gives its claims and nodes.
type ObjectMeta struct {
	// Labels are put on each node.
	// +kubebuilder:validation:MaxProperties=100
	// +kubebuilder:validation:XValidation:rule="!('kubernetes.io/hostname' in self)",message="the label kubernetes.io/hostname is restricted"
	// +kubebuilder:validation:XValidation:rule="self.all(k, !k.matches('^([^/]*[.])?karpenter[.]sh/') || k == 'karpenter.sh/capacity-type')",message="the label domain karpenter.sh is restricted: a pool may set only karpenter.sh/capacity-type"
	// +kubebuilder:validation:XValidation:rule="self.all(k, !k.matches('^([^/]*[.])?karpenter[.]k8s[.]aws/') || k.matches('^karpenter[.]k8s[.]aws/(instance-(category|family|generation|size|cpu|cpu-manufacturer|cpu-sustained-clock-speed-mhz|memory|hypervisor|local-nvme|ebs-bandwidth|network-bandwidth|encryption-in-transit-supported|capability-flex|tenancy|gpu-(name|manufacturer|count|memory)|accelerator-(name|manufacturer|count))|capacity-reservation-(id|type|interruptible)|placement-group-(id|partition))$'))",message="the label domain karpenter.k8s.aws is restricted to its well-known labels"
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are put on each node.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// NodeClaimTemplateSpec is a NodeClaimSpec without resources, which depend on the pods.
type NodeClaimTemplateSpec struct {
	// NodeClassRef names the object that holds the cloud's settings for the node.
	// +kubebuilder:validation:XValidation:rule="self.group == oldSelf.group && self.kind == oldSelf.kind",message="the group and kind of a pool's node class cannot be changed"
	NodeClassRef NodeClassReference `json:"nodeClassRef"`
	// Requirements constrain the node's labels, and so its instance type, zone and capacity type.
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:XValidation:rule="self.key != 'karpenter.sh/nodepool'",message="the label karpenter.sh/nodepool is restricted in a pool"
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
}

// ConsolidationPolicy says which nodes may be removed to save money.
type ConsolidationPolicy string

// The consolidation policies.
const (
	ConsolidationPolicyWhenEmpty                ConsolidationPolicy = "WhenEmpty"
	ConsolidationPolicyWhenEmptyOrUnderutilized ConsolidationPolicy = "WhenEmptyOrUnderutilized"
	ConsolidationPolicyBalanced                 ConsolidationPolicy = "Balanced"
)

// Disruption says when a pool's nodes may be removed or replaced.
type Disruption struct {
	// ConsolidationPolicy says which nodes may be removed to save money.
	// +kubebuilder:default=WhenEmptyOrUnderutilized
	// +kubebuilder:validation:Enum=WhenEmpty;WhenEmptyOrUnderutilized;Balanced
	ConsolidationPolicy ConsolidationPolicy `json:"consolidationPolicy,omitempty"`
	// ConsolidateAfter is how long a node is left alone after a pod comes or goes, or Never.
	// +kubebuilder:default="0s"
	// +kubebuilder:validation:Pattern=`^(([0-9]+[hms])+|Never)$`
	ConsolidateAfter Duration `json:"consolidateAfter,omitempty"`
	// Budgets bound how many nodes are disrupted at once. The tightest active budget applies.
	// +kubebuilder:default={{nodes: "10%"}}
	// +kubebuilder:validation:MaxItems=50
	// +optional
	Budgets []Budget `json:"budgets,omitzero"`
}

// DisruptionReason is why a node is removed by choice.
//
// +kubebuilder:validation:Enum=Underutilized;Empty;Drifted;Unhealthy
type DisruptionReason string

// The reasons that a budget can name.
const (
	DisruptionReasonUnderutilized DisruptionReason = "Underutilized"
	DisruptionReasonEmpty         DisruptionReason = "Empty"
	DisruptionReasonDrifted       DisruptionReason = "Drifted"
	DisruptionReasonUnhealthy     DisruptionReason = "Unhealthy"
)

// Budget bounds how many of a pool's nodes are disrupted at once.
//
// +kubebuilder:validation:XValidation:rule="has(self.schedule) == has(self.duration)",message="schedule and duration must be set together"
type Budget struct {
	// Nodes is a count, or a percentage of the pool that is rounded up.
	// +kubebuilder:default="10%"
	// +kubebuilder:validation:Pattern=`^((100|[0-9]{1,2})%|[0-9]+)$`
	// +required
	Nodes string `json:"nodes,omitempty"`
	// Reasons are the disruptions that the budget applies to. None means all.
	// +kubebuilder:validation:MaxItems=50
	// +listType=set
	Reasons []DisruptionReason `json:"reasons,omitempty"`
	// Schedule is when the budget becomes active, in UTC: five cron fields, or a name such as @daily.
	// Without it the budget is always active.
	// +kubebuilder:validation:Pattern=`^(@(yearly|annually|monthly|weekly|daily|midnight|hourly)|\s*\S+(\s+\S+){4,}\s*)$`
	Schedule string `json:"schedule,omitempty"`
	// Duration is how long the budget stays active each time, in hours and minutes.
	// +kubebuilder:validation:Pattern=`^([0-9]+h([0-9]+m)?|[0-9]+m)(0s)?$`
	Duration Duration `json:"duration,omitempty"`
}

// NodePoolStatus describes what a pool holds.
type NodePoolStatus struct {
	// Resources is the summed capacity of the pool's nodes.
	Resources corev1.ResourceList `json:"resources,omitempty"`
	// Nodes is the number of nodes in the pool.
	// +kubebuilder:default=0
	// +optional
	Nodes int64 `json:"nodes"`
	// NodeClassObservedGeneration is the generation of the node class that NodeRegistrationHealthy speaks of.
	NodeClassObservedGeneration int64 `json:"nodeClassObservedGeneration,omitempty"`
	// Conditions say whether the pool can be used. Ready sums up ValidationSucceeded and NodeClassReady.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
