package replay

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
)

const (
	chartRows, chartColumns = 12, 72
	tolerableLagSeconds     = 5
)

func (s Sample) String() string {
	return fmt.Sprintf("%5.0fs  $%6.2f/h  %3d nodes  %4d pods  %4d pending  %4d evictions", s.Seconds, s.HourlyCost, s.Nodes, s.Pods, s.Pending, s.Evictions)
}

// Print writes the cost curve and the figures for a terminal.
func (r Result) Print(out io.Writer) error {
	r.printCurve(out)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\npeak cost\t$%.2f/h\n", r.PeakHourlyCost)
	fmt.Fprintf(table, "final cost\t$%.2f/h\n", r.FinalHourlyCost)
	fmt.Fprintf(table, "spent\t$%.3f, of which $%.3f from the fall at %g s\n", r.TotalCost, r.CostAfterFall, r.FallSeconds)
	fmt.Fprintf(table, "nodes\t%d launched, %d at the end%s\n", r.NodesLaunched, r.FinalNodes, lastAt("removal", r.LastNodeRemovalSeconds))
	fmt.Fprintf(table, "evictions\t%d, of which %d of pods already moved%s\n", r.Evictions, r.RepeatEvictions, lastAt("one", r.LastEvictionSeconds))
	fmt.Fprintf(table, "pods\t%d pending at the end, %d preempted, %d rejected by a kubelet\n", r.PendingAtEnd, r.Preemptions, r.Rejections)
	fmt.Fprintf(table, "creation to binding\t%g s at the median, %g s at the 99th percentile\n", r.BindSecondsP50, r.BindSecondsP99)
	fmt.Fprintf(table, "pending\t%.0f pod-seconds, of which %.0f after the first %g s\n", r.PendingPodSeconds, r.PendingPodSecondsAfter90s, WarmUp.Seconds())
	fmt.Fprintf(table, "Jobs\t%d started, %d completed, %d failed\n", r.Jobs, r.CompletedJobs, r.FailedJobs)
	fmt.Fprintf(table, "fewest ready share\t%.2f%s\n", r.FewestReadyShare, r.whereFewestReady())
	for _, warning := range r.Warnings() {
		fmt.Fprintf(table, "warning\t%s\n", warning)
	}
	return table.Flush()
}

// Warnings says why the figures may mislead.
func (r Result) Warnings() []string {
	var warnings []string
	if r.StepLagSeconds > tolerableLagSeconds {
		warnings = append(warnings, fmt.Sprintf("a step was %g s late, so this machine was too busy for a fair run", r.StepLagSeconds))
	}
	if r.DeniedRequests > 0 {
		warnings = append(warnings, fmt.Sprintf("the product's roles lack a right that it uses: its log names %d forbidden requests", r.DeniedRequests))
	}
	return warnings
}

func (r Result) whereFewestReady() string {
	if r.FewestReadyDeployment == "" {
		return ""
	}
	return fmt.Sprintf(", of %s at %.0f s", r.FewestReadyDeployment, r.FewestReadySeconds)
}

func lastAt(what string, seconds float64) string {
	if seconds == 0 {
		return ""
	}
	return fmt.Sprintf("; the last %s at %.0f s", what, seconds)
}

func (r Result) printCurve(out io.Writer) {
	if r.PeakHourlyCost == 0 {
		return
	}
	eighths := []rune(" ▁▂▃▄▅▆▇█")
	fmt.Fprintln(out, "\n    $/h")
	for row := chartRows; row > 0; row-- {
		line := make([]rune, chartColumns)
		for column := range line {
			height := r.Curve[column*len(r.Curve)/chartColumns].HourlyCost / r.PeakHourlyCost * chartRows
			line[column] = eighths[int(math.Round(8*min(1, max(0, height-float64(row-1)))))]
		}
		fmt.Fprintf(out, "%7.2f │%s\n", r.PeakHourlyCost*float64(row)/chartRows, strings.TrimRight(string(line), " "))
	}
	fmt.Fprintf(out, "%8s└%s\n%9s0%*g s\n", "", strings.Repeat("─", chartColumns), "", chartColumns-3, r.Curve[len(r.Curve)-1].Seconds)
}
