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
//
// # Scoring
//
// A pod without a slot chooses by these, in order:
//
//  1. It avoids nodes that are being removed, that are in the last tenth of their expireAfter (at most its last hour),
//     or that have drifted and that no budget holds back for another hour. Next it avoids those that are being left to
//     empty, unless a replica would then have only one zone or node to choose from.
//  2. If the stock scheduler would spread it by default, it goes to the nodes that spread it best, unless it is a
//     Job's or the pool turns the spread off.
//  3. It prefers the fullest node, and puts last the pools' nodes that are less than a quarter used. A container
//     without requests counts as 100m and 200Mi, and a pod without any prefers the emptiest node.
//
// For a pod with a preferred affinity or a ScheduleAnyway spread of its own, all this only breaks ties.
//
// The stock preference for empty nodes, the score of NodeResourcesFit, is off unless the profile gives that plugin a
// scoringStrategy, lists it under score.enabled, or lists Karpenter under score.disabled.
//
// # Pods whose binding fails
//
// A pod's volume may have been made by then, in the zone of that node. If the pod has a required spread, the other
// replicas keep out of that zone until it has a node again, for --slot-wait at most. Otherwise it could never run.
//
// # Nodes that are being removed
//
// We bind no pod to a node with the taint karpenter.sh/disrupted or karpenter-scheduler/surging, even one that
// tolerates it. The exception is a pod that tolerates it and can run on no other node: a DaemonSet's, or one whose
// selector or required affinity names that node alone. Another scheduler goes by the tolerations.
package plugin
