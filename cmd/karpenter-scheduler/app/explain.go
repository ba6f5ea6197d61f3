package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/explain"
)

type explainFlags struct {
	kubeconfigFlags

	namespace      string
	output         string
	timeout        time.Duration
	prices         priceSource
	schedulerNames []string
	options        explain.Options
	// untilInterrupted limits the timeout to the start.
	untilInterrupted bool
}

// reportFunc makes the report of one subcommand.
type reportFunc func(ctx context.Context, view *clusterView) (printable, error)

func newExplainCommand() *cobra.Command {
	f := &explainFlags{}
	cmd := &cobra.Command{
		Use:   "explain pod|node|nodes|savings",
		Short: "Say why a pod waits, why a node stays, or what consolidation would save",
		Long: `explain reads a cluster and asks karpenter-scheduler's own planner about it. It changes nothing, and
works whether karpenter-scheduler or Karpenter manages the nodes. It exits with 0 whenever it has an answer.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return fmt.Errorf("say what to explain: pod, node, nodes or savings (see %s --help)", cmd.CommandPath())
		},
	}
	f.add(cmd.PersistentFlags())
	pod := &cobra.Command{
		Use:   "pod [NAMESPACE/]NAME",
		Short: "Say what is being launched for a pod, or pool by pool why nothing can be",
		Args:  requireOneName,
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, name, err := f.parsePodName(args[0])
			if err != nil {
				return err
			}
			return f.run(cmd, func(ctx context.Context, view *clusterView) (printable, error) { return view.Pod(ctx, namespace, name) })
		},
	}
	pod.Flags().StringVarP(&f.namespace, "namespace", "n", "", "The pod's namespace. By default, the context's.")
	cmd.AddCommand(pod, &cobra.Command{
		Use:   "node NAME",
		Short: "Say what keeps a node, given its name, its NodeClaim's or its instance's ID",
		Args:  requireOneName,
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.run(cmd, func(ctx context.Context, view *clusterView) (printable, error) {
				return view.Node(ctx, withoutKind(args[0], "node", "nodes", "no", "nodeclaim", "nodeclaims", "nodeclaim.karpenter.sh"))
			})
		},
	}, newExplainNodesCommand(f), newExplainSavingsCommand(f))
	return cmd
}

func requireOneName(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one %s: %s", cmd.Name(), cmd.UseLine())
	}
	return nil
}

func (f *explainFlags) add(fs *pflag.FlagSet) {
	f.addKubeconfigFlags(fs)
	fs.StringVarP(&f.output, "output", "o", "text", "The format: text, json or yaml, and for savings also csv or html.")
	fs.DurationVar(&f.timeout, "timeout", 5*time.Minute, "Give up after this long.")
	fs.StringVar(&f.prices.kind, "prices", pricesAuto,
		"Where prices come from: account, built-in, or auto for the AWS account if it answers and else the built-in table.")
	fs.StringVar(&f.prices.file, "catalog", "", "A file of instance types and prices, as the catalog command prints it, in place of --prices.")
	fs.StringSliceVar(&f.schedulerNames, "scheduler-names", []string{scheduler.SchedulerName},
		"The schedulerNames of the pods that karpenter-scheduler binds. Add default-scheduler to see what it would do with all pods.")
	fs.StringSliceVar(&f.options.Others, "provision-for-schedulers", []string{slot.AnyScheduler}, "Other schedulers whose pods get nodes too.")
	addPolicyFlags(fs, &f.options.Planner)
	fs.BoolVar(&f.options.SpotToSpot, "spot-to-spot", false, "Let spot nodes be replaced by others, as the gate SpotToSpotConsolidation does.")
	addWithoutFlag(fs, &f.options.Features)
}

func (f *explainFlags) validate(command string) error {
	errs := []error{f.prices.validate(), validateOutput(command, f.output)}
	if f.timeout <= 0 {
		errs = append(errs, fmt.Errorf("--timeout=%s: must be positive", f.timeout))
	}
	return errors.Join(errs...)
}

// withoutKind takes off a name the kind that kubectl puts before it, as in pod/web.
func withoutKind(text string, kinds ...string) string {
	if kind, name, found := strings.Cut(text, "/"); found && slices.Contains(kinds, kind) {
		return name
	}
	return text
}

func (f *explainFlags) parsePodName(text string) (namespace, name string, err error) {
	text = withoutKind(text, "pod", "pods", "po")
	namespace, name, qualified := strings.Cut(text, "/")
	switch {
	case namespace == "" || qualified && (name == "" || strings.Contains(name, "/")):
		return "", "", fmt.Errorf("pod %q: must be NAME, pod/NAME or NAMESPACE/NAME", text)
	case qualified && f.namespace != "" && f.namespace != namespace:
		return "", "", fmt.Errorf("pod %q is not in --namespace=%s", text, f.namespace)
	case qualified:
		return namespace, name, nil
	case f.namespace != "":
		return f.namespace, text, nil
	}
	if namespace, _, err = f.clientConfig().Namespace(); err != nil {
		return "", "", kubeconfigError(err)
	}
	return namespace, text, nil
}

// run prints one report.
func (f *explainFlags) run(cmd *cobra.Command, makeReport reportFunc) error {
	if err := f.validate("explain"); err != nil {
		return err
	}
	return f.withCluster(cmd, func(ctx context.Context, view *clusterView, _ []string) error {
		report, err := makeReport(ctx, view)
		if err != nil {
			return err
		}
		return printReport(cmd.OutOrStdout(), report, f.output)
	})
}

// withCluster reads the cluster and its prices, prints the notes on them, and calls the function. Its context ends
// at the timeout, or when the cluster can no longer be read.
func (f *explainFlags) withCluster(cmd *cobra.Command, use func(ctx context.Context, view *clusterView, notes []string) error) error {
	if err := f.prices.readFile(); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(cmd.Context())
	defer fail(nil)
	timeout := time.AfterFunc(f.timeout, func() { fail(fmt.Errorf("no answer within --timeout=%s", f.timeout)) })
	defer timeout.Stop()
	view, err := f.loadCluster(ctx, fail)
	if err != nil {
		return err
	}
	notes, err := view.loadPrices(ctx, f.prices)
	if err != nil {
		return err
	}
	notes = slices.Concat(notes, view.scoringNotes(ctx), view.Notes())
	printNotes(cmd, notes)
	if f.untilInterrupted {
		timeout.Stop()
	}
	switch err := use(ctx, view, notes); {
	case f.untilInterrupted && cmd.Context().Err() != nil:
		return nil
	case ctx.Err() != nil && (err != nil || f.untilInterrupted):
		return context.Cause(ctx)
	default:
		return err
	}
}
