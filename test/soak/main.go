package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"
)

func main() {
	var (
		at      place
		mix     mixOptions
		crashes sweepOptions
	)
	flag.StringVar(&at.bin, "bin", "bin", "the `directory` of the binaries sandbox and karpenter-scheduler")
	flag.StringVar(&at.dir, "dir", ".sandbox/soak", "the `directory` for the sandboxes and their logs")
	flag.Uint64Var(&mix.seed, "seed", 1, "the seed of the mix")
	flag.IntVar(&mix.faults, "faults", 1000, "end the mix once so many faults have struck; 0 leaves it out")
	flag.IntVar(&mix.round, "round", 500, "let the cluster come to rest, and check it, after every so many faults")
	flag.BoolVar(&mix.replaceDefault, "replace-default", false, "run the mix with the product as the only scheduler")
	flag.Func("crashes", "make only the crashes that match this `regexp`, such as 'launch: after CreateFleet'", func(text string) (err error) {
		crashes.only, err = regexp.Compile(text)
		return err
	})
	flag.IntVar(&crashes.sandboxes, "sweep", 3, "crash at every write, in so many sandboxes side by side; 0 leaves that out")
	gangsOnly := flag.Bool("sweep-gangs", false, "sweep only the sequences of a gang")
	flag.Parse()
	if crashes.sequences = gangSequences; !*gangsOnly {
		crashes.sequences = slices.Concat(gangSequences, nodeSequences)
	}
	if flag.NArg() > 0 || mix.faults < 0 || mix.round < 1 || crashes.sandboxes < 0 {
		fmt.Fprintln(os.Stderr, "soak: it takes no arguments, -round is at least 1, and -faults and -sweep are at least 0")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := soak(ctx, at, mix, crashes)
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "soak: %v\nThe logs are under %s.\n", err, at.dir)
		os.Exit(1)
	}
}

func soak(ctx context.Context, at place, mix mixOptions, crashes sweepOptions) error {
	say := func(format string, args ...any) {
		fmt.Printf("%s %s\n", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
	}
	if mix.faults > 0 {
		mix.deck, mix.full, mix.pause, mix.calm = fullDeck(), true, meanPause, longCalm
		m, err := startMix(ctx, at.sub("mix"), mix, say)
		if err != nil {
			return err
		}
		err = m.run(ctx)
		m.Close()
		if err != nil {
			return err
		}
	}
	if crashes.sandboxes == 0 {
		return nil
	}
	return sweep(ctx, at, crashes, say)
}

// sayer reports progress and results.
type sayer func(format string, args ...any)

// place is where a sandbox finds its binaries and keeps its files.
type place struct{ bin, dir string }

func (p place) sub(name string) place { return place{p.bin, filepath.Join(p.dir, name)} }
