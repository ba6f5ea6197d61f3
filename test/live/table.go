package main

import (
	"fmt"
	"strconv"
	"strings"
)

// columns are the measures, in the order in which the manual shows them.
var columns = []struct {
	title string
	cell  func(run) string
}{
	{"$ spent", func(r run) string { return fmt.Sprintf("%.2f", r.TotalCost) }},
	{"Evictions", func(r run) string { return strconv.Itoa(r.Evictions) }},
	{"Pod-seconds pending", func(r run) string { return fmt.Sprintf("%.0f", r.PendingPodSecondsAfter90s) }},
	{"Failed Jobs", func(r run) string { return fmt.Sprintf("%d of %d", r.FailedJobs, r.Jobs) }},
	{"Fewest ready share", func(r run) string { return fmt.Sprintf("%.2f", r.FewestReadyShare) }},
	{"Nodes launched", func(r run) string { return strconv.Itoa(r.NodesLaunched) }},
}

// table returns Markdown, a row for each run.
func table(runs []run) string {
	var text strings.Builder
	text.WriteString("| |")
	for _, column := range columns {
		fmt.Fprintf(&text, " %s |", column.title)
	}
	fmt.Fprintf(&text, "\n|---|%s\n", strings.Repeat("--:|", len(columns)))
	for _, r := range runs {
		fmt.Fprintf(&text, "| %s |", r.title)
		for _, column := range columns {
			fmt.Fprintf(&text, " %s |", column.cell(r))
		}
		text.WriteString("\n")
	}
	return text.String()
}
