package trend

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

const (
	// Growth is looked for over intervals of three lengths. streamInterval notices a steady stream of pods within seconds.
	// stepInterval spans a step of a HorizontalPodAutoscaler, and turnoverInterval sees through the noise of those steps.
	streamInterval, stepInterval, turnoverInterval = 4 * time.Second, 16 * time.Second, 2 * stepInterval
	// Growth is expected to go on for horizonFactor times as long as a node takes to start, so that the pods that come
	// while the next one starts find room. It is never expected to go on for longer than it has been seen to.
	horizonFactor = 1.5
	// A burst can arrive slowly enough to look like growth. A load that has risen within three steps by over burstShare,
	// and by over burstPods average pods, is taken to be in one, and may stop at any moment.
	burstShare, burstPods = 0.2, 48
	// No more growth is expected than maxGrowthShare of the load, or in a small pool maxGrowthPods average pods. A stream
	// that has lasted only seconds gives no more than those pods.
	maxGrowthShare, maxGrowthPods = 0.1, 16
	// A queue is moving if a pod has left within queueTime. Pods that wait are planned again more often than that.
	queueTime = 2 * time.Minute
)

// Forecast is what a pool's history says of the next minutes. The zero value expects no change.
type Forecast struct {
	// Growth is what will be added to the load if it goes on growing as it has.
	Growth Load
	// Rebound is what the load is short of the highest level that it keeps returning to, as with rollouts or CronJobs.
	Rebound Load
	// Turnover is how long it takes until as many pods have come or gone as the pool has, at the rate at which they keep
	// doing so. It is zero for a pool at rest.
	Turnover time.Duration
	// Queue is set while pods wait at the pool's limits and others leave it, so that all of its capacity will be used again.
	Queue bool
	// Pod is the requests of the pool's average pod.
	Pod Load

	// above has how much higher the load has been within the last period, the last two, and so on. The first so many are
	// known, and none for a pool at rest.
	above   [peakCount]Load
	periods int
}

// Forecasts returns the forecast for each pool that has a history, by name.
func (h *History) Forecasts(now time.Time) map[string]Forecast {
	h.mu.Lock()
	defer h.mu.Unlock()
	forecasts := make(map[string]Forecast, len(h.pools))
	for name, p := range h.pools {
		forecasts[name] = p.forecast(time.Duration(horizonFactor*float64(h.bootTime)), now)
	}
	return forecasts
}

func (p *poolHistory) forecast(horizon time.Duration, now time.Time) Forecast {
	pods := max(p.pods.at(now), 1)
	f := Forecast{
		Growth:  Load{growth(p.cpu, pods, horizon, now), growth(p.memory, pods, horizon, now)},
		Rebound: Load{p.cpu.rebound(now), p.memory.rebound(now)},
		Queue:   now.Sub(p.lastQueued) < queueTime && now.Sub(p.lastDeparture) < queueTime,
		Pod:     Load{p.cpu.at(now) / pods, p.memory.at(now) / pods},
	}
	if changes := p.changes.minRise(turnoverInterval, now); changes > 0 {
		f.Turnover = turnoverInterval * time.Duration(pods) / time.Duration(changes)
		f.above, f.periods = p.peaks.aboveCurrent(p.load(now), p.began, now)
	}
	return f
}

// growth is by how much one resource of a load of so many pods is expected to rise within the horizon.
func growth(load series, pods int64, horizon time.Duration, now time.Time) int64 {
	over := func(length time.Duration, end time.Time) float64 {
		return float64(load.minRise(length, end)) / length.Seconds() * min(intervals*length, horizon).Seconds()
	}
	current := float64(load.at(now))
	if rise := current - float64(load.at(now.Add(-intervals*stepInterval))); rise > current*max(burstShare, burstPods/float64(pods)) {
		return 0
	}
	fewPods := current * maxGrowthPods / float64(pods)
	expected := max(min(over(streamInterval, load.recentEnd(streamInterval, now)), fewPods), over(stepInterval, now), 0)
	// A few bursts can fall into one long interval each, but they leave several of the shorter ones without a rise.
	if load.rises(2*intervals, stepInterval, now) >= 2*intervals-1 {
		expected = max(expected, over(turnoverInterval, now))
	}
	return int64(min(expected, max(maxGrowthShare*current, fewPods)))
}

// Expected returns the growth to buy room for, as requests, with the number of average pods that they make under "pods".
// It is nil if there is none. Only half is bought for another scheduler's pods: it scatters them over all free room, so
// that a node that was too large cannot be given back without evictions.
func (f Forecast) Expected(otherScheduler bool) cluster.Resources {
	growth := f.Growth
	if otherScheduler {
		growth = Load{growth.MilliCPU / 2, growth.Memory / 2}
	}
	if growth == (Load{}) {
		return nil
	}
	pods := max(growth.MilliCPU/max(f.Pod.MilliCPU, 1), 1)
	return cluster.Resources{corev1.ResourceCPU: growth.MilliCPU, corev1.ResourceMemory: growth.Memory, corev1.ResourcePods: pods}
}
