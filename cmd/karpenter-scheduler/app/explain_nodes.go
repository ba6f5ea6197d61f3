package app

import (
	"context"
	"fmt"
	"io"
	"os"
	"reflect"
	"time"

	"github.com/spf13/cobra"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
)

const (
	// A watch looks again after watchEvery, or after watchPauseFactor times as long as it took if that is more.
	watchEvery, watchPauseFactor = 2 * time.Second, 2
	clearScreen                  = "\x1b[H\x1b[2J"
)

func newExplainNodesCommand(f *explainFlags) *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:   "nodes [--watch]",
		Short: "List each node with its price, how full it is and why it stays, and what is pending",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !watch {
				return f.run(cmd, func(ctx context.Context, view *clusterView) (printable, error) { return view.Nodes(ctx) })
			}
			if err := f.validate("explain"); err != nil {
				return err
			}
			f.untilInterrupted = true
			return f.withCluster(cmd, func(ctx context.Context, view *clusterView, _ []string) error {
				return watchNodes(ctx, cmd.OutOrStdout(), f.output, view.Nodes)
			})
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "List the nodes again whenever the list changes, until interrupted. --timeout is then for the start.")
	return cmd
}

// watchNodes prints each list that differs from the last, until the context ends.
func watchNodes(ctx context.Context, out io.Writer, format string, list func(context.Context) (*report.Nodes, error)) error {
	var last *report.Nodes
	for {
		began := time.Now()
		nodes, err := list(ctx)
		if err != nil {
			return err
		}
		if !reflect.DeepEqual(nodes, last) {
			fmt.Fprint(out, watchHeading(out, format, last == nil, began))
			if err := printReport(out, nodes, format); err != nil {
				return err
			}
		}
		last = nodes
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(max(watchEvery, watchPauseFactor*time.Since(began))):
		}
	}
}

// watchHeading sets a list apart from the last. On a terminal it takes that one's place, but the notes before the first stay.
func watchHeading(out io.Writer, format string, first bool, now time.Time) string {
	heading := "As of " + now.Format(time.TimeOnly) + "\n"
	switch {
	case format == "json":
		return ""
	case format == "yaml":
		return "---\n"
	case first:
		return heading
	case isTerminal(out):
		return clearScreen + heading
	}
	return "\n" + heading
}

func isTerminal(out io.Writer) bool {
	file, isFile := out.(*os.File)
	if !isFile {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
