package scheduler

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	baseconfig "k8s.io/component-base/config"
)

func TestStockLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		election := baseconfig.LeaderElectionConfiguration{LeaseDuration: metav1.Duration{Duration: 15 * time.Second},
			RenewDeadline: metav1.Duration{Duration: 10 * time.Second}, RetryPeriod: metav1.Duration{Duration: 2 * time.Second}}
		leases := fake.NewSimpleClientset().CoordinationV1()
		start := func(identity string, leading *atomic.Bool) (s *stockLease, stop func()) {
			s, err := newStockLease(&resourcelock.LeaseLock{Client: leases, LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
				LeaseMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: stockLeaseName}}, election, leading, func() {})
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			go s.contend(ctx)
			return s, cancel
		}
		expect := func(s *stockLease, after time.Duration, want bool, when string) {
			t.Helper()
			time.Sleep(after)
			if s.held.Load() != want {
				t.Fatalf("%s, the lease is held: %t", when, !want)
			}
		}

		var always, leading atomic.Bool
		always.Store(true)
		ours, _ := start("ours", &leading)
		expect(ours, time.Minute, false, "on standby")
		stock, stopStock := start("stock", &always)
		expect(stock, time.Second, true, "by the stock scheduler")
		leading.Store(true)
		expect(ours, 2*time.Minute, false, "while the stock scheduler renews its lease")
		stopStock()
		expect(ours, 5*time.Second, true, "once the stock scheduler has stopped")
		stock, _ = start("stock", &always)
		expect(stock, time.Minute, false, "by a stock scheduler that starts later")
		expect(ours, 0, true, "after that")
	})
}
