package main

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// cluster is an empty cluster's pools, and the workloads that wait for nodes in it.
type cluster struct {
	pools       []*karpv1.NodePool
	deployments []*appsv1.Deployment
	// stateful has the Deployments written out as StatefulSets, with a volume for each pod.
	stateful bool
}

func (c cluster) pods() int {
	count := 0
	for _, deployment := range c.deployments {
		count += int(*deployment.Spec.Replicas)
	}
	return count
}

// list returns the cluster's manifests, with the node class and DaemonSets that all scenarios share.
func (c cluster) list() *metav1.List {
	list := &metav1.List{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}}
	add := func(object runtime.Object) { list.Items = append(list.Items, runtime.RawExtension{Object: object}) }
	add(nodeClass())
	add(daemonSet("network", 50, 64))
	add(daemonSet("proxy", 100, 64))
	add(daemonSet("logs", 100, 200))
	for _, pool := range c.pools {
		add(pool)
	}
	for _, deployment := range c.deployments {
		if c.stateful {
			add(withVolumes(deployment))
		} else {
			add(deployment)
		}
	}
	if c.stateful {
		add(storageClass())
	}
	return list
}

func storageClass() *storagev1.StorageClass {
	return &storagev1.StorageClass{
		TypeMeta:    metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: "StorageClass"},
		ObjectMeta:  metav1.ObjectMeta{Name: "ebs"},
		Provisioner: "ebs.csi.aws.com", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
}

// withVolumes returns a StatefulSet that has the Deployment's pods, each with a volume claim of its own.
func withVolumes(d *appsv1.Deployment) *appsv1.StatefulSet {
	claim := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &storageClass().Name, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("20Gi")}},
	}}
	return &appsv1.StatefulSet{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "StatefulSet"}, ObjectMeta: d.ObjectMeta,
		Spec: appsv1.StatefulSetSpec{
			Replicas: d.Spec.Replicas, Selector: d.Spec.Selector, Template: d.Spec.Template,
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{claim},
		},
	}
}

func nodeClass() *awsv1.EC2NodeClass {
	tags := map[string]string{"karpenter.sh/discovery": "bench"}
	return &awsv1.EC2NodeClass{
		TypeMeta:   metav1.TypeMeta{APIVersion: awsv1.SchemeGroupVersion.String(), Kind: awsv1.KindEC2NodeClass},
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec: awsv1.EC2NodeClassSpec{
			Role:                       "bench",
			AMISelectorTerms:           []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}},
			SubnetSelectorTerms:        []awsv1.SubnetSelectorTerm{{Tags: tags}},
			SecurityGroupSelectorTerms: []awsv1.SecurityGroupSelectorTerm{{Tags: tags}},
		},
	}
}

func require(key string, operator corev1.NodeSelectorOperator, values ...string) karpv1.Requirement {
	return karpv1.Requirement{Key: key, Operator: operator, Values: values}
}

// generalPool allows the c, m and r categories from generation 3 on, narrowed by more.
func generalPool(name, arch, capacityType string, more ...karpv1.Requirement) *karpv1.NodePool {
	pool := &karpv1.NodePool{
		TypeMeta:   metav1.TypeMeta{APIVersion: karpv1.SchemeGroupVersion.String(), Kind: karpv1.KindNodePool},
		ObjectMeta: metav1.ObjectMeta{Name: name},
	}
	pool.Spec.Template.Spec = karpv1.NodeClaimTemplateSpec{
		NodeClassRef: karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"},
		Requirements: append([]karpv1.Requirement{
			require(corev1.LabelOSStable, corev1.NodeSelectorOpIn, "linux"),
			require(corev1.LabelArchStable, corev1.NodeSelectorOpIn, arch),
			require(karpv1.LabelCapacityType, corev1.NodeSelectorOpIn, capacityType),
			require(awsv1.LabelInstanceCategory, corev1.NodeSelectorOpIn, "c", "m", "r"),
			require(awsv1.LabelInstanceGeneration, corev1.NodeSelectorOpGt, "2"),
		}, more...),
	}
	return pool
}

func selecting(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func podTemplate(app string, milliCPU, mebibytes int) corev1.PodTemplateSpec {
	requests := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse(fmt.Sprintf("%dm", milliCPU)),
		corev1.ResourceMemory: resource.MustParse(fmt.Sprintf("%dMi", mebibytes)),
	}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: selecting(app).MatchLabels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app", Resources: corev1.ResourceRequirements{Requests: requests}}}},
	}
}

func daemonSet(name string, milliCPU, mebibytes int) *appsv1.DaemonSet {
	template := podTemplate(name, milliCPU, mebibytes)
	template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	return &appsv1.DaemonSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name},
		Spec:       appsv1.DaemonSetSpec{Selector: selecting(name), Template: template},
	}
}

func deployment(name string, replicas, milliCPU, mebibytes int) *appsv1.Deployment {
	return &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(replicas)), Selector: selecting(name), Template: podTemplate(name, milliCPU, mebibytes)},
	}
}

func spread(d *appsv1.Deployment, topologyKey string, maxSkew int32) {
	d.Spec.Template.Spec.TopologySpreadConstraints = append(d.Spec.Template.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
		TopologyKey: topologyKey, MaxSkew: maxSkew, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: d.Spec.Selector,
	})
}

// shun keeps the Deployment's pods off the nodes of the selected pods.
func shun(d *appsv1.Deployment, selector *metav1.LabelSelector) {
	d.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selector}},
	}}
}

// dedicate labels and taints a pool for one team.
func dedicate(pool *karpv1.NodePool, team string) *karpv1.NodePool {
	pool.Spec.Template.Labels = map[string]string{teamKey: team}
	pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: teamKey, Value: team, Effect: corev1.TaintEffectNoSchedule}}
	return pool
}

// assign sends a Deployment to a team's pool.
func assign(d *appsv1.Deployment, team string) {
	d.Spec.Template.Spec.NodeSelector = map[string]string{teamKey: team}
	d.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: teamKey, Value: team, Effect: corev1.TaintEffectNoSchedule}}
}

const teamKey = "example.com/team"
