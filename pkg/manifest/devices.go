package manifest

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/kubernetes/pkg/registry/resource/deviceclass"
	"k8s.io/kubernetes/pkg/registry/resource/resourceclaim"
	"k8s.io/kubernetes/pkg/registry/resource/resourceclaimtemplate"
	"k8s.io/kubernetes/pkg/registry/resource/resourceslice"
	"k8s.io/utils/ptr"

	// The strategies convert and validate through legacyscheme.
	_ "k8s.io/kubernetes/pkg/apis/resource/install"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

const (
	kindNode          = "Node"
	kindResourceSlice = "ResourceSlice"
)

// deviceKinds are those of Dynamic Resource Allocation. A Node says which instance type has the devices of its slices.
var deviceKinds = slices.Concat(resourceKinds("v1"), resourceKinds("v1beta2"), resourceKinds("v1beta1"),
	[]kind{{corev1.SchemeGroupVersion.WithKind(kindNode), false, readNodeLabels}})

// resourceKinds are the kinds of resource.k8s.io in one of the versions that Kubernetes serves. All are read as v1.
func resourceKinds(version string) []kind {
	in := schema.GroupVersion{Group: resourceapi.GroupName, Version: version}
	asV1 := func(strategy rest.RESTCreateStrategy) reader {
		return builtinAs(resourceapi.SchemeGroupVersion, strategy)
	}
	return []kind{
		{in.WithKind("DeviceClass"), false, asV1(deviceclass.Strategy)},
		{in.WithKind("ResourceClaim"), true, asV1(resourceclaim.NewStrategy(adminNamespaces{}, nil))},
		{in.WithKind("ResourceClaimTemplate"), true, asV1(resourceclaimtemplate.NewStrategy(adminNamespaces{}))},
		{in.WithKind(kindResourceSlice), false, asV1(resourceslice.Strategy)},
	}
}

// adminNamespaces lets a claim in any namespace ask for admin access, since the files need not have its Namespace.
type adminNamespaces struct{ coreclient.NamespaceInterface }

func (adminNamespaces) Get(context.Context, string, metav1.GetOptions) (*corev1.Namespace, error) {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{resourceapi.DRAAdminNamespaceLabelKey: "true"}}}, nil
}

// readNodeLabels reads all that a plan needs of a Node.
func readNodeLabels(_ context.Context, _ schema.GroupVersionKind, at origin, data []byte) (runtime.Object, error) {
	var node metav1.PartialObjectMetadata
	err := decode.Loosely(data, &node)
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: at.name, Labels: node.Labels}}, err
}

// keepDevices reports whether the object is of one of the deviceKinds.
func (l *loader) keepDevices(object runtime.Object) bool {
	switch devices := &l.set.Devices; o := object.(type) {
	case *resourceapi.DeviceClass:
		devices.Classes = append(devices.Classes, o)
	case *resourceapi.ResourceClaim:
		devices.Claims = append(devices.Claims, o)
	case *resourceapi.ResourceClaimTemplate:
		devices.Templates = append(devices.Templates, o)
	case *resourceapi.ResourceSlice:
		devices.Slices = append(devices.Slices, o)
	case *corev1.Node:
		devices.Nodes = append(devices.Nodes, o)
	default:
		return false
	}
	return true
}

// noteUnpairedDevices tells of the Nodes and slices that show nothing without each other.
func (l *loader) noteUnpairedDevices() {
	typed, published := map[string]bool{}, map[string]bool{}
	for _, node := range l.set.Devices.Nodes {
		typed[node.Name] = node.Labels[corev1.LabelInstanceTypeStable] != ""
	}
	for _, slice := range l.set.Devices.Slices {
		node := ptr.Deref(slice.Spec.NodeName, "")
		if published[node] = true; node != "" && !typed[node] {
			l.diagnostics.notef(l.seen[identity{kind: kindResourceSlice, name: slice.Name}].at,
				"skipped: the input needs its Node too, with the label %s, to tell which instance type has these devices", corev1.LabelInstanceTypeStable)
		}
	}
	for _, node := range slices.DeleteFunc(slices.Clone(l.set.Devices.Nodes), func(node *corev1.Node) bool { return published[node.Name] }) {
		l.diagnostics.notef(l.seen[identity{kind: kindNode, name: node.Name}].at, "skipped: a plan starts from a cluster without nodes")
	}
}
