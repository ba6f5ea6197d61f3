package app

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/demo"
)

func newDemo() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch pods get nodes, and the nodes be interrupted, consolidated and removed",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			options, err := binaries()
			if err != nil {
				return err
			}
			options.Behaviour.BootTime = defaultBootTime
			ctx, cancel := context.WithTimeout(command.Context(), startTimeout)
			defer cancel()
			return inDirectory(command.Context(), "", "demo", func(dir string) error {
				options.Dir = dir
				return demo.Run(ctx, options, command.OutOrStdout())
			})
		},
	}
}
