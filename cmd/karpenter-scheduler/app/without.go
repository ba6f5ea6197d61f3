package app

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

const featureSurge = "Surge"

// withoutFlag is the value of --without. A feature does nothing unless an object asks for it, so plan and
// explain take each to be on unless this flag names it.
type withoutFlag struct{ *report.Features }

func addWithoutFlag(fs *pflag.FlagSet, features *report.Features) {
	w := withoutFlag{features}
	for _, on := range w.byName() {
		*on = true
	}
	fs.Var(w, "without", "Features that are off in your cluster, of "+w.names()+".")
}

func (w withoutFlag) byName() map[string]*bool {
	return map[string]*bool{takeover.GateNodeOverlay: &w.NodeOverlay, takeover.GateCapacityBuffer: &w.CapacityBuffer, takeover.GateStaticCapacity: &w.StaticCapacity, featureSurge: &w.Surge}
}

func (w withoutFlag) names() string { return strings.Join(slices.Sorted(maps.Keys(w.byName())), ", ") }

func (w withoutFlag) Set(list string) error {
	for name := range strings.SplitSeq(list, ",") {
		on := w.byName()[strings.TrimSpace(name)]
		if on == nil {
			return fmt.Errorf("%q is not one of %s", name, w.names())
		}
		*on = false
	}
	return nil
}

func (withoutFlag) String() string { return "" }
func (withoutFlag) Type() string   { return "strings" }
