package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
)

type options struct {
	product, peer, catalog, dir string
	seed                        uint64
}

func main() {
	var o options
	flag.StringVar(&o.product, "product", "bin/karpenter-scheduler", "the karpenter-scheduler `binary`")
	flag.StringVar(&o.peer, "peer", "", "the `binary` built from test/peer (default: no comparison)")
	flag.StringVar(&o.catalog, "catalog", "", "a catalogue `file` (default: the built-in catalogue)")
	flag.StringVar(&o.dir, "dir", "", "a `directory` to keep the scenarios in (default: they are deleted)")
	flag.Uint64Var(&o.seed, "seed", 1, "the seed of the scenarios")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: bench [flags] [KIND-PODS...]\nKinds: %s\n", kindNames())
		flag.PrintDefaults()
	}
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, flag.Args())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, names []string) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	if o.dir == "" {
		if o.dir, err = os.MkdirTemp("", "bench"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(o.dir) }()
	} else if err := os.MkdirAll(o.dir, 0o755); err != nil {
		return err
	}
	if o.catalog == "" {
		o.catalog = filepath.Join(o.dir, "catalog.json")
		if err := writeJSON(o.catalog, builtin.Catalog()); err != nil {
			return err
		}
	}

	printHeader(os.Stdout, o.peer != "")
	var rows []row
	for _, s := range chosen {
		r, err := compare(ctx, o, s)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		r.print(os.Stdout)
		rows = append(rows, r)
	}
	printSummary(os.Stdout, rows)
	return nil
}

func compare(ctx context.Context, o options, s scenario) (row, error) {
	c, path := s.generate(o.seed), filepath.Join(o.dir, s.name+".json")
	r := row{scenario: s.name, pods: c.pods()}
	if err := writeJSON(path, c.list()); err != nil {
		return r, err
	}
	var err error
	r.ours, err = measure(ctx, r.pods, o.product, "plan", "-f", path, "--catalog", o.catalog, "-o", "json")
	if err != nil || o.peer == "" {
		return r, err
	}
	if c.stateful {
		// The peer has no API server to look volumes up in, and is spared them.
		c.stateful, path = false, filepath.Join(o.dir, s.name+"-without-volumes.json")
		if err := writeJSON(path, c.list()); err != nil {
			return r, err
		}
	}
	peer, err := measure(ctx, r.pods, o.peer, "-f", path, "--catalog", o.catalog)
	r.peer = &peer
	return r, err
}

// choose returns the named scenarios, or the default ones.
func choose(names []string) ([]scenario, error) {
	if len(names) == 0 {
		names = defaultScenarios
	}
	var chosen []scenario
	for _, name := range names {
		s, err := parseScenario(name)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, s)
	}
	return chosen, nil
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
