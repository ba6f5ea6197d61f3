// Package gang has the rules for pods that are of use only all together. It does no I/O and reads no clock.
//
// A ProvisioningRequest, the coscheduling plugin's PodGroup and Kubernetes' own PodGroup are all read into a Gang.
// From there:
//
//	need.go     which pods need room, and how much of that is held already
//	booking.go  which of a request's pods have come, and stand-ins for the rest
//	solve.go    a plan for all that lacks room or for none of it, in one zone if one can hold it
//	exchange.go a plan that gives pods the room of their stand-ins
//	fleet.go    which new nodes are launched together, and what it means if they cannot be
//
// cluster.GangOf says which gang a pod is in.
//
// # How a gang gets its nodes
//
//  1. Gangs are planned in order of priority, and then of age. One that cannot be had takes nothing, and holds up no
//     other.
//  2. Each zone is planned by itself. The plan that keeps to the pools of most weight wins, and of those the cheapest.
//     A gang spans zones only if no zone can hold it.
//  3. Equal nodes, up to 100, are launched in one CreateFleet call whose MinTargetCapacity is all of them. Capacity
//     blocks and interruptible reservations are launched without a minimum.
//  4. If EC2 refuses, the gang is planned again without those offerings: other types, capacity types and zones, and
//     last one fleet over all zones. Other pods may still use them, since a refusal of 64 instances says nothing of
//     one.
//  5. Once every node is initialised, the pods are bound.
//
// # How the room is held
//
// The room is held as slots, which survive a restart. --reservation-timeout and --preemption-wait do not apply to
// them, and a node that has one is not removed as empty. --slot-wait runs only once the pods may be bound.
//
//   - Our other pods are kept off by the plugin. A node that was bought for the gang takes no other pod until the
//     gang's have come. A pod of higher priority may take the room only if it is system-critical or no node can be
//     bought for it.
//   - Other schedulers are kept off by the reserved taint, on every node that holds some of the room, whether new or
//     not.
//
// The taint is lifted from a node while another scheduler has to bind a pod there, and that scheduler may then give
// the room to a different pod. The gang is planned again if so.
//
// # When a gang cannot be had
//
// A gang gives all of its room back, and the nodes that were bought for it are removed, if:
//
//   - timeout: its nodes are not all ready after --gang-timeout.
//   - no_capacity: EC2 has refused all that it could use, or more than 20 fleets; or it has had only part of its room
//     for two minutes.
//   - yielded: it and a gang that comes before it each have part of their room in one pool, and neither can get the
//     rest.
//
// It is tried again after a minute, doubling to ten. A new leader keeps to the same timeout, and forgets the backoff.
// At a timeout, each node that has had ten minutes to start counts as a launch that timed out. So a pool with a broken
// image pauses for up to an hour, also across restarts.
//
// # Pods of a request
//
// Pods may come before a request is provisioned, or one at a time afterwards. Each takes the room of the set that it
// is most like. If admission has made a pod larger than its template, the whole set is planned again at that size
// before the pod is bound. A pod that names both a request and a PodGroup belongs to the request. A capacity check
// with the parameter processorInstance is left to the Cluster Autoscaler.
package gang
