package gangs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinginformers "k8s.io/client-go/informers/scheduling/v1beta1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	requestinformers "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/informers/externalversions/autoscaling/v1"
	coschedulinginformers "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/informers/externalversions/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// probePeriod is how long an answer holds to whether the cluster serves a kind.
const probePeriod = 10 * time.Second

// sources are the caches of the three kinds that ask for gangs.
type sources struct {
	requests, coscheduling, kubernetes *source
}

// source is the cache of a kind that most clusters do not serve. Its informer starts once the kind is known to be served.
type source struct {
	kind     cluster.GangKind
	informer cache.SharedIndexInformer
	// listOne fails as the informer's first request would.
	listOne func(context.Context) error
	// onSync is called once the cache is full.
	onSync  func()
	started bool
	running sync.WaitGroup
	// probedAt is when the API server last gave a clear answer, and absent is set if that was no.
	probedAt time.Time
	absent   bool
	// warned is set once the log has said that we may not read the kind.
	warned bool
}

func newSources(clients kube.Clients, changed func()) (sources, error) {
	const all = metav1.NamespaceAll
	one := metav1.ListOptions{Limit: 1}
	s := sources{
		requests: &source{
			kind: cluster.GangOfRequest, informer: requestinformers.NewProvisioningRequestInformer(clients.Karpenter, all, 0, nil),
			listOne: func(ctx context.Context) error {
				_, err := clients.Karpenter.AutoscalingV1().ProvisioningRequests(all).List(ctx, one)
				return err
			},
		},
		coscheduling: &source{
			kind: cluster.GangOfCoscheduling, informer: coschedulinginformers.NewPodGroupInformer(clients.Karpenter, all, 0, nil),
			listOne: func(ctx context.Context) error {
				_, err := clients.Karpenter.SchedulingV1alpha1().PodGroups(all).List(ctx, one)
				return err
			},
		},
		kubernetes: &source{
			kind: cluster.GangOfKubernetes, informer: schedulinginformers.NewPodGroupInformer(clients.Kube, all, 0, nil),
			listOne: func(ctx context.Context) error {
				_, err := clients.Kube.SchedulingV1beta1().PodGroups(all).List(ctx, one)
				return err
			},
		},
	}
	var errs []error
	for _, each := range s.all() {
		each.onSync = changed
		errs = append(errs, each.informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
			if !apierrors.IsNotFound(err) { // The CRD has been deleted. The informer goes on once it is back.
				cache.DefaultWatchErrorHandler(ctx, reflector, err)
			}
		}))
	}
	return s, errors.Join(errors.Join(errs...),
		kube.Watch(s.requests.informer, func(_, _ *autoscalingv1.ProvisioningRequest) { changed() }),
		kube.Watch(s.coscheduling.informer, func(_, _ *coscheduling.PodGroup) { changed() }),
		kube.Watch(s.kubernetes.informer, func(_, _ *schedulingv1beta1.PodGroup) { changed() }))
}

func (s sources) all() []*source { return []*source{s.requests, s.coscheduling, s.kubernetes} }

// of returns nil for a kind that this release does not know.
func (s sources) of(kind cluster.GangKind) *source {
	if i := slices.IndexFunc(s.all(), func(each *source) bool { return each.kind == kind }); i >= 0 {
		return s.all()[i]
	}
	return nil
}

// wait returns once the informers have stopped.
func (s sources) wait() {
	for _, each := range s.all() {
		each.running.Wait()
	}
}

// start starts the informer if the kind is served, unless it runs already.
func (s *source) start(ctx context.Context) {
	if !s.started {
		s.probe(ctx, time.Now().Add(-probePeriod))
	}
}

// probe asks whether the kind is served, unless that has been answered since the given time. The informer runs
// until the context ends.
func (s *source) probe(ctx context.Context, since time.Time) {
	if s.probedAt.After(since) {
		return
	}
	asking, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	began := time.Now()
	switch err := s.listOne(asking); {
	case err == nil:
		s.probedAt, s.absent = began, false
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		if s.probedAt, s.absent = began, true; apierrors.IsForbidden(err) && !s.warned {
			s.warned = true
			klog.FromContext(ctx).Info("A kind of gang is not served, because we may not list it", "kind", s.kind)
		}
		return
	default:
		klog.FromContext(ctx).V(2).Info("Could not find out whether a kind of gang is served; will retry", "kind", s.kind, "err", err)
		return
	}
	if !s.started {
		s.started = true
		s.running.Go(func() { s.informer.RunWithContext(ctx) })
		s.running.Go(func() {
			if cache.WaitForCacheSync(ctx.Done(), s.informer.HasSynced) {
				s.onSync()
			}
		})
	}
}

// presence is what is known of an object.
type presence int

const (
	unknown presence = iota
	kindAbsent
	objectAbsent
	present
)

// find returns a gang's object. An answer that the kind is absent is no older than firstSeen, so that pods which come
// right after their CRD are not taken for ordinary ones.
func (s *source) find(ctx context.Context, id cluster.GangID, firstSeen time.Time) (kube.Object, presence) {
	if object, found, _ := s.informer.GetStore().GetByKey(cache.NewObjectName(id.Namespace, id.Name).String()); found { // A store returns no errors.
		return object.(kube.Object), present
	}
	s.probe(ctx, slices.MaxFunc([]time.Time{firstSeen.Add(-time.Nanosecond), time.Now().Add(-probePeriod)}, time.Time.Compare))
	switch {
	case s.absent && !s.probedAt.Before(firstSeen):
		return nil, kindAbsent
	case s.informer.HasSynced():
		// The cache may have filled since it was asked.
		if _, found, _ := s.informer.GetStore().GetByKey(cache.NewObjectName(id.Namespace, id.Name).String()); !found {
			return nil, objectAbsent
		}
	}
	return nil, unknown
}
