// Package backoff gives the delay of an exponential backoff to callers that count the failures themselves,
// because they store the count or read no clock. Others use client-go's flowcontrol.Backoff.
package backoff

import (
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// After returns the delay after so many failures in a row: initial after the first, and twice as long
// after each further one, up to limit.
func After(failures int, initial, limit time.Duration) time.Duration {
	doubling := wait.Backoff{Duration: initial, Factor: 2, Cap: limit, Steps: failures - 1}
	for doubling.Steps > 0 {
		doubling.Step()
	}
	return doubling.Duration
}
