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
	gateNodeRepair       = "NodeRepair"
	gateReservedCapacity = "ReservedCapacity"
	gateSpotToSpot       = "SpotToSpotConsolidation"
	gateDeletionCosts    = "PodDeletionCostManagement"
	gateCapacityBuffer   = takeover.GateCapacityBuffer
	gateNodeOverlay      = takeover.GateNodeOverlay
	gateStaticCapacity   = takeover.GateStaticCapacity
)

// unbuiltGates are Karpenter's gates for features that this release lacks. They may be turned off,
// as Karpenter's chart does, but turning one on is refused rather than ignored.
var unbuiltGates = []string{"TerminateFirstDrift", "TerminateFirstRepair"}

// gates is --feature-gates. It keeps Karpenter's gates, and passes the rest on to the scheduler.
type gates struct {
	pflag.Value
	enabled map[string]bool
}

func shareGates(flag *pflag.Flag) *gates {
	g := &gates{Value: flag.Value, enabled: map[string]bool{gateNodeRepair: false, gateReservedCapacity: true,
		gateSpotToSpot: false, gateDeletionCosts: false, gateCapacityBuffer: false, gateNodeOverlay: false, gateStaticCapacity: false}}
	flag.Value = g
	for _, name := range slices.Sorted(maps.Keys(g.enabled)) {
		flag.Usage += fmt.Sprintf("\n%s=true|false (provisioner - default=%t)", name, g.enabled[name])
	}
	return g
}

func (g *gates) Set(list string) error {
	var schedulers []string
	for pair := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		_, built := g.enabled[name]
		if !built && !slices.Contains(unbuiltGates, name) {
			if strings.TrimSpace(pair) != "" {
				schedulers = append(schedulers, pair)
			}
			continue
		}
		on, err := strconv.ParseBool(strings.TrimSpace(text))
		switch {
		case err != nil:
			return fmt.Errorf("gate %s must be true or false, not %q", name, text)
		case built:
			g.enabled[name] = on
		case on:
			return fmt.Errorf("gate %s: this release does not have that feature", name)
		}
	}
	if len(schedulers) == 0 {
		return nil
	}
	return g.Value.Set(strings.Join(schedulers, ","))
}

// features are those that the settings turn on.
func (s *settings) features() report.Features {
	on := s.gates.enabled
	return report.Features{NodeOverlay: on[gateNodeOverlay], CapacityBuffer: on[gateCapacityBuffer], StaticCapacity: on[gateStaticCapacity], Surge: s.surge}
}
