package nodeclass

import (
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// lookup holds the last successful result of a call to AWS, which stays in use while newer calls fail.
type lookup[T any] struct {
	value T
	// fetchedAt is when the call that gave the value began. It is zero if there is no value.
	fetchedAt time.Time
	// err is the error of the latest call.
	err error
}

// known reports whether there is a value, however old.
func (l *lookup[T]) known() bool { return !l.fetchedAt.IsZero() }

// current reports whether there is a value and the latest call succeeded.
func (l *lookup[T]) current() bool { return l.known() && l.err == nil }

func (l *lookup[T]) set(value T, err error, fetchedAt time.Time) {
	l.err = err
	if err == nil {
		l.value, l.fetchedAt = value, fetchedAt
	}
}

// refresh fetches the value again, unless it is current and younger than maxAge.
func (l *lookup[T]) refresh(maxAge time.Duration, fetch func() (T, error)) {
	if now := time.Now(); !l.current() || now.Sub(l.fetchedAt) >= maxAge {
		value, err := fetch()
		l.set(value, err, now)
	}
}

// fallBack supplies a value if there is none only because AWS does not answer.
func (l *lookup[T]) fallBack(value T) {
	if !l.known() && api.Classify(l.err).Kind == api.Transient {
		l.value, l.fetchedAt = value, time.Now()
	}
}

func (l *lookup[T]) check(what string) check { return checkLookup(what, l.known(), l.err) }
