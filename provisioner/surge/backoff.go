package surge

import (
	"fmt"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

const (
	initialBackoff, maxBackoff = 5 * time.Minute, time.Hour
	// initialDeniedBackoff is short, because an API server that has just started denies all rights for a moment.
	initialDeniedBackoff = 5 * time.Second
	// backoffsRemembered is how long after its end a backoff still lengthens the next.
	backoffsRemembered = 2 * maxBackoff
)

// BackoffError means that a surge of a ReplicaSet has failed, and that its pods stay where they are for a while.
type BackoffError struct {
	cause string
	// next is how long the following backoff lasts at least.
	next  time.Duration
	until time.Time
}

func (e *BackoffError) Error() string {
	return fmt.Sprintf("%s; the next surge is not before %s", e.cause, formatTime(e.until))
}

// InBackoff returns a *BackoffError while no pod of the ReplicaSet may surge, because one has failed to.
func (c *Controller) InBackoff(pod *corev1.Pod) error {
	owner := surge.Owner(pod)
	if owner == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if backoff := c.backoffs[owner.UID]; backoff != nil && time.Now().Before(backoff.until) {
		return backoff
	}
	return nil
}

// backOff counts the failures of pods that were released together as one.
func (c *Controller) backOff(set *appsv1.ReplicaSet, length time.Duration, cause string) *BackoffError {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.backoffs, func(_ types.UID, backoff *BackoffError) bool { return now.Sub(backoff.until) > backoffsRemembered })
	if last := c.backoffs[set.UID]; last != nil && now.Before(last.until) {
		return last
	} else if last != nil {
		length = max(last.next, length)
	}
	doubling := wait.Backoff{Duration: length, Factor: 2, Cap: maxBackoff, Steps: 1}
	until := now.Add(doubling.Step())
	c.backoffs[set.UID] = &BackoffError{cause: cause, next: doubling.Duration, until: until}
	return c.backoffs[set.UID]
}
