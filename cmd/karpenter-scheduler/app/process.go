package app

import (
	"errors"
	"runtime/debug"

	"github.com/spf13/pflag"

	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
)

// memoryLimitFraction is how much of --memory-limit the garbage collector aims to stay under.
const memoryLimitFraction = 0.9

// processSettings are Karpenter's flags for the process itself: its log, memory, metrics and profiling.
type processSettings struct {
	metrics               metrics.Options
	logs                  logSettings
	memoryLimit           int64
	profiling             bool
	disableLeaderElection bool
	awsGates              awsGatesFlag
	ignoredFlags          *pflag.FlagSet
}

func (p *processSettings) addFlags(fs *pflag.FlagSet) {
	p.logs.addFlags(fs)
	fs.BoolVar(&p.metrics.PerPod, "pod-metrics", false, "Report karpenter_pods_state, which has a series for each pod.")
	fs.BoolVar(&p.metrics.AllOfferings, "offering-metrics", false,
		"Report the size, prices and availability of every instance type, and not only of those in use. That is some 20,000 series.")
	fs.BoolVar(&p.metrics.TotalsOnly, "disable-cluster-state-observability", false,
		"Leave out the metrics that have a series for each node or for each object's conditions.")
	fs.Int64Var(&p.memoryLimit, "memory-limit", -1, "The container's memory limit in bytes. The garbage collector works to stay under 90% of it. Below 1, there is none.")
	fs.BoolVar(&p.profiling, "enable-profiling", false, "Serve /debug/pprof/ on --metrics-port, without authentication.")
	fs.BoolVar(&p.disableLeaderElection, "disable-leader-election", false, "The same as --leader-elect=false. Safe only if two replicas never run at once.")
}

// complete translates Karpenter's flags for the log and the leader election into kube-scheduler's.
func (p *processSettings) complete(schedulerFlag func(name string) *pflag.Flag, metricsPort int) error {
	errs := []error{p.logs.complete(schedulerFlag("v"))}
	if elect := schedulerFlag("leader-elect"); p.disableLeaderElection {
		if elect.Changed && elect.Value.String() == "true" {
			errs = append(errs, errors.New("--disable-leader-election contradicts --leader-elect=true"))
		}
		elect.Changed = true
		errs = append(errs, elect.Value.Set("false"))
	}
	if p.profiling && metricsPort == 0 {
		errs = append(errs, errors.New("--enable-profiling serves on --metrics-port, which is 0"))
	}
	return errors.Join(errs...)
}

func (p *processSettings) limitMemory() {
	if p.memoryLimit > 0 {
		debug.SetMemoryLimit(int64(memoryLimitFraction * float64(p.memoryLimit)))
	}
}
