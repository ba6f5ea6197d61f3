// Package spotshare says how many of a workload's pods belong on spot nodes.
//
// # How a share is kept
//
//   - When nodes are bought, or drifted ones replaced, the pods are planned for the capacity type that lacks pods,
//     whatever the pools' weights. Under a limit that is too low for all, the on-demand pods come first.
//   - When a pod binds, it is kept off the capacity type that has its part already, even if there is room, for at most
//     --slot-wait.
//   - When nodes are consolidated, each pod keeps its capacity type.
//   - When a capacity type is sold out, at its limit or ruled out by the pod's own selector, the pods run on the other
//     one rather than wait.
//
// A pod's own preferences, such as a ScheduleAnyway spread, come before being on spot and after being on demand.
// --preference-policy=Ignore leaves shares in force.
//
// A workload is the pods of one controller, so each ReplicaSet of a rollout keeps the share by itself. Pods without a
// controller count together by namespace and value. Nodes labelled karpenter.sh/capacity-type: spot or
// eks.amazonaws.com/capacityType: SPOT are spot, and all others, reserved ones included, count as on demand. Only pods
// of ReplicaSets and StatefulSets are moved for their share.
package spotshare
