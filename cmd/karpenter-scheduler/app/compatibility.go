package app

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// addCompatibilityFlags declares the flags of Karpenter's that mean nothing here. A value that asks for
// different behaviour is refused, and one that only tunes Karpenter's internals is ignored.
func (p *processSettings) addCompatibilityFlags(fs *pflag.FlagSet) {
	p.ignoredFlags = pflag.NewFlagSet("", pflag.ContinueOnError)
	p.ignoredFlags.Int64("cpu-requests", 1000, "No effect: the number of workers does not depend on the CPU request.")
	p.ignoredFlags.String("karpenter-service", "", "No effect: there is no webhook.")
	p.ignoredFlags.Bool("disable-controller-warmup", true, "No effect: a standby keeps its caches full unless --config sets delayCacheUntilActive.")
	fs.AddFlagSet(p.ignoredFlags)

	addFixed := func(name string, value fixedFlag) {
		flag := fs.VarPF(&value, name, "", "Only the default is accepted: "+value.because+".")
		if value.kind == "bool" {
			flag.NoOptDefVal = "true"
		}
	}
	addFixed("legacy-node-repair", fixedFlag{"bool", "false", "repair always keeps to the pool's budgets"})
	addFixed("scheduler-config", fixedFlag{"string", "", "plans follow the scheduler's own profile, so put defaultConstraints in the PodTopologySpread arguments of --config"})
	fs.Var(&p.awsGates, "aws-feature-gates", "RebootForRepair=true has NodeRepair reboot a node whose GPU fault a reboot may clear. NodeClassCEL may only be false: kubelet settings take no CEL expressions. DRANVIDIAGPU and DRAEFA have no effect: those devices are always known.")
}

// fixedFlag is a flag that has one acceptable value.
type fixedFlag struct{ kind, value, because string }

func (f *fixedFlag) Type() string   { return f.kind }
func (f *fixedFlag) String() string { return f.value }

func (f *fixedFlag) Set(value string) error {
	if on, err := strconv.ParseBool(value); err == nil && f.kind == "bool" {
		value = strconv.FormatBool(on)
	}
	if value != f.value {
		return fmt.Errorf("only %q is supported: %s", f.value, f.because)
	}
	return nil
}

// awsGatesFlag is the value of --aws-feature-gates.
type awsGatesFlag struct{ rebootForRepair bool }

func (*awsGatesFlag) Type() string   { return "string" }
func (*awsGatesFlag) String() string { return "" }

func (g *awsGatesFlag) Set(list string) error {
	for pair := range strings.SplitSeq(strings.ReplaceAll(list, " ", ""), ",") {
		if pair == "" {
			continue
		}
		name, text, _ := strings.Cut(pair, "=")
		if !slices.Contains([]string{"NodeClassCEL", "DRANVIDIAGPU", "DRAEFA", "RebootForRepair"}, name) {
			return fmt.Errorf("gate %s is unknown", name)
		}
		on, err := parseGate(name, text, name != "NodeClassCEL")
		if err != nil {
			return err
		}
		if name == "RebootForRepair" {
			g.rebootForRepair = on
		}
	}
	return nil
}

// ignoredFlagsInUse lists the flags that were given a value and have no effect.
func (p *processSettings) ignoredFlagsInUse() (names []string) {
	p.ignoredFlags.VisitAll(func(flag *pflag.Flag) {
		if flag.Value.String() != flag.DefValue {
			names = append(names, flag.Name)
		}
	})
	return names
}

// refusedSettings tries settings, by the names of flags, on the controller's own flags. A name that is no flag
// may be any variable of the environment, and is passed over.
func refusedSettings(values map[string]string) (refusals []string) {
	s := newSettings()
	for _, flag := range s.envFlags {
		tries := []string{values[flag.Name]}
		if strings.HasSuffix(flag.Name, "feature-gates") {
			// Karpenter's chart states every gate, and one that is off asks for nothing.
			tries = slices.DeleteFunc(strings.Split(strings.ReplaceAll(tries[0], " ", ""), ","), func(pair string) bool { return strings.HasSuffix(pair, "=false") })
		}
		for _, value := range tries {
			var err error
			gate, _, _ := strings.Cut(value, "=")
			switch _, known := s.gates.enabled[gate]; {
			case value == "":
			case flag.Name == "feature-gates" && !known:
				// kube-scheduler's value would take the gate now, and refuse it only at start-up.
				err = fmt.Errorf("gate %s is unknown", gate)
			default:
				err = flag.Value.Set(value)
			}
			if err != nil {
				refusals = append(refusals, fmt.Sprintf("%s: %v", envName(flag.Name), err))
			}
		}
	}
	return refusals
}
