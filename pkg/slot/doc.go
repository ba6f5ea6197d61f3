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
// the provisioner calls AdmitGang.
package slot
