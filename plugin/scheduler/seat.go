package scheduler

import (
	"context"
	"errors"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	baseconfig "k8s.io/component-base/config"
	"k8s.io/klog/v2"
)

// stockLease is held by the cluster's own scheduler, in kube-system.
const stockLease = "kube-scheduler"

// seat is the right to serve default-scheduler, which goes with the stock scheduler's lease.
// Holding it also keeps a stock scheduler that is started later on standby.
type seat struct {
	config leaderelection.LeaderElectionConfig
	held   atomic.Bool
}

// leaderOnly lets a standby watch the lease but not take it. Having seen the lease go unrenewed,
// it need not wait out another term once it leads.
type leaderOnly struct {
	resourcelock.Interface
	leading *atomic.Bool
}

var errNotLeading = errors.New("only the leading replica takes the stock scheduler's lease")

func (l leaderOnly) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if !l.leading.Load() {
		return errNotLeading
	}
	return l.Interface.Create(ctx, record)
}

func (l leaderOnly) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if !l.leading.Load() {
		return errNotLeading
	}
	return l.Interface.Update(ctx, record)
}

// contendForSeat keeps default-scheduler's pods back until this replica holds the stock lease.
func (h *Scheduler) contendForSeat(election baseconfig.LeaderElectionConfiguration) error {
	identity := SchedulerName + "_" + string(uuid.NewUUID())
	if h.config.LeaderElection != nil {
		identity = h.config.LeaderElection.Lock.Identity()
	}
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, metav1.NamespaceSystem, stockLease,
		resourcelock.ResourceLockConfig{Identity: identity}, h.RESTConfig, election.RenewDeadline.Duration)
	if err != nil {
		return err
	}
	h.seat, err = newSeat(lock, election, &h.leading, func() { h.Wake(h.scheduler.SchedulingQueue.UnschedulablePods()) })
	return err
}

func newSeat(lock resourcelock.Interface, election baseconfig.LeaderElectionConfiguration, leading *atomic.Bool, taken func()) (*seat, error) {
	s := &seat{}
	s.config = leaderelection.LeaderElectionConfig{
		Name:            stockLease,
		Lock:            leaderOnly{Interface: lock, leading: leading},
		LeaseDuration:   election.LeaseDuration.Duration,
		RenewDeadline:   election.RenewDeadline.Duration,
		RetryPeriod:     election.RetryPeriod.Duration,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) {
				s.held.Store(true)
				klog.FromContext(term).Info("Serving default-scheduler")
				taken()
				<-term.Done()
				s.held.Store(false)
			},
			OnStoppedLeading: func() { s.held.Store(false) },
			OnNewLeader: func(holder string) {
				if holder != lock.Identity() && holder != "" {
					klog.Background().Info("Not serving default-scheduler while another holder renews its lease", "lease", stockLease, "holder", holder)
				}
			},
		},
	}
	_, err := leaderelection.NewLeaderElector(s.config)
	return s, err
}

// contend takes the seat whenever it is free, until the context ends.
func (s *seat) contend(ctx context.Context) {
	for ctx.Err() == nil {
		// newSeat has checked the configuration.
		leaderelection.RunOrDie(ctx, s.config)
	}
}
