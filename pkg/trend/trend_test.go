package trend

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// step sets the number of a pool's pods, of one CPU each, and lets time pass.
type step struct{ pods, seconds int }

func play(drained bool, steps ...step) Forecast {
	var h History
	h.SetBootTime(32 * time.Second)
	now, pods := time.Unix(1e9, 0), 0
	for _, s := range steps {
		for ; pods < s.pods; pods++ {
			h.Place(types.NamespacedName{Name: fmt.Sprint(pods)}, "pool", Load{MilliCPU: 1000}, now)
		}
		for ; pods > s.pods; pods-- {
			h.Remove(types.NamespacedName{Name: fmt.Sprint(pods - 1)}, drained, now)
		}
		now = now.Add(time.Duration(s.seconds) * time.Second)
	}
	return h.Forecasts(now)["pool"]
}

// ramp changes the pods by the same number at each step, and ends just after the last.
func ramp(from, by, seconds, count int) (steps []step) {
	for i := range count {
		steps = append(steps, step{from + i*by, seconds})
	}
	steps[count-1].seconds = 0
	return steps
}

func TestGrowth(t *testing.T) {
	for name, c := range map[string]struct {
		steps []step
		pods  int64
	}{
		"one burst":                       {[]step{{1000, 1}}, 0},
		"two bursts":                      {[]step{{500, 30}, {1000, 1}}, 0},
		"a young trickle, for its age":    {ramp(10, 1, 2, 8), 6},
		"an autoscaler, for a boot":       {ramp(1000, 8, 16, 10), 24},
		"three bursts":                    {[]step{{300, 40}, {600, 40}, {750, 5}}, 0},
		"a slow burst":                    {ramp(0, 100, 2, 11), 0},
		"a quick stream, for 16 pods":     {slices.Concat([]step{{5000, 100}}, ramp(5000, 10, 2, 11)), 16},
		"long, steep growth, for a tenth": {ramp(0, 10, 2, 201), 200},
		"steps with one missing":          {slices.Concat(ramp(1000, 8, 16, 6)[:5], []step{{1032, 16}, {1040, 16}, {1048, 0}}), 12},
		"a small pool, for 16 pods":       {ramp(0, 1, 1, 40), 16},
		"a trickle that has stopped":      {append(ramp(100, 1, 2, 60), step{159, 33}), 0},
		"pods that come and go in number": {slices.Repeat([]step{{110, 8}, {100, 8}}, 10), 0},
	} {
		if got := play(false, c.steps...).Growth.MilliCPU; (got+500)/1000 != c.pods {
			t.Errorf("%s: %dm of growth, want %d pods", name, got, c.pods)
		}
	}
}

func TestRebound(t *testing.T) {
	peaks := func(count, gap, since int) []step {
		return append(slices.Repeat([]step{{40, gap}, {50, 10}}, count), step{40, since})
	}
	for name, c := range map[string]struct {
		steps []step
		pods  int64
	}{
		"two peaks are no series":   {peaks(2, 20, 5), 0},
		"three are":                 {peaks(3, 20, 5), 10},
		"for twice their gap":       {peaks(3, 20, 40), 10},
		"and no longer":             {peaks(3, 20, 41), 0},
		"not if they are far apart": {peaks(3, 320, 5), 0},
		"one higher peak":           {append(peaks(3, 20, 5), step{90, 10}, step{40, 5}), 10},
		"a rise and a fall":         {[]step{{300, 40}, {600, 40}, {900, 100}, {400, 5}}, 0},
	} {
		if got := play(false, c.steps...).Rebound.MilliCPU; got != 1000*c.pods {
			t.Errorf("%s: a rebound of %dm, want %d pods", name, got, c.pods)
		}
	}
}

func TestTurnoverLeavesOutDrainsAndSingleFalls(t *testing.T) {
	churn := append([]step{{100, 200}}, slices.Repeat([]step{{96, 16}, {100, 16}}, 6)...)
	churn[len(churn)-1].seconds = 1
	if got := play(false, churn...).Turnover; got != 400*time.Second {
		t.Errorf("8 changes in 32 s among 100 pods give a turnover of %s", got)
	}
	if got := play(true, churn...).Turnover; got != 0 {
		t.Errorf("evictions and their successors give a turnover of %s", got)
	}
	if got := play(false, step{900, 200}, step{400, 10}).Turnover; got != 0 {
		t.Errorf("one fall gives a turnover of %s", got)
	}
}

func TestKeptNodesHoldLittleMoreThanIsNeeded(t *testing.T) {
	var nodes []cluster.Node
	for _, free := range []string{"500m", "2", "4", "16"} {
		nodes = append(nodes, cluster.Node{Node: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: free, Labels: map[string]string{karpv1.LabelNodePool: "pool"}},
			Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(free)}}}})
	}
	for needed, want := range map[int64][]string{0: nil, 400: nil, 1000: {"2"}, 3000: {"4"}, 17000: {"16", "2"}, 99000: {"16", "2", "4"}} {
		forecasts := map[string]Forecast{"pool": {Rebound: Load{MilliCPU: needed}, Pod: Load{MilliCPU: 1000}}}
		if got := KeptNodes(forecasts, nodes); !slices.Equal(got, want) {
			t.Errorf("for %dm the nodes with %v free are kept, want %v", needed, got, want)
		}
	}
}

func TestNewLeaderTellsTurnoverFromTheAgesOfPods(t *testing.T) {
	for name, c := range map[string]struct {
		ages []int
		want time.Duration
	}{
		"old pods":                   {[]int{3600, 600, 200, 100}, 0},
		"one recent burst":           {[]int{3600, 40, 41, 42}, 0},
		"one in each of the last 3":  {[]int{40, 3600, 5, 70}, 4 * turnoverInterval},
		"two in each, in any order":  {[]int{5, 70, 40, 5, 90, 33}, 3 * turnoverInterval},
		"one that seems to be newer": {[]int{-5, 40, 70}, 3 * turnoverInterval},
	} {
		var h History
		now := time.Unix(1e9, 0)
		for i, age := range c.ages {
			h.PlaceSince(types.NamespacedName{Name: fmt.Sprint(i)}, "pool", Load{MilliCPU: 1000}, now.Add(-time.Duration(age)*time.Second), now)
		}
		if f := h.Forecasts(now)["pool"]; f.Turnover != c.want || f.Growth != (Load{}) {
			t.Errorf("%s: the turnover is %s and the growth %v, want %s and none", name, f.Turnover, f.Growth, c.want)
		}
	}
}
