package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/manifest"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check/gather"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check/trial"
)

const (
	checkQPS            = 50
	checkRequestTimeout = time.Minute
)

type checkFlags struct {
	kubeconfigFlags

	output         string
	files          []string
	timeout        time.Duration
	strict, launch bool
	given          check.Given
	trial          trial.Options
}

func newCheckCommand() *cobra.Command {
	f := &checkFlags{}
	var files *fileFlag
	cmd := &cobra.Command{
		Use:   "check [-f FILE|DIR|- ...] [--launch]",
		Short: "Say whether karpenter-scheduler will work in a cluster and its AWS account",
		Long: `check reads a cluster and its AWS account with your credentials, and says line by line what would keep
karpenter-scheduler from working there, and the remedy. It finds most of what its flags name by itself.
It changes nothing, unless --launch is given. It exits with 1 if a line has failed.`,
		Example: "  karpenter-scheduler check\n  karpenter-scheduler check -f nodepool.yaml -f ec2nodeclass.yaml\n  karpenter-scheduler check --launch",
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, more []string) error {
			if len(more) > 0 && len(files.paths) == 0 {
				return fmt.Errorf("unexpected argument %q: files go after -f", more[0])
			}
			f.files = files.with(more)
			return f.run(cmd)
		},
	}
	fs := cmd.Flags()
	f.addKubeconfigFlags(fs)
	fs.StringVarP(&f.output, "output", "o", "text", "The format: text, json or yaml.")
	files = addFileFlag(fs, "NodePools and EC2NodeClasses to check in place of the cluster's, or the rendered chart: a file, a directory, or - for standard input. May be repeated.")
	fs.DurationVar(&f.timeout, "timeout", 5*time.Minute, "Give up reading after this long.")
	fs.BoolVar(&f.strict, "strict", false, "Exit with 1 also for a warning, or a line that is not checked.")
	fs.StringVar(&f.given.ClusterName, "cluster-name", "", "The cluster's name in EKS.")
	fs.StringVar(&f.given.Region, "region", "", "The cluster's region.")
	fs.StringVarP(&f.given.Namespace, "namespace", "n", "", "The controller's namespace. By default the installed or rendered one's, or kube-system.")
	fs.StringVar(&f.given.ServiceAccount, "service-account", "", "The controller's service account. By default the installed one's, or karpenter-scheduler.")
	fs.StringVar(&f.given.ControllerRole, "controller-role", "", "The name or ARN of the controller's IAM role. By default its service account's, or Karpenter's.")
	fs.StringVar(&f.given.Queue, "interruption-queue", "", "The name or URL of the SQS queue. By default the controller's, Karpenter's, or the cluster's name.")
	fs.BoolVar(&f.launch, "launch", false, "Have the installed controller launch one small on-demand node in a tainted pool of its own, run a pod on it, and remove everything.")
	fs.DurationVar(&f.trial.Timeout, "launch-timeout", 10*time.Minute, "With --launch, how long the node and the pod may take, and then their removal.")
	fs.StringVar(&f.trial.NodeClass, "node-class", "", "With --launch, the EC2NodeClass to copy. By default the first for Linux.")
	fs.StringSliceVar(&f.trial.InstanceTypes, "instance-types", nil, "With --launch, the types to choose from. By default any c, m, r or t type with more than 1 GiB.")
	fs.StringVar(&f.trial.Image, "image", "registry.k8s.io/pause:3.10", "With --launch, the pod's image.")
	fs.StringVar(&f.trial.SchedulerName, "scheduler-name", scheduler.SchedulerName, "With --launch, the pod's schedulerName.")
	return cmd
}

func (f *checkFlags) validate(cmd *cobra.Command) error {
	errs := []error{validateOutput("check", f.output)}
	if f.timeout <= 0 || f.trial.Timeout <= 0 {
		errs = append(errs, errors.New("--timeout and --launch-timeout must be positive"))
	}
	for _, name := range []string{"launch-timeout", "node-class", "instance-types", "image", "scheduler-name"} {
		if cmd.Flags().Changed(name) && !f.launch {
			errs = append(errs, fmt.Errorf("--%s has no effect without --launch", name))
		}
	}
	return errors.Join(errs...)
}

func (f *checkFlags) run(cmd *cobra.Command) error {
	if err := f.validate(cmd); err != nil {
		return err
	}
	sources := gather.Sources{Given: f.given, OpenAWS: api.OpenInspector}
	var err error
	if sources.Files, err = f.readFiles(cmd); err != nil {
		return err
	}
	config, err := f.connect(&sources)
	if err != nil {
		return err
	}
	reading, cancel := context.WithTimeoutCause(cmd.Context(), f.timeout, fmt.Errorf("no answer within --timeout=%s", f.timeout))
	defer cancel()
	facts, aws, err := sources.Read(reading)
	if err != nil {
		return err
	}
	report := check.Judge(facts, check.Release{Supports: scheduler.Supports, Refuses: refusedSettings})
	var launched []check.Line
	if f.launch {
		if launched, err = f.runTrial(cmd, config, facts, aws); err != nil {
			return err
		}
		report.Add(launched...)
	}
	return cmp.Or(printReport(cmd.OutOrStdout(), report, f.output), f.exitError(report, launched))
}

// exitError returns an error if the command is to exit with 1. A launch that did not pass is one, whatever kept it from running.
func (f *checkFlags) exitError(report *check.Report, launched []check.Line) error {
	switch {
	case report.Result == check.Failed:
		return fmt.Errorf("%d of %d lines failed", report.Count(check.Failed), len(report.Lines))
	case slices.ContainsFunc(launched, func(line check.Line) bool { return line.Status != check.Passed && line.Check != check.LaunchCleanup }):
		return errors.New("the launch was not completed")
	case f.strict && report.Result != check.Passed:
		return fmt.Errorf("--strict: only %d of %d lines passed", report.Count(check.Passed), len(report.Lines))
	default:
		return nil
	}
}

func (f *checkFlags) readFiles(cmd *cobra.Command) (gather.Files, error) {
	if len(f.files) == 0 {
		return gather.Files{}, nil
	}
	namespace := cmp.Or(f.given.Namespace, metav1.NamespaceSystem)
	set, err := manifest.LoadIn(namespace, f.files, cmd.InOrStdin())
	if err != nil {
		return gather.Files{}, err
	}
	files := gather.Files{Pools: set.NodePools, Classes: set.NodeClasses}
	// Of several installations, that in the controller's namespace is the one meant.
	inNamespace := slices.DeleteFunc(set.Deployments(), func(d appsv1.Deployment) bool { return d.Namespace != namespace })
	if ours := cmp.Or(check.FindInstallations(inNamespace).Ours, check.FindInstallations(set.Deployments()).Ours); ours != nil {
		files.Deployment = ours.Deployment
	}
	if len(files.Pools)+len(files.Classes) == 0 && files.Deployment == nil {
		return files, errors.New("-f: found no NodePool, no EC2NodeClass and no Deployment of karpenter-scheduler")
	}
	return files, nil
}

// connect gives the sources clients that cannot write, and returns the configuration for ones that can.
func (f *checkFlags) connect(sources *gather.Sources) (*rest.Config, error) {
	silenceLibraries()
	config, err := f.clientConfig().ClientConfig()
	if err != nil {
		return nil, kubeconfigError(err)
	}
	config.WarningHandler, config.QPS, config.Burst, config.Timeout = rest.NoWarnings{}, checkQPS, checkQPS, min(f.timeout, checkRequestTimeout)
	sources.Kubeconfig.Server = config.Host
	if config.ExecProvider != nil {
		sources.Kubeconfig.ExecArgs = config.ExecProvider.Args
	}
	_, sources.Kubeconfig.Cluster = f.currentContext()
	reading := rest.CopyConfig(config)
	reading.Wrap(func(next http.RoundTripper) http.RoundTripper { return getOnlyTransport{next} })
	sources.Kube, sources.Karpenter, err = clientsFor(reading)
	return config, err
}

func clientsFor(config *rest.Config) (kubernetes.Interface, versioned.Interface, error) {
	core, coreErr := kubernetes.NewForConfig(config)
	karpenter, karpenterErr := versioned.NewForConfig(config)
	return core, karpenter, cmp.Or(coreErr, karpenterErr)
}

func (f *checkFlags) runTrial(cmd *cobra.Command, config *rest.Config, facts *check.Facts, aws *api.Inspector) (lines []check.Line, err error) {
	options := f.trial
	options.AWS, options.Say = aws, func(text string) { fmt.Fprintln(cmd.ErrOrStderr(), text) }
	if options.Kube, options.Karpenter, err = clientsFor(config); err != nil {
		return nil, err
	}
	// A closed terminal or pipe must not end the process before the removal.
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	return trial.Run(ctx, facts, options), nil
}
