package consolidate

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Cause is the kind of reason for which a node stays. The values appear in metrics and output.
type Cause string

// Causes that keep a node out of the search.
const (
	Unmanaged        Cause = "unmanaged"
	Leaving          Cause = "leaving"
	Disabled         Cause = "disabled"
	Policy           Cause = "policy"
	NotInitialized   Cause = "not_initialized"
	Busy             Cause = "busy"
	PoolBudget       Cause = "nodepool_budget"
	ConsolidateAfter Cause = "consolidate_after"
	RoomNeeded       Cause = "room_needed"
	JustMoved        Cause = "just_moved"
	Backfired        Cause = "backfired"
	UnaskedFilter    Cause = "unasked_filter"
	PriceUnknown     Cause = "price_unknown"
)

// Causes that lie with a node's pods, and keep it out of the search too.
const (
	DoNotDisrupt      = Cause(workload.CauseDoNotDisrupt)
	NotSafeToEvict    = Cause(workload.CauseNotSafeToEvict)
	RunsToCompletion  = Cause(workload.CauseRunsToCompletion)
	Gang              = Cause(workload.CauseGang)
	NoController      = Cause(workload.CauseNoController)
	UnknownController = Cause(workload.CauseUnknownController)
	NodeName          = Cause(workload.CauseNodeName)
	ToleratesRemoval  = Cause(workload.CauseToleratesRemoval)
	DisruptionBudget  = Cause(workload.CausePDB)
	Terminating       = Cause(workload.CauseTerminating)
	Unavailable       = Cause(workload.CauseUnavailable)
	Recovering        = Cause(workload.CauseRecovering)
	Stopped           = Cause(workload.CauseStopped)
)

// awaitsReplicas reports whether the cause usually ends as soon as some other pods are Ready.
func (c Cause) awaitsReplicas() bool { return c == DisruptionBudget || c == Unavailable }

// pins reports whether the node would stay even if all of its ReplicaSets' pods were gone.
func (c Cause) pins() bool {
	return slices.Contains([]Cause{Unmanaged, Disabled, DoNotDisrupt, NotSafeToEvict, RunsToCompletion, Gang, NoController, UnknownController, NodeName}, c)
}

// Causes that the search finds.
const (
	Empty                Cause = "empty"
	AwaitsTurn           Cause = "awaits_turn"
	Destination          Cause = "destination"
	NotSearched          Cause = "not_searched"
	NoRoom               Cause = "no_room"
	NoCheaperReplacement Cause = "no_cheaper_replacement"
	SavingTooSmall       Cause = "saving_too_small"
	SpotToSpotDisabled   Cause = "spot_to_spot_disabled"
	TooFewTypes          Cause = "too_few_instance_types"
	NoMargin             Cause = "no_margin"
	Spread               Cause = "default_spread"
	EvictionOrder        Cause = "eviction_order"
)

// Blocked is why a node stays.
type Blocked struct { //nolint:errname // It is an answer first, and only sometimes an error.
	Cause Cause
	// Message completes the sentence "The node stays, because".
	Message string
	// Pod, as namespace/name, is set if one pod is the cause.
	Pod string
	// Price and ReplacementPrice, in dollars an hour, are set if they were compared.
	Price, ReplacementPrice float64
	// Until is when the cause ends, if time alone ends it.
	Until time.Time
}

// Error lets a Blocked be returned as the reason why a move cannot be made.
func (b *Blocked) Error() string { return b.Message }

func isBlocked(err error) bool {
	var blocked *Blocked
	return errors.As(err, &blocked)
}

// BlockedBy returns the reason why a node stays, given why one of its pods does.
func BlockedBy(blocked *workload.BlockedError) *Blocked {
	return &Blocked{Cause: Cause(blocked.Cause), Message: blocked.Message, Pod: blocked.Pod, Until: blocked.Until}
}

func because(cause Cause, format string, args ...any) *Blocked {
	return &Blocked{Cause: cause, Message: fmt.Sprintf(format, args...)}
}

func awaitsTurn(price, replacement float64) *Blocked {
	return because(AwaitsTurn, "it is to go, and waits for its NodePool's disruption budget or for other nodes").withPrices(price, replacement)
}

func (b *Blocked) withPod(pod *corev1.Pod) *Blocked {
	b.Pod = describe(pod)
	return b
}

func (b *Blocked) withUntil(until time.Time) *Blocked {
	b.Until = until
	return b
}

func (b *Blocked) withPrices(price, replacement float64) *Blocked {
	b.Price, b.ReplacementPrice = price, replacement
	return b
}
