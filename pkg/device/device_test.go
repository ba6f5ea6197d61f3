package device

import (
	"fmt"
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	karplisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1"
)

const fpgas = "fpga.example.com"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inventoryOf(t *testing.T, o Objects) *Inventory {
	t.Helper()
	for _, driver := range []string{DriverNVIDIA, DriverEFA} {
		o.Classes = append(o.Classes, &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: driver}})
	}
	inventory, err := o.Inventory()
	must(t, err)
	return inventory
}

func newNode(name, instanceType string, labels ...string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{karpv1.AnnotationNodePoolHash: "first"},
		Labels: map[string]string{karpv1.LabelNodePool: "pool", corev1.LabelInstanceTypeStable: instanceType}}}
	for i := 0; i < len(labels); i += 2 {
		node.Labels[labels[i]] = labels[i+1]
	}
	return node
}

func newSlice(name, node string, generation, slices int64, devices int) *resourceapi.ResourceSlice {
	slice := &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourceapi.ResourceSliceSpec{
		Driver: fpgas, NodeName: &node, Pool: resourceapi.ResourcePool{Name: node, Generation: generation, ResourceSliceCount: slices}}}
	for i := range devices {
		slice.Spec.Devices = append(slice.Spec.Devices, resourceapi.Device{Name: fmt.Sprint(name, i), Taints: []resourceapi.DeviceTaint{{Key: "unhealthy"}}})
	}
	return slice
}

func TestOnlyTheNewestGenerationOfACompletePoolIsPublished(t *testing.T) {
	inventory := inventoryOf(t, Objects{Slices: []*resourceapi.ResourceSlice{
		newSlice("a", "updated", 1, 1, 1), newSlice("b", "updated", 2, 2, 2), newSlice("c", "updated", 2, 2, 4),
		newSlice("d", "updating", 1, 1, 1), newSlice("e", "updating", 2, 2, 2),
	}})
	for node, want := range map[string]int{"updated": 6, "updating": 0} {
		if got := inventory.Published(node).Count()[fpgas]; got != want {
			t.Errorf("%s has %d devices, want %d", node, got, want)
		}
	}
}

func TestANodeIsRememberedUntilItsPoolChanges(t *testing.T) {
	slice, pools := newSlice("a", "old", 1, 1, 2), cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	inventory := inventoryOf(t, Objects{Slices: []*resourceapi.ResourceSlice{slice}, Nodes: []*corev1.Node{newNode("old", "f1.2xlarge")}})
	inventory.caches.Pools = karplisters.NewNodePoolLister(pools)
	expect := func(when, hash string, want int) {
		t.Helper()
		must(t, pools.Update(&karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "pool", Annotations: map[string]string{karpv1.AnnotationNodePoolHash: hash}}}))
		expected := inventory.View().Local(newNode("new", "f1.2xlarge"), true)
		if got := expected.Count()[fpgas]; got != want {
			t.Errorf("%s a new node gets %d devices, want %d", when, got, want)
		}
		for spec, d := range expected.Devices() {
			if len(d.Taints) > 0 || *spec.NodeName != "new" || spec.Pool.Name == "old" {
				t.Errorf("%s a new node has the old one's taints or names: %v", when, spec)
			}
		}
	}
	expect("while a drifted node runs,", "second", 2)
	expect("while a current node runs,", "first", 2)
	must(t, inventory.caches.Slices.Delete(slice))
	expect("after the node has gone,", "first", 2)
	expect("after the pool has changed too,", "second", 0)
}

func TestTheTableGoesByLabelsAndName(t *testing.T) {
	counted := newNode("new", "g5.12xlarge")
	counted.Status.Capacity = corev1.ResourceList{awsv1.ResourceNVIDIAGPU: resource.MustParse("4"), awsv1.ResourceEFA: resource.MustParse("1")}
	labelled := func(instanceType, name, memory string) *corev1.Node {
		return newNode("new", instanceType, awsv1.LabelInstanceGPUManufacturer, "nvidia", awsv1.LabelInstanceGPUCount, "1",
			awsv1.LabelInstanceGPUName, name, awsv1.LabelInstanceGPUMemory, memory)
	}
	for _, c := range []struct {
		node            *corev1.Node
		counts          map[string]int
		product, memory string
	}{
		{counted, map[string]int{DriverNVIDIA: 4, DriverEFA: 1}, "NVIDIA A10G", "23028Mi"},
		{labelled("custom.large", "t4", "16384"), map[string]int{DriverNVIDIA: 1}, "Tesla T4", "15Gi"},
		{labelled("p4de.24xlarge", "a100", "81920"), map[string]int{DriverNVIDIA: 1}, "NVIDIA A100-SXM4-80GB", "80Gi"},
		{labelled("g6.xlarge", "l4", "22888"), map[string]int{DriverNVIDIA: 1}, "NVIDIA L4", "23034Mi"},
		{labelled("g6f.xlarge", "l4", "2861"), map[string]int{DriverNVIDIA: 1}, "NVIDIA L4", "2861Mi"},
		{labelled("gr6f.4xlarge", "l4", "11444"), map[string]int{DriverNVIDIA: 1}, "NVIDIA L4", "11444Mi"},
		{labelled("g9.xlarge", "future", "65536"), map[string]int{DriverNVIDIA: 1}, "unknown", "64Gi"},
		{newNode("new", "m5.large"), nil, "", ""},
	} {
		var product, memory string
		expected := inventoryOf(t, Objects{}).View().Local(c.node, true).SeenBy("productName")
		for spec, d := range expected.Devices() {
			if spec.Driver == DriverNVIDIA {
				product, memory = "unknown", new(d.Capacity["memory"].Value).String()
				if name, known := d.Attributes["productName"]; known {
					product = *name.StringValue
				}
			}
		}
		if !maps.Equal(expected.Count(), c.counts) || product != c.product || memory != c.memory {
			t.Errorf("%s has %v, and its GPU is %q with %s", c.node.Labels[corev1.LabelInstanceTypeStable], expected.Count(), product, memory)
		}
	}
}

func TestAPodsOwnClaimGoesBeforeItsTemplate(t *testing.T) {
	asking := func(count int64) resourceapi.ResourceClaimSpec {
		return resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{
			{Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: DriverNVIDIA, Count: count}}}}}
	}
	view := inventoryOf(t, Objects{
		Claims:    []*resourceapi.ResourceClaim{{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "generated"}, Spec: asking(1)}},
		Templates: []*resourceapi.ResourceClaimTemplate{{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "replaced"}, Spec: resourceapi.ResourceClaimTemplateSpec{Spec: asking(2)}}},
	}).View()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default"},
		Spec: corev1.PodSpec{ResourceClaims: []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("replaced")}}}}
	for want, statuses := range map[int64][]corev1.PodResourceClaimStatus{1: {{Name: "gpu", ResourceClaimName: new("generated")}}, 2: nil} {
		pod.Status.ResourceClaimStatuses = statuses
		if got := view.Demand(pod).Claims[0].Spec.Devices.Requests[0].Exactly.Count; got != want {
			t.Errorf("with the statuses %v the pod asks for %d devices, want %d", statuses, got, want)
		}
	}
}
