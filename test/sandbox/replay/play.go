package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
)

const (
	// BootTime is how long a replay's nodes take from launch to Ready, unless it is told otherwise.
	BootTime = 30 * time.Second

	progressInterval = 20 * time.Second
	poolPatience     = 2 * time.Minute
)

// Timed gives a sandbox a replay's timings: a node registers after two thirds of its boot, and an
// instance ends at once. At the usual boot time, a pod takes 5 s to be Ready and 2 s to stop.
// The product gets the chart's default roles, unless it has flags, which may turn on features that need more.
func Timed(options sandbox.Options, boot time.Duration) sandbox.Options {
	options.Behaviour = kubelet.Behaviour{BootTime: boot, RegisterTime: boot * 2 / 3, PodStartTime: boot / 6, PodStopTime: boot / 15}
	options.InstantShutdown, options.DefaultRoles = true, len(options.Product.Flags) == 0
	return options
}

// Play applies a script's cluster to a fresh sandbox, and takes its steps in real time.
func Play(ctx context.Context, s *sandbox.Sandbox, script *Script, progress func(Sample)) (Result, error) {
	m := newMeter(s.Catalog)
	m.seeReplicas(script.InitialReplicas())
	watcher, errWatch := safety.Watch(ctx, s)
	if err := errors.Join(errWatch,
		follow(s.KarpenterInformers.Karpenter().V1().NodeClaims().Informer(), m.seeClaim),
		follow(s.Informers.Core().V1().Pods().Informer(), m.seePod),
		follow(s.Informers.Batch().V1().Jobs().Informer(), m.seeJob),
	); err != nil {
		return Result{}, err
	}
	s.Informers.Start(s.Done())
	s.Informers.WaitForCacheSync(ctx.Done())
	if _, err := s.Apply(ctx, metav1.NamespaceDefault, script.Cluster); err != nil {
		return Result{}, fmt.Errorf("%s: %w", ClusterFile, err)
	}
	if err := awaitPools(ctx, s); err != nil {
		return Result{}, err
	}

	var lag time.Duration
	start, ticks := time.Now(), time.Tick(progressInterval)
	for _, step := range script.Steps {
		for due := time.After(time.Until(start.Add(step.At()))); due != nil; {
			select {
			case <-ctx.Done():
				return Result{}, ctx.Err()
			case <-s.Done():
				return Result{}, s.Err()
			case <-ticks:
				progress(m.sample(start, time.Since(start)))
			case <-due:
				due = nil
			}
		}
		m.seeReplicas(step.Replicas)
		if err := script.take(ctx, s.Kube, step); err != nil {
			return Result{}, fmt.Errorf("the step at %g s: %w", step.AtSeconds, err)
		}
		lag = max(lag, time.Since(start)-step.At())
	}

	result := m.result(start, script.fall(), script.Length())
	result.Rejections, result.StepLagSeconds = len(s.Kubelets.Rejections()), round(lag.Seconds(), 1)
	for _, violation := range watcher.Take(func(string) bool { return true }) {
		result.Faults = append(result.Faults, violation.String())
	}
	for _, replica := range s.Replicas() {
		for _, exit := range replica.Exits() {
			result.Faults = append(result.Faults, exit.Error())
		}
		log, err := os.ReadFile(replica.Log())
		if err != nil {
			return Result{}, err
		}
		result.DeniedRequests += bytes.Count(log, []byte(" is forbidden: User "))
	}
	return result, nil
}

func follow[T any](informer cache.SharedIndexInformer, see func(object T, gone bool, now time.Time)) error {
	pass := func(object any, gone bool) {
		if tombstone, missed := object.(cache.DeletedFinalStateUnknown); missed {
			object = tombstone.Obj
		}
		if typed, ok := object.(T); ok {
			see(typed, gone, time.Now())
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { pass(object, false) },
		UpdateFunc: func(_, object any) { pass(object, false) },
		DeleteFunc: func(object any) { pass(object, true) },
	})
	return err
}

// awaitPools keeps the provisioner's start out of the measurement.
func awaitPools(ctx context.Context, s *sandbox.Sandbox) error {
	var waiting string
	err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, poolPatience, true, func(ctx context.Context) (bool, error) {
		pools, err := s.Karpenter.KarpenterV1().NodePools().List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		if len(pools.Items) == 0 {
			return false, errors.New(ClusterFile + " has no NodePool")
		}
		for i := range pools.Items {
			if pool := &pools.Items[i]; !condition.IsTrue(pool, karpv1.ConditionReady) {
				waiting = "NodePool " + pool.Name + " is not Ready"
				if ready := condition.Get(pool, karpv1.ConditionReady); ready != nil {
					waiting += " (" + ready.Message + ")"
				}
				return false, nil
			}
		}
		return true, nil
	})
	if err != nil && waiting != "" {
		return fmt.Errorf("%s: %w", waiting, err)
	}
	return err
}
