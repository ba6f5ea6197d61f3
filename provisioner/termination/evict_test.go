package termination_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clienttesting "k8s.io/client-go/testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func addPods(m fake.Machine, count int) (pods []*corev1.Pod) {
	for i := range count {
		pods = append(pods, m.Pod(fmt.Sprintf("%s-%03d", m.Node.Name, i)))
	}
	return pods
}

func countRemoved(w *fake.World, pods []*corev1.Pod) int {
	return len(slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !removed(w, pod)() }))
}

// failEvictions has every eviction fail with the error, and counts them.
func failEvictions(w *fake.World, err error) *atomic.Int32 {
	var asked atomic.Int32
	w.Intercept(func(action clienttesting.Action) error {
		if action.GetSubresource() != "eviction" {
			return nil
		}
		asked.Add(1)
		return err
	})
	return &asked
}

func TestSlowEvictionsFitIntoASpotWarning(t *testing.T) {
	for _, delay := range []time.Duration{10 * time.Second, 30 * time.Second} {
		for _, pdb := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, PDB %t", delay, pdb), func(t *testing.T) {
				fake.Run(t, func(w *fake.World) {
					w.Start()
					m := w.Machine(w.Pool())
					pods, logs := addPods(m, 110), m.Pod("logs", daemon)
					if pdb {
						w.PDB(111)
					}
					w.Pass(fake.Moment)
					w.DelayEvictions(delay)
					w.Cloud.Queue.Notify(cloud.SpotInterrupted, m.Claim.Status.ProviderID)
					w.Pass(80 * time.Second)
					w.Check(countRemoved(w, pods) == len(pods), "%d of %d pods are evicted", countRemoved(w, pods), len(pods))
					w.Within(time.Minute, "the DaemonSet's pod is evicted", removed(w, logs))
					w.Check(w.Removal(logs).At.Sub(w.Removal(pods[109]).At) >= delay+fake.PodGrace-time.Second, "the next group did not wait")
				})
			})
		}
	}
}

func TestEvictionsThatAreAnsweredPromptlyDoNotOverlap(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		const delay = 50 * time.Millisecond
		w.Start()
		m := w.Machine(w.Pool())
		pods := addPods(m, 10)
		w.PDB(10)
		w.Pass(fake.Moment)
		w.DelayEvictions(delay)
		w.Delete(m.Claim)
		w.Pass(fake.Moment)
		for i, pod := range pods[1:] {
			gap := w.Removal(pod).At.Sub(w.Removal(pods[i]).At)
			w.Check(gap == delay, "pod %s was evicted %s after the one before", pod.Name, gap)
		}
	})
}

func TestSlowEvictionsKeepToTheBrake(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 2)
		web := w.ReplicaSet("web", slices.Repeat(machines[:1], 8))
		w.DelayEvictions(10 * time.Second)
		w.Delete(machines[0].Claim)
		w.Within(2*time.Minute, "the machine is gone", machines[0].Gone)
		w.Check(web.FewestReady() == 6, "%d of 8 replicas were Ready at the worst", web.FewestReady())
	})
}

func TestPauseAfterARefusalBeginsWithTheAnswer(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		m.Pod("web")
		asked := failEvictions(w, apierrors.NewBadRequest("denied"))
		w.DelayEvictions(10 * time.Second)
		w.Delete(m.Claim)
		w.Pass(2 * time.Minute)
		w.Check(asked.Load() == 6, "%d evictions in two minutes, want 6", asked.Load())
	})
}

func TestThrottledEvictionIsAskedForAgainWhenTheServerSays(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		pod := m.Pod("web")
		asked := failEvictions(w, apierrors.NewTooManyRequests("try again later", 1))
		w.Delete(m.Claim)
		w.Within(fake.Moment, "the first request", func() bool { return asked.Load() > 0 })
		w.Intercept(nil)
		w.Within(fake.Moment, "the eviction", removed(w, pod))
	})
}

func TestDrainThatRunsOutOfTimeSaysSoAndCarriesOn(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 4)
		var pods []*corev1.Pod
		for _, m := range machines {
			pods = append(pods, addPods(m, 70)...)
		}
		w.Pass(fake.Moment)
		w.DelayEvictions(30 * time.Second)
		for _, m := range machines {
			w.Delete(m.Claim)
		}
		w.Pass(2*time.Minute + fake.Moment)
		for _, m := range machines {
			w.Check(condition.Get(fake.Now(w, m.Claim), karpv1.ConditionDrained) != nil, "the claim does not say how its drain stands")
		}
		w.Pass(2 * time.Minute)
		w.Check(countRemoved(w, pods) == len(pods), "%d of %d pods are evicted", countRemoved(w, pods), len(pods))
	})
}
