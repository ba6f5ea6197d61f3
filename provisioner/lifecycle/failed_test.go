package lifecycle_test

import (
	"fmt"
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestInstancesThatFailAtOncePauseTheirPool(t *testing.T) {
	for failure, paused := range map[string]bool{"Client.InvalidKMSKey.InvalidState": true, "": false} {
		fake.Run(t, func(w *fake.World) {
			w.Cloud.Set(neverJoin)
			w.Cloud.Set(func(b *fake.Behaviour) { b.Failure = failure })
			w.Start()
			pool := w.Pool()
			for i := range 2 {
				w.Check(provisioner.LaunchBackoff(fake.Now(w, pool), time.Now()) == "", "the pool is paused after %d failures", i)
				claim := w.Claim(pool)
				w.Within(time.Second, "the launch", func() bool { return w.Has(claim, karpv1.ConditionLaunched) })
				w.Check(w.Cloud.Terminate(t.Context(), fake.Now(w, claim).Status.ProviderID) == nil, "the instance stays")
				w.Delete(claim)
				w.Pass(10 * time.Second)
			}
			pause := provisioner.LaunchBackoff(fake.Now(w, pool), time.Now())
			w.Check((pause != "") == paused, "after instances that ended for %q, the pause is %q", failure, pause)
		})
	}
}

func TestAnOutageOfTheCloudDoesNotPauseAPool(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(failLaunches(fmt.Errorf("InternalError: %w", cloud.ErrUnavailable)))
		w.Start()
		pool := w.Pool()
		w.Claim(pool)
		last := w.Claim(pool)
		w.Pass(6 * time.Minute)
		pause := provisioner.LaunchBackoff(fake.Now(w, pool), time.Now())
		w.Check(gone(w, last)() && pause == "", "the claim stays, or the pool is paused: %s", pause)
	})
}
