package trial

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
)

// podLifeSeconds ends a pod that has started, if this process is killed. Its node is then empty, and goes by itself.
const podLifeSeconds = 300

func (t *trial) labels() map[string]string { return map[string]string{check.TrialKey: t.name} }

func (t *trial) selector() string { return check.TrialKey + "=" + t.name }

// class is a copy, so that deleting it deletes the launch templates and the instance profile too.
func (t *trial) class() *awsv1.EC2NodeClass {
	class := &awsv1.EC2NodeClass{ObjectMeta: metav1.ObjectMeta{Name: t.name, Labels: t.labels()}, Spec: *t.Class.Spec.DeepCopy()}
	class.Spec.CapacityReservationSelectorTerms = nil
	return class
}

// pool buys one node, and leaves it to the planner to find the cheapest that the DaemonSets fit on.
func (t *trial) pool() *karpv1.NodePool {
	requirements := []karpv1.Requirement{
		{Key: awsv1.LabelInstanceCategory, Operator: corev1.NodeSelectorOpIn, Values: []string{"c", "m", "r", "t"}},
		// Older types, and those with 1 GiB or less, may fail to start a kubelet, which would prove nothing.
		{Key: awsv1.LabelInstanceGeneration, Operator: corev1.NodeSelectorOpGt, Values: []string{"2"}},
		{Key: awsv1.LabelInstanceMemory, Operator: corev1.NodeSelectorOpGt, Values: []string{"1024"}},
	}
	if len(t.InstanceTypes) > 0 {
		requirements = []karpv1.Requirement{{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpIn, Values: t.InstanceTypes}}
	}
	return &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: t.name, Labels: t.labels()}, Spec: karpv1.NodePoolSpec{
		Template: karpv1.NodeClaimTemplate{Spec: karpv1.NodeClaimTemplateSpec{
			NodeClassRef: karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: t.name},
			Requirements: append(requirements,
				karpv1.Requirement{Key: karpv1.LabelCapacityType, Operator: corev1.NodeSelectorOpIn, Values: []string{karpv1.CapacityTypeOnDemand}}),
			Taints:      []corev1.Taint{{Key: check.TrialKey, Value: t.name, Effect: corev1.TaintEffectNoSchedule}},
			ExpireAfter: "1h", TerminationGracePeriod: "1m",
		}},
		Limits:     corev1.ResourceList{karpv1.ResourceNodes: resource.MustParse("1")},
		Disruption: karpv1.Disruption{ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmpty, ConsolidateAfter: "1m", Budgets: []karpv1.Budget{{Nodes: "1"}}},
	}}
}

// pod meets the restricted Pod Security Standard, and has the limits that a ResourceQuota may ask for.
func (t *trial) pod() *corev1.Pod {
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi")}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: t.Namespace, Name: t.name, Labels: t.labels()}, Spec: corev1.PodSpec{
		SchedulerName: t.SchedulerName,
		NodeSelector:  map[string]string{karpv1.LabelNodePool: t.name},
		Tolerations:   []corev1.Toleration{{Key: check.TrialKey, Value: t.name, Effect: corev1.TaintEffectNoSchedule}},
		RestartPolicy: corev1.RestartPolicyNever, ActiveDeadlineSeconds: new(int64(podLifeSeconds)), TerminationGracePeriodSeconds: new(int64(1)),
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		Containers: []corev1.Container{{
			Name: "check", Image: t.Image, Resources: corev1.ResourceRequirements{Requests: size, Limits: size},
			SecurityContext: &corev1.SecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(65535)), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}, SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		}},
	}}
}
