package headroom

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func bufferOf(t *testing.T, spec string) *autoscalingv1beta1.CapacityBuffer {
	return &autoscalingv1beta1.CapacityBuffer{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "spare"}, Spec: parse[autoscalingv1beta1.CapacityBufferSpec](t, spec)}
}

// finder has an object of each kind named web. The workloads have seven replicas.
func finder(template corev1.PodTemplateSpec) Find {
	seven := new(int32(7))
	return func(kind, namespace, name string) (runtime.Object, error) {
		if name == "secret" {
			return nil, errors.New("forbidden")
		} else if namespace != "shop" || name != "web" {
			return nil, nil
		}
		return map[string]runtime.Object{
			KindPodTemplate: &corev1.PodTemplate{Template: template},
			KindDeployment:  &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: seven, Template: template}},
			KindReplicaSet:  &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Replicas: seven, Template: template}},
			KindStatefulSet: &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: seven, Template: template, VolumeClaimTemplates: make([]corev1.PersistentVolumeClaim, 1)}},
		}[kind], nil
	}
}

func TestResolve(t *testing.T) {
	const (
		template   = "podTemplateRef: {name: web}, "
		deployment = "scalableRef: {kind: Deployment, name: web}, "
		usual      = "containers: [{resources: {requests: {cpu: 1500m}, limits: {cpu: 4, memory: 1Gi}}}]"
	)
	for _, c := range []struct {
		spec, pod   string
		replicas    int
		note, fault string
	}{
		{spec: template + "replicas: 4", replicas: 4},
		{spec: template + "replicas: 0, limits: {cpu: 9}"},
		{spec: template + "replicas: 4, limits: {cpu: 5}", replicas: 3},
		{spec: template + "replicas: 2, limits: {cpu: 50}", replicas: 2},
		{spec: template + "limits: {cpu: 50, memory: 5Gi}", replicas: 5},
		{spec: template + "limits: {cpu: 6}", pod: "resources: {limits: {cpu: 2}}, containers: [{}]", replicas: 3},
		{spec: template + "replicas: 2, limits: {nvidia.com/gpu: 1}", replicas: 2, note: "nvidia.com/gpu] has no effect"},
		{spec: template + "replicas: 2, percentage: 500", replicas: 2, note: "percentage has no effect"},
		{spec: template + "replicas: 2147483647", replicas: MaxReplicas, note: "at most 10000"},
		{spec: template + "limits: {cpu: 1E}", replicas: MaxReplicas, note: "at most 10000"},
		{spec: template + "replicas: 1", pod: "volumes: [{persistentVolumeClaim: {claimName: data}}]", replicas: 1, note: "volumes are left out"},
		{spec: deployment + "percentage: 20", replicas: 2},
		{spec: deployment + "percentage: 20, replicas: 3", replicas: 3},
		{spec: deployment + "percentage: 100, replicas: 3", replicas: 7},
		{spec: deployment + "percentage: 2147483647, limits: {cpu: 3}", replicas: 2},
		{spec: "scalableRef: {apiGroup: apps, kind: ReplicaSet, name: web}, percentage: 1", replicas: 1},
		{spec: "scalableRef: {kind: StatefulSet, name: web}, replicas: 1", replicas: 1, note: "volumes are left out"},

		{spec: "replicas: 1", fault: "exactly one of"},
		{spec: deployment, fault: "spec: set replicas"},
		{spec: template + "limits: {nvidia.com/gpu: 1}", fault: "spec: set replicas"},
		{spec: template + "limits: {cpu: -1}", fault: "spec.limits[cpu]: must not be negative"},
		{spec: "podTemplateRef: {name: other}, replicas: 1", fault: "spec.podTemplateRef: PodTemplate other does not exist"},
		{spec: "podTemplateRef: {name: secret}, replicas: 1", fault: "PodTemplate secret: forbidden"},
		{spec: "scalableRef: {kind: Job, name: web}, replicas: 1", fault: "spec.scalableRef.kind"},
		{spec: "scalableRef: {apiGroup: batch, kind: Deployment, name: web}, replicas: 1", fault: "spec.scalableRef.apiGroup"},
		{spec: template + "replicas: 1", pod: "nodeName: one", fault: "nodeName"},
		{spec: template + "replicas: 1", pod: "resourceClaims: [{name: gpu, resourceClaimName: shared}]", fault: "resourceClaims"},
	} {
		t.Run(c.spec+" "+c.pod, func(t *testing.T) {
			if c.pod == "" {
				c.pod = usual
			}
			b, err := Resolve(bufferOf(t, "{"+c.spec+"}"), finder(corev1.PodTemplateSpec{Spec: parse[corev1.PodSpec](t, "{"+c.pod+"}")}))
			if (err != nil) != (c.fault != "") || err != nil && !strings.Contains(err.Error(), c.fault) {
				t.Fatalf("the error is %v, want %q", err, c.fault)
			}
			notes := strings.Join(b.Notes, "; ")
			if b.Replicas != c.replicas || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
				t.Errorf("%d replicas with the notes %q, want %d with %q", b.Replicas, notes, c.replicas, c.note)
			}
		})
	}
}

func TestSparePod(t *testing.T) {
	template := parse[corev1.PodTemplateSpec](t, `
metadata: {labels: {app: web}, annotations: {karpenter-scheduler/spot-percent: "60", karpenter.sh/disruption-cost: "1e12"}}
spec:
  priorityClassName: high
  volumes: [{persistentVolumeClaim: {claimName: data}}]
  containers: [{name: web, resources: {requests: {cpu: 2}}}]`)
	admitted := &corev1.Pod{Spec: parse[corev1.PodSpec](t, `
schedulerName: karpenter-scheduler
containers:
- {name: web, resources: {requests: {cpu: 1, memory: 1Gi}}}
- {name: proxy, resources: {requests: {cpu: 100m}}}`)}
	b, err := ResolveAsAdmitted(bufferOf(t, "{scalableRef: {kind: Deployment, name: web}, replicas: 1}"), finder(template),
		func(runtime.Object) (*corev1.Pod, bool) { return admitted, false })
	if err != nil {
		t.Fatal(err)
	}
	pod := b.Bound("one", 1)[0]
	if got, want := cluster.Requests(pod), (cluster.Resources{corev1.ResourcePods: 1, corev1.ResourceCPU: 2100, corev1.ResourceMemory: 1 << 30}); !maps.Equal(got, want) {
		t.Errorf("the pod requests %v, want the template's CPU and what admission adds: %v", got, want)
	}
	if name, spare := Of(pod); !spare || name != "shop/spare" || IsSpare(admitted) {
		t.Errorf("the pod is of the buffer %q", name)
	}
	if _, shared := spotshare.Of(pod); shared || len(pod.Annotations)+len(pod.Spec.Volumes) > 0 || *pod.Spec.Priority != math.MinInt32 ||
		pod.Spec.SchedulerName != "karpenter-scheduler" || pod.Labels["app"] != "web" {
		t.Errorf("the pod is %v", pod)
	}
	if requests := template.Spec.Containers[0].Resources.Requests; len(template.Labels) != 1 || len(requests) != 1 || !requests.Cpu().Equal(resource.MustParse("2")) {
		t.Errorf("the template has been changed to %v", template)
	}
}

func TestAdmittedPlacementCountsOnlyFromACurrentPod(t *testing.T) {
	template := parse[corev1.PodTemplateSpec](t, "spec: {nodeSelector: {disk: ssd}, tolerations: [{key: own}]}")
	admitted := &corev1.Pod{Spec: parse[corev1.PodSpec](t, "{nodeSelector: {disk: ssd, team: shop}, tolerations: [{key: own}, {key: team}]}")}
	for current, want := range map[bool]corev1.PodSpec{true: admitted.Spec, false: template.Spec} {
		b, err := ResolveAsAdmitted(bufferOf(t, "{scalableRef: {kind: Deployment, name: web}, replicas: 1}"), finder(template),
			func(runtime.Object) (*corev1.Pod, bool) { return admitted, current })
		if err != nil {
			t.Fatal(err)
		}
		if got := b.Pod.Spec; !maps.Equal(got.NodeSelector, want.NodeSelector) || !slices.Equal(got.Tolerations, want.Tolerations) {
			t.Errorf("current %t: the pod selects %v and tolerates %v", current, got.NodeSelector, got.Tolerations)
		}
	}
}
