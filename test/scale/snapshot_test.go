package scale

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Requests that leave a node's 16 processors nearly full, and two thirds full.
const fullMilliCPU, looseMilliCPU = 500, 340

func atBothSizes(b *testing.B, nodes int, measure func(b *testing.B, nodes int)) {
	for _, size := range []int{nodes / 10, nodes} {
		b.Run(fmt.Sprint(size, "-nodes"), func(b *testing.B) {
			measure(b, size)
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkPlan takes all the processor time from the arrival of 1,000 unschedulable pods in a full
// cluster until each has a slot and the claims exist: batch, snapshot, plan, verification and garbage.
func BenchmarkPlan(b *testing.B) {
	const burst = 1000
	atBothSizes(b, 5000, func(b *testing.B, nodes int) {
		s := newFixture(b, nodes, fullMilliCPU)
		// Half of the pods join services that run, whose spreads and anti-affinities then count.
		growing := services("service", nodes*podsPerNode, fullMilliCPU)
		var pods []*corev1.Pod
		for _, service := range append(services("new", burst/2, 4*fullMilliCPU), growing...) {
			for range min(service.replicas, burst-len(pods)) {
				pods = append(pods, s.unschedulable(service))
			}
		}
		var spent usageTotal
		for b.Loop() {
			claims := len(s.env.Cache.Claims())
			spent.measure(b, func() {
				for _, pod := range pods {
					s.podEvents.Add(pod)
				}
				s.await("every pod to have a slot", func() bool { return s.openSlots() == burst && s.stored.Load() >= burst })
			})
			b.ReportMetric(float64(len(s.env.Cache.Claims())-claims), "nodes-bought")
			s.withdraw(pods)
		}
		spent.report(b)
	})
}

// BenchmarkConsolidate takes all the processor time of passes in a row over a cluster that is two thirds
// full: snapshot, disruption executor, search, and the start of each move with its last verification.
func BenchmarkConsolidate(b *testing.B) {
	atBothSizes(b, 5000, func(b *testing.B, nodes int) {
		s := newFixture(b, nodes, looseMilliCPU)
		var spent usageTotal
		for b.Loop() {
			spent.measure(b, func() {
				_, err := s.consolidator.Pass(b.Context())
				must(b, err)
			})
		}
		moves := s.executor.Moving()
		if moves == 0 {
			b.Fatal("no move was started")
		}
		b.ReportMetric(float64(moves)/float64(b.N), "moves/op")
		spent.report(b)
	})
}

// unschedulable returns a pod that the scheduler has found no node for.
func (s *fixture) unschedulable(of service) *corev1.Pod {
	pod := s.newPod(of, "ReplicaSet")
	pod.CreationTimestamp = metav1.Now()
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending,
		Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}}
	return pod
}

// usageTotal sums what this whole process spends on some pieces of work.
type usageTotal struct {
	cpu, maxCPU time.Duration
	allocated   uint64
}

func (t *usageTotal) measure(b *testing.B, work func()) {
	cpu, allocated := spentSoFar(b)
	work()
	cpuAfter, allocatedAfter := spentSoFar(b)
	t.cpu, t.maxCPU, t.allocated = t.cpu+cpuAfter-cpu, max(t.maxCPU, cpuAfter-cpu), t.allocated+allocatedAfter-allocated
}

func (t *usageTotal) report(b *testing.B) {
	b.ReportMetric(t.cpu.Seconds()/float64(b.N), "cpu-s/op")
	b.ReportMetric(t.maxCPU.Seconds(), "most-cpu-s")
	b.ReportMetric(float64(t.allocated>>20)/float64(b.N), "MiB-allocated/op")
}

func spentSoFar(b *testing.B) (cpu time.Duration, allocated uint64) {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), memory.TotalAlloc
}
