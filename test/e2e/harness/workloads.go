package harness

import (
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

// AppLabel holds the name of the workload that a pod belongs to.
const AppLabel = "app"

// PodOption changes a pod's template before it is written.
type PodOption = func(*corev1.PodTemplateSpec)

// Template returns a pod that the product schedules onto this test's nodes, and that requests nothing.
func (e *Env) Template(app string, options ...PodOption) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{AppLabel: app}},
		Spec: corev1.PodSpec{
			SchedulerName: sandbox.ProductName,
			NodeSelector:  map[string]string{Label: e.Name},
			Containers:    []corev1.Container{{Name: "app", Image: "pause"}},
		},
	}
	for _, option := range options {
		option(&template)
	}
	return template
}

func selector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{AppLabel: app}}
}

// Deploy creates a Deployment.
func (e *Env) Deploy(app string, replicas int32, options ...PodOption) {
	e.T.Helper()
	_, err := e.Kube.AppsV1().Deployments(e.Name).Create(e.Ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector(app), Template: e.Template(app, options...)},
	}, metav1.CreateOptions{})
	e.Must(err)
}

// Scale sets a Deployment's number of replicas.
func (e *Env) Scale(app string, replicas int32) {
	e.T.Helper()
	e.Must(update(e, e.Kube.AppsV1().Deployments(e.Name), app, func(d *appsv1.Deployment) { d.Spec.Replicas = &replicas }))
}

// Pod creates a pod that no controller owns. Its app is its name.
func (e *Env) Pod(name string, options ...PodOption) *corev1.Pod {
	e.T.Helper()
	template := e.Template(name, options...)
	template.Name = name
	pod, err := e.Kube.CoreV1().Pods(e.Name).Create(e.Ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{})
	e.Must(err)
	return pod
}

// Job creates a Job of one pod that is not tried again, and that succeeds after running for so long.
func (e *Env) Job(app string, runFor time.Duration, options ...PodOption) {
	e.T.Helper()
	template := e.Template(app, slices.Concat([]PodOption{Annotate(kubelet.RunFor, runFor.String())}, options)...)
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err := e.Kube.BatchV1().Jobs(e.Name).Create(e.Ctx, &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: template},
	}, metav1.CreateOptions{})
	e.Must(err)
}

// Resize changes a request of a running pod in place. It does not wait for the kubelet.
func (e *Env) Resize(pod string, name corev1.ResourceName, quantity string) {
	e.T.Helper()
	patch := fmt.Appendf(nil, `{"spec":{"containers":[{"name":"app","resources":{"requests":{%q:%q}}}]}}`, name, quantity)
	_, err := e.Kube.CoreV1().Pods(e.Name).Patch(e.Ctx, pod, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "resize")
	e.Must(err)
}

// EditPod changes a pod.
func (e *Env) EditPod(name string, edit func(*corev1.Pod)) {
	e.T.Helper()
	e.Must(update(e, e.Kube.CoreV1().Pods(e.Name), name, edit))
}

// DaemonSet creates a DaemonSet on this test's nodes. As in real clusters, its pods name the default scheduler.
func (e *Env) DaemonSet(app string, options ...PodOption) {
	e.T.Helper()
	template := e.Template(app, slices.Concat([]PodOption{DefaultScheduler()}, options)...)
	_, err := e.Kube.AppsV1().DaemonSets(e.Name).Create(e.Ctx, &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       appsv1.DaemonSetSpec{Selector: selector(app), Template: template},
	}, metav1.CreateOptions{})
	e.Must(err)
}

// StatefulSet creates a StatefulSet whose pods start together, each with an EBS volume of its own.
func (e *Env) StatefulSet(app string, replicas int32, options ...PodOption) {
	e.T.Helper()
	template := e.Template(app, options...)
	template.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	_, err := e.Kube.AppsV1().StatefulSets(e.Name).Create(e.Ctx, &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec: appsv1.StatefulSetSpec{
			Replicas: &replicas, Selector: selector(app), Template: template, PodManagementPolicy: appsv1.ParallelPodManagement,
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
				ObjectMeta: metav1.ObjectMeta{Name: "data"},
				Spec: corev1.PersistentVolumeClaimSpec{
					AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
					Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
				},
			}},
		},
	}, metav1.CreateOptions{})
	e.Must(err)
}

// PDB creates a PodDisruptionBudget named after the app, and waits until its status is computed.
func (e *Env) PDB(app string, maxUnavailable int32) {
	e.T.Helper()
	budgets := e.Kube.PolicyV1().PodDisruptionBudgets(e.Name)
	_, err := budgets.Create(e.Ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: selector(app), MaxUnavailable: new(intstr.FromInt32(maxUnavailable))},
	}, metav1.CreateOptions{})
	e.Must(err)
	e.Await("the status of PDB "+app, func() bool {
		budget, err := budgets.Get(e.Ctx, app, metav1.GetOptions{})
		return err == nil && budget.Status.ObservedGeneration == budget.Generation
	})
}

// ApplyYAML applies manifests, in which $NAME stands for the test's name. Namespaced objects go in
// the test's namespace, and everything is deleted when the test ends.
func (e *Env) ApplyYAML(manifest string) {
	e.T.Helper()
	e.Must(e.TryYAML(manifest))
}

// TryYAML is ApplyYAML for manifests that may be refused.
func (e *Env) TryYAML(manifest string) error {
	applied, err := e.Apply(e.Ctx, e.Name, []byte(strings.ReplaceAll(manifest, "$NAME", e.Name)))
	e.applied = append(e.applied, applied...)
	return err
}

// CPU sets a pod's CPU request.
func CPU(quantity string) PodOption { return Request(corev1.ResourceCPU, quantity) }

// Memory sets a pod's memory request.
func Memory(quantity string) PodOption { return Request(corev1.ResourceMemory, quantity) }

// Request sets a pod's request of a resource, and for an extended resource the limit too.
func Request(name corev1.ResourceName, quantity string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		resources := &pod.Spec.Containers[0].Resources
		setQuantity(&resources.Requests, name, quantity)
		if strings.Contains(string(name), "/") {
			setQuantity(&resources.Limits, name, quantity)
		}
	}
}

// DefaultScheduler hands a pod to default-scheduler.
func DefaultScheduler() PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.SchedulerName = corev1.DefaultSchedulerName }
}

// Select adds to a pod's node selector.
func Select(key, value string) PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.NodeSelector[key] = value }
}

// Tolerate makes a pod tolerate the taints with a key, or every taint if the key is empty.
func Tolerate(key string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
}

// Annotate sets an annotation of a pod, such as kubelet.RunFor.
func Annotate(key, value string) PodOption {
	return func(pod *corev1.PodTemplateSpec) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

// DoNotDisrupt protects a pod from voluntary disruption.
func DoNotDisrupt() PodOption { return Annotate(karpv1.AnnotationDoNotDisrupt, "true") }

// Spread spreads an app's pods over a topology key, with a skew of at most one.
func Spread(key string, when corev1.UnsatisfiableConstraintAction) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			TopologyKey: key, MaxSkew: 1, WhenUnsatisfiable: when, LabelSelector: selector(pod.Labels[AppLabel]),
		})
	}
}

// OnePerNode keeps an app's pods on different nodes.
func OnePerNode() PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		if pod.Spec.Affinity == nil {
			pod.Spec.Affinity = &corev1.Affinity{}
		}
		pod.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelHostname, LabelSelector: selector(pod.Labels[AppLabel])},
		}}
	}
}
