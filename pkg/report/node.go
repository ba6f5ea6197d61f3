package report

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
)

// Node is why a node stays, or how it would go.
type Node struct {
	NodeSummary
	// Cause, Message, Pod and ReplacementPrice are as in a BlockedNode. They are empty if there is a Move.
	Cause            consolidate.Cause `json:"cause,omitempty"`
	Message          string            `json:"message,omitempty"`
	Pod              string            `json:"pod,omitempty"`
	ReplacementPrice float64           `json:"replacementPrice,omitempty"`
	Move             *Move             `json:"move,omitempty"`
	// BoughtFor is nil for a node that an earlier release, or someone else, has bought.
	BoughtFor *spend.BoughtFor `json:"boughtFor,omitempty"`
	// Protections are all that would keep the node or hold up its drain, of which Message names the first at most.
	Protections []string `json:"protections,omitempty"`
	// Drift is the reason and message of the claim's Drifted condition, and DriftBlocker what keeps it from being replaced.
	Drift        string     `json:"drift,omitempty"`
	DriftBlocker string     `json:"driftBlocker,omitempty"`
	ExpiresAt    *time.Time `json:"expiresAt,omitempty"`
	// TerminateFirst is what the gate TerminateFirstDrift does about the DriftBlocker.
	TerminateFirst string `json:"terminateFirst,omitempty"`
	// Vacancy is what its pool waits for, since one of its nodes was terminated first.
	Vacancy string `json:"vacancy,omitempty"`
	// Reboots are the times of its latest reboots for repair, and RebootFailure how the last one failed, if it did.
	Reboots       []time.Time `json:"reboots,omitempty"`
	RebootFailure string      `json:"rebootFailure,omitempty"`
	// DrainEndsAt is when a drain that is under way ends, whatever holds it up.
	DrainEndsAt *time.Time `json:"drainEndsAt,omitempty"`
	// Spare counts, by CapacityBuffer, the pods that it keeps room for.
	Spare map[string]int `json:"spare,omitempty"`
	// Devices are those that DRA drivers have published on it.
	Devices []device.Usage `json:"devices,omitempty"`
	// Static says how its pool stands, if that has a fixed number of replicas.
	Static string `json:"static,omitempty"`
	// Surges has a sentence for each of its pods that asks for a surge.
	Surges []string `json:"surges,omitempty"`
	// Room has the pods that wait for room on it.
	Room []RoomWait `json:"room,omitempty"`
}

// AddSavings fills in what consolidation would do with the node.
func (n *Node) AddSavings(s *Savings) {
	n.Spare = s.spare[n.Name()]
	isThis := func(node NodeSummary) bool { return node.NodeClaim == n.NodeClaim }
	for i, move := range s.Moves {
		if slices.ContainsFunc(move.Remove, isThis) {
			n.Move = &s.Moves[i]
			return
		}
	}
	for _, blocked := range s.Stays {
		if isThis(blocked.NodeSummary) {
			n.Cause, n.Message, n.Pod, n.ReplacementPrice = blocked.Cause, blocked.Message, blocked.Pod, blocked.ReplacementPrice
			return
		}
	}
	n.Cause, n.Message = consolidate.Leaving, "it is on its way out already"
}

// Text is the answer for people.
func (n *Node) Text() string {
	var out printer
	out.line("Node %s", n.text())
	if n.BoughtFor != nil {
		out.line("It was bought for %s.", n.BoughtFor)
	}
	switch {
	case n.Move != nil:
		out.line("It can go, which saves %s:", dollars(n.Move.HourlySaving))
		out.move(n.Move)
	case n.Cause == consolidate.Leaving:
		out.line("It is leaving: %s.", n.Message)
	default:
		out.line("It stays, because %s.", n.Message)
	}
	if others := slices.DeleteFunc(slices.Clone(n.Protections), func(text string) bool { return strings.Contains(n.Message, text) }); len(others) > 0 {
		out.line("It is also protected:")
		out.list("  ", others)
	}
	for _, wait := range n.Room {
		out.wait(podsWait(wait.Pods), wait)
	}
	for _, usage := range n.Devices {
		out.line("It has %s of %s, with %d allocated.", counted(usage.Published, "device"), usage.Driver, usage.Allocated)
	}
	if n.Static != "" {
		out.line("Its %s.", n.Static)
	}
	for _, buffer := range slices.Sorted(maps.Keys(n.Spare)) {
		out.line("It has spare room for %d of the pods of CapacityBuffer %s.", n.Spare[buffer], buffer)
	}
	if len(n.Surges) > 0 {
		out.line("Surges:")
		out.list("  ", n.Surges)
	}
	if n.DriftBlocker != "" {
		out.line("It has drifted (%s), and is not replaced: %s.", n.Drift, n.DriftBlocker)
	} else if n.Drift != "" {
		out.line("It has drifted (%s), and is due to be replaced.", n.Drift)
	}
	if n.TerminateFirst != "" {
		out.line("With the gate TerminateFirstDrift, %s.", n.TerminateFirst)
	}
	if n.Vacancy != "" && !strings.Contains(n.DriftBlocker, n.Vacancy) {
		out.line("Its pool waits: %s.", n.Vacancy)
	}
	for _, at := range n.Reboots {
		out.line("It was rebooted for repair at %s.", at.Format(time.RFC3339))
	}
	if n.RebootFailure != "" {
		out.line("Its last reboot failed: %s.", n.RebootFailure)
	}
	if n.ExpiresAt != nil {
		out.line("It expires at %s.", n.ExpiresAt.Format(time.RFC3339))
	}
	if n.DrainEndsAt != nil {
		out.line("Its drain ends by %s.", n.DrainEndsAt.Format(time.RFC3339))
	}
	return out.String()
}
