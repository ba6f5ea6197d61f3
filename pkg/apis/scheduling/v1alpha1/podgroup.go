package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LabelPodGroup makes a pod a member of the PodGroup that it names, in the pod's namespace.
const LabelPodGroup = Group + "/pod-group"

// PodGroup has pods scheduled together or not at all.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=podgroups,scope=Namespaced,shortName=pg;pgs
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="MinMember",type=integer,JSONPath=`.spec.minMember`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type PodGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec PodGroupSpec `json:"spec,omitzero"`
	// +optional
	Status PodGroupStatus `json:"status,omitzero"`
}

// PodGroupList is a list of PodGroups.
//
// +kubebuilder:object:root=true
type PodGroupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []PodGroup `json:"items"`
}

// PodGroupSpec says how many pods make the group worth starting.
type PodGroupSpec struct {
	// MinMember is how many members must have a node before any is bound.
	// +kubebuilder:validation:Minimum=1
	// +optional
	MinMember int32 `json:"minMember,omitempty"`
	// MinResources has no effect in karpenter-scheduler, which goes by the members' own requests.
	// +optional
	MinResources corev1.ResourceList `json:"minResources,omitempty"`
	// ScheduleTimeoutSeconds is how long a member that has a node waits for the others to have theirs.
	// +optional
	ScheduleTimeoutSeconds *int32 `json:"scheduleTimeoutSeconds,omitempty"`
}

// PodGroupStatus belongs to the coscheduling plugin's controller. karpenter-scheduler neither reads nor writes it.
type PodGroupStatus struct {
	// +optional
	Phase string `json:"phase,omitempty"`
	// +optional
	OccupiedBy string `json:"occupiedBy,omitempty"`
	// +optional
	Running int32 `json:"running,omitempty"`
	// +optional
	Succeeded int32 `json:"succeeded,omitempty"`
	// +optional
	Failed int32 `json:"failed,omitempty"`
	// +optional
	ScheduleStartTime *metav1.Time `json:"scheduleStartTime,omitempty"`
}
