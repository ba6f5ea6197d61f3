package device

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// The drivers whose devices are known before any node has published them.
const (
	DriverNVIDIA = "gpu.nvidia.com"
	DriverNeuron = "neuron.aws.com"
	DriverEFA    = "dra.net"
)

const (
	attributePCIeRoot  = "resource.kubernetes.io/pcieRoot"
	attributePCIDevice = DriverEFA + "/pciDevice"
	pciDeviceEFA       = "Elastic Fabric Adapter (EFA)"
	// maxBuiltinDevices keeps a catalogue that is written by hand from making up any number.
	maxBuiltinDevices = resourceapi.ResourceSliceMaxDevices
)

type attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

// builtinDriver says what a driver publishes on each instance type.
type builtinDriver struct {
	name string
	// resource is the name under which instance types, and the driver's device plugin, count the same devices.
	resource corev1.ResourceName
	// describe returns the device at an index, with the attributes that follow from the instance type, and then the others.
	describe func(node *corev1.Node, index int64) (device resourceapi.Device, madeUp attributes)
}

var builtinDrivers = []builtinDriver{
	{DriverEFA, awsv1.ResourceEFA, describeEFA},
	{DriverNVIDIA, awsv1.ResourceNVIDIAGPU, describeGPU},
	{DriverNeuron, awsv1.ResourceNeuron, describeNeuron},
}

// countOf returns how many of a resource's devices a node has, whether or not a device plugin advertises them.
func countOf(node *corev1.Node, name corev1.ResourceName) int64 {
	labelled := func(manufacturerKey, manufacturer, countKey string) int64 {
		if node.Labels[manufacturerKey] != manufacturer {
			return 0
		}
		count, _ := strconv.ParseInt(node.Labels[countKey], 10, 64) // Without the label, the resources tell.
		return count
	}
	var count int64
	switch name {
	case awsv1.ResourceNVIDIAGPU:
		count = labelled(awsv1.LabelInstanceGPUManufacturer, "nvidia", awsv1.LabelInstanceGPUCount)
	case awsv1.ResourceNeuron:
		count = labelled(awsv1.LabelInstanceAcceleratorManufacturer, "aws", awsv1.LabelInstanceAcceleratorCount)
	}
	capacity, allocatable := node.Status.Capacity[name], node.Status.Allocatable[name]
	return min(max(cmp.Or(count, capacity.Value(), allocatable.Value()), 0), maxBuiltinDevices)
}

// publishes returns what the driver publishes on a node of this type, which may be nothing.
func (d builtinDriver) publishes(node *corev1.Node) Slices {
	count := countOf(node, d.resource)
	if count == 0 {
		return nil
	}
	s := Slice{ResourceSlice: &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: d.name},
		Spec:       resourceapi.ResourceSliceSpec{Driver: d.name, Pool: resourceapi.ResourcePool{ResourceSliceCount: 1}},
	}}
	for i := range count {
		device, madeUp := d.describe(node, i)
		for name, value := range madeUp {
			if device.Attributes[name] = value; i == 0 {
				s.Placeholders = append(s.Placeholders, name)
			}
		}
		s.Spec.Devices = append(s.Spec.Devices, device)
	}
	slices.Sort(s.Placeholders)
	return Slices{s}
}

// gpuModel is a GPU as NVIDIA's driver reports it. That has less memory than EC2 lists, which includes what the GPU reserves.
type gpuModel struct {
	product, architecture, computeCapability string
	memoryMiB                                int64
}

// gpuModels are keyed by the label for the GPU's name.
var gpuModels = map[string]gpuModel{
	"t4":        {"Tesla T4", "Turing", "7.5.0", 15360},
	"t4g":       {"NVIDIA T4G", "Turing", "7.5.0", 15360},
	"a10g":      {"NVIDIA A10G", "Ampere", "8.6.0", 23028},
	"l4":        {"NVIDIA L4", "Ada Lovelace", "8.9.0", 23034},
	"l40s":      {"NVIDIA L40S", "Ada Lovelace", "8.9.0", 46068},
	"a100":      {"NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", 40960},
	"a100-80gb": {"NVIDIA A100-SXM4-80GB", "Ampere", "8.0.0", 81920},
	"h100":      {"NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", 81152},
	"h200":      {"NVIDIA H200", "Hopper", "9.0.0", 143360},
	"b200":      {"NVIDIA B200", "Blackwell", "10.0.0", 0},
}

// gpuOfFamily goes before the label, which a catalogue may lack, and which is the same for both sizes of the A100.
var gpuOfFamily = map[string]string{
	"g4dn": "t4", "g5g": "t4g", "g5": "a10g", "g6": "l4", "gr6": "l4", "g6e": "l40s",
	"p4d": "a100", "p4de": "a100-80gb", "p5": "h100", "p5e": "h200", "p5en": "h200", "p6-b200": "b200",
}

func familyOf(node *corev1.Node) string {
	family, _, _ := strings.Cut(node.Labels[corev1.LabelInstanceTypeStable], ".")
	return family
}

// HasGPUFraction reports whether an instance type has only a part of a GPU, which its driver counts as one device.
// No label says so, but EC2 ends the names of such families in "f", as in g6f and gr6f.
func HasGPUFraction(instanceType string) bool {
	family, _, _ := strings.Cut(instanceType, ".")
	return strings.HasPrefix(family, "g") && strings.HasSuffix(family, "f")
}

func describeGPU(node *corev1.Node, index int64) (resourceapi.Device, attributes) {
	device := resourceapi.Device{Name: fmt.Sprint("gpu-", index), Attributes: attributes{"type": text("gpu")}}
	madeUp := attributes{
		"uuid": text(device.Name), "driverVersion": version("0.0.0"), "cudaDriverVersion": version("0.0.0"),
		attributePCIeRoot: pcieRoot(node, awsv1.ResourceNVIDIAGPU, index),
	}
	model, known := gpuModels[cmp.Or(gpuOfFamily[familyOf(node)], node.Labels[awsv1.LabelInstanceGPUName])]
	ofModel := madeUp
	if known {
		ofModel = device.Attributes
	}
	ofModel["productName"], ofModel["brand"] = text(model.product), text("Nvidia")
	ofModel["architecture"], ofModel["cudaComputeCapability"] = text(model.architecture), version(cmp.Or(model.computeCapability, "0.0.0"))

	if HasGPUFraction(node.Labels[corev1.LabelInstanceTypeStable]) {
		model.memoryMiB = 0 // The model's figure is for a whole GPU.
	}
	listedMiB, _ := strconv.ParseInt(node.Labels[awsv1.LabelInstanceGPUMemory], 10, 32) // Without the label, the memory is unknown.
	if mib := cmp.Or(model.memoryMiB, listedMiB); mib > 0 {
		device.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"memory": {Value: *resource.NewQuantity(mib<<20, resource.BinarySI)}}
	}
	return device, madeUp
}

func describeNeuron(node *corev1.Node, index int64) (resourceapi.Device, attributes) {
	madeUp := attributes{"neuronDriverVersion": version("0.0.0"), "draDriverVersion": version("0.0.0"), "deviceId": {IntValue: &index}}
	// The devices of a group are connected with each other. A type has the sizes of group that its devices can fill.
	for _, size := range []int64{1, 4, 8, 16} {
		if countOf(node, awsv1.ResourceNeuron)%size == 0 {
			madeUp[resourceapi.QualifiedName(fmt.Sprintf("resource.aws.com/devicegroup%d_id", size))] = text(fmt.Sprint(index / size))
		}
	}
	return resourceapi.Device{Name: fmt.Sprint("neuron-device-", index), Attributes: attributes{
		"resourceType": text("neuron_device"), "instanceType": text(node.Labels[corev1.LabelInstanceTypeStable]),
	}}, madeUp
}

func describeEFA(node *corev1.Node, index int64) (resourceapi.Device, attributes) {
	return resourceapi.Device{Name: fmt.Sprint("efa-", index), Attributes: attributes{
		attributePCIDevice: text(pciDeviceEFA), DriverEFA + "/rdma": {BoolValue: new(true)},
	}}, attributes{attributePCIeRoot: pcieRoot(node, awsv1.ResourceEFA, index)}
}

// pcieRoot deals a resource's devices out evenly among the node's PCIe roots, by which claims pair GPUs with adapters.
// In the P families each GPU has a root of its own, or shares one with another where there are fewer adapters than GPUs.
func pcieRoot(node *corev1.Node, name corev1.ResourceName, index int64) resourceapi.DeviceAttribute {
	roots := int64(1)
	if gpus := countOf(node, awsv1.ResourceNVIDIAGPU); gpus > 0 && strings.HasPrefix(familyOf(node), "p") {
		roots = min(gpus, cmp.Or(countOf(node, awsv1.ResourceEFA), gpus))
	}
	return text(fmt.Sprint("root-", index*roots/countOf(node, name)))
}

func text(value string) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{StringValue: &value}
}

func version(value string) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{VersionValue: &value}
}
