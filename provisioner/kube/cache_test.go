package kube_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestThePaceFollowsTheNumberOfClaims(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		machines := []fake.Machine{w.Machine(pool), w.Machine(pool), w.Machine(pool)}
		want := func(least, perClaim, want time.Duration) {
			w.Pass(fake.Moment)
			got := w.Env.Cache.ScaledDelay(least, perClaim)
			w.Check(got == want, "at least %s and %s for each claim come to %s, want %s", least, perClaim, got, want)
		}
		want(time.Second, time.Millisecond, time.Second)
		want(time.Second, time.Second, 3*time.Second)
		want(time.Second, time.Hour, 30*time.Second)

		w.Delete(machines[0].Claim)
		w.Pass(time.Minute)
		want(time.Second, time.Second, 2*time.Second)
	})
}

func TestAPodVouchesOnlyForTheNodeThatItStillNeeds(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		first, second := w.Machine(pool), w.Machine(pool)
		want := func(movable bool, when string) {
			w.Pass(fake.Moment)
			w.Check(w.Env.Cache.HasMovablePods(first.Node.Name) == movable, "%s, the node has movable pods: %t", when, !movable)
		}
		first.Pod("logs", fake.OwnedBy("DaemonSet"))
		want(false, "with only a DaemonSet's pod")
		web := first.Pod("web")
		want(true, "with a pod")
		job := first.Pod("job")
		w.Delete(web)
		want(true, "with another pod in its place")
		fake.Edit(w, job, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		want(false, "once that has finished")

		db := first.Pod("db")
		want(true, "with a new pod")
		w.Delete(db)
		w.Pass(time.Minute)
		second.Pod("db")
		want(false, "with its namesake on another node")
	})
}
