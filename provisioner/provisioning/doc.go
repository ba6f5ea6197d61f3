// Package provisioning finds or buys room for pods, and holds it as slots.
//
// Pending pods wait in the Queue until their batch closes. The Provisioner then takes a snapshot and has
// the planner solve it, and the Launcher commits the plan to the state and creates its NodeClaims. While a
// solve is slow, more urgent pods are planned ahead of it. The Replacer takes the same steps for the pods of
// nodes that are to go.
//
// # Bounds on what one namespace can cost
//
// The API server limits a pod only by its size, so the planner has bounds of its own:
//
//   - A pod's preferred terms, pod affinity terms and spread constraints: at most 100. Beyond that, no node is bought
//     for the pod, and its event says why.
//   - A pod's requirements on node labels: at most 1,000. Beyond that, the same.
//   - A pod's host ports; one that is bound to an address counts twice: at most 2,000. Beyond that, the same.
//   - Different resources that a batch asks for: at most 32. Beyond that, the same, for the pods that ask for one that
//     no instance type or node has.
//   - Combinations of one pool's custom labels in a plan: at most 256. If pods also tell many types and zones apart,
//     as few as make 50,000 kinds of node, or 200,000 with the values that the pool lists; at least 8. Beyond that,
//     namespaces take turns to name them, and the other pods get no node while those are pending.
//   - Pairs of a group of pods and a term that selects it: at most 2,000,000; among running pods, 20,000,000. Beyond
//     that, the namespace is throttled; among running pods, consolidation stops and logs why.
//   - Time for one plan: at most 30 s. Beyond that, the namespace is throttled.
//
// A batch that is too slow is halved until the namespace to blame is found, for up to 40 s, and the others are planned
// without it. For 30 minutes from then, that namespace's groups are planned a few at a time, each few after a trial of
// about 3 s at most. Pods that await their turn do not preempt before --preemption-wait. The log says Throttling a
// namespace. A new leader throttles none at first. A pod that makes the planner fail is left out alone.
package provisioning
