// Package v1alpha1 holds the scheduling.x-k8s.io/v1alpha1 API: the PodGroup of the coscheduling plugin.
// The schema has the fields of that plugin's, so that either project's CRD can serve it.
//
// +kubebuilder:object:generate=true
// +groupName=scheduling.x-k8s.io
// +groupGoName=Scheduling
package v1alpha1
