// Package kubelet plays the software on simulated instances: the kubelet, the device and CSI
// plugins that report through it, the DRA drivers, and the cloud controller's part in a Node's life.
//
// # What is simulated
//
// Two seconds after a node is Ready, it publishes ResourceSlices for its NVIDIA GPUs, Neuron devices and adapters. It
// advertises them as resources too, as device plugins do, except a resource that a DeviceClass named when the node
// registered. The sandbox installs no DeviceClass.
//
// A kubelet reads its labels, taints, pod limit and reservations from its instance's user data (AL2023, AL2,
// Bottlerocket or Windows). If that cannot be read or names another cluster, the node never joins, and logs/nodes.log
// says why. It rejects pods that do not fit, as a real one does. kubectl logs and exec do not work. Pod annotations
// script the containers, each with a duration or never:
//
//   - sandbox.karpenter-scheduler/ready-after runs from the pod's start until it is Ready.
//   - sandbox.karpenter-scheduler/run-for runs from the start of a pod that is not restarted, such as a Job's, until
//     it succeeds.
//   - sandbox.karpenter-scheduler/stop-after runs from its deletion until it exits, within its grace period.
//
// # Resizing in place
//
// A kubelet reports allocatedResources and resources for each container, and the pod's observedGeneration. It admits a
// new pod beside what it has allocated to the others, whatever their specs ask for.
//
//   - A resize that fits beside the other pods: It is applied at once. No container restarts, whatever its
//     resizePolicy.
//   - A resize that fits only if others make room: PodResizePending with the reason Deferred, until a pod ends or
//     shrinks. The highest priority goes first, then Guaranteed pods, then the longest wait.
//   - A resize that exceeds the node: The API server refuses it. If one reaches the kubelet, it is Infeasible until
//     the spec changes again.
//
// Nodes declare no features, so only containers and sidecars can be resized, and pod-level resources cannot.
package kubelet
