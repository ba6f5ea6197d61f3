package planning

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
)

const (
	gpuClass, efaClass, neuronClass, fpgaClass = "gpu.nvidia.com", "efa.networking.k8s.aws", "neuron.aws.com", "fpga"
	fpgaDriver                                 = "fpga.example.com"
	pcieRoot                                   = "resource.kubernetes.io/pcieRoot"

	implicitGPU = corev1.ResourceName(resourceapi.ResourceDeviceClassPrefix + gpuClass)
)

// dra is the objects of Dynamic Resource Allocation in a world. Its methods add some, and return what refers to them.
type dra struct{ device.Objects }

// newDRA has the classes that the drivers' charts install.
func newDRA() *dra {
	d := &dra{}
	for name, expression := range map[string]string{
		gpuClass:    `device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "gpu"`,
		efaClass:    `device.driver == "dra.net" && device.attributes["dra.net"].pciDevice == "Elastic Fabric Adapter (EFA)"`,
		neuronClass: `device.driver == "neuron.aws.com"`,
		fpgaClass:   `device.driver == "fpga.example.com"`,
	} {
		d.Classes = append(d.Classes, &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourceapi.DeviceClassSpec{Selectors: selectors(expression)}})
	}
	return d
}

func (d *dra) objects() simulator.Objects { return simulator.Objects{Devices: d.Objects} }

// servingGPUs has the GPUs' class serve plain requests.
func (d *dra) servingGPUs() *dra {
	d.Classes[slices.IndexFunc(d.Classes, func(c *resourceapi.DeviceClass) bool { return c.Name == gpuClass })].Spec.ExtendedResourceName = new(string(gpu))
	return d
}

func selectors(expressions ...string) (all []resourceapi.DeviceSelector) {
	for _, expression := range expressions {
		all = append(all, resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: expression}})
	}
	return all
}

func gpuMemoryOver(quantity string) string {
	return fmt.Sprintf(`device.capacity["gpu.nvidia.com"].memory.isGreaterThan(quantity(%q))`, quantity)
}

type claimOption = func(*resourceapi.DeviceClaim)

// asking adds a request for so many devices, or with 0 for all.
func asking(count int64, class string, expressions ...string) claimOption {
	return func(c *resourceapi.DeviceClaim) {
		request := &resourceapi.ExactDeviceRequest{DeviceClassName: class, Count: count, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Selectors: selectors(expressions...)}
		if count == 0 {
			request.AllocationMode = resourceapi.DeviceAllocationModeAll
		}
		c.Requests = append(c.Requests, resourceapi.DeviceRequest{Name: fmt.Sprint("r", len(c.Requests)), Exactly: request})
	}
}

func askingEither(classes ...string) claimOption {
	return func(c *resourceapi.DeviceClaim) {
		request := resourceapi.DeviceRequest{Name: "either"}
		for i, class := range classes {
			request.FirstAvailable = append(request.FirstAvailable, resourceapi.DeviceSubRequest{
				Name: fmt.Sprint("s", i), DeviceClassName: class, Count: 1, AllocationMode: resourceapi.DeviceAllocationModeExactCount})
		}
		c.Requests = append(c.Requests, request)
	}
}

func matchingIn(attribute resourceapi.FullyQualifiedName) claimOption {
	return func(c *resourceapi.DeviceClaim) {
		c.Constraints = append(c.Constraints, resourceapi.DeviceConstraint{MatchAttribute: &attribute})
	}
}

// consuming makes the first request one for some of a device's memory.
func consuming(quantity string) claimOption {
	return func(c *resourceapi.DeviceClaim) {
		c.Requests[0].Exactly.Capacity = &resourceapi.CapacityRequirements{Requests: map[resourceapi.QualifiedName]resource.Quantity{"memory": resource.MustParse(quantity)}}
	}
}

func forAdmin(c *resourceapi.DeviceClaim) { c.Requests[0].Exactly.AdminAccess = new(true) }

func claimSpec(options []claimOption) (spec resourceapi.ResourceClaimSpec) {
	for _, option := range options {
		option(&spec.Devices)
	}
	return spec
}

func withEntry(entry corev1.PodResourceClaim) podOption {
	return func(p *corev1.Pod) { p.Spec.ResourceClaims = append(p.Spec.ResourceClaims, entry) }
}

// template gives each pod a claim of its own.
func (d *dra) template(options ...claimOption) podOption {
	name := fmt.Sprint("template-", len(d.Templates))
	d.Templates = append(d.Templates, &resourceapi.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: resourceapi.ResourceClaimTemplateSpec{Spec: claimSpec(options)}})
	return withEntry(corev1.PodResourceClaim{Name: "own", ResourceClaimTemplateName: &name})
}

// shared has all pods name one claim.
func (d *dra) shared(name string, options ...claimOption) podOption {
	d.Claims = append(d.Claims, &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)}, Spec: claimSpec(options)})
	return withEntry(corev1.PodResourceClaim{Name: "shared", ResourceClaimName: &name})
}

func numberedDevices(count int, edits ...func(*resourceapi.Device)) []resourceapi.Device {
	devices := make([]resourceapi.Device, count)
	for i := range devices {
		devices[i] = resourceapi.Device{Name: fmt.Sprint("device-", i), Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			"type": {StringValue: new("gpu")}, "uuid": {StringValue: new(fmt.Sprint("uuid-", i))}, "driverVersion": {VersionValue: new("580.1.0")}}}
		for _, edit := range edits {
			edit(&devices[i])
		}
	}
	return devices
}

func shareable(memory string) func(*resourceapi.Device) {
	return func(d *resourceapi.Device) {
		d.AllowMultipleAllocations = new(true)
		d.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"memory": {Value: resource.MustParse(memory)}}
	}
}

func (d *dra) publish(pool, driver string, devices []resourceapi.Device) *resourceapi.ResourceSliceSpec {
	slice := &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: pool + "-" + driver},
		Spec: resourceapi.ResourceSliceSpec{Driver: driver, Devices: devices, Pool: resourceapi.ResourcePool{Name: pool, ResourceSliceCount: 1}}}
	d.Slices = append(d.Slices, slice)
	return &slice.Spec
}

// node is a settled node of the pool "default" that runs a DRA driver and no device plugin.
func (d *dra) node(name, typeName, driver string, devices []resourceapi.Device) cluster.Node {
	n := settled(node(name, typeName, zoneA))
	n.Node.Labels[karpv1.LabelNodePool], n.Node.Status.Allocatable = "default", n.Node.Status.Allocatable.DeepCopy()
	delete(n.Node.Status.Allocatable, gpu)
	d.publish(name, driver, devices).NodeName = &name
	d.Nodes = append(d.Nodes, n.Node)
	return n
}

// running binds the pods to a node from d.node, and allocates its devices to their claims, one each, in order.
func (d *dra) running(n cluster.Node, pods []*corev1.Pod) cluster.Node {
	slice := d.Slices[slices.IndexFunc(d.Slices, func(s *resourceapi.ResourceSlice) bool { return s.Spec.Pool.Name == n.Node.Name })]
	for _, pod := range pods {
		pod = boundTo(n.Node.Name, pod)
		claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: pod.Name + "-generated"}}
		switch entries := pod.Spec.ResourceClaims; {
		case len(entries) == 0:
			pod.Status.ExtendedResourceClaimStatus, d.Claims = &corev1.PodExtendedResourceClaimStatus{ResourceClaimName: claim.Name}, append(d.Claims, claim)
		case entries[0].ResourceClaimName == nil:
			pod.Status.ResourceClaimStatuses, d.Claims = []corev1.PodResourceClaimStatus{{Name: entries[0].Name, ResourceClaimName: &claim.Name}}, append(d.Claims, claim)
		default:
			claim = d.Claims[slices.IndexFunc(d.Claims, func(c *resourceapi.ResourceClaim) bool { return c.Name == *entries[0].ResourceClaimName })]
		}
		if claim.Status.Allocation == nil {
			claim.Finalizers = []string{resourceapi.Finalizer}
			claim.Status.Allocation = &resourceapi.AllocationResult{
				Devices: resourceapi.DeviceAllocationResult{Results: []resourceapi.DeviceRequestAllocationResult{
					{Request: "r0", Driver: slice.Spec.Driver, Pool: n.Node.Name, Device: slice.Spec.Devices[len(n.Pods)].Name}}},
				NodeSelector: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
					MatchFields: nodeTerm(metav1.ObjectNameField, corev1.NodeSelectorOpIn, n.Node.Name).MatchExpressions}}},
			}
		}
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
		n.Pods = append(n.Pods, pod)
	}
	return n
}

// checkEveryChoice has the filters judge each new node as each instance type that Fleet may pick.
func checkEveryChoice(t tester, w world, r result) {
	t.Helper()
	for _, n := range r.Nodes {
		var assignments []planner.Assignment
		for _, share := range n.Pods {
			assignments = append(assignments, planner.Assignment{Pod: share.Group.Pod, Count: len(share.Names)})
		}
		for _, name := range n.InstanceTypes {
			chosen := typeNamed(planner.PoolNamed(w.pools, n.Pool.Name).InstanceTypes, name)
			launched := cluster.Node{Node: planner.ExpectedNode("new", n.Labels, nil, chosen, n.Offering)}
			refusals, err := r.Filters.Verify(t.Context(), nodes(launched), assignments)
			if must(t, err); len(refusals) > 0 {
				t.Fatalf("the fallback %s does not hold %s: %s", name, describeShares(n.Pods...), refusals[0].Reason)
			}
		}
	}
}
