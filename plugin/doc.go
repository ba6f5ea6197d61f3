// Package plugin is the scheduler plugin "Karpenter". It hands the pods that fit nowhere to the
// provisioner, and then binds them into the slots that the provisioner has planned for them.
//
//	PreEnqueue         parks a pod that awaits its node behind an older pod of its group, and a gang until it has room
//	PreFilter, Filter  keep a pod off room that is held for others, or to the nodes of its own slots
//	PostFilter         hands a pod that fits nowhere to the provisioner, or lets it preempt
//	PodGroupPostFilter lets one of Kubernetes' own gangs preempt only if no nodes can be bought for it
//	PreScore, Score    spread the pods that have no slot, and pack them onto nodes that will stay
//	Reserve, Unreserve tell the provisioner of a binding as it begins, and if it fails
//	Permit             has the members of a gang bound together
//	PostBind           counts whether the pod went into its slot
//
// The plugin never calls the provisioner or waits for it. They share a [slot.PendingPods].
//
// What no extension point can do is done by [Plugin.Attach], which wraps steps of the scheduler. The
// documentation of package plugin/scheduler lists each of these overrides with its reason.
package plugin
