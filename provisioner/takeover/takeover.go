package takeover

import (
	"cmp"
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// DefaultLease is the name of Karpenter's lease unless it was given another.
const DefaultLease = "karpenter-leader-election"

// HolderPrefix starts the Identity of every installation of ours.
const HolderPrefix = "karpenter-scheduler:"

const (
	// leaseDuration outlasts a failover between our own replicas. The provisioner stops well before it ends.
	leaseDuration = 30 * time.Second
	renewDeadline = 20 * time.Second
	renewEvery    = 4 * time.Second
	pollEvery     = 2 * time.Second
	callTimeout   = 8 * time.Second
	remindEvery   = 10 * time.Minute
)

// Options are the user's settings.
type Options struct {
	// TakeOver is the consent to act on a cluster that Karpenter has managed.
	TakeOver bool
	// LeaseName names Karpenter's lease. With no LeaseNamespace it is looked for in all.
	LeaseName, LeaseNamespace string
}

// Guard decides when the provisioner may act.
type Guard struct {
	Options
	// Identity is the same for all replicas that share a leader.
	Identity string
	Leases   coordinationclient.LeasesGetter
	// Claims lists the NodeClaims of our cloud.
	Claims func() []*karpv1.NodeClaim
	// GatesOff lists the feature gates that the cluster's objects call for and that are off.
	GatesOff func(context.Context) ([]Gate, error)
	// OnWaiting is called whenever the provisioner is kept waiting for a new cause.
	OnWaiting func()

	// observations holds, by namespace, since when a lease has been unchanged by our own clock.
	observations map[string]observation
}

type observation struct {
	version string
	since   time.Time
}

// Run waits until the provisioner may act, and then calls act. Only the leader calls it. It returns
// nil when the context ends, and an error once act has been stopped because the lease was lost.
func (g *Guard) Run(ctx context.Context, act func(context.Context)) error {
	renewed, taken := g.await(ctx)
	if !taken {
		return nil
	}
	Report(Active)
	klog.FromContext(ctx).Info("Provisioning, and holding Karpenter's lease", "lease", g.LeaseName)

	acting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	renewTimer := time.AfterFunc(time.Until(renewed.Add(renewDeadline)), func() {
		stop(fmt.Errorf("the lease %s could not be renewed for %s", g.LeaseName, renewDeadline))
	})
	defer renewTimer.Stop()
	go act(acting)
	for reconcile.Sleep(acting, renewEvery) {
		began := time.Now()
		switch d, err := g.step(acting, g.mayKeep); {
		case acting.Err() != nil:
		case err != nil:
			klog.FromContext(ctx).Error(err, "Could not renew Karpenter's lease; will retry")
		case d.state != Active:
			stop(fmt.Errorf("another controller has appeared: %s", d.because))
		default:
			renewTimer.Reset(time.Until(began.Add(renewDeadline)))
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(acting)
}

// await returns when the lease was taken.
func (g *Guard) await(ctx context.Context) (at time.Time, taken bool) {
	logger := klog.FromContext(ctx)
	var logged string
	var loggedAt time.Time
	for {
		began := time.Now()
		d, err := g.step(ctx, g.mayTake)
		if err != nil {
			d = decision{state: AwaitingLease, because: err.Error()}
		}
		if d.state == Active || ctx.Err() != nil {
			return began, ctx.Err() == nil
		}
		report(d.state, d.gates)
		if d.because != logged || time.Since(loggedAt) >= remindEvery {
			logged, loggedAt = d.because, time.Now()
			switch {
			case err != nil:
				logger.Error(err, "Only scheduling, until Karpenter's lease can be taken")
			case d.gates != "":
				g.OnWaiting()
				logger.Error(nil, "Only scheduling: refusing to take over from Karpenter while a feature gate is off", "gate", d.gates, "because", d.because,
					"remedy", "turn the gate on or delete the objects, and keep Karpenter running until then")
			case d.state == AwaitingTakeOver:
				g.OnWaiting()
				logger.Info("Only scheduling: Karpenter manages this cluster's nodes, and --take-over is not set", "because", d.because)
			default:
				g.OnWaiting()
				logger.Info("Only scheduling, until Karpenter is stopped", "because", d.because)
			}
		}
		reconcile.Sleep(ctx, pollEvery)
	}
}

// mayTake decides for a provisioner that does not run yet. A gate that is off is named even while
// Karpenter holds its lease, so that the user learns of it before stopping Karpenter.
func (g *Guard) mayTake(ctx context.Context, leases []coordinationv1.Lease) (decision, error) {
	claims := g.Claims()
	d := g.decide(leases, claims, time.Now())
	if d.state == AwaitingTakeOver || !g.takesOver(leases, claims) {
		return d, nil
	}
	off, err := g.GatesOff(ctx)
	if len(off) > 0 {
		return blockedByGates(off), nil
	}
	return d, err
}

// mayKeep decides for a provisioner that runs, which only another holder of a lease stops.
func (g *Guard) mayKeep(_ context.Context, leases []coordinationv1.Lease) (decision, error) {
	return g.decide(leases, nil, time.Now()), nil
}

// step takes or renews every lease of the name, unless decide finds that something stands in the way.
func (g *Guard) step(ctx context.Context, decide func(context.Context, []coordinationv1.Lease) (decision, error)) (decision, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := g.Leases.Leases(g.LeaseNamespace).List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", g.LeaseName).String()})
	if err != nil {
		return decision{}, fmt.Errorf("looking for the lease %s: %w", g.LeaseName, err)
	}
	if d, err := decide(ctx, list.Items); err != nil || d.state != Active {
		return d, err
	}
	if len(list.Items) == 0 {
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: g.LeaseName, Namespace: cmp.Or(g.LeaseNamespace, metav1.NamespaceSystem)}}
		if _, err := g.Leases.Leases(lease.Namespace).Create(ctx, g.held(lease), metav1.CreateOptions{}); err != nil {
			return decision{}, fmt.Errorf("creating the lease %s: %w", klog.KObj(lease), err)
		}
	}
	for i := range list.Items {
		// An update fails if Karpenter has written since the list.
		lease := &list.Items[i]
		if _, err := g.Leases.Leases(lease.Namespace).Update(ctx, g.held(lease), metav1.UpdateOptions{}); err != nil {
			return decision{}, fmt.Errorf("writing the lease %s: %w", klog.KObj(lease), err)
		}
	}
	return decision{state: Active}, nil
}

func (g *Guard) held(lease *coordinationv1.Lease) *coordinationv1.Lease {
	now, spec := metav1.NowMicro(), &lease.Spec
	if holderOf(lease) != g.Identity {
		spec.HolderIdentity, spec.AcquireTime, spec.LeaseTransitions = &g.Identity, &now, new(ptr.Deref(spec.LeaseTransitions, -1)+1)
	}
	spec.RenewTime, spec.LeaseDurationSeconds = &now, new(int32(leaseDuration/time.Second))
	return lease
}
