package interruption

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/backoff"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

const (
	// receivers poll the queue in parallel, since a delivery, which is the answer to one poll, holds ten messages at most and often fewer.
	receivers = 4
	// deliveriesAtOnce bounds the messages taken from the queue and not yet acted on.
	deliveriesAtOnce = 32
	// actTimeout ends before the queue delivers the message again.
	actTimeout = 20 * time.Second
	firstRetry = time.Second
	maxRetry   = 15 * time.Second
	// launchLag is how long after a message about an instance its claim may still lack the provider ID.
	launchLag = time.Minute
)

var errMayBeOurs = errors.New("the instance may be that of a launch that is not yet recorded")

// Controller reads the cloud's queue and status checks.
type Controller struct {
	env *provisioner.Env
}

// New returns a controller that does nothing until it is run.
func New(env *provisioner.Env) *Controller { return &Controller{env: env} }

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	if queue := c.env.Cloud.Interruptions(); queue != nil {
		ctx := klog.NewContext(ctx, klog.FromContext(ctx).WithName("interruption"))
		for range receivers {
			running.Go(func() { c.listen(ctx, queue) })
		}
	}
	c.avoidLostOfferings()
	running.Go(func() { reconcile.Every(ctx, "interruption", deleteInterruptedEvery, c.deleteInterrupted) })
	running.Go(func() { reconcile.Every(ctx, "interruption", time.Minute, c.interruptForMaintenance) })
	reconcile.Every(ctx, "status-checks", statusChecksEvery, c.pollStatus)
	running.Wait()
}

func (c *Controller) listen(ctx context.Context, queue cloud.Queue) {
	var running sync.WaitGroup
	defer running.Wait()
	inFlight := make(chan struct{}, deliveriesAtOnce/receivers)
	for failures := 0; ctx.Err() == nil; {
		inFlight <- struct{}{}
		var messages []cloud.Message
		err := reconcile.Safely(func() (err error) {
			messages, err = queue.Receive(ctx)
			return err
		})
		running.Go(func() {
			defer func() { <-inFlight }()
			c.handle(ctx, queue, messages)
		})
		if err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		failures++
		retry := backoff.After(failures, firstRetry, maxRetry)
		klog.FromContext(ctx).Error(err, "Cannot read the interruption queue", "retryAfter", retry)
		reconcile.Sleep(ctx, retry)
	}
}

// handle acts on a delivery and acknowledges the messages that are dealt with. The rest come again.
func (c *Controller) handle(ctx context.Context, queue cloud.Queue, messages []cloud.Message) {
	ctx, cancel := context.WithTimeout(ctx, actTimeout)
	defer cancel()
	logger := klog.FromContext(ctx)
	errs := make([]error, len(messages))
	var acting sync.WaitGroup
	for i, message := range messages {
		acting.Go(func() { errs[i] = reconcile.Safely(func() error { return c.actOnMessage(ctx, message) }) })
	}
	acting.Wait()

	var done []cloud.Message
	for i, err := range errs {
		if err == nil {
			done = append(done, messages[i])
		} else if !errors.Is(err, errMayBeOurs) {
			logger.Error(err, "Leaving a message in the queue")
		}
	}
	if len(done) == 0 {
		return
	}
	if err := reconcile.Safely(func() error { return queue.Acknowledge(ctx, done...) }); err != nil {
		logger.Error(err, "Messages that were acted on will be delivered again")
		return
	}
	meter.MessagesDeleted.WithLabelValues().Add(float64(len(done)))
}

func (c *Controller) actOnMessage(ctx context.Context, message cloud.Message) error {
	kind := "no_op"
	if len(message.Interruptions) > 0 {
		kind = string(message.Interruptions[0].Kind)
	}
	meter.MessagesReceived.WithLabelValues(kind).Inc()
	if !message.Sent.IsZero() {
		meter.MessageDelay.WithLabelValues().Observe(max(time.Since(message.Sent), 0).Seconds())
	}
	if message.Malformed != nil {
		klog.FromContext(ctx).Info("Discarding a message that cannot be read", "cause", message.Malformed)
	}
	var errs []error
	for _, notice := range message.Interruptions {
		if claim := c.claimOf(notice); claim != nil {
			errs = append(errs, c.act(ctx, claim, notice, message.Sent))
		} else if time.Since(message.Sent).Abs() < launchLag && slices.ContainsFunc(c.env.Cache.Claims(), launching) {
			errs = append(errs, errMayBeOurs)
		}
	}
	return errors.Join(errs...)
}

func launching(claim *karpv1.NodeClaim) bool { return claim.Status.ProviderID == "" }

func (c *Controller) claimOf(notice cloud.Interruption) *karpv1.NodeClaim {
	if claim := c.env.Cache.ClaimWithInstanceID(notice.InstanceID); claim != nil && claim.Spec.NodeClassRef.IsEC2NodeClass() {
		return claim
	}
	return nil
}
