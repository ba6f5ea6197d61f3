package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/virtual"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of TestDays' first day")
	dayCount  = flag.Int("days", 1, "how many days TestDays plays")
	dayEvents = flag.Int("events", 15, "how many events each day has")
	briefDays = flag.Bool("brief", true, "play days of a few seconds each, with fewer workloads and kinds of events")
	shrinkFor = flag.Int("shrink", 0, "how many times a day that fails may be played again, to find the events that matter")
	keepIn    = flag.String("keep", "", "the `directory` in which the logs of a day that fails are kept; by default a temporary one")
)

// asDay, in the environment, has the test binary play that one day, since a process can hold only one virtual cluster.
const asDay = "SOAK_AS_DAY"

// dayRequest and dayAnswer pass between TestDays and the process of a day.
type (
	dayRequest struct {
		Seed    uint64
		Events  int
		Skipped []int
		Brief   bool
		Dir     string
	}
	dayAnswer struct {
		dayResult
		// Check is empty if the day has passed.
		Check, Failure string
	}
)

func TestDays(t *testing.T) {
	if request := os.Getenv(asDay); request != "" {
		virtual.Main(t, func() error { return answerDay(request) })
	}
	var mu sync.Mutex
	var passed []dayResult
	var playing errgroup.Group
	playing.SetLimit(runtime.GOMAXPROCS(0))
	for seed := *firstSeed; seed < *firstSeed+uint64(*dayCount); seed++ {
		playing.Go(func() error {
			t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
				if result, passes := checkDay(t, day{seed: seed, events: *dayEvents, brief: *briefDays}); passes {
					t.Logf("Passed, with %d events that struck and %d launches", result.Faults, result.Launches)
					mu.Lock()
					defer mu.Unlock()
					passed = append(passed, result)
				}
			})
			return nil
		})
	}
	must(t, playing.Wait())
	var sum dayResult
	for _, r := range passed {
		sum = dayResult{sum.Played + r.Played, sum.Faults + r.Faults, sum.Launches + r.Launches, sum.Length + r.Length, max(sum.LongestWait, r.LongestWait), max(sum.CostFactor, r.CostFactor)}
	}
	t.Logf("%d of %d days passed. In them %d events struck and %d instances were launched, in %.0f hours. The longest wait on an ordinary day was %s, and the highest cost at rest %.2f of a fresh plan's.",
		len(passed), *dayCount, sum.Faults, sum.Launches, sum.Length.Hours(), sum.LongestWait.Round(time.Second), sum.CostFactor)
}

func checkDay(t *testing.T, d day) (dayResult, bool) {
	if *keepIn != "" {
		must(t, os.MkdirAll(*keepIn, 0o750))
	}
	dir, err := os.MkdirTemp(*keepIn, fmt.Sprintf("day-%d-", d.seed)) //nolint:usetesting // The logs of a failure are kept.
	must(t, err)
	answer := d.playInProcess(t, dir)
	if answer.Check == "" {
		must(t, os.RemoveAll(dir))
		return answer.dayResult, true
	}
	d.events = answer.Played
	d.skipped = shrink(d.events, *shrinkFor, func(skipped []int) bool {
		return day{d.seed, d.events, skipped, d.brief}.playInProcess(t, t.TempDir()).Check == answer.Check
	})
	t.Errorf("Seed %d fails the check of %s: %s\nIts logs are in %s. These %d of its first %d events are enough:\n%s",
		d.seed, answer.Check, answer.Failure, dir, d.events-len(d.skipped), d.events, d)
	return dayResult{}, false
}

// String lists the events that happen, with their times since the first.
func (d day) String() string {
	var text strings.Builder
	var at time.Duration
	for _, event := range d.story() {
		if event.name != "" {
			fmt.Fprintf(&text, "%9s  %s\n", at.Round(time.Second), event.name)
		}
		at += event.pause
	}
	return text.String()
}

func (d day) playInProcess(t *testing.T, dir string) (answer dayAnswer) {
	self, errSelf := os.Executable()
	request, errRequest := json.Marshal(dayRequest{d.seed, d.events, d.skipped, d.brief, dir})
	log, errLog := os.Create(dayLog(dir))
	must(t, errors.Join(errSelf, errRequest, errLog))
	child := exec.CommandContext(t.Context(), self, "-test.run=^TestDays$")
	// Days run side by side, and one that has a processor to itself spends less on waking threads.
	child.Env = append(os.Environ(), asDay+"="+string(request), "GOMAXPROCS=1", "GOGC=800")
	child.Stdout, child.Stderr = log, log
	if err := errors.Join(child.Run(), log.Close()); err != nil {
		return dayAnswer{Check: "running", Failure: err.Error()}
	}
	text, err := os.ReadFile(filepath.Join(dir, "answer.json"))
	must(t, errors.Join(err, json.Unmarshal(text, &answer)))
	return answer
}

func answerDay(text string) error {
	var request dayRequest
	if err := json.Unmarshal([]byte(text), &request); err != nil {
		return err
	}
	ctx, d := context.Background(), day{request.Seed, request.Events, request.Skipped, request.Brief}
	m, err := d.start(ctx, request.Dir)
	if err != nil {
		return err
	}
	var answer dayAnswer
	answer.dayResult, err = d.play(ctx, m)
	if failed, is := errors.AsType[violation](err); is {
		answer.Check, answer.Failure = failed.check, failed.Error()
		err = saveCluster(ctx, m, filepath.Join(request.Dir, "cluster.yaml"))
	}
	data, errJSON := json.Marshal(answer)
	return errors.Join(err, errJSON, os.WriteFile(filepath.Join(request.Dir, "answer.json"), data, 0o600))
}

func saveCluster(ctx context.Context, m *mix, path string) error {
	s, err := m.look(ctx)
	pools, errPools := yaml.Marshal(s.pools)
	claims, errClaims := yaml.Marshal(s.claims)
	nodes, errNodes := yaml.Marshal(s.nodes)
	pods, errPods := yaml.Marshal(s.pods)
	list, errList := m.Kube.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
	pdbs, errPDBs := yaml.Marshal(list.Items)
	return errors.Join(err, errPools, errClaims, errNodes, errPods, errList, errPDBs, os.WriteFile(path, slices.Concat(pools, claims, nodes, pods, pdbs), 0o600))
}

// shrink returns as many of so many events as can be skipped while a day still fails. It skips ever shorter runs of them.
func shrink(events, tries int, fails func(skipped []int) bool) (skipped []int) {
	kept := make([]int, events)
	for i := range kept {
		kept[i] = i
	}
	for length := (events + 1) / 2; length > 0; length /= 2 {
		for at := 0; at < len(kept) && tries > 0; tries-- {
			end := min(at+length, len(kept))
			if more := slices.Concat(skipped, kept[at:end]); fails(more) {
				skipped, kept = more, slices.Delete(kept, at, end)
			} else {
				at = end
			}
		}
	}
	return skipped
}

func TestShrinkKeepsOnlyTheEventsThatMatter(t *testing.T) {
	skipped := shrink(100, 60, func(skipped []int) bool { return !slices.Contains(skipped, 7) && !slices.Contains(skipped, 61) })
	if len(skipped) != 98 || slices.Contains(skipped, 7) || slices.Contains(skipped, 61) {
		t.Errorf("the events 7 and 61 matter, and these were skipped: %v", skipped)
	}
}
