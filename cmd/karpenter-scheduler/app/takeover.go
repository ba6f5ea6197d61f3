package app

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

func (s *settings) addTakeoverFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&s.takeover.TakeOver, "take-over", false,
		"Adopt Karpenter's nodes once its lease is free. Without this, where its lease or its NodeClaims exist, pods are only scheduled.")
	fs.BoolVar(&s.dryRun, "dry-run", false,
		"Only report what would be launched and consolidated. No pod is bound, no lease taken, and nothing written to the cluster or to AWS.")
	fs.StringVar(&s.takeover.LeaseName, "leader-election-name", takeover.DefaultLease,
		"The name of Karpenter's lease, which the provisioner holds too. Our own is named by --leader-elect-resource-name.")
	fs.StringVar(&s.takeover.LeaseNamespace, "leader-election-namespace", "",
		"The namespace of Karpenter's lease. By default, every one that has such a lease, or else kube-system.")
}

func (s *settings) completeTakeoverFlags() error {
	var errs []error
	if s.dryRun {
		// Only a scheduler that runs would answer there.
		errs = append(errs, s.flag("secure-port").Value.Set("0"))
	}
	if faults := validation.IsDNS1123Subdomain(s.takeover.LeaseName); len(faults) > 0 {
		errs = append(errs, fmt.Errorf("--leader-election-name=%q: %s", s.takeover.LeaseName, strings.Join(faults, "; ")))
	}
	if faults := validation.IsDNS1123Label(s.takeover.LeaseNamespace); len(faults) > 0 && s.takeover.LeaseNamespace != "" {
		errs = append(errs, fmt.Errorf("--leader-election-namespace=%q: %s", s.takeover.LeaseNamespace, strings.Join(faults, "; ")))
	}
	return errors.Join(errs...)
}

func (s *settings) newGuard(sched *scheduler.Scheduler, env *provisioner.Env) (*takeover.Guard, error) {
	own := sched.Lease()
	if own.Name == s.takeover.LeaseName {
		return nil, fmt.Errorf("--leader-election-name=%s: must differ from the name of the scheduler's own lease", own.Name)
	}
	// A client of its own has a rate limit of its own, so that no burst of launches delays a renewal.
	leases, err := coordinationclient.NewForConfig(sched.RESTConfig)
	if err != nil {
		return nil, fmt.Errorf("making the client for Karpenter's lease: %w", err)
	}
	return &takeover.Guard{
		Options: s.takeover, Identity: leaseHolder(own), Leases: leases, Claims: env.Cache.Claims,
		GatesOff: func(ctx context.Context) ([]takeover.Gate, error) {
			return takeover.GatesOff(ctx, env.Cluster, s.gates.enabled)
		},
		// There are no plans for the scheduler to wait for.
		Waiting: func() { sched.PendingPods.Publish(nil) },
	}, nil
}

// leaseHolder is our name in Karpenter's lease. Under another, a new release would take the last one for Karpenter.
func leaseHolder(own cache.ObjectName) string { return takeover.HolderPrefix + own.String() }
