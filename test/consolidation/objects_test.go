package consolidation

import (
	"context"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

var (
	catalog = sync.OnceValue(builtin.Catalog)
	zones   = []string{"us-east-1a", "us-east-1b", "us-east-1c"}
)

// tester is what testing and rapid have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Context() context.Context
}

// testCluster is a cluster whose errors end the test.
type testCluster struct {
	*Cluster
	t tester
}

// allowedTypes leaves out the types that no pool could buy, since the planner reads every type on every pass.
func allowedTypes(types []offering.InstanceType, pools []*karpv1.NodePool) []offering.InstanceType {
	return slices.DeleteFunc(slices.Clone(types), func(it offering.InstanceType) bool {
		return !slices.ContainsFunc(pools, func(pool *karpv1.NodePool) bool {
			return !slices.ContainsFunc(pool.Spec.Template.Spec.Requirements, func(r karpv1.Requirement) bool {
				value, labelled := it.Labels[r.Key]
				if r.Key == corev1.LabelInstanceTypeStable {
					value, labelled = it.Name, true
				}
				return labelled && r.Operator == corev1.NodeSelectorOpIn && !slices.Contains(r.Values, value)
			})
		})
	})
}

func newTestCluster(t tester, pools ...*karpv1.NodePool) testCluster {
	t.Helper()
	c, err := New(t.Context(), allowedTypes(catalog().InstanceTypes, pools), pools...)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return testCluster{c, t}
}

func (s testCluster) run(length time.Duration) {
	s.t.Helper()
	if err := s.Run(s.t.Context(), length); err != nil {
		s.t.Fatalf("%v", err)
	}
}

// launch adds an on-demand node of the first pool, in the first zone.
func (s testCluster) launch(instanceType string, workloads ...*Workload) *Node {
	s.t.Helper()
	return s.launchAs(s.Pools[0], instanceType, zones[0], offering.OnDemand, workloads...)
}

func (s testCluster) launchAs(pool *karpv1.NodePool, instanceType, zone string, capacityType offering.CapacityType, workloads ...*Workload) *Node {
	s.t.Helper()
	n, err := s.Launch(pool, instanceType, zone, capacityType, workloads...)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	return n
}

// workload adds one that has no replicas yet.
func (s testCluster) workload(name, cpu, memory string, edits ...func(*corev1.Pod)) *Workload {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{"app": name}}, Spec: podSpec(cpu, memory)}
	for _, edit := range edits {
		edit(pod)
	}
	return s.Add(pod, 0)
}

// dryRun is one pass of a search that remembers nothing.
func (s testCluster) dryRun() *consolidate.Report {
	s.t.Helper()
	report, err := consolidate.NewSearch().Pass(s.t.Context(), s.Input())
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	return report
}

func (s testCluster) types() []string {
	var names []string
	for _, n := range s.Nodes {
		names = append(names, n.Labels[corev1.LabelInstanceTypeStable])
	}
	slices.Sort(names)
	return names
}

func podSpec(cpu, memory string) corev1.PodSpec {
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Resources: corev1.ResourceRequirements{Requests: requests}}}}
}

func daemonSet(name, cpu, memory string) *appsv1.DaemonSet {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name}}
	set.Spec.Template.Spec = podSpec(cpu, memory)
	set.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	return set
}

func spreadByZone(pod *corev1.Pod) {
	pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone,
		WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}}}
}

func termFor(app, key string) []corev1.PodAffinityTerm {
	return []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}}
}

func onePer(key string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: termFor(pod.Name, key)}}
	}
}

func near(app, key string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: termFor(app, key)}}
	}
}

func selecting(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{key: value} }
}

func in(key string, values ...string) karpv1.Requirement {
	return karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

func ofTypes(names ...string) karpv1.Requirement { return in(corev1.LabelInstanceTypeStable, names...) }

func ofFamilies(names ...string) karpv1.Requirement {
	return in("karpenter.k8s.aws/instance-family", names...)
}

// newPool has the API's defaults. It is on-demand unless the requirements say otherwise.
func newPool(name string, requirements ...karpv1.Requirement) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if !slices.ContainsFunc(requirements, func(r karpv1.Requirement) bool { return r.Key == karpv1.LabelCapacityType }) {
		requirements = append(requirements, in(karpv1.LabelCapacityType, karpv1.CapacityTypeOnDemand))
	}
	requirements = append(requirements, in(corev1.LabelTopologyZone, zones...))
	pool.Spec.Template.Spec.Requirements = requirements
	pool.Spec.Template.Spec.NodeClassRef = karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "default"}
	pool.Spec.Template.Spec.ExpireAfter = "720h"
	pool.Spec.Disruption = karpv1.Disruption{ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized,
		ConsolidateAfter: "0s", Budgets: []karpv1.Budget{{Nodes: "10%"}}}
	return pool
}

// inputWithout is the input on which a move of the node is confirmed.
func (s testCluster) inputWithout(n *Node) planner.Input {
	n.leaving = true
	defer func() { n.leaving = false }()
	input := s.snapshot()
	for _, pod := range n.pods {
		input.Groups = append(input.Groups, nodeless.Group{Key: pod.workload.key, Pod: pod.workload.Template, Names: []string{pod.Name}})
	}
	return input
}
