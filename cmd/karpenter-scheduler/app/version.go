package app

import (
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/release"
)

// addVersionFlag declares --version. Cobra would otherwise use the global flag of that name that Kubernetes registers.
func addVersionFlag(cmd *cobra.Command) {
	cmd.Version = version()
	cmd.Flags().Bool("version", false, "Print the version and exit.")
	_ = pflag.CommandLine.MarkHidden("version") // Subcommands would list it. The error is for a program that lacks it.
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version, and that of the Kubernetes that it is built on",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintln(cmd.OutOrStdout(), cmd.Root().DisplayName(), "version", version())
		},
	}
}

// version names this build and the version of kube-scheduler in it.
func version() string {
	kubernetes := "unknown"
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "k8s.io/kubernetes" {
				kubernetes = module.Version
			}
		}
	}
	return fmt.Sprintf("%s (commit %s), built on Kubernetes %s", release.Version, release.Commit, kubernetes)
}
