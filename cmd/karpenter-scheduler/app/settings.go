package app

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/gangs"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provisioning"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// settings are the values of the root command's flags.
type settings struct {
	scheduler *scheduler.Options
	policy    slot.Policy
	provision provisionSettings
	gangs     gangs.Options
	takeover  takeover.Options
	aws       aws.Options
	openAWS   func(context.Context) (*api.Client, error)
	gates     *featureGates
	process   processSettings
	dryRun    bool
	surge     bool

	steerScaleDown bool

	clientQPS, clientBurst  int
	metricsPort, healthPort int

	sections cliflag.NamedFlagSets
	// ownSections counts the first of the sections, which are ours. The rest are kube-scheduler's.
	ownSections int
	// envFlags are the flags that can also be set in the environment.
	envFlags []*pflag.Flag
}

// provisionSettings say when to plan, and how.
type provisionSettings struct {
	provisioning.Options
	Planner planner.Options
}

func newSettings() *settings {
	s := &settings{scheduler: scheduler.NewOptions(), aws: aws.DefaultOptions(), openAWS: api.Open}
	s.addFlags(s.sections.FlagSet("provisioning"))
	s.addTakeoverFlags(s.sections.FlagSet("provisioning"))
	addAWSFlags(s.sections.FlagSet("AWS"), &s.aws)
	s.process.addFlags(s.sections.FlagSet("process"))
	s.process.addCompatibilityFlags(s.sections.FlagSet("compatibility"))
	for _, name := range s.sections.Order {
		s.sections.FlagSets[name].VisitAll(func(flag *pflag.Flag) { s.envFlags = append(s.envFlags, flag) })
	}
	s.ownSections = len(s.sections.Order)
	schedulerFlags := s.scheduler.Flags()
	for _, name := range schedulerFlags.Order {
		s.sections.FlagSet(name).AddFlagSet(schedulerFlags.FlagSets[name])
		if flag := schedulerFlags.FlagSets[name].Lookup("feature-gates"); flag != nil {
			s.gates = wrapFeatureGates(flag)
			s.envFlags = append(s.envFlags, flag)
		}
	}
	return s
}

func (s *settings) addFlags(fs *pflag.FlagSet) {
	fs.DurationVar(&s.provision.BatchIdle, "batch-idle-duration", time.Second, "Plan for pending pods once no more have come for this long.")
	fs.DurationVar(&s.provision.BatchMax, "batch-max-duration", 10*time.Second, "Plan for pending pods after this long, even if more keep coming. A batch of 500 pods, or of mixed priorities, waits half as long.")
	addPolicyFlags(fs, &s.provision.Planner)
	fs.StringSliceVar(&s.policy.Others, "provision-for-schedulers", []string{slot.AnyScheduler},
		"Names of other schedulers whose unschedulable pods get nodes too. * is all of them, and empty is none.")
	fs.DurationVar(&s.policy.Wait, "slot-wait", 2*time.Minute,
		"The longest that a pod waits for the node bought for it while a node that was bought along with that one has room to spare. "+
			"It also bounds how long a nomination holds room, a zone is kept for a StatefulSet's replica, and a node may refuse a pod before another is planned.")
	fs.DurationVar(&s.policy.PreemptionWait, "preemption-wait", 5*time.Minute,
		"How long a pod that a node can be bought for refrains from preempting pods whose priority is not negative. With 0, it preempts if it can and is bought for if not.")
	fs.DurationVar(&s.provision.Reservation, "reservation-timeout", 15*time.Second,
		"The longest that a new node, once Ready, is kept from other schedulers while its pods bind. With 0, no node is ever kept from them.")
	fs.DurationVar(&s.gangs.Timeout, "gang-timeout", 15*time.Minute, "How long a gang may hold room before all of its nodes take pods. It then gives all of it back, and backs off.")
	fs.DurationVar(&s.gangs.Booking, "booking-timeout", 10*time.Minute, "How long the room of a provisioned ProvisioningRequest is held for pods that have not come.")
	fs.IntVar(&s.gangs.MaxRequestPods, "max-request-pods", gang.DefaultMaxRequestPods,
		"The most pods that a ProvisioningRequest may ask for. No ResourceQuota bounds a request. With 0, requests are left to another controller.")
	fs.BoolVar(&s.surge, "surge", false,
		"Have the successor of a Deployment's pod available before the pod is evicted, where the annotation karpenter-scheduler/surge asks for it.")
	fs.BoolVar(&s.steerScaleDown, "steer-scale-down", true,
		"Give this scheduler's pods deletion costs, so that a ReplicaSet that scales down empties whole nodes. The gate PodDeletionCostManagement does that for all pods.")
	fs.BoolVar(&s.dryRun, "dry-run", false,
		"Only report what would be launched and consolidated. No pod is bound, no lease taken, and nothing written to the cluster or to AWS.")
	fs.IntVar(&s.clientQPS, "kube-client-qps", 200, "Requests a second that the provisioner may send to the API server, besides the scheduler's.")
	fs.IntVar(&s.clientBurst, "kube-client-burst", 300, "Requests that the provisioner may send to the API server at once.")
	fs.IntVar(&s.metricsPort, "metrics-port", 8080, "The port of /metrics in plain HTTP, on --bind-address. 0 turns it off.")
	fs.IntVar(&s.healthPort, "health-probe-port", 8081, "The port of /healthz and /readyz in plain HTTP, on --bind-address. 0 turns it off.")
}

// complete fills from the environment what the flags left out, and checks the result.
func (s *settings) complete(lookupEnv func(string) (string, bool)) error {
	errs := []error{s.readEnvironment(lookupEnv), s.validate(), s.validateTakeoverFlags(), s.aws.Validate(), s.process.complete(s.flag, s.metricsPort)}
	if s.dryRun {
		// The secure port is served by the scheduler, which a dry run never starts.
		errs = append(errs, s.flag("secure-port").Value.Set("0"))
	}
	return errors.Join(errs...)
}

// envName is the environment variable of a flag, such as BATCH_MAX_DURATION.
func envName(flag string) string { return strings.ToUpper(strings.ReplaceAll(flag, "-", "_")) }

func (s *settings) readEnvironment(lookupEnv func(string) (string, bool)) error {
	var errs []error
	for _, flag := range s.envFlags {
		name := envName(flag.Name)
		// Charts leave a variable empty to mean the default, but an empty list is a choice.
		value, isSet := lookupEnv(name)
		if _, isList := flag.Value.(pflag.SliceValue); flag.Changed || !isSet || value == "" && !isList {
			continue
		}
		if err := flag.Value.Set(value); err != nil {
			errs = append(errs, fmt.Errorf("environment variable %s=%q: %w", name, value, err))
		}
	}
	return errors.Join(errs...)
}

func (s *settings) validate() error {
	var errs []error
	for _, flag := range s.envFlags {
		if flag.Value.Type() == "duration" && strings.HasPrefix(flag.Value.String(), "-") {
			errs = append(errs, fmt.Errorf("--%s=%s: must not be negative", flag.Name, flag.Value))
		}
	}
	checkRange := func(name string, value, minValue, maxValue int) {
		if value < minValue || value > maxValue {
			errs = append(errs, fmt.Errorf("--%s=%d: must be from %d to %d", name, value, minValue, maxValue))
		}
	}
	checkRange("kube-client-qps", s.clientQPS, 1, math.MaxInt32)
	checkRange("kube-client-burst", s.clientBurst, 1, math.MaxInt32)
	checkRange("max-request-pods", s.gangs.MaxRequestPods, 0, math.MaxUint16)
	checkRange("metrics-port", s.metricsPort, 0, math.MaxUint16)
	checkRange("health-probe-port", s.healthPort, 0, math.MaxUint16)
	for _, name := range []string{"gang-timeout", "booking-timeout"} {
		if s.flag(name).Value.String() == "0s" {
			errs = append(errs, fmt.Errorf("--%s=0s: must be positive", name))
		}
	}
	if slices.Contains(s.policy.Others, "") {
		errs = append(errs, errors.New("--provision-for-schedulers: a name in the list is empty"))
	}
	return errors.Join(errs...)
}

func (s *settings) flag(name string) *pflag.Flag {
	for _, section := range s.sections.FlagSets {
		if flag := section.Lookup(name); flag != nil {
			return flag
		}
	}
	return nil
}
