package app

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

const defaultBootTime = 2 * time.Second

func newUp() *cobra.Command {
	command := &cobra.Command{
		Use:   "up --dir DIR [flags] [-- PRODUCT-FLAGS]",
		Short: "Run a local cluster with the product in it, until SIGINT or SIGTERM",
		Long:  "Run a local cluster with the product in it, until SIGINT or SIGTERM.\nDIR/kubeconfig is written last, when all is ready. Logs go to DIR/logs.",
		Args:  thenProductFlags(),
	}
	dir := requireDir(command)
	cluster := addClusterFlags(command, defaultBootTime)
	command.RunE = func(command *cobra.Command, productFlags []string) error {
		options, err := cluster.options(productFlags)
		if err != nil {
			return err
		}
		return up(command.Context(), options, *dir, command.OutOrStdout())
	}
	return command
}

func up(ctx context.Context, options sandbox.Options, dir string, out io.Writer) error {
	s, err := start(ctx, options, dir, out)
	if err != nil && ctx.Err() != nil {
		return nil //nolint:nilerr // Being told to stop is no failure, however early.
	}
	if err != nil {
		return err
	}
	defer s.Close()
	_, _ = fmt.Fprintf(out, `
The sandbox is ready; Ctrl-C ends it. Logs are in %s. In another terminal:

  export KUBECONFIG=%s
  kubectl apply -f manifests/examples
  kubectl get nodepools,nodeclaims,ec2nodeclasses
  (. %s && karpenter-scheduler check --launch)
`, s.Dir.Logs(), s.Dir.Kubeconfig(), s.Dir.AWSEnv())

	for reported, ticks := 0, time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-s.Done():
			return s.Err()
		case <-ticks:
			for _, exit := range s.Product().Exits()[reported:] {
				_, _ = fmt.Fprintf(out, "\nRestarting the product: %v\n", exit)
				reported++
			}
		}
	}
}
