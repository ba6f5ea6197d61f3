package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/manifest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/explain"
)

func newExplainSavingsCommand(f *explainFlags) *cobra.Command {
	var files *fileFlag
	cmd := &cobra.Command{
		Use:   "savings [-f FILE]...",
		Short: "Show the cost at which consolidation would come to rest, what blocks the rest, and the next moves",
		Example: "  karpenter-scheduler explain savings -o html > savings.html\n" +
			"  karpenter-scheduler explain savings -f nodepool.yaml",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(files.paths) > 0 {
				return nil
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: func(cmd *cobra.Command, more []string) error { return f.runSavings(cmd, files.with(more)) },
	}
	files = addFileFlag(cmd.Flags(),
		"NodePools and EC2NodeClasses to lay over the live ones: a file, a directory, or - for standard input. May be repeated.")
	return cmd
}

func (f *explainFlags) runSavings(cmd *cobra.Command, files []string) error {
	if err := f.validate("explain savings"); err != nil {
		return err
	}
	var manifests *manifest.Set
	if len(files) > 0 {
		var err error
		if manifests, err = loadEdits(cmd, files); err != nil {
			return err
		}
	}
	// The rest of the time is for the pass that is under way.
	stopAt := time.Now().Add(f.timeout / 5 * 4)
	return f.withCluster(cmd, func(ctx context.Context, view *clusterView, notes []string) error {
		var edits *explain.Edits
		if manifests != nil {
			var guesses []string
			edits, guesses = view.propose(manifests)
			printNotes(cmd, guesses)
			notes = append(notes, guesses...)
		}
		savings, err := view.Outlook(ctx, edits, stopAt)
		if err != nil {
			return err
		}
		savings.PriceSource = f.prices.sourceOf(view)
		// The report has its own words for the built-in table, and an error from AWS would differ from run to run.
		savings.Notes = slices.DeleteFunc(notes, func(note string) bool { return note == builtInNote || strings.HasPrefix(note, noAnswerNote) })
		switch f.output {
		case "csv":
			return savings.WriteCSV(cmd.OutOrStdout())
		case "html":
			contextName, _ := f.currentContext()
			return savings.WriteHTML(cmd.OutOrStdout(), contextName, time.Now())
		}
		return printReport(cmd.OutOrStdout(), savings, f.output)
	})
}

// loadEdits reads the files before the cluster is, so that a mistake in them shows at once.
func loadEdits(cmd *cobra.Command, files []string) (*manifest.Set, error) {
	manifests, err := manifest.Load(files, cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	if len(manifests.NodePools)+len(manifests.NodeClasses) == 0 {
		return nil, errors.New(strings.Join(files, ", ") + ": there is no NodePool or EC2NodeClass to lay over the live ones")
	}
	printNotes(cmd, manifests.Notes)
	others := len(manifests.NodeOverlays)+len(manifests.CapacityBuffers)+len(manifests.DaemonSets) > 0
	for range manifests.Pods() {
		others = true
		break
	}
	if others {
		printNotes(cmd, []string{"only the NodePools and EC2NodeClasses of the files count; all else is taken from the cluster"})
	}
	return manifests, nil
}

// propose returns the manifests' pools and classes as edits. The notes say what had to be guessed.
func (v *clusterView) propose(manifests *manifest.Set) (edits *explain.Edits, notes []string) {
	classes := v.offline.Propose(manifests.NodeClasses)
	edits = &explain.Edits{Pools: manifests.NodePools, Classes: classes}
	name := func(kind, name string, err error) {
		if err != nil {
			name += " (new)"
		}
		edits.Names = append(edits.Names, fmt.Sprintf("%s %s", kind, name))
	}
	for _, pool := range manifests.NodePools {
		_, err := v.cache.NodePools.Get(pool.Name)
		name("NodePool", pool.Name, err)
	}
	for _, class := range manifests.NodeClasses {
		_, err := v.classes.Get(class.Name)
		name("EC2NodeClass", class.Name, err)
	}
	slices.Sort(edits.Names)
	return edits, classes.Notes
}

func (p *priceSource) sourceOf(view *clusterView) report.PriceSource {
	switch {
	case p.fromFile != nil:
		return report.CatalogPrices
	case view.pricedByAccount:
		return report.AccountPrices
	}
	return report.BuiltInPrices
}
