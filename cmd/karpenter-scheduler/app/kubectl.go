package app

import (
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// newKubectlPluginCommand returns nil unless the program is named as a kubectl plugin. The command has only
// the subcommands, so that a typing mistake never starts a scheduler.
func newKubectlPluginCommand(program string) *cobra.Command {
	name, isPlugin := strings.CutPrefix(filepath.Base(program), "kubectl-")
	if !isPlugin {
		return nil
	}
	cmd := &cobra.Command{
		Use:           "kubectl-" + name,
		Short:         "Ask karpenter-scheduler's planner about a cluster or some manifests",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl " + strings.NewReplacer("-", " ", "_", "-").Replace(name)},
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	addVersionFlag(cmd)
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.AddCommand(newExplainCommand(), newPlanCommand(), newCheckCommand(), newCatalogCommand(), newVersionCommand())
	return cmd
}
