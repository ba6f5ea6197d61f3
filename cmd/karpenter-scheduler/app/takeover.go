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
	fs.StringVar(&s.takeover.LeaseName, "leader-election-name", takeover.DefaultLease,
		"The name of Karpenter's lease, which the provisioner holds too. Our own is named by --leader-elect-resource-name.")
	fs.StringVar(&s.takeover.LeaseNamespace, "leader-election-namespace", "",
		"The namespace of Karpenter's lease. By default, every one that has such a lease, or else kube-system.")
}

func (s *settings) validateTakeoverFlags() error {
	var errs []error
	if problems := validation.IsDNS1123Subdomain(s.takeover.LeaseName); len(problems) > 0 {
		errs = append(errs, fmt.Errorf("--leader-election-name=%q: %s", s.takeover.LeaseName, strings.Join(problems, "; ")))
	}
	if problems := validation.IsDNS1123Label(s.takeover.LeaseNamespace); len(problems) > 0 && s.takeover.LeaseNamespace != "" {
		errs = append(errs, fmt.Errorf("--leader-election-namespace=%q: %s", s.takeover.LeaseNamespace, strings.Join(problems, "; ")))
	}
	return errors.Join(errs...)
}

// newGuard returns what keeps the provisioner from acting while Karpenter may.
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
		OnWaiting: func() { sched.PendingPods.Publish(nil) },
	}, nil
}

// leaseHolder is our identity in Karpenter's lease. It must never change, or a new release would mistake the
// previous one for Karpenter.
func leaseHolder(own cache.ObjectName) string { return takeover.HolderPrefix + own.String() }
