// Package drain verifies a move as it will happen, eviction by eviction.
//
// A plan places all pods of the leaving nodes as though they left at once. A drain evicts only as many
// as their limit allows, and waits for their successors. Those are judged beside the replicas that have
// not moved yet, so a successor that must be near them, shares their devices, or is spread against them, may never bind.
//
// So a plan is first tried in the zone that such replicas are in now (domains.go).
//
// Moves run side by side and end in any order. So a move waits while a pod's required affinity would depend on that
// order: it sends no pod to be near one that has yet to arrive, and evicts no pod that one on its way has to be near.
//
// A zone counts for a topology spread as long as one node is left in it. So when a pool gives up a zone, and pods
// there must be spread over zones, the zone's nodes go in one move. The event DisruptionBlocked says if the budgets,
// or a PDB, are too small for that.
package drain
