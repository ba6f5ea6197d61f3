package cluster

import (
	"cmp"
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
)

// GangKind is the kind of object that asks for a gang: pods that get nodes together or not at all.
// The values are stored, and appear in metrics and in output.
type GangKind string

// The kinds.
const (
	GangOfRequest      GangKind = "ProvisioningRequest"
	GangOfCoscheduling GangKind = "PodGroup.scheduling.x-k8s.io"
	GangOfKubernetes   GangKind = "PodGroup.scheduling.k8s.io"
)

// GangID names the object that asks for a gang. The zero value is no gang.
type GangID struct {
	Kind      GangKind `json:"kind"`
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
}

// IsZero reports whether the ID names no gang.
func (id GangID) IsZero() bool { return id.Kind == "" }

// String gives the kind without its API group, as people name it.
func (id GangID) String() string {
	kind, _, _ := strings.Cut(string(id.Kind), ".")
	return kind + " " + id.Namespace + "/" + id.Name
}

// GangOf returns the gang that the pod says it is a member of, whose object need not exist. If the pod names
// several, a request comes first, since its room is already held.
func GangOf(pod *corev1.Pod) GangID {
	if name := cmp.Or(pod.Annotations[autoscalingv1.AnnotationConsume], pod.Annotations[autoscalingv1.AnnotationConsumeDeprecated]); name != "" {
		return GangID{GangOfRequest, pod.Namespace, name}
	}
	if group := pod.Spec.SchedulingGroup; group != nil && group.PodGroupName != nil {
		return GangID{GangOfKubernetes, pod.Namespace, *group.PodGroupName}
	}
	if name := pod.Labels[coscheduling.LabelPodGroup]; name != "" {
		return GangID{GangOfCoscheduling, pod.Namespace, name}
	}
	return GangID{}
}

// AnnotationGang marks a claim as bought for a gang. Its value is a GangClaim in JSON.
const AnnotationGang = "karpenter-scheduler/gang.v1"

// GangClaim says which gang a claim was bought for, and which other claims it is launched with.
type GangClaim struct {
	Gang GangID `json:"gang"`
	// Fleet is the same on the claims that get their instances in one call or not at all. FleetSize counts them.
	Fleet     string `json:"fleet"`
	FleetSize int    `json:"fleetSize"`
}

// Encode returns the value of AnnotationGang.
func (c GangClaim) Encode() string {
	text, _ := json.Marshal(c) // Strings and numbers always encode.
	return string(text)
}

// GangClaimOf returns the zero value for a claim that was bought for no gang, or whose annotation is damaged.
// It takes nil.
func GangClaimOf(claim *karpv1.NodeClaim) GangClaim {
	if claim == nil || claim.Annotations[AnnotationGang] == "" {
		return GangClaim{}
	}
	var c GangClaim
	if json.Unmarshal([]byte(claim.Annotations[AnnotationGang]), &c) != nil || c.Gang.IsZero() || c.Fleet == "" || c.FleetSize < 1 {
		return GangClaim{}
	}
	return c
}
