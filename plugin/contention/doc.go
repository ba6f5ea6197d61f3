// Package contention knows which room other schedulers may be giving to their pods at this moment.
//
// Schedulers do not see each other's choices until those are bound. Another scheduler tries a pod when it
// is created, and again when room is freed, so for a short time after either the pod contends for the room.
// It says nothing when it has tried in vain, which is why that time is a fixed one.
//
// # Rules towards another scheduler
//
//   - It has nominated a pod for a node, a DaemonSet's included. We then hold that pod's resources, host ports and
//     required anti-affinity against our pods of the same or a lower priority. Plans count the pod, and the node is
//     not empty.
//   - Room is freed, or a pod is preempted, where one of its pending pods could go, or it has a new pod that it has
//     not tried yet. We then leave the room to that pod for 3 s, unless both fit. Our pod meanwhile takes any other
//     node.
//   - A DaemonSet's new pod does not fit on its node. We then keep our pods of lower priority off that node until the
//     pod has been tried, since they would only be preempted.
//   - A DaemonSet's pod ends. We then leave its room to its successor for 3 s.
//   - We are about to preempt a replica of its. We then leave room to the successor, as to a new pod.
//   - We preempt its pods, or it has a pending pod that could take the room. We then put the reserved taint on the
//     node until our pod is bound, since it cannot see our nomination.
//
// A pod of theirs may also come while ours is being bound. So a binding waits 100 ms, and for up to 3 s while the room is
// contested, unless our pod is critical. If more room is freed on the node just as those 3 s end, it waits another 100 ms. It is given up if the room has
// been taken by then, or is taken while the API server throttles the binding.
//
// We do not preempt a pod of theirs whose successor tolerates the reserved taint, since that would get the room.
//
// A critical pod of ours yields only to another critical pod, and one that has preempted only to one of the same or a
// higher priority.
//
// After 9 s of yielding without a break, our pod stops yielding to pods that have been unschedulable before, since
// those may never run.
//
// A nomination counts while its node exists and is not being removed, and for --slot-wait after it was made or its
// last victim ended. After that the pod gets a node like any other, and if it is ours the nomination is removed.
package contention
