package cloud

import (
	"context"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// Health reports what is about to happen, or has happened, to instances.
type Health interface {
	// Interruptions returns the queue of notices, or nil if none is configured.
	Interruptions() Queue
	// Interrupted keeps new plans away from the offering that a claim is losing. Call it before
	// planning the replacement. It does no I/O, and ignores kinds that say nothing of capacity.
	Interrupted(claim *karpv1.NodeClaim, kind InterruptionKind)
	// StatusChecks returns the instances that have failed a status check for two minutes or have
	// maintenance scheduled, and those in a capacity block about to end. Poll it every minute.
	StatusChecks(ctx context.Context) ([]Interruption, error)
	// RepairPolicies lists the Node conditions that call for repair.
	RepairPolicies() []RepairPolicy
}

// Queue delivers notices at least once and in any order, also about other clusters' instances.
type Queue interface {
	// Receive waits up to 20 seconds for up to ten messages. Several calls may run at once.
	Receive(ctx context.Context) ([]Message, error)
	// Acknowledge deletes messages that have been acted on.
	Acknowledge(ctx context.Context, messages ...Message) error
}

// Message is one delivery from the queue. It is to be acknowledged even if it has no interruptions.
type Message struct {
	Interruptions []Interruption
	// Malformed says why the message could not be read.
	Malformed error
	// Sent is when the event happened, if the message says.
	Sent time.Time
	// Receipt identifies this delivery to Acknowledge.
	Receipt string
}

// Interruption says that one instance is about to be taken away, or has failed.
type Interruption struct {
	Kind InterruptionKind
	// InstanceID is the last segment of a provider ID: see InstanceID. Notices do not name the zone.
	InstanceID string
	// Detail is a phrase for an event.
	Detail string
	// Due is when a ScheduledChange may begin. It is zero if that is not known.
	Due time.Time
}

// InterruptionKind is also the value of the metric labels "reason" and "message_type".
type InterruptionKind string

// The kinds of interruption. All but RebalanceRecommended end the node, though a ScheduledChange may leave it weeks.
const (
	SpotInterrupted        InterruptionKind = "spot_interrupted"
	RebalanceRecommended   InterruptionKind = "rebalance_recommendation"
	ScheduledChange        InterruptionKind = "scheduled_change"
	Stopped                InterruptionKind = "instance_stopped"
	Terminated             InterruptionKind = "instance_terminated"
	ReservationInterrupted InterruptionKind = "capacity_reservation_interrupted"
	// StatusCheckFailed means that the instance or its host fails a status check. It may recover, and its node may still be Ready.
	StatusCheckFailed InterruptionKind = "instance_status_failure"
)

// InstanceID returns the part of a provider ID by which interruptions name an instance.
func InstanceID(providerID string) string {
	return providerID[strings.LastIndexByte(providerID, '/')+1:]
}

// RepairPolicy says how long a Node condition is tolerated.
type RepairPolicy struct {
	Condition  corev1.NodeConditionType
	Status     corev1.ConditionStatus
	Toleration time.Duration
	// Rebootable, if set, matches the reasons of the condition that a reboot may clear.
	Rebootable *regexp.Regexp
}
