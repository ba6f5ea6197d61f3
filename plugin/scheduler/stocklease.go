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

// stockLeaseName names the lease of the cluster's own scheduler, in kube-system.
const stockLeaseName = "kube-scheduler"

// stockLease is our bid for the lease of the cluster's own scheduler. We bind the pods of default-scheduler
// only while we hold it, which also keeps a stock scheduler that is started later on standby.
type stockLease struct {
	config leaderelection.LeaderElectionConfig
	held   atomic.Bool
}

// leaderOnlyLock lets a standby replica watch the lease but not take it. If it has seen the lease go
// unrenewed, it need not wait for another lease duration once it leads.
type leaderOnlyLock struct {
	resourcelock.Interface
	leading *atomic.Bool
}

var errNotLeading = errors.New("only the leading replica takes the stock scheduler's lease")

func (l leaderOnlyLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if !l.leading.Load() {
		return errNotLeading
	}
	return l.Interface.Create(ctx, record)
}

func (l leaderOnlyLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if !l.leading.Load() {
		return errNotLeading
	}
	return l.Interface.Update(ctx, record)
}

// setUpStockLease keeps default-scheduler's pods back until this replica holds the stock lease.
func (s *Scheduler) setUpStockLease(election baseconfig.LeaderElectionConfiguration) error {
	identity := SchedulerName + "_" + string(uuid.NewUUID())
	if s.config.LeaderElection != nil {
		identity = s.config.LeaderElection.Lock.Identity()
	}
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, metav1.NamespaceSystem, stockLeaseName,
		resourcelock.ResourceLockConfig{Identity: identity}, s.RESTConfig, election.RenewDeadline.Duration)
	if err != nil {
		return err
	}
	s.stockLease, err = newStockLease(lock, election, &s.leading, func() { s.Wake(s.scheduler.SchedulingQueue.UnschedulablePods()) })
	return err
}

func newStockLease(lock resourcelock.Interface, election baseconfig.LeaderElectionConfiguration, leading *atomic.Bool, onAcquired func()) (*stockLease, error) {
	s := &stockLease{}
	s.config = leaderelection.LeaderElectionConfig{
		Name:            stockLeaseName,
		Lock:            leaderOnlyLock{Interface: lock, leading: leading},
		LeaseDuration:   election.LeaseDuration.Duration,
		RenewDeadline:   election.RenewDeadline.Duration,
		RetryPeriod:     election.RetryPeriod.Duration,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) {
				s.held.Store(true)
				klog.FromContext(term).Info("Serving default-scheduler")
				onAcquired()
				<-term.Done()
				s.held.Store(false)
			},
			OnStoppedLeading: func() { s.held.Store(false) },
			OnNewLeader: func(holder string) {
				if holder != lock.Identity() && holder != "" {
					klog.Background().Info("Not serving default-scheduler while another holder renews its lease", "lease", stockLeaseName, "holder", holder)
				}
			},
		},
	}
	_, err := leaderelection.NewLeaderElector(s.config)
	return s, err
}

// contend takes the lease whenever it is free, until the context ends.
func (s *stockLease) contend(ctx context.Context) {
	for ctx.Err() == nil {
		// newStockLease has checked the configuration.
		leaderelection.RunOrDie(ctx, s.config)
	}
}
