// Package replay plays a script of changing load in a sandbox, and measures what the nodes cost, how
// many pods were moved and how long pods waited.
//
// # The script and the result
//
// A replay is a directory with two files. cluster.yaml holds the pools, node classes and workloads. steps.json changes
// the load in real time, from the moment that every pool is Ready; the last step ends the run.
//
//	[{"atSeconds": 0,   "replicas": {"shop/web": 40, "shop/worker": 12}},
//	 {"atSeconds": 120, "jobs": ["shop/report"], "rollouts": ["shop/worker"]},
//	 {"atSeconds": 180, "replicas": {"shop/web": 10}},
//	 {"atSeconds": 900}]
//
// A step may have these fields:
//
//   - replicas names Deployments, each with a count. Scales them. The others keep their replicas.
//   - jobs names CronJobs. Starts a Job from the template at each mention. The CronJob needs suspend: true, and its
//     pods the annotation run-for.
//   - rollouts names Deployments. Replaces their pods by their own strategy, as kubectl rollout restart does.
//
// Names are namespace/name. An unknown field or name is an error before anything starts.
//
// A node registers 20 s after its launch and is Ready at 30 s. A pod is Ready 5 s after it is bound, and gone 2 s
// after it is deleted. --boot-time scales all four. Termination is instant, and no launch fails.
//
// An option says who binds the pods:
//
//   - With no option: The stock scheduler binds those that name no scheduler, and the product only buys their nodes.
//   - --hand-over: The pods of every workload name the product. The stock scheduler runs beside it, and binds those of
//     DaemonSets.
//   - --replace-default: The product binds all.
//
// The product has the chart's default settings and roles. Given flags after --, it gets the roles of the optional
// features too. --until 5m ends a run early, and --dir keeps its logs. Progress goes to standard error. The result is
// a cost curve and a summary, or with -o json:
//
//   - peakHourlyCost, finalHourlyCost: Dollars an hour. A NodeClaim that was launched costs its catalogue price from
//     its creation until it is gone.
//   - totalCost, costAfterFall: Dollars spent in all, and from fallSeconds, the first step that lowers the total of
//     replicas.
//   - evictions, lastEvictionSeconds: Pods removed through the Eviction API, and when the last was (0 if none).
//   - repeatEvictions: Those of them that had replaced an evicted pod.
//   - preemptions, rejections: Pods that a scheduler preempted, and that a kubelet refused.
//   - nodesLaunched, finalNodes, lastNodeRemovalSeconds: Counted by NodeClaims.
//   - pendingAtEnd: Pods without a node, those of DaemonSets included.
//   - pendingPodSeconds, pendingPodSecondsAfter90s: The time that such pods had no node, summed: in all, and without
//     the first 90 s, in which the empty cluster gets its first nodes.
//   - jobs, completedJobs, failedJobs: Jobs that were created, and how they ended. The rest had not finished. An
//     evicted pod counts against its Job's backoffLimit.
//   - fewestReadyShare: The smallest share of any Deployment's replicas that was Ready at any moment, from 0 to 1. A
//     replica counts once it has been Ready, so scaling does not lower it, but a rollout's maxUnavailable does. A
//     Deployment is left out while it has one replica, since any move takes that to none.
//   - fewestReadyDeployment, fewestReadySeconds: Where and when that was, if it is below 1.
//   - bindSecondsP50, bindSecondsP99: From creation to binding, leaving out DaemonSets' pods and evicted pods'
//     successors.
//   - stepLagSeconds: The longest that a step took to reach the API server. More than a few seconds means a starved
//     machine, and an unfair run.
//   - deniedRequests: Requests that the product's log says its roles forbade.
//   - curve: Every 5 s: {seconds, hourlyCost, nodes, pods, pending, evictions}.
//   - faults: What the safety watcher saw, and exits of the product. Any fault makes the exit status 1.
package replay
