package app

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/term"
)

// helpColumns is the width of the overview where no terminal is narrower.
const helpColumns = 100

// commonFlags are those that --help shows, in this order.
var commonFlags = []string{
	"cluster-name", "interruption-queue", "take-over", "dry-run", "surge", "preference-policy",
	"kubeconfig", "config", "log-level", "metrics-port", "health-probe-port",
}

const environmentHelp = "These flags, and --feature-gates, can also be set in the environment: --batch-max-duration as\nBATCH_MAX_DURATION, and so on."

// addHelp keeps the root command's help short, and adds two help topics that have every flag between them.
// The first ownSections of the sections are ours, and the rest kube-scheduler's.
func addHelp(root *cobra.Command, sections cliflag.NamedFlagSets, ownSections int) {
	plainHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		if cmd == root {
			printOverview(root)
		} else {
			plainHelp(cmd, args)
		}
	})
	addTopic := func(name, short, introduction string, order []string) {
		topic := &cobra.Command{Use: name, Short: short}
		topic.SetHelpFunc(func(cmd *cobra.Command, _ []string) {
			out := cmd.OutOrStdout()
			fmt.Fprintln(out, introduction)
			columns, _, _ := term.TerminalSize(out) // Without a terminal, lines are not wrapped, which suits grep.
			cliflag.PrintSections(out, cliflag.NamedFlagSets{Order: order, FlagSets: sections.FlagSets}, columns)
		})
		root.AddCommand(topic)
	}
	addTopic("flags", "All flags for provisioning, AWS and the process", environmentHelp, sections.Order[:ownSections])
	addTopic("scheduler-flags", "kube-scheduler's flags, and the feature gates", "Every flag of kube-scheduler works here too.", sections.Order[ownSections:])
}

func printOverview(root *cobra.Command) {
	out := root.OutOrStdout()
	fmt.Fprintf(out, "%s\n\nUsage:\n  %s\n  %s COMMAND\n\nCommands:\n", root.Long, root.UseLine(), root.Name())
	for _, sub := range root.Commands() {
		if !sub.IsAdditionalHelpTopicCommand() {
			fmt.Fprintf(out, "  %-12s%s\n", sub.Name(), sub.Short)
		}
	}
	common := pflag.NewFlagSet("", pflag.ContinueOnError)
	common.SortFlags = false
	for _, name := range commonFlags {
		common.AddFlag(root.Flags().Lookup(name))
	}
	fmt.Fprintf(out, "\nCommon flags:\n%s\nMore help:\n", common.FlagUsagesWrapped(helpWidth(out)))
	for _, sub := range root.Commands() {
		if sub.IsAdditionalHelpTopicCommand() {
			fmt.Fprintf(out, "  %s help %-18s%s\n", root.Name(), sub.Name(), sub.Short)
		}
	}
	fmt.Fprintf(out, "  %s help %-18s%s\n", root.Name(), "COMMAND", "A command's flags and examples")
}

func helpWidth(out io.Writer) int {
	if columns, _, err := term.TerminalSize(out); err == nil && columns > 0 {
		return min(columns, helpColumns)
	}
	return helpColumns
}
