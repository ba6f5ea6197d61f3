package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// maxNamespaces keeps the table of namespaces short for people. JSON and CSV have all.
const maxNamespaces = 15

// change words how a cost compares with another, as "31% less".
func change(from, to float64) string {
	percent := math.Round(100 * math.Abs(to-from) / from)
	switch {
	case from == to:
		return "the same"
	case from == 0:
		return "more"
	case percent == 0:
		return "about the same"
	case to < from:
		return fmt.Sprintf("%.0f%% less", percent)
	}
	return fmt.Sprintf("%.0f%% more", percent)
}

// topNamespaces returns the dearest, and one entry that sums the rest.
func (o *Outlook) topNamespaces() []NamespaceCost {
	if len(o.Namespaces) <= maxNamespaces {
		return o.Namespaces
	}
	top, rest := o.Namespaces[:maxNamespaces-1:maxNamespaces-1], o.Namespaces[maxNamespaces-1:]
	sum := NamespaceCost{Cost: Cost{Name: fmt.Sprintf("(%d others)", len(rest))}}
	for _, n := range rest {
		sum.HourlyCost, sum.FinalHourlyCost, sum.Evictions = sum.HourlyCost+n.HourlyCost, sum.FinalHourlyCost+n.FinalHourlyCost, sum.Evictions+n.Evictions
		sum.Pods, sum.PodsToHandOver = sum.Pods+n.Pods, sum.PodsToHandOver+n.PodsToHandOver
	}
	return append(top, sum)
}

// priceWarnings say in what way the amounts are not those of the account's bill.
func (o *Outlook) priceWarnings() (sentences []string) {
	switch o.PriceSource {
	case BuiltInPrices:
		sentences = append(sentences, "These are not your account's prices. They come from the built-in table, which approximates us-east-1 and makes spot prices up.")
	case CatalogPrices:
		sentences = append(sentences, "Prices come from a catalogue file, and may not be your account's own.")
	}
	if o.UnpricedNodes > 0 {
		sentences = append(sentences, fmt.Sprintf("The amounts leave out %s whose price is not known.", counted(o.UnpricedNodes, "node")))
	}
	return sentences
}

// assumptions are what the end state includes beside consolidation.
func (o *Outlook) assumptions() (sentences []string) {
	if placed := o.PendingPods - o.FinalPendingPods; placed > 0 {
		sentences = append(sentences, fmt.Sprintf("The end state includes room for %s that had no node.", counted(placed, "pod")))
	}
	if o.FinalPendingPods > 0 {
		sentences = append(sentences, fmt.Sprintf("In the end state, no node can be found or bought for %s.", counted(o.FinalPendingPods, "pod")))
	}
	if o.AlreadyDrifted > 0 {
		sentences = append(sentences, fmt.Sprintf("The end state includes the replacement, where nothing prevents it, of %s that had drifted already.", counted(o.AlreadyDrifted, "node")))
	}
	return sentences
}

// endState writes the outlook's main figures.
func (p *printer) endState(s *Savings) {
	subject := "Consolidation would come to rest"
	if s.WhatIf != nil {
		subject = "With the edits to " + strings.Join(s.WhatIf.Edits, ", ") + ", they would come to rest"
	}
	p.line("%s at %s.", subject, dollars(s.FinalHourlyCost))
	p.line("That is %s, on %s in place of %d, after %s.", change(s.HourlyCost, s.FinalHourlyCost), counted(s.FinalNodes, "node"), s.Nodes, counted(s.Evictions, "eviction"))
	if w := s.WhatIf; w != nil {
		p.line("Without the edits they would come to rest at %s, after %s.", dollars(w.UneditedFinalHourlyCost), counted(w.UneditedEvictions, "eviction"))
	}
	if h := s.HandedOver; h != nil {
		p.line("That needs no pod handed over. With default-scheduler's %s handed over it is %s, after %s.",
			counted(h.Pods, "pod"), dollars(h.FinalHourlyCost), counted(h.Evictions, "eviction"))
	}
	for _, sentence := range append(s.priceWarnings(), s.assumptions()...) {
		p.line("%s", sentence)
	}
}

func hourly(price float64) string { return fmt.Sprintf("%.4f", price) }

// outlook writes what lies behind the main figures.
func (p *printer) outlook(o *Outlook) {
	p.drifted(o)
	if o.Nodes+o.FinalNodes == 0 {
		return
	}
	rows := [][]string{{"NODEPOOL", "NODES", "AT REST", "$/HOUR", "AT REST", "EVICTIONS"}}
	for _, pool := range o.Pools {
		rows = append(rows, []string{pool.Name, strconv.Itoa(pool.Nodes), strconv.Itoa(pool.FinalNodes), hourly(pool.HourlyCost), hourly(pool.FinalHourlyCost), strconv.Itoa(pool.Evictions)})
	}
	p.line("")
	p.columns(rows)
	rows = [][]string{{"NAMESPACE", "PODS", "$/HOUR", "AT REST", "EVICTIONS"}}
	for _, n := range o.topNamespaces() {
		rows = append(rows, []string{n.Name, strconv.Itoa(n.Pods), hourly(n.HourlyCost), hourly(n.FinalHourlyCost), strconv.Itoa(n.Evictions)})
	}
	p.line("")
	p.columns(append(rows, []string{"(idle room)", "-", hourly(o.IdleHourlyCost), hourly(o.FinalIdleHourlyCost), "-"}))
	p.blockers(o)
	p.concentration(o.Concentration.Exposure, o.Concentration.Final)
}

func (p *printer) concentration(now, final Exposure) {
	row := func(label string, now, final int) []string {
		return []string{label, strconv.Itoa(now), strconv.Itoa(final)}
	}
	p.line("")
	p.columns([][]string{{"WORKLOADS", "TODAY", "AT REST"},
		row("with several replicas", now.Workloads, final.Workloads),
		row("  all on one node", now.OnOneNode, final.OnOneNode),
		row("  all in one zone", now.InOneZone, final.InOneZone),
		row("with one replica", now.SingleReplicas, final.SingleReplicas),
		row("that the loss of one node takes down, at most", now.WorstNode, final.WorstNode),
		row("that the loss of one zone takes down, at most", now.WorstZone, final.WorstZone)})
}

func (p *printer) drifted(o *Outlook) {
	if o.WhatIf == nil {
		return
	}
	if len(o.Drifted) == 0 {
		p.line("\nNo node would drift.")
		return
	}
	// All are listed, since this is what a reviewer of the edits looks for.
	p.line("\n%s would drift:", counted(len(o.Drifted), "node"))
	for _, node := range o.Drifted {
		p.line("  %s: %s", node.text(), node.Why())
	}
}

// Why says why the node drifts, and what would keep it.
func (n DriftedNode) Why() string {
	text := n.Message
	if n.Uncertain {
		text += ", so it may drift"
	}
	if n.Blocker != "" {
		text += "; it would not be replaced, because " + n.Blocker
	}
	return text
}

func (p *printer) blockers(o *Outlook) {
	if len(o.Blockers) == 0 {
		return
	}
	rows := [][]string{{"KEPT AT REST BY", "NODES", "$/HOUR", "LIFTING IT SAVES", "FOR EXAMPLE"}}
	for _, b := range o.Blockers {
		saving, example := "-", ""
		if b.Liftable {
			saving = hourly(b.HourlySaving)
		}
		if len(b.Examples) > 0 {
			example = b.Examples[0]
		}
		rows = append(rows, []string{string(b.Cause), strconv.Itoa(b.Nodes), hourly(b.HourlyCost), saving, example})
	}
	p.line("")
	p.columns(rows)
	if saving := o.FinalHourlyCost - o.SettledHourlyCost; saving > 0 {
		p.line("Once no pod has come or gone for an hour, smaller savings are taken too: a further %s.", dollars(saving))
	}
	if saving := o.SettledHourlyCost - o.UnblockedHourlyCost; saving > 0 {
		p.line("Lifting all that can be lifted would save a further %s.", dollars(saving))
	}
}
