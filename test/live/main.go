// Command live generates a replay, plays it on karpenter-scheduler and on Karpenter, each in a
// sandbox of its own, and draws the cost curves. Run it with `make bench-live`; docs/sandbox.md
// gives the method.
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
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/replay"
)

const startPatience = 5 * time.Minute

type options struct {
	bin, catalog, dir, picture, runs string
	seed                             uint64
	until                            time.Duration
}

// contender is one way to run the cluster.
type contender struct {
	name, title, colour  string
	peer, replaceDefault bool
}

var contenders = []contender{
	{name: "karpenter", title: "Karpenter", colour: "#d95f02", peer: true},
	{name: "replacement", title: "karpenter-scheduler", colour: "#1f6fd0", replaceDefault: true},
	{name: "secondary", title: "karpenter-scheduler, binding no pod", colour: "#1b9e77"},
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
	flag.StringVar(&o.runs, "runs", "karpenter,replacement", "which of karpenter, replacement and secondary to play")
	flag.Uint64Var(&o.seed, "seed", 1, "the seed of the replay")
	flag.DurationVar(&o.until, "until", endSeconds*time.Second, "end the runs after this long")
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
	if o.until <= 0 {
		return fmt.Errorf("-until: %s is not positive", o.until)
	}
	catalog := builtin.Catalog()
	if o.catalog != "" {
		if catalog, err = offering.LoadCatalog(o.catalog); err != nil {
			return err
		}
	}
	fmt.Fprintf(os.Stderr, "Playing %s side by side for %s; logs are in %s\n", o.runs, min(o.until, endSeconds*time.Second), o.dir)
	all, ctx := errgroup.WithContext(ctx)
	for i := range runs {
		all.Go(func() (err error) {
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
	faults := []error{os.WriteFile(o.picture, draw(runs), 0o644)}
	printTable(os.Stdout, runs)
	fmt.Println("\nThe cost curves are in", o.picture)
	for _, r := range runs {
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
			return nil, fmt.Errorf("-runs: %q is not karpenter, replacement or secondary", name)
		}
		runs = append(runs, run{contender: contenders[i]})
	}
	return runs, nil
}

func play(ctx context.Context, o options, c contender, catalog *offering.Catalog) (replay.Result, error) {
	dir, d := filepath.Join(o.dir, c.name), generate(o.seed)
	d.ForPeer = c.peer
	script, err := d.write(dir)
	if err != nil {
		return replay.Result{}, err
	}
	script.Cut(o.until)
	starting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	s, err := sandbox.Start(starting, replay.Timed(sandbox.Options{
		Dir: dir, Catalog: catalog, SandboxBinary: filepath.Join(o.bin, "sandbox"), ProductBinary: filepath.Join(o.bin, sandbox.ProductName),
		WithoutProduct: c.peer, Product: sandbox.ProductOptions{ReplaceDefault: c.replaceDefault},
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
	result, err := replay.Play(ctx, s, script, func(sample replay.Sample) { fmt.Fprintf(os.Stderr, "%-12s%s\n", c.name, sample) })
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
