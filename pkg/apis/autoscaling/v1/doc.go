// Package v1 holds the autoscaling.x-k8s.io/v1 API: ProvisioningRequest.
// The schema has the fields of the Cluster Autoscaler's, so that either project's CRD can serve it.
//
// +kubebuilder:object:generate=true
// +groupName=autoscaling.x-k8s.io
// +groupGoName=Autoscaling
package v1
