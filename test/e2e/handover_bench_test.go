package e2e

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

var handOverOnly = flag.String("scenarios", "", "the scenarios that BenchmarkHandOver plays, separated by spaces or commas; all if empty")

// maxTimeRatio is the most that our pods may take, as a share of the time that the stock scheduler's take.
const maxTimeRatio = 1.1

// handOverNodes makes the shortest time that is compared 15 s, so that a second of noise cannot
// exceed maxTimeRatio. Waiting for a node in place of free room more than triples that time.
var handOverNodes = kubelet.Behaviour{BootTime: 40 * time.Second, PodStartTime: 10 * time.Second, PodStopTime: 5 * time.Second}

// BenchmarkHandOver plays each scenario on our scheduler and on the stock one at the same moment, in a
// pool each. It fails if handing the pods over made them slower, bought more nodes, or failed a pod.
func BenchmarkHandOver(b *testing.B) {
	var comparisons []*comparison
	// This cleanup runs last, so that a missed target does not have every environment print its objects.
	b.Cleanup(func() {
		for _, c := range comparisons {
			for _, miss := range c.misses() {
				b.Errorf("%s: %s", c.name, miss)
			}
		}
	})
	var playing []*comparison
	for _, s := range chosenScenarios(b) {
		playing = append(playing, &comparison{handOverScenario: s, ours: newContender(b), stock: newContender(b, harness.DefaultScheduler())})
	}
	var running sync.WaitGroup
	for _, c := range playing {
		running.Go(c.run)
	}
	running.Wait()
	if b.Failed() {
		return
	}
	comparisons = playing
	printComparisons(os.Stdout, comparisons)
	b.ReportMetric(0, "ns/op")
	for _, c := range comparisons {
		b.ReportMetric(c.ratio(), c.name+"-ratio")
	}
}

func chosenScenarios(b *testing.B) (chosen []handOverScenario) {
	var known []string
	for _, s := range handOverScenarios {
		known = append(known, s.name)
	}
	for name := range strings.FieldsSeq(strings.ReplaceAll(*handOverOnly, ",", " ")) {
		i := slices.Index(known, name)
		if i < 0 {
			b.Fatalf("-scenarios: there is no scenario %q, only %s", name, strings.Join(known, ", "))
		}
		chosen = append(chosen, handOverScenarios[i])
	}
	if len(chosen) == 0 {
		return handOverScenarios
	}
	return chosen
}

// contender is one scheduler's part in a scenario: a namespace and a pool of its own.
type contender struct {
	*harness.Env
	// scheduler holds the options that give a pod to this scheduler.
	scheduler []harness.PodOption
	history   *podHistory
	// start and deadline bound the part of the scenario that is measured.
	start, deadline time.Time
	result          handOverResult
}

func newContender(b *testing.B, scheduler ...harness.PodOption) *contender {
	env := harness.Serial(b)
	// They are counted as failed pods.
	env.AllowRejections()
	env.Pool(harness.Types("m6i.xlarge"))
	env.ApplyYAML("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NAME-placeholder}, value: -10}")
	concurrent := *env
	concurrent.T = concurrentTB{b}
	return &contender{Env: &concurrent, scheduler: scheduler, history: watchPods(env)}
}

// concurrentTB lets a goroutine other than the benchmark's own fail it. A fatal error ends only that goroutine.
type concurrentTB struct{ testing.TB }

func (t concurrentTB) Fatal(args ...any) {
	t.Error(args...)
	runtime.Goexit()
}

func (t concurrentTB) Fatalf(format string, args ...any) { t.Fatal(fmt.Sprintf(format, args...)) }

func (c *contender) pod(options ...harness.PodOption) []harness.PodOption {
	return slices.Concat(c.scheduler, options)
}

// prepare builds the scenario's starting state on nodes that boot at once. Later nodes take their full time.
func (c *contender) prepare(s handOverScenario) {
	quick := handOverNodes
	quick.BootTime = harness.BootTime
	c.Behave(quick)
	s.prepare(c)
	for _, instance := range c.Instances() {
		c.Kubelets.SetBehaviour(instance.ID, quick)
	}
	c.Behave(handOverNodes)
}

func (c *contender) play(s handOverScenario) {
	// A launch that was decided as the last pod became Ready is counted too.
	const lastLaunch = 3 * time.Second
	launched := len(c.Launches())
	c.start = time.Now()
	c.deadline = c.start.Add(s.limit)
	s.play(c)
	for !s.done(c) && time.Now().Before(c.deadline) {
		time.Sleep(100 * time.Millisecond)
	}
	finished := s.done(c)
	time.Sleep(lastLaunch)
	pods := c.history.since(c.start, time.Now())
	c.result = handOverResult{
		finished: finished, toReady: s.timeToReady(pods), longestWait: pods.longestWait(), overtakenBy: pods.mostOvertaken(),
		bought: len(c.Launches()) - launched, preempted: c.history.count(wasPreempted), failed: c.history.count(hasFailed),
	}
}

// every calls do so many times, at fixed moments from the start, so that both contenders keep in step.
func (c *contender) every(interval time.Duration, times int, do func(round int)) {
	for round := range times {
		time.Sleep(time.Until(c.start.Add(time.Duration(round) * interval)))
		do(round)
	}
}

type handOverResult struct {
	// finished is false if the scenario's limit came first. The times are then lower bounds.
	finished                               bool
	toReady, longestWait                   time.Duration
	overtakenBy, bought, preempted, failed int
}

// comparison is one scenario, played by both schedulers.
type comparison struct {
	handOverScenario
	ours, stock *contender
}

func (c *comparison) run() {
	for _, stage := range []func(*contender, handOverScenario){(*contender).prepare, (*contender).play} {
		var both sync.WaitGroup
		both.Go(func() { stage(c.ours, c.handOverScenario) })
		both.Go(func() { stage(c.stock, c.handOverScenario) })
		both.Wait()
		if c.ours.T.Failed() {
			return
		}
	}
}

func (c *comparison) ratio() float64 {
	return c.ours.result.toReady.Seconds() / c.stock.result.toReady.Seconds()
}

// misses lists the targets that were not met.
func (c *comparison) misses() (misses []string) {
	ours, stock := c.ours.result, c.stock.result
	expect := func(met bool, format string, args ...any) {
		if !met {
			misses = append(misses, fmt.Sprintf(format, args...))
		}
	}
	longest := ours.longestWait.Seconds() / stock.longestWait.Seconds()
	expect(ours.finished, "our pods were not all Ready after %s", c.limit)
	expect(stock.finished, "the stock scheduler's pods were not all Ready after %s", c.limit)
	expect(c.ratio() <= maxTimeRatio, "the time to Ready is %.2f of the stock scheduler's, want at most %v", c.ratio(), maxTimeRatio)
	expect(longest <= maxTimeRatio, "the longest wait is %.2f of the stock scheduler's, want at most %v", longest, maxTimeRatio)
	expect(ours.bought <= stock.bought, "%d nodes were bought, against %d with the stock scheduler", ours.bought, stock.bought)
	expect(ours.failed+stock.failed == 0, "%d pods failed, and %d with the stock scheduler", ours.failed, stock.failed)
	return misses
}

func printComparisons(out io.Writer, comparisons []*comparison) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nSCENARIO\tSCHEDULER\tTO READY\tRATIO\tLONGEST WAIT\tOVERTAKEN BY\tNODES BOUGHT\tPREEMPTED\tFAILED\tNAMESPACE")
	for _, c := range comparisons {
		row := func(scheduler, ratio string, of *contender) {
			r, unfinished := of.result, ""
			if !r.finished {
				unfinished = " (unfinished)"
			}
			fmt.Fprintf(table, "%s\t%s\t%.1f s%s\t%s\t%.1f s\t%d\t%d\t%d\t%d\t%s\n", c.name, scheduler,
				r.toReady.Seconds(), unfinished, ratio, r.longestWait.Seconds(), r.overtakenBy, r.bought, r.preempted, r.failed, of.Name)
		}
		row("stock", "", c.stock)
		row("ours", fmt.Sprintf("%.2f", c.ratio()), c.ours)
	}
	_ = table.Flush()
}
