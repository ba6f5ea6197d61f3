package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/controlplane"
)

const startTimeout = 5 * time.Minute

// clusterFlags are the flags of the commands that start a sandbox.
type clusterFlags struct {
	catalog        string
	bootTime       time.Duration
	replaceDefault bool
	mostAllocated  bool
	podGroups      bool
}

func addClusterFlags(command *cobra.Command, bootTime time.Duration) *clusterFlags {
	f, flags := &clusterFlags{}, command.Flags()
	flags.StringVar(&f.catalog, "catalog", "", "a `file` of instance types and prices, in place of the built-in ones")
	flags.DurationVar(&f.bootTime, "boot-time", bootTime, "how long an instance takes from launch to Ready")
	flags.BoolVar(&f.replaceDefault, "replace-default", false, "run no stock kube-scheduler: the product also serves default-scheduler")
	flags.BoolVar(&f.mostAllocated, "most-allocated", false, "have the stock kube-scheduler prefer full nodes, and the simulated EKS say so")
	flags.BoolVar(&f.podGroups, "pod-groups", false, "turn on Kubernetes' own PodGroups, in the API server and in the product")
	return f
}

func (f *clusterFlags) options(productFlags []string) (sandbox.Options, error) {
	if f.bootTime < 0 {
		return sandbox.Options{}, fmt.Errorf("--boot-time: %s is negative", f.bootTime)
	}
	if f.mostAllocated && f.replaceDefault {
		return sandbox.Options{}, errors.New("--most-allocated is for the stock kube-scheduler, which --replace-default leaves out")
	}
	options, err := binaries()
	if err == nil && f.catalog != "" {
		options.Catalog, err = offering.LoadCatalog(f.catalog)
	}
	options.Behaviour.BootTime, options.MostAllocated = f.bootTime, f.mostAllocated
	if options.PodGroups = f.podGroups; f.podGroups {
		productFlags = append([]string{controlplane.PodGroupGate}, productFlags...)
	}
	options.Product = sandbox.ProductOptions{ReplaceDefault: f.replaceDefault, Flags: productFlags}
	return options, err
}

// thenProductFlags accepts the named arguments, and after -- anything.
func thenProductFlags(names ...string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if dash := command.ArgsLenAtDash(); dash >= 0 {
			args = args[:dash]
		}
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s needs %s", command.Name(), names[len(args)])
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q: flags for the product go after --", args[len(names)])
		default:
			return nil
		}
	}
}

func start(ctx context.Context, options sandbox.Options, dir string, progress io.Writer) (s *sandbox.Sandbox, err error) {
	if options.Dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	options.Progress = func(step string) { fmt.Fprintln(progress, step) }
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return sandbox.Start(ctx, options)
}

// inDirectory runs a command's work in the directory, or else in a temporary one that only a failure leaves behind.
func inDirectory(ctx context.Context, dir, what string, work func(dir string) error) (err error) {
	tidy := func() error { return nil }
	if dir == "" {
		if dir, err = os.MkdirTemp("", "sandbox-"+what+"-"); err != nil {
			return err
		}
		tidy = func() error { return os.RemoveAll(dir) }
	}
	switch err := work(dir); {
	case err == nil:
		return tidy()
	case ctx.Err() != nil:
		return errors.Join(fmt.Errorf("the %s was interrupted", what), tidy())
	default:
		return fmt.Errorf("%w\nthe logs are in %s", err, sandbox.Dir(dir).Logs())
	}
}
