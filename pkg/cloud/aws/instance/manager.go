// Package instance looks after the cluster's EC2 instances once they are launched: it finds, lists,
// tags, reboots and terminates them, checks their health, and caches what it has seen of them.
package instance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/batch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
)

// Manager makes the calls about instances, and keeps the Cache current with their answers. Concurrent
// calls are batched. It is safe for concurrent use.
type Manager struct {
	kube    *kube.Client
	connect api.Connector
	cache   *Cache

	describes    batch.Batcher[string, *api.Instance]
	terminations batch.Batcher[string, cloud.InstanceState]

	terminateLimiter, tagLimiter *rate.Limiter
}

// NewManager does no I/O.
func NewManager(client *kube.Client, connect api.Connector, cache *Cache) *Manager {
	// The rates are a little below EC2's default limits, since other software in the account draws on those too.
	m := &Manager{kube: client, connect: connect, cache: cache, terminateLimiter: rate.NewLimiter(5, 80), tagLimiter: rate.NewLimiter(10, 80)}
	m.describes = batch.Batcher[string, *api.Instance]{
		Name: "describe_instances", MaxSize: api.MaxFilterValues, Pace: batch.PaceBy(rate.NewLimiter(10, 50)), Handle: m.describeBatch,
	}
	m.terminations = batch.Batcher[string, cloud.InstanceState]{
		Name: "terminate_instances", MaxSize: api.MaxFilterValues, Pace: batch.PaceBy(m.terminateLimiter), Handle: m.terminateBatch,
	}
	return m
}

// List returns the instances that were launched for this cluster's claims and have not terminated.
func (m *Manager) List(ctx context.Context) ([]api.Instance, error) {
	client, err := m.connect(ctx)
	if err != nil {
		return nil, err
	}
	listedAt := time.Now()
	found, err := client.InstancesByTags(ctx, map[string]string{awsv1.TagEKSClusterName: m.cache.clusterName})
	if err != nil {
		return nil, api.Classify(err)
	}
	// Managed node groups and EKS Auto Mode tag their instances with the cluster's name too.
	found = slices.DeleteFunc(found, func(i api.Instance) bool {
		_, hasPool := i.Tags[awsv1.TagNodePool]
		_, hasClass := i.Tags[awsv1.TagEC2NodeClass]
		return !hasPool || !hasClass || i.Tags[awsv1.TagEKSClusterName] != m.cache.clusterName
	})
	m.cache.replace(found, listedAt)
	return slices.DeleteFunc(found, func(i api.Instance) bool { return i.State == api.Terminated }), nil
}

// Describe returns cloud.ErrInstanceNotFound for an instance that is gone or belongs to another cluster.
// One that may be too new for EC2 to show is reported as pending, and has no tags.
func (m *Manager) Describe(ctx context.Context, providerID string) (*api.Instance, error) {
	zone, id, err := api.ParseProviderID(providerID)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", cloud.ErrInstanceNotFound, err)
	}
	// Each zone has its own batches, so that an outage of one hides nothing in the others.
	instance, err := m.describes.Do(ctx, zone, id)
	switch {
	case err != nil:
		return nil, api.Classify(err)
	case instance == nil:
		if launchTime, recent := m.launchedRecently(providerID); recent {
			return &api.Instance{ID: id, State: cloud.InstancePending, LaunchTime: launchTime}, nil
		}
		return nil, cloud.ErrInstanceNotFound
	case instance.State == api.Terminated:
		return nil, cloud.ErrInstanceNotFound
	case !m.cache.owns(instance):
		klog.FromContext(ctx).Info("Leaving alone an instance that lacks this cluster's tags", "providerID", providerID)
		for _, claim := range m.claimsWith(providerID) {
			m.kube.Events.Event(claim, corev1.EventTypeWarning, "InstanceNotOwned",
				fmt.Sprintf("Instance %s lacks the tags of cluster %s, so it is left running when the claim goes", id, m.cache.clusterName))
		}
		return nil, cloud.ErrInstanceNotFound
	}
	return instance, nil
}

func (m *Manager) describeBatch(ctx context.Context, calls []*batch.Call[string, *api.Instance]) error {
	client, err := m.connect(ctx)
	if err != nil {
		return err
	}
	found, err := client.InstancesByID(ctx, instanceIDs(calls))
	if err != nil {
		return err
	}
	for _, call := range calls {
		if i := slices.IndexFunc(found, func(instance api.Instance) bool { return instance.ID == call.In }); i >= 0 {
			call.Out = &found[i]
		}
	}
	m.cache.update(found)
	return nil
}

// launchedRecently reports whether an instance is so new that EC2's not showing it proves nothing.
// After a restart the cache lacks the instance, and its claim tells the time.
func (m *Manager) launchedRecently(providerID string) (launchTime time.Time, recent bool) {
	cached, _ := m.cache.Get(providerID)
	launchTime = cached.LaunchTime
	if launchTime.IsZero() {
		for _, claim := range m.claimsWith(providerID) {
			launchTime = claim.CreationTimestamp.Time
			if condition.IsTrue(claim, karpv1.ConditionLaunched) {
				launchTime = condition.Get(claim, karpv1.ConditionLaunched).LastTransitionTime.Time
			}
		}
	}
	return launchTime, cached.State != api.Terminated && time.Since(launchTime) < api.MaxVisibilityDelay
}

func (m *Manager) claimsWith(providerID string) []*karpv1.NodeClaim {
	return m.kube.ClaimsWhere(func(claim *karpv1.NodeClaim) bool { return claim.Status.ProviderID == providerID })
}

// instanceIDs returns the IDs that a batch is about, each once.
func instanceIDs[Out any](calls []*batch.Call[string, Out]) []string {
	ids := sets.New[string]()
	for _, call := range calls {
		ids.Insert(call.In)
	}
	return sets.List(ids)
}
