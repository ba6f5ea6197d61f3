package report

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

const (
	// hoursInMonth is the figure that AWS uses.
	hoursInMonth = 730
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

// columns writes rows of cells, aligned.
func (p *printer) columns(rows [][]string) {
	w := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, strings.TrimRight(strings.Join(each(row, decode.OneLine), "\t"), "\t"))
	}
	_ = w.Flush() // A strings.Builder does not fail.
}

// each returns the text of each item.
func each[T any](items []T, text func(T) string) []string {
	lines := make([]string, len(items))
	for i, item := range items {
		lines[i] = text(item)
	}
	return lines
}

func dollars(hourly float64) string {
	return fmt.Sprintf("$%.4f an hour, about $%.0f a month", hourly, hourly*hoursInMonth)
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func withReason(text, reason string) string {
	if reason == "" {
		return text
	}
	return text + ": " + reason
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
