package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

const (
	// HoursInMonth is what AWS reckons with.
	HoursInMonth = 730
	// maxListed keeps a list for people short. JSON has all.
	maxListed = 10
)

// printer builds text for a terminal.
type printer struct{ strings.Builder }

func (p *printer) line(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *printer) list(indent string, lines []string) {
	for _, line := range lines[:min(len(lines), maxListed)] {
		p.line("%s%s", indent, line)
	}
	if more := len(lines) - maxListed; more > 0 {
		p.line("%sand %d more", indent, more)
	}
}

func each[T any](items []T, text func(T) string) []string {
	lines := make([]string, len(items))
	for i, item := range items {
		lines[i] = text(item)
	}
	return lines
}

func dollars(hourly float64) string {
	return fmt.Sprintf("$%.4f an hour, about $%.0f a month", hourly, hourly*HoursInMonth)
}

func (m Machine) text() string {
	facts := []string{m.InstanceType, string(m.CapacityType), m.Zone}
	if m.NodePool != "" {
		facts = append(facts, "NodePool "+m.NodePool)
	}
	if m.Price > 0 {
		facts = append(facts, fmt.Sprintf("$%.4f an hour", m.Price))
	}
	if m.ListPrice > 0 {
		facts = append(facts, fmt.Sprintf("listed at $%.4f", m.ListPrice))
	}
	if len(m.Overlays) > 0 {
		facts = append(facts, "overlaid by "+strings.Join(m.Overlays, " and "))
	}
	text := cmp.Or(m.name(), "a new node")
	if facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }); len(facts) > 0 {
		text += " (" + strings.Join(facts, ", ") + ")"
	}
	if m.Awaiting != "" {
		text += ", " + m.Awaiting
	}
	return text
}

// Text is the answer for people.
func (p *Pod) Text() string {
	var out printer
	out.line("Pod %s %s.", p.Pod, p.Message)
	out.list("  ", each(p.Nodes, Machine.text))
	for _, pool := range p.Pools {
		out.line("  NodePool %s: %s", pool.NodePool, pool.Reason)
	}
	for _, wait := range p.Room {
		out.wait("It waits", wait)
	}
	if p.SpotShare != nil {
		out.line("Spot share: %s.", p.SpotShare.Text())
	}
	if p.Surge != "" {
		out.line("Surge: %s.", p.Surge)
	}
	if p.Scheduler != "" {
		out.line("Its scheduler last said: %s", p.Scheduler)
	}
	return out.String()
}

// Text is the answer for people.
func (n *Node) Text() string {
	var out printer
	out.line("Node %s", n.text())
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
	if n.ExpiresAt != nil {
		out.line("It expires at %s.", n.ExpiresAt.Format(time.RFC3339))
	}
	if n.DrainEndsAt != nil {
		out.line("Its drain ends by %s.", n.DrainEndsAt.Format(time.RFC3339))
	}
	return out.String()
}

func (p *printer) move(move *Move) {
	for _, m := range move.Remove {
		p.line("  remove %s", m.text())
	}
	for _, m := range move.Launch {
		p.line("  launch %s", m.text())
	}
	p.list("    ", each(move.Pods, func(hop Hop) string {
		verb, place := "moves", hop.Node
		if hop.Surges {
			verb = "surges"
		}
		if hop.Launch != nil {
			place = "the new " + move.Launch[*hop.Launch].InstanceType
		}
		return fmt.Sprintf("pod %s %s to %s", hop.Pod, verb, place)
	}))
	for _, buffer := range slices.Sorted(maps.Keys(move.Spare)) {
		p.line("    the spare room for %d of the pods of CapacityBuffer %s moves", move.Spare[buffer], buffer)
	}
}

// Text is the answer for people.
func (s *Savings) Text() string {
	var out printer
	out.line("The nodes of NodePools cost %s.", dollars(s.HourlyCost))
	if s.ListHourlyCost > 0 {
		out.line("Without NodeOverlays they cost %s.", dollars(s.ListHourlyCost))
	}
	if len(s.Moves) == 0 {
		out.line("No node can go now.")
	} else {
		out.line("Consolidation would now save %s.", dollars(s.HourlySaving))
	}
	if s.LaterHourlySaving > 0 {
		out.line("The nodes that await their turn would save a further %s.", dollars(s.LaterHourlySaving))
	}
	if s.Unfinished {
		out.line("The search was cut short, so there may be more.")
	}
	for _, gate := range s.Gates {
		if gate.On {
			out.line("This assumes that the gate %s is on, since %s. It is off by default, and then %s.", gate.Name, gate.Sign, gate.Loss())
		} else {
			out.line("This assumes that the gate %s is off, although %s: %s.", gate.Name, gate.Sign, gate.Loss())
		}
	}
	for i := range s.Moves {
		out.line("\nMove %d saves $%.4f an hour:", i+1, s.Moves[i].HourlySaving)
		out.move(&s.Moves[i])
	}
	if off := slices.DeleteFunc(slices.Clone(s.SpotShares), func(share SpotShare) bool { return share.Spot == share.WantedSpot }); len(off) > 0 {
		out.line("\nSpot shares that are off (%d):", len(off))
		out.list("  ", each(off, SpotShare.Text))
	}
	byCause := map[consolidate.Cause][]Stay{}
	var causes []consolidate.Cause
	for _, stay := range s.Stays {
		if byCause[stay.Cause] = append(byCause[stay.Cause], stay); len(byCause[stay.Cause]) == 1 {
			causes = append(causes, stay.Cause)
		}
	}
	slices.SortFunc(causes, func(a, b consolidate.Cause) int { return cmp.Or(len(byCause[b])-len(byCause[a]), cmp.Compare(a, b)) })
	for _, cause := range causes {
		out.line("\nStaying for %s (%d):", cause, len(byCause[cause]))
		out.list("  ", each(byCause[cause], func(stay Stay) string { return stay.name() + ": " + stay.Message }))
	}
	return out.String()
}
