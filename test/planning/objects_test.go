package planning

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

const (
	zone         = corev1.LabelTopologyZone
	hostname     = corev1.LabelHostname
	instanceType = corev1.LabelInstanceTypeStable
	capacityType = karpv1.LabelCapacityType
	arch         = corev1.LabelArchStable
	family       = awsv1.LabelInstanceFamily
	gpu          = awsv1.ResourceNVIDIAGPU

	zoneA, zoneB, zoneC = "us-east-1a", "us-east-1b", "us-east-1c"
)

type (
	podOption  = func(*corev1.Pod)
	poolOption = func(*planner.Pool)
)

func quantities(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for pair := range slices.Chunk(pairs, 2) {
		list[corev1.ResourceName(pair[0])] = resource.MustParse(pair[1])
	}
	return list
}

// replicas returns pods named app-0 and up, with the label app.
func replicas(app string, count int, cpu string, options ...podOption) []*corev1.Pod {
	template := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{NodeSelector: map[string]string{},
			Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: quantities("cpu", cpu)}}}},
	}
	for _, option := range options {
		option(&template)
	}
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		pod := template
		pod.Name = fmt.Sprintf("%s-%d", app, i)
		pod.UID = types.UID(pod.Namespace + "/" + pod.Name)
		pods[i] = &pod
	}
	return pods
}

func daemonSet(app, cpu string, options ...podOption) *appsv1.DaemonSet {
	pod := replicas(app, 1, cpu, options...)[0]
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: app},
		Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec}}}
}

func requesting(name corev1.ResourceName, quantity string) podOption {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests[name] = resource.MustParse(quantity) }
}

func memory(quantity string) podOption { return requesting(corev1.ResourceMemory, quantity) }

func selecting(key, value string) podOption {
	return func(p *corev1.Pod) { p.Spec.NodeSelector[key] = value }
}

func labelled(key, value string) podOption { return func(p *corev1.Pod) { p.Labels[key] = value } }

func inNamespace(name string) podOption { return func(p *corev1.Pod) { p.Namespace = name } }

func priority(value int32) podOption { return func(p *corev1.Pod) { p.Spec.Priority = &value } }

func tolerating(key string) podOption {
	return func(p *corev1.Pod) {
		p.Spec.Tolerations = append(p.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
}

func hostPort(ip string, port int32) podOption {
	return func(p *corev1.Pod) {
		c := &p.Spec.Containers[0]
		c.Ports = append(c.Ports, corev1.ContainerPort{HostIP: ip, HostPort: port, ContainerPort: port, Protocol: corev1.ProtocolTCP})
	}
}

func affinityOf(p *corev1.Pod) *corev1.Affinity {
	if p.Spec.Affinity == nil {
		p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{},
			PodAffinity: &corev1.PodAffinity{}, PodAntiAffinity: &corev1.PodAntiAffinity{}}
	}
	return p.Spec.Affinity
}

func nodeTerm(key string, operator corev1.NodeSelectorOperator, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
}

func onAnyOf(terms ...corev1.NodeSelectorTerm) podOption {
	return func(p *corev1.Pod) {
		affinityOf(p).NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: terms}
	}
}

func preferring(weight int32, key string, values ...string) podOption {
	return func(p *corev1.Pod) {
		a := affinityOf(p).NodeAffinity
		a.PreferredDuringSchedulingIgnoredDuringExecution = append(a.PreferredDuringSchedulingIgnoredDuringExecution,
			corev1.PreferredSchedulingTerm{Weight: weight, Preference: nodeTerm(key, corev1.NodeSelectorOpIn, values...)})
	}
}

func withLabel(key, value string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
}

func ofApp(app, topologyKey string) corev1.PodAffinityTerm {
	return corev1.PodAffinityTerm{TopologyKey: topologyKey, LabelSelector: withLabel("app", app)}
}

func near(term corev1.PodAffinityTerm) podOption {
	return func(p *corev1.Pod) {
		a := affinityOf(p).PodAffinity
		a.RequiredDuringSchedulingIgnoredDuringExecution = append(a.RequiredDuringSchedulingIgnoredDuringExecution, term)
	}
}

func apart(term corev1.PodAffinityTerm) podOption {
	return func(p *corev1.Pod) {
		a := affinityOf(p).PodAntiAffinity
		a.RequiredDuringSchedulingIgnoredDuringExecution = append(a.RequiredDuringSchedulingIgnoredDuringExecution, term)
	}
}

func preferablyNear(term corev1.PodAffinityTerm) podOption {
	return func(p *corev1.Pod) {
		a := affinityOf(p).PodAffinity
		a.PreferredDuringSchedulingIgnoredDuringExecution = append(a.PreferredDuringSchedulingIgnoredDuringExecution,
			corev1.WeightedPodAffinityTerm{Weight: 1, PodAffinityTerm: term})
	}
}

func preferablyApart(term corev1.PodAffinityTerm) podOption {
	return func(p *corev1.Pod) {
		a := affinityOf(p).PodAntiAffinity
		a.PreferredDuringSchedulingIgnoredDuringExecution = append(a.PreferredDuringSchedulingIgnoredDuringExecution,
			corev1.WeightedPodAffinityTerm{Weight: 1, PodAffinityTerm: term})
	}
}

// spreading spreads an app's own pods with a skew of one, unless an edit says otherwise.
func spreading(key string, edits ...func(*corev1.TopologySpreadConstraint)) podOption {
	return func(p *corev1.Pod) {
		c := corev1.TopologySpreadConstraint{TopologyKey: key, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: withLabel("app", p.Labels["app"])}
		for _, edit := range edits {
			edit(&c)
		}
		p.Spec.TopologySpreadConstraints = append(p.Spec.TopologySpreadConstraints, c)
	}
}

func anyway(c *corev1.TopologySpreadConstraint) { c.WhenUnsatisfiable = corev1.ScheduleAnyway }

func maxSkew(n int32) func(*corev1.TopologySpreadConstraint) {
	return func(c *corev1.TopologySpreadConstraint) { c.MaxSkew = n }
}

func minDomains(n int32) func(*corev1.TopologySpreadConstraint) {
	return func(c *corev1.TopologySpreadConstraint) { c.MinDomains = &n }
}

// pool buys on demand from the built-in catalogue, unless an option says otherwise.
func pool(name string, options ...poolOption) planner.Pool {
	p := planner.Pool{NodePool: &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}}, InstanceTypes: catalogue().InstanceTypes}
	p.NodePool.Spec.Template.Spec.NodeClassRef = karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"}
	allowing(capacityType, karpv1.CapacityTypeOnDemand)(&p)
	for _, option := range options {
		option(&p)
	}
	return p
}

// requiring replaces whatever the pool asked of the key.
func requiring(r karpv1.Requirement) poolOption {
	return func(p *planner.Pool) {
		spec := &p.NodePool.Spec.Template.Spec
		spec.Requirements = append(slices.DeleteFunc(spec.Requirements, func(old karpv1.Requirement) bool { return old.Key == r.Key }), r)
	}
}

func allowing(key string, values ...string) poolOption {
	return requiring(karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values})
}

func only(names ...string) poolOption { return allowing(instanceType, names...) }

func weight(value int32) poolOption {
	return func(p *planner.Pool) { p.NodePool.Spec.Weight = &value }
}

func limits(pairs ...string) poolOption {
	return func(p *planner.Pool) { p.NodePool.Spec.Limits = quantities(pairs...) }
}

func used(pairs ...string) poolOption {
	return func(p *planner.Pool) { p.Used = quantities(pairs...) }
}

func tainted(key string, effect corev1.TaintEffect) poolOption {
	return func(p *planner.Pool) {
		spec := &p.NodePool.Spec.Template.Spec
		spec.Taints = append(spec.Taints, corev1.Taint{Key: key, Effect: effect})
	}
}
