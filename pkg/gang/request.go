package gang

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

const (
	// DefaultMaxRequestPods bounds a request unless the user sets another bound. Its nodes are bought before
	// any pod has had to pass a ResourceQuota.
	DefaultMaxRequestPods = 1000
	// maxRequestAge is when a request that has not been provisioned fails, as it does in the Cluster Autoscaler.
	maxRequestAge = 7 * 24 * time.Hour
	// DetailZone is the key, in a request's provisioningClassDetails, of the zone that all of its room is in.
	DetailZone = "zone"
)

// RequestStage is how far a ProvisioningRequest has come, as its spec and status show.
type RequestStage int

const (
	// Foreign is a request for another controller.
	Foreign RequestStage = iota
	// Open is one whose room is yet to be had.
	Open
	// Booked is one that is provisioned, and whose room is held for the pods that have not come.
	Booked
	// Expired is one whose booking is over. Its pods may still run.
	Expired
	// Failed is one that has failed, or whose capacity was revoked. Nothing is bought for its pods.
	Failed
)

// StageOf reads a request's stage.
func StageOf(request *autoscalingv1.ProvisioningRequest) RequestStage {
	is := func(condition string) bool { return meta.IsStatusConditionTrue(request.Status.Conditions, condition) }
	switch class := request.Spec.ProvisioningClassName; {
	case class != autoscalingv1.ClassAtomicScaleUp && class != autoscalingv1.ClassCheckCapacity,
		class == autoscalingv1.ClassCheckCapacity && request.Spec.Parameters[autoscalingv1.ParameterProcessorInstance] != "":
		return Foreign
	case is(autoscalingv1.ConditionFailed) || is(autoscalingv1.ConditionCapacityRevoked):
		return Failed
	case is(autoscalingv1.ConditionBookingExpired) || request.DeletionTimestamp != nil:
		return Expired
	case is(autoscalingv1.ConditionProvisioned):
		return Booked
	default:
		return Open
	}
}

// FromRequest reads a request, all but its Sets. That is the gang of its pods once the booking is over.
func FromRequest(request *autoscalingv1.ProvisioningRequest) *Gang {
	g := &Gang{
		ID: cluster.GangID{Kind: cluster.GangOfRequest, Namespace: request.Namespace, Name: request.Name}, Created: request.CreationTimestamp.Time,
		SingleZone:  request.Spec.Parameters[AnnotationSingleZone] == "true",
		BuysNothing: request.Spec.ProvisioningClassName == autoscalingv1.ClassCheckCapacity,
	}
	for _, set := range request.Spec.PodSets {
		g.Min += int(set.Count)
	}
	return g
}

// OfLostRequest is the gang of pods whose request no longer exists: however many of them there are.
func OfLostRequest(id cluster.GangID, created time.Time) *Gang {
	return &Gang{ID: id, Created: created, Min: math.MaxInt32}
}

// ValidUntil returns when the request fails unless it has been provisioned.
func ValidUntil(request *autoscalingv1.ProvisioningRequest) (time.Time, error) {
	text, isSet := request.Spec.Parameters[autoscalingv1.ParameterValidUntilSeconds]
	if !isSet {
		return request.CreationTimestamp.Add(maxRequestAge), nil
	}
	seconds, err := strconv.ParseInt(string(text), 10, 32)
	if err != nil || seconds < 1 {
		return time.Time{}, fmt.Errorf("spec.parameters[%s]: %q is not a positive number of seconds", autoscalingv1.ParameterValidUntilSeconds, text)
	}
	return request.CreationTimestamp.Add(time.Duration(seconds) * time.Second), nil
}

// ErrNoTemplate is in the error for a request whose PodTemplate does not exist, or not yet.
var ErrNoTemplate = errors.New("does not exist")

// SetsOf returns the pods that a request announces. The map has, by name, a pod of each PodTemplate that exists,
// with its priority set. An error names the field at fault.
func SetsOf(request *autoscalingv1.ProvisioningRequest, templates map[string]*corev1.Pod, maxPods int) ([]PodSet, error) {
	_, err := ValidUntil(request)
	switch total := FromRequest(request).Min; {
	case err != nil:
		return nil, err
	case total > maxPods:
		return nil, fmt.Errorf("spec.podSets: the counts come to %d pods, and --max-request-pods allows %d", total, maxPods)
	}
	for _, key := range []string{AnnotationSingleZone, autoscalingv1.ParameterNoRetry} {
		if value, isSet := request.Spec.Parameters[key]; isSet && value != "true" && value != "false" {
			return nil, fmt.Errorf("spec.parameters[%s]: %q is neither true nor false", key, value)
		}
	}
	var sets []PodSet
	for i, set := range request.Spec.PodSets {
		name := set.PodTemplateRef.Name
		switch pod := templates[name]; {
		case set.Count < 1:
			return nil, fmt.Errorf("spec.podSets[%d].count: must be at least 1", i)
		case pod == nil:
			return nil, fmt.Errorf("spec.podSets[%d].podTemplateRef: PodTemplate %s %w", i, name, ErrNoTemplate)
		case pod.Spec.NodeName != "":
			return nil, fmt.Errorf("spec.podSets[%d].podTemplateRef: PodTemplate %s sets nodeName, so its pods are never scheduled", i, name)
		default:
			sets = append(sets, PodSet{Pod: standInFor(request, i, pod), Count: int(set.Count)})
		}
	}
	return sets, nil
}
