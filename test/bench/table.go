package main

import (
	"fmt"
	"io"
	"math"
)

// row is a scenario's results. peer is nil if the peer was not run.
type row struct {
	scenario string
	pods     int
	ours     result
	peer     *result
}

// costRatio is our cost over the peer's. Plans that leave pods out are not comparable.
func (r row) costRatio() (ratio float64, ok bool) {
	if r.peer == nil || r.ours.unplaced > 0 || r.peer.unplaced > 0 {
		return 0, false
	}
	return r.ours.hourlyCost / r.peer.hourlyCost, true
}

func (r row) speedRatio() float64 { return r.peer.cpuSeconds / r.ours.cpuSeconds }

const (
	scenarioColumns = "%-16s %6v"
	resultColumns   = " | %5v %8v %8v %7v %5v"
	ratioColumns    = " | %5v %6v %6v"
)

func printHeader(w io.Writer, withPeer bool) {
	headings := []any{"nodes", "unplaced", "$/h", "CPU s", "MiB"}
	above := fmt.Sprintf(scenarioColumns+" | %-37s", "", "", "karpenter-scheduler")
	below := fmt.Sprintf(scenarioColumns, "scenario", "pods") + fmt.Sprintf(resultColumns, headings...)
	if withPeer {
		above += fmt.Sprintf(" | %-37s | %s", "Karpenter", "relative to it")
		below += fmt.Sprintf(resultColumns, headings...) + fmt.Sprintf(ratioColumns, "cost", "speed", "memory")
	}
	fmt.Fprintf(w, "%s\n%s\n", above, below)
}

func (r result) columns() string {
	return fmt.Sprintf(resultColumns, r.nodes, r.unplaced, fixed(r.hourlyCost, 2), fixed(r.cpuSeconds, 3), fixed(r.peakMiB, 0))
}

func (r row) print(w io.Writer) {
	line := fmt.Sprintf(scenarioColumns, r.scenario, r.pods) + r.ours.columns()
	if r.peer != nil {
		cost := "-"
		if ratio, ok := r.costRatio(); ok {
			cost = fixed(ratio, 3)
		}
		line += r.peer.columns() + fmt.Sprintf(ratioColumns, cost, fixed(r.speedRatio(), 1)+"x", fixed(r.ours.peakMiB/r.peer.peakMiB, 2))
	}
	fmt.Fprintln(w, line)
}

func printSummary(w io.Writer, rows []row) {
	var costs, speeds []float64
	cpuSeconds := map[string]float64{}
	for _, r := range rows {
		cpuSeconds[r.scenario] = r.ours.cpuSeconds
		if ratio, ok := r.costRatio(); ok {
			costs = append(costs, ratio)
		}
		if r.peer != nil {
			speeds = append(speeds, r.speedRatio())
		}
	}
	fmt.Fprintln(w)
	if len(costs) > 0 {
		fmt.Fprintf(w, "Cost: %.3f of Karpenter's (geometric mean of %d).\n", geometricMean(costs), len(costs))
	}
	if len(speeds) > 0 {
		fmt.Fprintf(w, "Speed: %.1f times Karpenter's (geometric mean of %d).\n", geometricMean(speeds), len(speeds))
	}
	if small, large := cpuSeconds[smallMix], cpuSeconds[largeMix]; small > 0 && large > 0 {
		fmt.Fprintf(w, "Scaling: ten times the pods take %.1f times the CPU.\n", large/small)
	}
}

func geometricMean(values []float64) float64 {
	sum := 0.0
	for _, value := range values {
		sum += math.Log(value)
	}
	return math.Exp(sum / float64(len(values)))
}

func fixed(value float64, decimals int) string { return fmt.Sprintf("%.*f", decimals, value) }
