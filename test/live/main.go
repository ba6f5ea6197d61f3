package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/live/day"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/replay"
)

const (
	startPatience = 5 * time.Minute
	// stagger is the time between the starts of runs. A run needs most CPU while its first nodes join,
	// and at each step. This is longer than a boot, and no multiple of the time between steps.
	stagger = 34 * time.Second
)

type options struct {
	bin, catalog, dir, picture, runs string
	seed                             uint64
	length                           time.Duration
}

// contender is one way to run the cluster.
type contender struct {
	name, title, colour string
	dashed              bool
	// peer is Karpenter. tuned is MostAllocated scoring in the stock scheduler, with the policy Balanced.
	peer, tuned              bool
	handOver, replaceDefault bool
}

const defaultRuns = "karpenter,tuned,handed-over,not-handed-over"

var contenders = []contender{
	{name: "karpenter", title: "Karpenter", colour: "#d95f02", peer: true},
	{name: "tuned", title: "Karpenter, tuned", colour: "#a6761d", dashed: true, peer: true, tuned: true},
	{name: "handed-over", title: "karpenter-scheduler, pods handed over", colour: "#1450b4", handOver: true},
	{name: "not-handed-over", title: "karpenter-scheduler, none handed over", colour: "#2b9bd7", dashed: true},
	{name: "replacement", title: "karpenter-scheduler, as the only scheduler", colour: "#1b9e77", replaceDefault: true},
}

type run struct {
	contender
	replay.Result
}

func main() {
	var o options
	flag.StringVar(&o.bin, "bin", "bin", "the `directory` of the binaries sandbox, karpenter-scheduler and peer-live")
	flag.StringVar(&o.catalog, "catalog", "", "a catalogue `file` (default: the built-in catalogue)")
	flag.StringVar(&o.dir, "dir", ".sandbox/live", "the `directory` for each run's replay, logs and result.json")
	flag.StringVar(&o.picture, "svg", "", "the `file` to draw in (default: cost.svg in -dir)")
	flag.StringVar(&o.runs, "runs", defaultRuns, "which runs to play, of "+allRuns())
	flag.Uint64Var(&o.seed, "seed", 1, "the seed of the day")
	flag.DurationVar(&o.length, "length", 20*time.Minute, "the length of the day")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := compare(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "live:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context, o options) error {
	runs, err := choose(o.runs)
	if err != nil {
		return err
	}
	catalog := builtin.Catalog()
	if o.catalog != "" {
		if catalog, err = offering.LoadCatalog(o.catalog); err != nil {
			return err
		}
	}
	fmt.Fprintf(os.Stderr, "Playing %s for %s each, starting %s apart; logs are in %s\n", o.runs, o.length, stagger, o.dir)
	all, ctx := errgroup.WithContext(ctx)
	for i := range runs {
		all.Go(func() (err error) {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(time.Duration(i) * stagger):
			}
			if runs[i].Result, err = play(ctx, o, runs[i].contender, catalog); err != nil {
				return fmt.Errorf("%s: %w", runs[i].name, err)
			}
			return nil
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	if o.picture == "" {
		o.picture = filepath.Join(o.dir, "cost.svg")
	}
	tablePath := filepath.Join(o.dir, "table.md")
	faults := []error{os.WriteFile(o.picture, draw(runs), 0o644), os.WriteFile(tablePath, []byte(table(runs)), 0o644)}
	fmt.Printf("%s\nThe table is in %s, and the picture in %s\n", table(runs), tablePath, o.picture)
	for _, r := range runs {
		for _, warning := range r.Warnings() {
			fmt.Printf("Warning for %s: %s\n", r.name, warning)
		}
		for _, fault := range r.Faults {
			faults = append(faults, fmt.Errorf("%s: %s", r.name, fault))
		}
	}
	return errors.Join(faults...)
}

func choose(names string) ([]run, error) {
	var runs []run
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(contenders, func(c contender) bool { return c.name == name })
		if i < 0 {
			return nil, fmt.Errorf("-runs: %q is not one of %s", name, allRuns())
		}
		if slices.ContainsFunc(runs, func(r run) bool { return r.name == name }) {
			return nil, fmt.Errorf("-runs: %q is named twice", name)
		}
		runs = append(runs, run{contender: contenders[i]})
	}
	return runs, nil
}

func allRuns() string {
	var names []string
	for _, c := range contenders {
		names = append(names, c.name)
	}
	return strings.Join(names, ", ")
}

// script returns the day as this contender plays it.
func (c contender) script(o options) (*replay.Script, error) {
	script, err := day.Generate(day.Options{Seed: o.seed, Length: o.length, KWOK: c.peer, Balanced: c.tuned})
	if err == nil && c.handOver {
		err = script.HandOver()
	}
	return script, err
}

func play(ctx context.Context, o options, c contender, catalog *offering.Catalog) (replay.Result, error) {
	dir := filepath.Join(o.dir, c.name)
	script, err := c.script(o)
	if err == nil {
		err = script.Write(dir)
	}
	if err != nil {
		return replay.Result{}, err
	}
	starting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	s, err := sandbox.Start(starting, replay.Timed(sandbox.Options{
		Dir: dir, Catalog: catalog, SandboxBinary: filepath.Join(o.bin, "sandbox"), ProductBinary: filepath.Join(o.bin, sandbox.ProductName),
		WithoutProduct: c.peer, MostAllocated: c.tuned, Product: sandbox.ProductOptions{ReplaceDefault: c.replaceDefault},
	}, replay.BootTime))
	if err != nil {
		return replay.Result{}, err
	}
	defer s.Close()
	if c.peer {
		if err := startPeer(starting, s, filepath.Join(o.bin, "peer-live")); err != nil {
			return replay.Result{}, err
		}
	}
	result, err := replay.Play(ctx, s, script, func(sample replay.Sample) { fmt.Fprintf(os.Stderr, "%-16s%s\n", c.name, sample) })
	if err != nil {
		return result, err
	}
	return result, writeJSON(filepath.Join(dir, "result.json"), result)
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
