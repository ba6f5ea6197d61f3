package safety

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// service plays a workload whose pods the product evicts. Its successors start unready.
type service struct {
	brakes   brakes
	workload workload
	pods     []corev1.Pod
	created  int
}

func newService(replicas int) *service {
	s := &service{workload: workload{key: "shop/Deployment/web", desired: replicas, selector: labels.Everything()}}
	for range replicas {
		s.add()
	}
	return s
}

func (s *service) add(edits ...func(*corev1.Pod)) {
	s.created++
	s.pods = append(s.pods, *replica(fmt.Sprint(s.created), edits...))
}

// ask judges the eviction of the oldest Ready pod, without carrying it out.
func (s *service) ask(reason karpv1.DisruptionReason) (at int, allowed bool) {
	at = slices.IndexFunc(s.pods, func(pod corev1.Pod) bool { return serves(&pod) })
	unavailable, limit := s.brakes.evict(&s.pods[at], new(s.workload), s.pods, reason, mondayNoon)
	return at, unavailable < limit
}

func (s *service) evict(reason karpv1.DisruptionReason) (allowed bool) {
	at, allowed := s.ask(reason)
	terminating(&s.pods[at])
	s.brakes.observe(&s.pods[at])
	s.add(unreadyFor(0))
	return allowed
}

// mendLast makes the newest pod Ready.
func (s *service) mendLast() *corev1.Pod {
	pod := &s.pods[len(s.pods)-1]
	pod.Status = replica("").Status
	return pod
}

func (s *service) spoil(count int, length time.Duration) {
	for i := range count {
		unreadyFor(length)(&s.pods[s.workload.desired-1-i])
	}
}

func TestBrake(t *testing.T) {
	const drifted, underutilized = karpv1.DisruptionReasonDrifted, karpv1.DisruptionReasonUnderutilized
	for name, test := range map[string]struct {
		replicas int
		reason   karpv1.DisruptionReason
		before   func(*service)
		// want is how many evictions pass after that.
		want int
	}{
		"a quarter":                      {8, underutilized, func(*service) {}, 2},
		"rounded up":                     {9, drifted, func(*service) {}, 3},
		"at least one":                   {2, drifted, func(*service) {}, 1},
		"broken replicas stop a saving":  {8, underutilized, func(s *service) { s.spoil(2, time.Minute) }, 0},
		"they do not stop drift":         {8, drifted, func(s *service) { s.spoil(4, time.Minute) }, 1},
		"a fault that has only just hit": {8, underutilized, func(s *service) { s.spoil(4, 3*time.Second) }, 2},
		"a rollout's broken extra pod":   {4, underutilized, func(s *service) { s.add(unreadyFor(time.Minute)) }, 1},
		"a successor is not Ready":       {4, drifted, func(s *service) { s.evict(drifted) }, 0},
		"a successor is never created":   {4, drifted, func(s *service) { s.evict(drifted); s.pods = s.pods[1:4] }, 0},
		"a successor is Ready":           {4, drifted, func(s *service) { s.evict(drifted); s.mendLast() }, 1},
		"one of two successors is Ready": {8, drifted, func(s *service) { s.evict(drifted); s.evict(drifted); s.mendLast() }, 1},
		"an eviction failed":             {4, drifted, func(s *service) { s.ask(drifted) }, 1},
		"a successor was Ready, and then a fault hit it": {4, drifted, func(s *service) {
			s.evict(drifted)
			s.brakes.observe(s.mendLast())
			unreadyFor(0)(&s.pods[4])
		}, 1},
		"scaled down and up again": {4, drifted, func(s *service) { s.evict(drifted); s.workload.generation += 2 }, 1},
		"a surplus pod was evicted, and then a fault hit": {4, drifted, func(s *service) {
			s.add()
			s.evict(drifted)
			s.spoil(1, 0)
		}, 1},
	} {
		s := newService(test.replicas)
		test.before(s)
		passed := 0
		for passed <= test.want && s.evict(test.reason) {
			passed++
		}
		if passed != test.want {
			t.Errorf("%s: %d evictions passed, want %d", name, passed, test.want)
		}
	}
}

func TestReplicasThatMoveTogether(t *testing.T) {
	pools := []karpv1.NodePool{{}, {ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
		annotationEvictions: `{"shop/Deployment/web":{"ready":3,"since":"2026-03-02T12:00:00Z","atOnce":3},"shop/Deployment/api":{"ready":8}}`,
	}}}}
	got := []int{atOnce(pools, "shop/Deployment/web", "Drifted"), atOnce(pools, "shop/Deployment/web", "Underutilized"), atOnce(pools, "shop/Deployment/api", "Drifted")}
	if !slices.Equal(got, []int{3, 0, 0}) {
		t.Errorf("got %v, want an exception only for the drift of web", got)
	}
}
