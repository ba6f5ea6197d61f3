package takeover

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/component-base/metrics/testutil"
	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const us = "karpenter-scheduler"

func TestWhoMayAct(t *testing.T) {
	now := time.Now()
	lease := func(namespace, holder string) coordinationv1.Lease {
		return coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: DefaultLease},
			Spec: coordinationv1.LeaseSpec{HolderIdentity: &holder, AcquireTime: new(metav1.NewMicroTime(now.Add(-time.Hour)))}}
	}
	claim := func(version string, age time.Duration) []*karpv1.NodeClaim {
		return []*karpv1.NodeClaim{{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-age)),
			Annotations: map[string]string{karpv1.AnnotationNodePoolHashVersion: version}}}}
	}
	type leases = []coordinationv1.Lease
	for _, c := range []struct {
		name          string
		leases        leases
		claims        []*karpv1.NodeClaim
		without, with State
	}{
		{"a new cluster", nil, nil, Active, Active},
		{"Karpenter runs", leases{lease("karpenter", "them")}, nil, AwaitingTakeOver, AwaitingLease},
		{"Karpenter restarts", leases{lease("karpenter", "")}, nil, AwaitingTakeOver, Active},
		{"Karpenter ran without a lease", nil, claim("v3", time.Minute), AwaitingTakeOver, Active},
		{"our own claims", nil, claim(provisioner.PoolHashVersion, time.Minute), Active, Active},
		{"a claim written by hand", nil, claim("", time.Minute), Active, Active},
		{"an adopted claim that still drains", leases{lease("karpenter", us)}, claim("v3", 2*time.Hour), Active, Active},
		{"Karpenter has run without a lease since", leases{lease("karpenter", us)}, claim("v3", time.Minute), AwaitingTakeOver, Active},
		{"Karpenter runs in another namespace", leases{lease("karpenter", "them"), lease("kube-system", us)}, nil, AwaitingTakeOver, AwaitingLease},
	} {
		for takeOver, want := range map[bool]State{false: c.without, true: c.with} {
			g := &Guard{Options: Options{TakeOver: takeOver}, Identity: us}
			if got := g.decide(c.leases, c.claims, now); got.state != want {
				t.Errorf("%s, with --take-over=%t: %+v, want %s", c.name, takeOver, got, want)
			}
		}
	}
}

// fixture is an API server that holds leases, in virtual time.
type fixture struct {
	t    *testing.T
	kube *fake.Clientset
	down atomic.Bool
	// off is what the guard is told of feature gates, and unlisted fails that question.
	off      atomic.Pointer[[]Gate]
	unlisted atomic.Bool
	// ours and theirs count the controllers that act.
	ours, theirs atomic.Int32
}

func newFixture(t *testing.T) *fixture {
	r := &fixture{t: t, kube: fake.NewSimpleClientset()}
	var version int
	r.kube.PrependReactor("*", "leases", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if r.down.Load() {
			return true, nil, errors.New("the API server is down")
		}
		if write, writes := action.(clienttesting.CreateAction); writes {
			version++
			write.GetObject().(*coordinationv1.Lease).ResourceVersion = strconv.Itoa(version)
		}
		return false, nil, nil
	})
	return r
}

func (r *fixture) act(ctx context.Context, acting *atomic.Int32) {
	acting.Add(1)
	<-ctx.Done()
	acting.Add(-1)
}

// start runs a leader of ours. Its stop returns what Run did.
func (r *fixture) start(takeOver bool) (stop func() error) {
	ctx, cancel := context.WithCancel(r.t.Context())
	g := &Guard{Options: Options{TakeOver: takeOver, LeaseName: DefaultLease}, Identity: us, Leases: r.kube.CoordinationV1(),
		Claims: func() []*karpv1.NodeClaim { return nil }, GatesOff: r.gatesOff, OnWaiting: func() {}}
	result := make(chan error, 1)
	go func() { result <- g.Run(ctx, func(ctx context.Context) { r.act(ctx, &r.ours) }) }()
	return func() error { cancel(); synctest.Wait(); return <-result }
}

func (r *fixture) gatesOff(context.Context) ([]Gate, error) {
	if r.unlisted.Load() {
		return nil, errors.New("the list timed out")
	}
	return ptr.Deref(r.off.Load(), nil), nil
}

// karpenter elects as Karpenter does. Without release, stopping it is a crash.
func (r *fixture) karpenter(namespace string, release bool) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	go leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{LeaseMeta: metav1.ObjectMeta{Namespace: namespace, Name: DefaultLease}, Client: r.kube.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: "karpenter-0"}},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second, ReleaseOnCancel: release,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(ctx context.Context) { r.act(ctx, &r.theirs) }, OnStoppedLeading: func() {}},
	})
	return func() { cancel(); synctest.Wait() }
}

func (r *fixture) after(length time.Duration, ours, theirs int32) {
	r.t.Helper()
	time.Sleep(length)
	synctest.Wait()
	if r.ours.Load() != ours || r.theirs.Load() != theirs {
		r.t.Fatalf("%d of ours and %d of Karpenter's act, want %d and %d", r.ours.Load(), r.theirs.Load(), ours, theirs)
	}
}

func (r *fixture) reports(state State, gates ...string) {
	r.t.Helper()
	if value, err := testutil.GetGaugeMetricValue(stateGauge.WithLabelValues(string(state), strings.Join(gates, ","))); value != 1 || err != nil {
		r.t.Errorf("the state %s is reported as %v, %v", state, value, err)
	}
}

func TestRestartOfKarpenterIsNoTakeover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t)
		stopTheirs := r.karpenter("karpenter", true)
		r.after(time.Second, 0, 1)
		r.start(false)
		r.after(time.Minute, 0, 1)
		stopTheirs()
		r.after(time.Hour, 0, 0)
		r.reports(AwaitingTakeOver)
		r.karpenter("karpenter", true)
		r.after(time.Second, 0, 1)
	})
}

func TestTakingOverAndHandingBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t)
		stopTheirs := r.karpenter("karpenter", true)
		r.after(time.Second, 0, 1)
		stop := r.start(true)
		r.after(time.Minute, 0, 1)
		r.reports(AwaitingLease)
		stopTheirs()
		r.after(pollEvery, 1, 0)
		r.reports(Active)

		// A Karpenter that is started again stands by, even while one of our replicas crashes and another takes its place.
		r.karpenter("karpenter", true)
		r.after(time.Hour, 1, 0)
		if err := stop(); err != nil {
			t.Fatal(err)
		}
		r.after(20*time.Second, 0, 0)
		stop = r.start(false)
		r.after(0, 1, 0)

		_ = stop()
		r.after(leaseDuration+10*time.Second, 0, 1)
		r.start(false)
		r.after(time.Minute, 0, 1)
	})
}

func TestLeaseOfCrashedKarpenterRunsOutFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t)
		crash := r.karpenter("kube-system", false)
		r.after(time.Second, 0, 1)
		crash()
		r.start(true)
		r.after(15*time.Second, 0, 0)
		r.after(pollEvery, 1, 0)
	})
}

func TestProvisionerStopsBeforeItsLeaseRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t)
		stop := r.start(false)
		r.after(time.Second, 1, 0)
		r.down.Store(true)
		r.after(10*time.Second, 1, 0)
		r.down.Store(false)
		r.after(time.Minute, 1, 0)
		r.down.Store(true)
		r.after(renewDeadline, 0, 0)
		if err := stop(); err == nil || !strings.Contains(err.Error(), "could not be renewed") {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestProvisionerYieldsToKarpenterInAnotherNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t)
		stop := r.start(true)
		r.after(time.Second, 1, 0)
		r.karpenter("karpenter", true)
		r.after(renewEvery, 0, 1)
		if err := stop(); err == nil || !strings.Contains(err.Error(), "karpenter/karpenter-leader-election is held by karpenter-0") {
			t.Errorf("Run returned %v", err)
		}
	})
}
