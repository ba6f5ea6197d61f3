// Package consolidate finds nodes that can be deleted, or replaced by cheaper ones. It does no I/O and reads no
// clock: equal inputs, in equal order, give equal reports.
//
// It does not decide one node at a time. It first searches for a target layout, which says for the whole cluster
// which nodes go, which replacements are bought and where each pod runs. It then moves toward that layout as fast as
// the disruption budgets allow. No pod is sent to a node that the target removes, so none is moved twice on the way.
//
// # One pass
//
// [Search.Pass], in search.go, takes a node from candidate to move in these steps:
//
//  1. Read the input (state.go), and see what came of earlier moves (history.go, backfire.go).
//  2. Find the candidates, which are the nodes that may go (candidates.go), and the least that removing each must
//     save (minsaving.go). Every other node is reported as blocked, with a cause (blocked.go).
//  3. Have the planner turn the cluster into a model.Problem (model.go). A layout places every pod of the
//     candidates on that model (layout.go), under an estimate of the scheduler's filters (fit.go, topology.go).
//  4. Load the last pass's target layout (target.go) and improve it (improve.go) by simulated annealing (anneal.go).
//     A large cluster is searched one window of candidates at a time (window.go).
//  5. Cut the target into steps, each a set of nodes that can only go together (step.go), and pick those that can
//     start now (dispatch.go).
//  6. Turn each of those into a [Move] (move.go). The planner chooses the replacements (plan.go), Fleet's choices are
//     narrowed to those that keep the saving (fleet.go), and the scheduler's real filters verify every pod's place
//     (confirm.go). A step that fails is taken out of the target, and is not proposed again for a while (outcome.go).
//  7. Say why each remaining candidate stays (report.go).
//
// The caller carries the moves out. It calls [Move.Confirm] once the nodes are tainted, and then [Search.Started].
//
// # Features that touch several steps
//
//   - The default spread of replicas over nodes and zones: defaultspread*.go.
//   - Pods of other schedulers, which will not keep to the places planned for them: otherscheduler*.go.
//   - Moves that restore a workload's share of spot capacity: spotshare.go.
//   - The spare pods of CapacityBuffers: buffer.go.
//   - What the pools' pods are expected to need (package trend), which keeps some nodes out of the search: forecast.go.
//   - Replacing a node by a smaller one where the search finds no move: inplace.go.
//   - Pod deletion costs, with which a ReplicaSet that shrinks empties whole nodes: deletion.go.
//
// A pod is never really moved: it is evicted, and its controller creates another, which is called its successor here.
// All prices and savings are in dollars an hour.
//
// # Limits
//
//   - Pod affinity, and anti-affinity wider than a node, are only partly in the model. Such pods keep to their domain,
//     and their nodes go to the planner one at a time, so they are not merged from several nodes in one move.
//   - Preferences count as requirements. A node may still be replaced by one cheaper node in its zone, which leaves
//     them as met or unmet as they are.
//   - The target layout, the backoffs and the record of moved pods are in memory. After a restart they are found again
//     or forgotten.
//   - Any pod that a controller creates during a move is taken for a successor, so a scale-up at that moment counts as
//     moved.
//   - Spot prices in Fleet's answer are not checked again, so a price that rises before the launch can shrink the
//     saving.
//   - A move of more nodes than the budget ever allows at once is split. The first part buys a replacement with room
//     for all, so the cost is higher than before until the other parts follow.
package consolidate
