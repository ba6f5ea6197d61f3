package app

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
)

const featureSurge = "Surge"

// without is --without. Each of these features has to be asked for by an object too, so plan and
// explain take it to be on unless they are told otherwise.
type without struct{ *report.Features }

func addWithoutFlag(fs *pflag.FlagSet, features *report.Features) {
	w := without{features}
	for _, on := range w.byName() {
		*on = true
	}
	fs.Var(w, "without", "Features that are off in your cluster, of "+w.names()+".")
}

func (w without) byName() map[string]*bool {
	return map[string]*bool{gateNodeOverlay: &w.NodeOverlay, gateCapacityBuffer: &w.CapacityBuffer, gateStaticCapacity: &w.StaticCapacity, featureSurge: &w.Surge}
}

func (w without) names() string { return strings.Join(slices.Sorted(maps.Keys(w.byName())), ", ") }

func (w without) Set(list string) error {
	for name := range strings.SplitSeq(list, ",") {
		on := w.byName()[strings.TrimSpace(name)]
		if on == nil {
			return fmt.Errorf("%q is not one of %s", name, w.names())
		}
		*on = false
	}
	return nil
}

func (without) String() string { return "" }
func (without) Type() string   { return "strings" }
