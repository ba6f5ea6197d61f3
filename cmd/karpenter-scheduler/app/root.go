// Package app holds karpenter-scheduler's commands: flags, wiring and printing.
package app

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	cliflag "k8s.io/component-base/cli/flag"
	fwk "k8s.io/kube-scheduler/framework"
)

// Option extends the command.
type Option func(*settings)

// WithPlugin adds a scheduler plugin, which a profile of --config can then enable by name. It takes
// part when pods are bound, but not when their nodes are planned.
func WithPlugin(name string, factory func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error)) Option {
	return func(s *settings) { s.scheduler.AddPlugin(name, factory) }
}

// NewCommand returns the root command, which runs the scheduler until its context ends.
// A process may execute only one.
func NewCommand(options ...Option) *cobra.Command {
	if plugin := newKubectlPluginCommand(os.Args[0]); plugin != nil {
		return plugin
	}
	s := newSettings()
	for _, option := range options {
		option(s)
	}
	cmd := &cobra.Command{
		Use:   "karpenter-scheduler",
		Short: "A Kubernetes scheduler that buys the nodes that its pods need",
		Long: `karpenter-scheduler is kube-scheduler and a node autoscaler in one process. It buys the
cheapest nodes that NodePools allow for pods that fit nowhere, binds the pods to those nodes,
and removes nodes that are no longer needed.

Without --config it schedules the pods whose schedulerName is karpenter-scheduler.`,
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.complete(os.LookupEnv); err != nil {
				return err
			}
			return run(cmd.Context(), s)
		},
	}
	for _, name := range s.sections.Order {
		cmd.Flags().AddFlagSet(s.sections.FlagSets[name])
	}
	addVersionFlag(cmd)
	cmd.SetGlobalNormalizationFunc(cliflag.WordSepNormalizeFunc)
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	cmd.AddCommand(newPlanCommand(), newExplainCommand(), newCheckCommand(), newCatalogCommand(), newVersionCommand())
	registerCompletions(cmd)
	addHelp(cmd, s.sections, s.ownSections)
	return cmd
}
