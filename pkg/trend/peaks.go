package trend

import (
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// A pool's highest load is known for each of the last peakCount periods of peakPeriod.
const peakCount, peakPeriod = 12, 5 * time.Minute

// peaks has the highest load of each period in which the load changed, the oldest first.
type peaks []peak

type peak struct {
	period time.Time
	load   Load
}

func (l Load) max(other Load) Load {
	return Load{max(l.MilliCPU, other.MilliCPU), max(l.Memory, other.Memory)}
}

// note records a load that the pool has, or has had until now.
func (p peaks) note(load Load, now time.Time) peaks {
	period := now.Truncate(peakPeriod)
	if last := len(p) - 1; last >= 0 && !period.After(p[last].period) {
		p[last].load = p[last].load.max(load)
		return p
	}
	return append(slices.DeleteFunc(p, func(old peak) bool { return period.Sub(old.period) > peakCount*peakPeriod }), peak{period, load})
}

// aboveCurrent returns how far above the current load the pool has been within one period, within two, and so on, for as
// many periods as have passed since it began.
func (p peaks) aboveCurrent(current Load, began, now time.Time) (above [peakCount]Load, periods int) {
	for i := range above {
		highest := current
		for _, x := range p {
			if now.Truncate(peakPeriod).Sub(x.period) <= time.Duration(i+1)*peakPeriod {
				highest = highest.max(x.load)
			}
		}
		above[i] = highest.minus(current)
	}
	return above, min(int(now.Sub(began)/peakPeriod), peakCount)
}

// SpareFor is for how long the pool's load has not needed half of the room that these nodes, which are all of its own,
// have free. It is an hour at most.
func (f Forecast) SpareFor(nodes []*cluster.Node) time.Duration {
	var free Load
	for _, n := range nodes {
		room := freeOn(n)
		free = Load{free.MilliCPU + room.MilliCPU, free.Memory + room.Memory}
	}
	var spare time.Duration
	for _, above := range f.above[:f.periods] {
		if 2*above.MilliCPU < free.MilliCPU && 2*above.Memory < free.Memory {
			spare += peakPeriod
		}
	}
	return spare
}
