package app

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

const (
	gateNodeRepair           = "NodeRepair"
	gateTerminateFirstDrift  = "TerminateFirstDrift"
	gateTerminateFirstRepair = "TerminateFirstRepair"
	gateReservedCapacity     = "ReservedCapacity"
	gateSpotToSpot           = "SpotToSpotConsolidation"
	gateDeletionCosts        = "PodDeletionCostManagement"
)

// featureGates is the value of --feature-gates. It keeps Karpenter's gates, and passes the rest on to kube-scheduler's value.
type featureGates struct {
	pflag.Value
	enabled map[string]bool
}

func wrapFeatureGates(flag *pflag.Flag) *featureGates {
	g := &featureGates{Value: flag.Value, enabled: map[string]bool{gateNodeRepair: false, gateReservedCapacity: true,
		gateTerminateFirstDrift: false, gateTerminateFirstRepair: false,
		gateSpotToSpot: false, gateDeletionCosts: false, takeover.GateCapacityBuffer: false, takeover.GateNodeOverlay: false, takeover.GateStaticCapacity: false}}
	flag.Value = g
	for _, name := range slices.Sorted(maps.Keys(g.enabled)) {
		flag.Usage += fmt.Sprintf("\n%s=true|false (provisioner - default=%t)", name, g.enabled[name])
	}
	return g
}

func (g *featureGates) Set(list string) error {
	var passedOn []string
	for pair := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		if _, ours := g.enabled[name]; ours {
			on, err := parseGate(name, text, true)
			if err != nil {
				return err
			}
			g.enabled[name] = on
		} else if strings.TrimSpace(pair) != "" {
			passedOn = append(passedOn, pair)
		}
	}
	if len(passedOn) == 0 {
		return nil
	}
	return g.Value.Set(strings.Join(passedOn, ","))
}

// parseGate reads a gate's value. One that is not supported may only be off.
func parseGate(name, text string, supported bool) (on bool, err error) {
	if on, err = strconv.ParseBool(strings.TrimSpace(text)); err != nil {
		return false, fmt.Errorf("gate %s must be true or false, not %q", name, text)
	}
	if on && !supported {
		return false, fmt.Errorf("gate %s: this release does not have that feature", name)
	}
	return on, nil
}

// features are those that the settings turn on.
func (s *settings) features() report.Features {
	on := s.gates.enabled
	return report.Features{NodeOverlay: on[takeover.GateNodeOverlay], CapacityBuffer: on[takeover.GateCapacityBuffer], StaticCapacity: on[takeover.GateStaticCapacity], Surge: s.surge}
}
