package metrics_test

import (
	"context"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	dto "github.com/prometheus/client_model/go"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/component-base/metrics/legacyregistry"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
)

const spotPrice = 0.04

var defaultClass = karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"}

// fakeCloud sells two types, unless its class is not ready.
type fakeCloud struct {
	cloud.Provider
	closed atomic.Bool
}

func (*fakeCloud) ClassLabel() string { return karpv1.LabelNodePool }

func (s *fakeCloud) InstanceTypes(class string) ([]offering.InstanceType, error) {
	if s.closed.Load() {
		return nil, &cloud.ClassNotReadyError{Class: class}
	}
	return []offering.InstanceType{{Name: "m6i.large", Capacity: cpu("2"), Offerings: []offering.Offering{
		{Zone: "a", CapacityType: offering.OnDemand, Price: 0.1},
		{Zone: "a", CapacityType: offering.Spot, Price: spotPrice},
		{Zone: "a", CapacityType: offering.Reserved, Price: 1e-8, Unavailable: "full"},
		{Zone: "a", CapacityType: offering.Reserved, Price: 1e-8},
	}}, {Name: "unused.large", Capacity: cpu("2"), Offerings: []offering.Offering{
		{Zone: "b", CapacityType: offering.OnDemand, Price: 0.2},
		{Zone: "c", CapacityType: offering.OnDemand, Price: 0.2, Unavailable: "sold out"},
	}}}, nil
}

// fakeExecutor has a budget of nothing, and the obstacles that it is told by claim.
type fakeExecutor struct {
	sync.Map
	env *provisioner.Env
}

func (g *fakeExecutor) CheckPDBs(pod *corev1.Pod) error { return g.env.Workloads.CheckPDBs(pod) }

func (*fakeExecutor) Budget(*karpv1.NodePool, karpv1.DisruptionReason) (limit, left int) { return 0, 0 }

func (*fakeExecutor) NotReady(*karpv1.NodePool, karpv1.DisruptionReason) int { return 0 }

func (g *fakeExecutor) Obstacles(*workload.View, karpv1.DisruptionReason) func(*karpv1.NodeClaim) error {
	return func(claim *karpv1.NodeClaim) error {
		obstacle, _ := g.Load(claim.Name)
		err, _ := obstacle.(error)
		return err
	}
}

// fixture is a reporter on a cluster in memory, in virtual time. Its pool's name is new, since counters outlive a test.
type fixture struct {
	*testing.T
	kube.Clients
	fakeCloud fakeCloud
	executor  fakeExecutor
	pool      string
	lead      func()
}

func runFixture(t *testing.T, options metrics.Options, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		kubeClient := kubefake.NewSimpleClientset()
		s := &fixture{T: t, Clients: kube.Clients{Kube: kubeClient, Karpenter: karpfake.NewSimpleClientset(), EventSink: kubeClient}, pool: rand.String(8)}
		shared := informers.NewSharedInformerFactory(kubeClient, 0)
		connection, err := kube.NewCluster(s.Clients, shared)
		s.done(nil, err)
		env := provisioner.NewEnv(connection, &s.fakeCloud)
		s.executor.env = env
		reporter, err := metrics.New(env, &s.executor, options)
		s.done(nil, err)
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer cancel()
		shared.Start(ctx.Done())
		env.Start(ctx)
		// With the caches already full, the wait takes no time, and the test starts on a whole second.
		synctest.Wait()
		env.Cache.WaitForSync(ctx)
		s.lead = func() {
			running.Go(func() { reporter.Run(ctx) })
			synctest.Wait()
		}
		pool := &karpv1.NodePool{ObjectMeta: s.meta(s.pool)}
		pool.Spec.Template.Spec.NodeClassRef = defaultClass
		s.done(s.Karpenter.KarpenterV1().NodePools().Create(ctx, pool, metav1.CreateOptions{}))
		test(s)
	})
}

// done takes the result of a write, and lets the handlers see it.
func (s *fixture) done(_ any, err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
	synctest.Wait()
}

func cpu(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func (s *fixture) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(time.Now().Truncate(time.Second)), Labels: map[string]string{
		karpv1.LabelNodePool: s.pool, corev1.LabelInstanceTypeStable: "m6i.large", corev1.LabelTopologyZone: "a", karpv1.LabelCapacityType: "spot",
	}}
}

func (s *fixture) claim(name string) *karpv1.NodeClaim {
	claim := &karpv1.NodeClaim{ObjectMeta: s.meta(name)}
	claim.Spec.NodeClassRef = defaultClass
	s.done(s.Karpenter.KarpenterV1().NodeClaims().Create(s.Context(), claim, metav1.CreateOptions{}))
	return claim
}

func (s *fixture) save(claim *karpv1.NodeClaim) {
	s.done(s.Karpenter.KarpenterV1().NodeClaims().Update(s.Context(), claim, metav1.UpdateOptions{}))
}

// launch gives a claim an instance and a node of its own name.
func (s *fixture) launch(claim *karpv1.NodeClaim, conditions ...string) *karpv1.NodeClaim {
	claim.Status.ProviderID = claim.Name
	for _, name := range conditions {
		claim.Status.Conditions = append(claim.Status.Conditions, metav1.Condition{Type: name, Status: metav1.ConditionTrue, Reason: "Empty", LastTransitionTime: metav1.Now()})
	}
	s.save(claim)
	twice := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}
	s.done(s.Kube.CoreV1().Nodes().Create(s.Context(), &corev1.Node{
		ObjectMeta: s.meta(claim.Name), Spec: corev1.NodeSpec{ProviderID: claim.Name},
		Status: corev1.NodeStatus{Capacity: cpu("2"), Allocatable: cpu("1900m"), Conditions: []corev1.NodeCondition{twice, twice}},
	}, metav1.CreateOptions{}))
	return claim
}

func (s *fixture) pod(name, node string, changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: s.meta(name), Status: corev1.PodStatus{Phase: corev1.PodPending}, Spec: corev1.PodSpec{
		NodeName: node, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: cpu("100m"), Limits: cpu("1")}}},
	}}
	for _, change := range changes {
		change(pod)
	}
	s.done(s.Kube.CoreV1().Pods(pod.Namespace).Create(s.Context(), pod, metav1.CreateOptions{}))
	return pod
}

func (s *fixture) savePod(pod *corev1.Pod) {
	s.done(s.Kube.CoreV1().Pods("").Update(s.Context(), pod, metav1.UpdateOptions{}))
}

// read sums the series that match a name and labels, written as "name label=value". POOL is the fixture's pool.
// A histogram or a summary counts as its sum.
func (s *fixture) read(query string) (sum float64, series int) {
	s.Helper()
	families, err := legacyregistry.DefaultGatherer.Gather()
	s.done(nil, err)
	words := strings.Fields(strings.ReplaceAll(query, "POOL", "nodepool="+s.pool))
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == words[0] && hasLabels(m, words[1:]) {
				sum += m.GetGauge().GetValue() + m.GetCounter().GetValue() + m.GetHistogram().GetSampleSum() + m.GetSummary().GetSampleSum()
				series++
			}
		}
	}
	return sum, series
}

func hasLabels(m *dto.Metric, wanted []string) bool {
	matches := 0
	for _, label := range m.GetLabel() {
		for _, pair := range wanted {
			if pair == label.GetName()+"="+label.GetValue() {
				matches++
			}
		}
	}
	return matches == len(wanted)
}

func (s *fixture) want(values map[string]float64) {
	s.Helper()
	for query, want := range values {
		if got, series := s.read(query); series == 0 || math.Abs(got-want) > 1e-9 {
			s.Errorf("%s is %v in %d series, want %v", query, got, series, want)
		}
	}
}

// wantGrowth returns a function that checks by how much series have grown since now.
func (s *fixture) wantGrowth(growth map[string]float64) func() {
	for query := range growth {
		before, _ := s.read(query)
		growth[query] += before
	}
	return func() { s.Helper(); s.want(growth) }
}

func (s *fixture) wantNone(queries ...string) {
	s.Helper()
	for _, query := range queries {
		if _, series := s.read(query); series > 0 {
			s.Errorf("%s has %d series, want none", query, series)
		}
	}
}
