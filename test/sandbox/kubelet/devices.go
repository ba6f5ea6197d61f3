package kubelet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// The DRA drivers are written apart from the product's table on purpose, and publish what only a running node can know.

const defaultSliceDelay = 2 * time.Second

type attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

// gpus has NVIDIA's own figures, by EC2's name for the GPU.
var gpus = map[string]struct{ product, architecture, computeCapability, memory string }{
	"t4":   {"Tesla T4", "Turing", "7.5.0", "15Gi"},
	"a10g": {"NVIDIA A10G", "Ampere", "8.6.0", "23028Mi"},
	"l4":   {"NVIDIA L4", "Ada Lovelace", "8.9.0", "23034Mi"},
	"l40s": {"NVIDIA L40S", "Ada Lovelace", "8.9.0", "46068Mi"},
	"a100": {"NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", "40Gi"},
	"h100": {"NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", "81152Mi"},
	"h200": {"NVIDIA H200", "Hopper", "9.0.0", "140Gi"},
}

// devices returns the machine's devices, by driver.
func (m Machine) devices() map[string][]resourceapi.Device {
	count := func(name corev1.ResourceName) int64 { return m.Type.Capacity.Name(name, resource.DecimalSI).Value() }
	root := func(index, of int64) resourceapi.DeviceAttribute {
		roots := int64(1)
		if strings.HasPrefix(m.Type.Name, "p") {
			roots = max(min(count(awsv1.ResourceNVIDIAGPU), cmp.Or(count(awsv1.ResourceEFA), of)), 1)
		}
		return text(fmt.Sprintf("pci0000:%02x", 0x10+index*roots/of))
	}
	devices := map[string][]resourceapi.Device{}
	for i := range count(awsv1.ResourceNVIDIAGPU) {
		gpu := m.gpu(i)
		gpu.Attributes["resource.kubernetes.io/pcieRoot"] = root(i, count(awsv1.ResourceNVIDIAGPU))
		devices["gpu.nvidia.com"] = append(devices["gpu.nvidia.com"], gpu)
	}
	for i := range count(awsv1.ResourceNeuron) {
		neuron := resourceapi.Device{Name: fmt.Sprint("neuron-device-", i), Attributes: attributes{
			"deviceId": {IntValue: new(i)}, "instanceType": text(m.Type.Name), "resourceType": text("neuron_device"),
			"neuronDriverVersion": version("2.24.7"), "draDriverVersion": version("1.0.0"),
		}}
		for _, size := range []int64{1, 4, 8, 16} {
			if count(awsv1.ResourceNeuron)%size == 0 {
				neuron.Attributes[resourceapi.QualifiedName(fmt.Sprintf("resource.aws.com/devicegroup%d_id", size))] = text(fmt.Sprint(m.ID, "-", i/size))
			}
		}
		devices["neuron.aws.com"] = append(devices["neuron.aws.com"], neuron)
	}
	for i := range m.EFAs {
		devices["dra.net"] = append(devices["dra.net"], resourceapi.Device{Name: fmt.Sprint("pci-efa-", i), Attributes: attributes{
			"dra.net/pciDevice": text("Elastic Fabric Adapter (EFA)"), "dra.net/rdma": {BoolValue: new(true)},
			"resource.kubernetes.io/pcieRoot": root(i, m.EFAs),
		}})
	}
	return devices
}

func (m Machine) gpu(index int64) resourceapi.Device {
	name := m.Type.Labels[awsv1.LabelInstanceGPUName]
	model := gpus[name]
	listedMiB, _ := strconv.Atoi(m.Type.Labels[awsv1.LabelInstanceGPUMemory]) // No label, no memory.
	return resourceapi.Device{
		Name: fmt.Sprint("gpu-", index),
		Attributes: attributes{
			"type": text("gpu"), "brand": text("Nvidia"), "productName": text(cmp.Or(model.product, "NVIDIA "+strings.ToUpper(name))),
			"architecture": text(cmp.Or(model.architecture, "Unknown")), "cudaComputeCapability": version(cmp.Or(model.computeCapability, "7.0.0")),
			"uuid": text(fmt.Sprint("GPU-", m.ID, "-", index)), "driverVersion": version("580.95.5"), "cudaDriverVersion": version("13.0.0"),
		},
		Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"memory": {Value: resource.MustParse(cmp.Or(model.memory, fmt.Sprint(listedMiB, "Mi")))}},
	}
}

func text(value string) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{StringValue: &value}
}

func version(value string) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{VersionValue: &value}
}

// publishSlices creates one ResourceSlice for each driver that has devices on the machine.
func (k *Kubelets) publishSlices(ctx context.Context, one *kubelet) error {
	for driver, devices := range one.devices() {
		slice := &resourceapi.ResourceSlice{ObjectMeta: one.ownedByNode(), Spec: resourceapi.ResourceSliceSpec{
			Driver: driver, NodeName: &one.Hostname, Devices: devices, Pool: resourceapi.ResourcePool{Name: one.Hostname, Generation: 1, ResourceSliceCount: 1},
		}}
		slice.Name = one.ID + "-" + driver
		if _, err := k.Client.ResourceV1().ResourceSlices().Create(ctx, slice, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("publishing the devices of %s: %w", driver, err)
		}
	}
	return nil
}

// dropDevicePlugins takes from a booting machine the resources that a DeviceClass names. Whoever installs such a
// class runs the DRA driver in place of the device plugin.
func (k *Kubelets) dropDevicePlugins(one *kubelet) {
	classes, _ := k.deviceClasses.List(labels.Everything()) // A cache cannot fail to list.
	for _, class := range classes {
		if name := class.Spec.ExtendedResourceName; name != nil {
			delete(one.boot.capacity, corev1.ResourceName(*name))
			delete(one.boot.allocatable, corev1.ResourceName(*name))
		}
	}
}

// withoutClaimedResources returns the pod without the extended resources for which the scheduler has made a claim.
func withoutClaimedResources(pod *corev1.Pod) *corev1.Pod {
	status := pod.Status.ExtendedResourceClaimStatus
	if status == nil {
		return pod
	}
	pod = pod.DeepCopy()
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for _, container := range containers {
			for _, mapping := range status.RequestMappings {
				maps.DeleteFunc(container.Resources.Requests, func(name corev1.ResourceName, _ resource.Quantity) bool {
					return mapping.ContainerName == container.Name && mapping.ResourceName == string(name)
				})
			}
		}
	}
	return pod
}
