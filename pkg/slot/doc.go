// Package slot is where the scheduler and the provisioner meet. A slot is room that is held on a node
// for the pods of one group (see package nodeless), so that they land where they were planned.
//
//	                 HandOver, Assume, Rejected                 Demand
//	scheduler plugin ──────────────────────────▶ PendingPods ──────────▶ provisioner
//	                 ◀──────────────────────────             ◀──────────
//	                  AssignRoute, Slots, Wake                 Publish
//
// The provisioner stores each node's slots in annotations. A slot for pending pods or for a move ends in
// one of four ways:
//
//	planned -> open -> filled     the group's pods on the node reach the count
//	                -> released   no pod is left that needs it
//	                -> broken     the node goes, or turns out not to hold the pods
//	                -> expired    the node takes pods, and these do not come
//
// A buffer's slot is never filled, and is never published. It lasts until package headroom places the room elsewhere.
//
// A gang's slot is not released or expired while the gang waits. Its members stay out of the scheduler's queue until
// the provisioner calls Gangs.Admit.
//
// # The parts
//
// PendingPods is made of these parts:
//
//   - [Nominations]: which nominations hold room, and on which nodes.
//   - [Gangs]: the members of each gang, and whether they may be tried and bound.
//   - [Refusals]: which nodes refuse which groups.
//   - podIndex: the pending pods, by UID, group and volume claim.
//   - groupKeys: the group of every pod, bound or not.
//   - spotShares: where the pods that ask for a spot share are.
//
// It keeps the provisioner's last Slots in publishedSlots. From those, rules decides what one pod may do, and reviewer
// assigns slots and finds the pods to wake.
//
// PendingPods itself has the steps that change or read several parts at once: the outcome of an attempt (attempt.go), where a
// pod may go (route.go), whom it may preempt (preemption.go), the demand (demand.go), and when to review (run.go).
// Its fields say which lock guards what.
//
// # The states of a pending pod
//
//	                  may preempt any pod
//	unschedulable ─▶ NeedsNode ◀─────────▶ Preempting
//	                  │  ▲  ▲   no victims     │ victims found
//	                  │  │  └── Nominated ◀────┘
//	   a node is      │  │          │
//	   chosen         ▼  │ binding  │ a node is chosen
//	                Assumed  fails  │
//	                  │  ◀──────────┘
//	                  ▼
//	                bound
//
// The states mean:
//
//   - NeedsNode: No room has been found. Only these pods get slots, and have nodes bought for them.
//   - Preempting: The scheduler is looking for victims in this attempt.
//   - Nominated: A scheduler, ours or another, has nominated it for a node.
//   - Assumed: Our scheduler has chosen a node, and is binding it.
//
// While a group waits for its nodes, only the oldest pod is tried on other nodes. The others are parked: PreEnqueue
// keeps them out of the queue. pod.go has every transition.
//
// # The stored form
//
// A NodeClaim records how many pods of which group it was bought for, in the annotation karpenter-scheduler/slots.
// Room planned on a node without a claim is recorded on the Node.
//
//	{"version":1,"slots":[{"group":"0123456789abcdef","count":30,"since":"2026-01-02T03:04:05Z"}]}
//
// The fields are:
//
//   - group: a hash of what the filters read in a pod, equal for all pods that they cannot tell apart, successors
//     included. An ordinal counts only while some pod's term selects by it, and the claim of a generic ephemeral
//     volume only if it limits where the pod can go.
//   - count: how many of the group's pods the node has once the slot is filled.
//   - since: when the slot was planned.
//   - move: if true, the pods still run on a node that is to go; their successors prefer the slot but do not wait for
//     it.
//
// What is open follows from the count and the pods on the node, so a binding needs no write and a new leader needs no
// other state. karpenter-scheduler/purchase holds the planned type, zone, capacity type and price, and the most that
// the claim counts against its pool's limits until it is launched.
//
// Open slots go to the group's oldest pods. A slot holds their resources, host ports, volume attachments and required
// anti-affinity against pods of the same or a lower priority. A pod of higher priority takes the room at once. If a
// launch fails, or the node turns out smaller or fuller than planned, the pods that no longer fit are planned again. A
// DaemonSet counts at the size of its newest pod, so that what admission adds is allowed for. If three new nodes in a
// row hold none of a group's pods, buying for it pauses for a minute, then twice as long each time, up to 30 minutes,
// and the pods get an event that says so.
//
// # When a pod takes other room
//
// A slot keeps other pods off its room. It does not keep its own pod off other room, unless that is a StatefulSet's new
// replica with volumes and a required spread, which waits for its planned zone.
//
//   - A pod whose node is on its way takes any ready room that is not held, at once. Of like pods the oldest goes
//     first.
//   - Its slot goes to the next pod. A node that is not ready yet is cancelled 10 s after its last slot was released,
//     with the event LaunchCancelled, unless it is a replacement or its pool is static. A node that is ready goes as an empty node does.
//   - Nothing is launched for a pod whose room a terminating pod will free sooner. That goes by the end of the grace
//     period, and by the median time that the last five nodes took to initialise, or a minute if there are none. A pod
//     that is still there a minute after its grace period is not waited for. Pods that are moved by choice never count
//     on such room.
//
// One kind of room is not taken: what a plan left unused on one of the nodes that were on their way when the pod was
// planned. Otherwise the first node to start would take the pods that were spread over the others. A placeholder's
// room is taken there too. The exception ends when a pod leaves that node or one of its slots is given up, when more
// of the group's pods wait than its slots have room for, and after --slot-wait. A burst in which nothing else changes
// thus lands exactly on its plan.
//
// While pods wait, only the oldest of each group is tried against all nodes, and only for the 500 oldest groups of the
// highest priority. The others are parked, and the scheduler's metrics count them as gated.
//
// # Refusals
//
// A node may refuse a pod that fits it in every plan. That is remembered for the node and the pod's group, and the pod
// is planned elsewhere, on a new node if need be. Every plan obeys it, those of consolidation and drift included.
//
//   - A refusal by an admission policy or webhook on pods/binding is learnt at the first denied binding. Our scheduler
//     then avoids the node too.
//   - A refusal by an extender, or an added filter is learnt at the first attempt. A new node first has --slot-wait
//     from its initialisation, since its agents may still be starting.
//   - A refusal by anything else, or of another scheduler's pod, is learnt when the pod has stayed pending beside its
//     ready slot for --slot-wait. That counts against every Ready node, since none took it.
//
// Another scheduler may go on choosing a node that admission denies it, even once its pod has been bought another.
//
// A refusal lasts for 5 minutes, and twice as long each time that it is repeated, up to 30. It ends at once when the
// node's labels change or one of the group's pods binds there.
//
// Before a move evicts anything, each destination is asked about each group that it is to take:
//
//  1. The filters are run on the real Node and its real CSINode.
//  2. The extenders that filter are asked, for our own pods.
//  3. Admission is sent a dry run of the binding of one of the running pods. This step is left out if a webhook takes
//     no dry run, if we lack the right, or if another scheduler's pod is denied to us even on the node that it runs
//     on.
//
// A refusal rolls the move back and is learnt. An extender or webhook that must answer and does not also rolls it
// back. A node that was bought for the move has up to a minute to pass the first two steps.
//
// If the node that refuses was bought for the pods, the next from its pool may refuse them too. Other pools are then
// used, and that pool waits:
//
//   - For pods that are pending, or whose node is being deleted, it pauses after three such nodes in a row, for 1
//     minute, doubling up to 30.
//   - For a move by choice, or pods that await a volume on the node's own disks, it pauses after the first, for 10
//     minutes, doubling up to 24 hours.
//
// An edit of the NodePool ends the pause, and so does a newer node of the pool that takes one of the pods. The pod's
// event, or the blocked node's, gives the cause and the time. Refusals are kept in memory, so a new leader learns them
// again.
package slot
