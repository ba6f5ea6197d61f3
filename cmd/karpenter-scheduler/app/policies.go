package app

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// addPolicyFlags declares the planner's policies, which the scheduler, plan and explain all take.
func addPolicyFlags(fs *pflag.FlagSet, options *planner.Options) {
	fs.Var(&policyFlag{byDefault: "Respect", other: "Ignore", isOther: &options.IgnorePreferences}, "preference-policy",
		"Whether nodes are bought to suit pods' preferred affinities and ScheduleAnyway spread.")
	fs.Var(&policyFlag{byDefault: "Strict", other: "BestEffort", isOther: &options.RelaxMinValues}, "min-values-policy",
		"Whether a pool whose minValues cannot be met launches nothing, or launches with fewer values.")
	fs.BoolVar(&options.IgnoreDRARequests, "ignore-dra-requests", false,
		"Buy no node for a pod that has resourceClaims, and plan no move of one.")
}

// policyFlag is a flag with two named values, which sets a boolean.
type policyFlag struct {
	byDefault, other string
	isOther          *bool
}

func (p *policyFlag) Type() string { return p.byDefault + "|" + p.other }

func (p *policyFlag) String() string {
	if p.isOther != nil && *p.isOther {
		return p.other
	}
	return p.byDefault
}

func (p *policyFlag) Set(value string) error {
	if value != p.byDefault && value != p.other {
		return fmt.Errorf("must be %s or %s", p.byDefault, p.other)
	}
	*p.isOther = value == p.other
	return nil
}
