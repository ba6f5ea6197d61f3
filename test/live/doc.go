// Command live generates a day, plays it on karpenter-scheduler and on Karpenter, each run in a
// sandbox of its own, and writes a table and a picture. Run it with `make bench-live`.
//
// # The columns of the table
//
// make bench-live generates a day of load that never rests, and plays it in 20 minutes on four clusters side by side,
// each a sandbox with a stock kube-scheduler. They start 34 s apart, so that their busiest moments differ.
//
//   - $ spent: Each node's price, from the creation of its NodeClaim until that is gone.
//   - Evictions: Pods removed through the Eviction API. Scale-downs and rollouts are not among them.
//   - Pod-seconds pending: The time that pods had no node, summed. It leaves out the first 90 s, in which the empty
//     cluster gets its first nodes.
//   - Failed Jobs: Jobs that lost more pods than their backoffLimit, of all that were started.
//   - Fewest ready share: The smallest share of any Deployment's replicas that was Ready at any moment. Replicas that
//     a scale-up still waits for do not count. A rollout alone may take it to 0.75, and one eviction from two replicas
//     takes it to 0.5.
//
// # Runs
//
//   - karpenter: the provisioner is Karpenter, and pods are bound by the stock scheduler.
//   - tuned: the provisioner is Karpenter, with consolidationPolicy: Balanced, and pods are bound by the stock
//     scheduler, scoring by MostAllocated.
//   - handed-over: the provisioner is karpenter-scheduler, and pods are bound by karpenter-scheduler.
//   - not-handed-over: the provisioner is karpenter-scheduler, and pods are bound by the stock scheduler.
//   - replacement, only if asked for: the provisioner is karpenter-scheduler, and pods are bound by
//     karpenter-scheduler, with no stock scheduler beside it.
//
// All else is at its default, and karpenter-scheduler has the chart's default roles. Karpenter runs all its
// controllers (test/peer/live). In place of its AWS provider it has a small one that launches the cheapest offering
// that a claim allows. Every run gets the same steps, catalogue, instances and kubelets, and is measured from the
// Kubernetes API by the same code.
//
// The target takes RUNS=karpenter,handed-over, SEED=N, LENGTH=20m, CATALOG=FILE and SVG=FILE. It writes table.md and
// cost.svg into .sandbox/live. Beside them each run has a directory with its logs, its result.json and its replay.
// sandbox replay can play ours again.
//
// # The day
//
// The package test/live/day generates the day from a seed and a length.
//
//   - Pool: On-demand c, m and r types with 2 to 16 CPUs, a budget of 10% and consolidateAfter: 30s. Three DaemonSets
//     run on each node.
//   - Services: 60 Deployments of 100m to 1.5 CPUs a pod: 15 with zone spread, 8 with one pod to a node, 20 with a
//     PodDisruptionBudget.
//   - Demand: For each service, one wave over the day that peaks near its middle, and noise of 15% that fades in about
//     45 s.
//   - Autoscaling: A step every 15 s, with at least two replicas: up at once, and down after a twentieth of the day,
//     or five minutes if that is less.
//   - Jobs: One a minute on average, of six kinds: 1 to 8 pods that run for 30 s to 5 minutes. Three kinds have a
//     backoffLimit of 0, one has 1, and two have Kubernetes' default of 6.
//   - Rollouts: One every two minutes on average, with the default strategy. A day of over four hours has about 120.
//
// The four clusters need the machine to themselves. A warning under the table says when it was too busy to keep the
// steps on time.
package main
