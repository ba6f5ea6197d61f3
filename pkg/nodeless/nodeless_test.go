package nodeless

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"
)

// elaborate sets every field that a key depends on.
const elaborate = `
metadata:
  namespace: shop
  name: web-1
  labels: {app: web, tier: front}
  ownerReferences: [{kind: ReplicaSet, name: web-5d8, controller: true}]
spec:
  schedulerName: karpenter-scheduler
  priority: 10
  hostNetwork: true
  overhead: {cpu: 10m}
  resources: {requests: {cpu: "2"}}
  initContainers: [{restartPolicy: Always, resources: {requests: {memory: 64Mi}}}]
  containers: [{resources: {requests: {cpu: 500m, memory: 1Gi}}, ports: [{hostPort: 80, protocol: TCP}]}]
  nodeSelector: {team: red}
  tolerations: [{key: team, operator: Equal, value: red, effect: NoSchedule}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: In, values: [b]}]}]}
      preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: c, operator: Exists}]}}]
    podAffinity:
      preferredDuringSchedulingIgnoredDuringExecution: [{weight: 2, podAffinityTerm: {topologyKey: zone, labelSelector: {matchLabels: {app: db}}}}]
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: host, namespaces: [shop], namespaceSelector: {}, labelSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}}
  topologySpreadConstraints:
  - {topologyKey: zone, maxSkew: 1, minDomains: 3, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}},
     matchLabelKeys: [tier], nodeAffinityPolicy: Honor, nodeTaintsPolicy: Ignore}
  volumes:
  - persistentVolumeClaim: {claimName: data}
  - ephemeral: {volumeClaimTemplate: {spec: {storageClassName: gp3}}}
  - awsElasticBlockStore: {volumeID: vol-1}
  resourceClaims: [{name: gpu}]
`

func podWith(t *testing.T, edit func(*corev1.Pod)) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{}
	if err := yaml.UnmarshalStrict([]byte(elaborate), pod); err != nil {
		t.Fatal(err)
	}
	edit(pod)
	return pod
}

// Slots store keys, so a change here would orphan the slots of the release before.
func TestKeysArePinned(t *testing.T) {
	shared := podWith(t, func(p *corev1.Pod) { p.Annotations = map[string]string{"karpenter-scheduler/spot-percent": "70"} })
	for want, pod := range map[Key]*corev1.Pod{"71b6c1d53832f789": {}, "5294a9668bec6b0f": podWith(t, func(*corev1.Pod) {}), "2c0ea347f0573401": shared} {
		if got := KeyOf(pod); got != want {
			t.Errorf("the key is %s, and was %s", got, want)
		}
	}
}

func TestWhatChangesAKey(t *testing.T) {
	original := KeyOf(podWith(t, func(*corev1.Pod) {}))
	for name, edit := range map[string]func(*corev1.Pod){
		"namespace":     func(p *corev1.Pod) { p.Namespace = "other" },
		"label":         func(p *corev1.Pod) { p.Labels["tier"] = "back" },
		"label's edge":  func(p *corev1.Pod) { p.Labels = map[string]string{"appw": "eb", "tier": "front"} },
		"owner":         func(p *corev1.Pod) { p.OwnerReferences[0].Name = "web-6e9" },
		"profile":       func(p *corev1.Pod) { p.Spec.SchedulerName = "other" },
		"priority":      func(p *corev1.Pod) { *p.Spec.Priority = 11 },
		"request":       func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests["cpu"] = resource.MustParse("501m") },
		"sidecar":       func(p *corev1.Pod) { p.Spec.InitContainers[0].RestartPolicy = nil },
		"overhead":      func(p *corev1.Pod) { p.Spec.Overhead = nil },
		"pod resources": func(p *corev1.Pod) { p.Spec.Resources = nil },
		"host port":     func(p *corev1.Pod) { p.Spec.Containers[0].Ports[0].HostPort = 81 },
		"selector":      func(p *corev1.Pod) { p.Spec.NodeSelector = nil },
		"toleration":    func(p *corev1.Pod) { p.Spec.Tolerations[0].Value = "blue" },
		"node affinity": func(p *corev1.Pod) {
			p.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = nil
		},
		"pod affinity": func(p *corev1.Pod) { p.Spec.Affinity.PodAffinity = nil },
		"namespace selector": func(p *corev1.Pod) {
			p.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].NamespaceSelector = nil
		},
		"spread":         func(p *corev1.Pod) { p.Spec.TopologySpreadConstraints[0].MinDomains = nil },
		"volume claim":   func(p *corev1.Pod) { p.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = "logs" },
		"devices":        func(p *corev1.Pod) { p.Spec.ResourceClaims = nil },
		"claim template": func(p *corev1.Pod) { p.Spec.ResourceClaims[0].ResourceClaimTemplateName = new("large") },
		"shared claim":   func(p *corev1.Pod) { p.Spec.ResourceClaims[0].ResourceClaimName = new("large") },
	} {
		if KeyOf(podWith(t, edit)) == original {
			t.Errorf("a different %s gives the same key", name)
		}
	}
	for name, edit := range map[string]func(*corev1.Pod){
		"name":     func(p *corev1.Pod) { p.Name, p.UID = "web-2", "2" },
		"ordinal":  func(p *corev1.Pod) { p.Labels[appsv1.PodIndexLabel] = "2" },
		"image":    func(p *corev1.Pod) { p.Spec.Containers[0].Image = "other" },
		"spelling": func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests["cpu"] = resource.MustParse("0.5") },
		"token": func(p *corev1.Pod) {
			p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "kube-api-access-x7k2p"})
		},
		"generated claim": func(p *corev1.Pod) {
			p.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "gpu", ResourceClaimName: new("web-1-gpu-x7k2p")}}
		},
		"binding": func(p *corev1.Pod) { p.Spec.NodeName, p.Labels[corev1.LabelTopologyZone] = "node", "us-east-1a" },
	} {
		if KeyOf(podWith(t, edit)) != original {
			t.Errorf("a different %s gives another key", name)
		}
	}
}

func TestGroups(t *testing.T) {
	var pods []*corev1.Pod
	for _, name := range []string{"web-10", "db-0", "web-9"} {
		pods = append(pods, podWith(t, func(p *corev1.Pod) { p.Name, p.Labels["app"] = name, name[:2] }))
	}
	groups := Groups(slices.Values(pods))
	if len(groups) != 2 || groups[0].Pod != pods[1] || groups[1].Pod != pods[2] || groups[1].Key != KeyOf(pods[0]) ||
		!slices.Equal(groups[1].Names, []string{"web-9", "web-10"}) {
		t.Errorf("the groups are %+v", groups)
	}
}
