package slot

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// panickingScheduler panics the first time that it is to wake pods.
type panickingScheduler struct {
	Scheduler
	wakes atomic.Int64
}

func (*panickingScheduler) Serves(string) bool { return true }

func (s *panickingScheduler) Wake([]*corev1.Pod) {
	if s.wakes.Add(1) == 1 {
		panic("the queue is broken")
	}
}

func TestRunOutlivesAPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		scheduler := &panickingScheduler{}
		go NewPendingPods(Policy{}, scheduler, nil).Run(t.Context())
		time.Sleep(3 * reviewInterval)
		synctest.Wait()
		if wakes := scheduler.wakes.Load(); wakes != 3 {
			t.Errorf("there were %d reviews, want 3", wakes)
		}
	})
}
