package scheduler

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulerqueue "k8s.io/kubernetes/pkg/scheduler/backend/queue"
)

// panickingQueue panics the first time that it is read.
type panickingQueue struct {
	schedulerqueue.SchedulingQueue
	reads atomic.Int64
}

func (q *panickingQueue) UnschedulablePods() []*corev1.Pod {
	if q.reads.Add(1) == 1 {
		panic("the queue is broken")
	}
	return nil
}

func TestSweepsOutliveAPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := &panickingQueue{}
		go (&parkedPods{queue: queue}).run(t.Context())
		time.Sleep(2 * sweepInterval)
		synctest.Wait()
		if reads := queue.reads.Load(); reads != 3 {
			t.Errorf("there were %d sweeps, want 3", reads)
		}
	})
}
