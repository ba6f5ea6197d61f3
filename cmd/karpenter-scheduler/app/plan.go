package app

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/manifest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
)

type planFlags struct {
	files           []string
	namespace       string
	catalog, output string
	policies        planner.Options
	features        report.Features
}

func newPlanCommand() *cobra.Command {
	var flags planFlags
	var files *fileFlag
	cmd := &cobra.Command{
		Use:   "plan -f FILE|DIR|- ...",
		Short: "Show what would be launched for some manifests, with no cluster and no AWS account",
		Long: "Plans nodes for the workloads in the manifests, from the NodePools in them, as if the cluster were empty.\n" +
			"They may be a dump of a cluster. An object replaces one of its name from an earlier -f, except that an exported\n" +
			"object, which has a uid, resourceVersion or creationTimestamp, always gives way to one that has none.\n" +
			"It exits with 0 whenever a plan was made, even if some pods could not be placed.",
		Example: "  karpenter-scheduler plan -f nodepool.yaml -f app/\n" +
			"  karpenter-scheduler plan -f dump.yaml -f edited-nodepool.yaml\n" +
			"  helm template shop ./chart | karpenter-scheduler plan -f nodepool.yaml -f - -o json",
		SilenceUsage: true,
		Args:         cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, more []string) error {
			flags.files = files.with(more)
			return runPlan(cmd, flags)
		},
	}
	set := cmd.Flags()
	files = addFileFlag(set, "A manifest in YAML or JSON, a directory of them, or - for standard input. May be repeated.")
	set.StringVarP(&flags.namespace, "namespace", "n", corev1.NamespaceDefault, "The namespace of the objects that state none.")
	set.StringVar(&flags.catalog, "catalog", "", "A file of instance types and prices, as the catalog command prints it. Default: the built-in table, whose prices are approximate.")
	set.StringVarP(&flags.output, "output", "o", "table", "The format: table, json or yaml.")
	addPolicyFlags(set, &flags.policies)
	addWithoutFlag(set, &flags.features)
	return cmd
}

func (f planFlags) validate() error {
	if len(f.files) == 0 {
		return errors.New("-f: name at least one file or directory, or - for standard input")
	}
	if len(validation.IsDNS1123Label(f.namespace)) > 0 {
		return fmt.Errorf("--namespace: %q is not the name of a namespace", f.namespace)
	}
	return validateOutput("plan", f.output)
}

func runPlan(cmd *cobra.Command, flags planFlags) error {
	if err := flags.validate(); err != nil {
		return err
	}
	manifests, err := manifest.LoadIn(flags.namespace, flags.files, cmd.InOrStdin())
	if err != nil {
		return err
	}
	catalog, err := planCatalog(flags.catalog)
	if err != nil {
		return err
	}
	in, notes, err := manifests.PlanInput(catalog, flags.features)
	if err != nil {
		return err
	}
	in.Options = flags.policies
	in.Filters, in.Cluster.Listers, err = simulator.Offline(cmd.Context(), simulator.Objects{Namespaces: manifests.Namespaces, Devices: manifests.Devices,
		StorageClasses: manifests.StorageClasses, Volumes: manifests.PersistentVolumes, VolumeClaims: manifests.PersistentVolumeClaims})
	if err != nil {
		return err
	}
	printNotes(cmd, slices.Concat(manifests.Notes, notes))
	plan, err := timedPlan(cmd.Context(), in, manifests.Pods())
	if err != nil {
		return err
	}
	return printReport(cmd.OutOrStdout(), plan, flags.output)
}

func planCatalog(path string) (*offering.Catalog, error) {
	if path == "" {
		return builtin.Catalog(), nil
	}
	return offering.LoadCatalog(path)
}

// timedPlan measures all that the provisioner does for a batch of pods: grouping, packing and verification.
func timedPlan(ctx context.Context, in *report.PlanInput, pods iter.Seq[*corev1.Pod]) (*report.Plan, error) {
	runtime.GC() // Collecting what parsing has left should not count.
	start, startCPU := time.Now(), cpuTime()
	in.Groups = nodeless.GroupsIn(in.Cluster, pods)
	forecast, err := in.Forecast(ctx)
	if err != nil {
		return nil, err
	}
	wall, cpu := time.Since(start), cpuTime()-startCPU
	plan := report.NewPlan(in, forecast)
	plan.SolveSeconds, plan.SolveCPUSeconds = wall.Seconds(), cpu.Seconds()
	return plan, nil
}

// cpuTime is the user and system time of all threads, the collector's included.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only on invalid arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
