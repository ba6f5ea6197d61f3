package app

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/replay"
)

func newReplay() *cobra.Command {
	command := &cobra.Command{
		Use:   "replay DIR [flags] [-- PRODUCT-FLAGS]",
		Short: "Play changing load in a fresh sandbox, and report cost, evictions and waiting",
		Long: `Apply DIR/cluster.yaml to a fresh sandbox, and take the steps of DIR/steps.json in real time:
they scale Deployments, and start Jobs and rollouts.
Progress goes to standard error, and the result to standard output.

Without --hand-over or --replace-default, pods that name no scheduler are bound by the stock one: the
product buys and removes their nodes, but binds none of them.`,
		Example: "  sandbox replay DIR --hand-over -o json -- --feature-gates=SpotToSpotConsolidation=true",
		Args:    thenProductFlags("a replay's directory"),
	}
	cluster := addClusterFlags(command, replay.BootTime)
	format := command.Flags().StringP("output", "o", "text", "text or json")
	handOver := command.Flags().Bool("hand-over", false, "have the pods of every workload but DaemonSets name the product as their scheduler")
	until := command.Flags().Duration("until", 0, "end the run after this long, if the last step is later")
	dir := command.Flags().String("dir", "", "the sandbox's `directory`, which keeps the logs (default: a temporary one)")
	command.RunE = func(command *cobra.Command, args []string) error {
		if *format != "text" && *format != "json" {
			return fmt.Errorf("--output: %q is neither text nor json", *format)
		}
		script, err := replay.Load(args[0])
		if err != nil {
			return err
		}
		if *handOver {
			if err := script.HandOver(); err != nil {
				return err
			}
		}
		if command.Flags().Changed("until") {
			if *until <= 0 {
				return fmt.Errorf("--until: %s is not positive", *until)
			}
			script.Cut(*until)
		}
		options, err := cluster.options(args[1:])
		if err != nil {
			return err
		}
		return inDirectory(command.Context(), *dir, "replay", func(dir string) error {
			result, err := play(command.Context(), replay.Timed(options, cluster.bootTime), dir, script, command.ErrOrStderr())
			if err != nil {
				return err
			}
			return report(result, *format, command.OutOrStdout())
		})
	}
	return command
}

func play(ctx context.Context, options sandbox.Options, dir string, script *replay.Script, progress io.Writer) (replay.Result, error) {
	s, err := start(ctx, options, dir, progress)
	if err != nil {
		return replay.Result{}, err
	}
	defer s.Close()
	fmt.Fprintf(progress, "playing for %s; to watch, export KUBECONFIG=%s\n", script.Length(), s.Dir.Kubeconfig())
	return replay.Play(ctx, s, script, func(sample replay.Sample) { fmt.Fprintln(progress, sample) })
}

func report(result replay.Result, format string, out io.Writer) error {
	write := result.Print
	if format == "json" {
		write = func(out io.Writer) error { return json.NewEncoder(out).Encode(result) }
	}
	if err := write(out); err != nil || len(result.Faults) == 0 {
		return err
	}
	return fmt.Errorf("the product misbehaved:\n%s", strings.Join(result.Faults, "\n"))
}
