package trend

import (
	"slices"
	"time"
)

const (
	// historyLength is how far back a series is remembered.
	historyLength = 15 * time.Minute
	// A change counts as lasting if it shows in each of so many intervals in a row. One burst, however large, does not.
	intervals = 3
	// A level recurs once a series has risen to it minVisits times. It is expected again for gapFactor times the
	// longest gap between those visits, and for maxGap at most.
	minVisits, gapFactor = 3, 2
	maxGap               = 5 * time.Minute
)

// series is the values that an amount has had, the oldest first, with at most one for each second. Before the first it was zero.
type series []sample

type sample struct {
	at    time.Time
	value int64
}

// add changes the latest value, and forgets those that ended more than historyLength ago.
func (s series) add(change int64, now time.Time) series {
	now = now.Truncate(time.Second)
	if len(s) > 0 && !now.After(s[len(s)-1].at) {
		s[len(s)-1].value += change
		return s
	}
	s = append(s, sample{now, s.at(now) + change})
	return s[max(s.indexAt(now.Add(-historyLength)), 0):]
}

// addSince is add for a change that came about earlier, and so also changes the values since then.
func (s series) addSince(change int64, since, now time.Time) series {
	if since = since.Truncate(time.Second); !since.Before(now.Truncate(time.Second)) {
		return s.add(change, now)
	}
	i := s.indexAt(since)
	if i < 0 || s[i].at.Before(since) {
		i++
		s = slices.Insert(s, i, sample{since, s.at(since)})
	}
	for ; i < len(s); i++ {
		s[i].value += change
	}
	return s
}

// indexAt returns the index of the sample that holds at the given time, or -1 if that is before the first.
func (s series) indexAt(at time.Time) int {
	i, found := slices.BinarySearchFunc(s, at, func(x sample, at time.Time) int { return x.at.Compare(at) })
	if found {
		return i
	}
	return i - 1
}

func (s series) at(at time.Time) int64 {
	if i := s.indexAt(at); i >= 0 {
		return s[i].value
	}
	return 0
}

// minRise is the least by which the series has risen in any of the last few intervals of this length.
func (s series) minRise(length time.Duration, now time.Time) int64 {
	rise := s.at(now) - s.at(now.Add(-length))
	for range intervals - 1 {
		now = now.Add(-length)
		rise = min(rise, s.at(now)-s.at(now.Add(-length)))
	}
	return rise
}

// recentEnd is the time of the last change if that was within the given time, and else now. Short intervals are measured
// up to it, since the pods that have come since are still waiting to be planned.
func (s series) recentEnd(within time.Duration, now time.Time) time.Time {
	if len(s) > 0 && now.Sub(s[len(s)-1].at) < within {
		return s[len(s)-1].at
	}
	return now
}

// rises counts in how many of the last intervals of this length the series has risen.
func (s series) rises(count int, length time.Duration, now time.Time) (rises int) {
	for range count {
		if s.at(now) > s.at(now.Add(-length)) {
			rises++
		}
		now = now.Add(-length)
	}
	return rises
}

// rebound returns how far the latest value is below the highest level that recurs.
func (s series) rebound(now time.Time) int64 {
	current := s.at(now)
	highest := current
	for i, x := range s {
		isPeak := i+1 < len(s) && s[i+1].value < x.value
		if isPeak && x.value > highest && s.recurs(x.value, now) {
			highest = x.value
		}
	}
	return highest - current
}

// recurs reports whether the series, which is below a level now, is expected to reach it again.
func (s series) recurs(level int64, now time.Time) bool {
	var visits int
	var left time.Time
	var maxSeenGap time.Duration
	for i, x := range s {
		switch was, is := i > 0 && s[i-1].value >= level, x.value >= level; {
		case was && !is:
			left = x.at
		case is && !was && (visits == 0 || x.at.Sub(left) > maxGap):
			visits, maxSeenGap = 1, 0
		case is && !was:
			visits, maxSeenGap = visits+1, max(maxSeenGap, x.at.Sub(left))
		}
	}
	return visits >= minVisits && now.Sub(left) <= min(gapFactor*maxSeenGap, maxGap)
}
