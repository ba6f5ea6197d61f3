package scale

import (
	"fmt"
	"math/rand/v2"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
)

const (
	podsPerNode = 30
	namespaces  = 20
)

// service is a Deployment and what goes with it.
type service struct {
	namespace, name                 string
	replicas                        int
	milliCPU, mebibytes             int64
	zoneSpread, hostSpread, oneEach bool
	budgeted                        bool
}

// services returns some that have so many pods in all, of so many millicores on average. Of eight, two
// spread over zones, one spreads over hosts and one keeps a pod to a node. Every third has a PodDisruptionBudget.
func services(prefix string, pods int, meanMilliCPU int64) []service {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...int) int { return choices[random.IntN(len(choices))] }
	var all []service
	var weight int64
	for i, left := 0, pods; left > 0; i++ {
		s := service{namespace: fmt.Sprint("team", i%namespaces), name: fmt.Sprint(prefix, i), replicas: pick(6, 12, 21, 30, 60, 90, 150),
			milliCPU: int64(pick(1, 2, 2, 4, 4, 5, 8, 10)), zoneSpread: i%4 == 0, hostSpread: i%8 == 1, oneEach: i%8 == 2, budgeted: i%3 == 0}
		if s.hostSpread || s.oneEach {
			s.replicas = pick(6, 12, 21, 30)
		}
		s.replicas = min(s.replicas, left)
		all, left, weight = append(all, s), left-s.replicas, weight+s.milliCPU*int64(s.replicas)
	}
	for i := range all {
		s := &all[i]
		s.milliCPU = s.milliCPU * meanMilliCPU * int64(pods) / weight
		s.mebibytes = s.milliCPU * int64(pick(1, 2, 2, 3, 4, 5))
	}
	return all
}

// agents are the DaemonSets.
var agents = []service{
	{namespace: metav1.NamespaceSystem, name: "network", milliCPU: 100, mebibytes: 64},
	{namespace: metav1.NamespaceSystem, name: "logs", milliCPU: 100, mebibytes: 200},
}

func (s service) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.namespace, Name: s.name}
}

func (s service) selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/name": s.name}}
}

func (s service) template() corev1.PodTemplateSpec {
	t := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app.kubernetes.io/name": s.name, "app.kubernetes.io/part-of": s.namespace, "app.kubernetes.io/version": "1.0"}},
		Spec: corev1.PodSpec{SchedulerName: scheduler.SchedulerName, Containers: []corev1.Container{{Name: "app", Image: "pause", Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{
				corev1.ResourceCPU:    *resource.NewMilliQuantity(s.milliCPU, resource.DecimalSI),
				corev1.ResourceMemory: *resource.NewQuantity(s.mebibytes<<20, resource.BinarySI),
			},
		}}}},
	}
	spread := func(key string, maxSkew int32) []corev1.TopologySpreadConstraint {
		return []corev1.TopologySpreadConstraint{{TopologyKey: key, MaxSkew: maxSkew, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: s.selector()}}
	}
	switch {
	case s.zoneSpread:
		t.Spec.TopologySpreadConstraints = spread(corev1.LabelTopologyZone, 1)
	case s.hostSpread:
		t.Spec.TopologySpreadConstraints = spread(corev1.LabelHostname, 2)
	case s.oneEach:
		t.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: s.selector()}},
		}}
	}
	return t
}

func (s service) deployment() *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: s.meta(), Spec: appsv1.DeploymentSpec{Replicas: new(int32(0)), Selector: s.selector(), Template: s.template()}}
}

func (s service) daemonSet() *appsv1.DaemonSet {
	set := &appsv1.DaemonSet{ObjectMeta: s.meta(), Spec: appsv1.DaemonSetSpec{Selector: s.selector(), Template: s.template()}}
	set.Spec.Template.Spec.PriorityClassName = "system-node-critical"
	set.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	return set
}

func (s service) budget() *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: s.meta(),
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: s.selector(), MaxUnavailable: new(intstr.FromString("20%"))}}
}

// poolManifest has the default budget of 10%, and a place for the numbers of processors.
const poolManifest = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  disruption: {consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 30s, budgets: [{nodes: 10%%}]}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-cpu, operator: In, values: [%s]}
`

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
