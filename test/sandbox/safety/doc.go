// Package safety watches a sandbox for the things that the product must never do.
//
// It sees each of the product's risky writes as an admission webhook, and each TerminateInstances
// as it arrives, so it judges them against the cluster as it is at that moment. It finds nodes that
// stay empty, gangs that are overdue and devices that are given twice in the sandbox's caches. It only
// records: every request goes through. Its rules share no code with the product's.
//
// # Rules
//
// A test fails when:
//
//   - a pod under an exhausted PodDisruptionBudget or do-not-disrupt is evicted, deleted or ended with its instance
//     before its node's deadline;
//   - a pod that tolerates karpenter.sh/disrupted ends with its instance before that deadline, unless it is a
//     DaemonSet's or a static pod, or came after its claim's deletion;
//   - a disruption by choice loses work, or takes a workload below its brake;
//   - a node stays empty past its bound;
//   - a NodeClaim holds a gang's room for a minute longer than --gang-timeout, or, if it is initialised, than twice
//     that plus --booking-timeout. That minute runs only while a provisioner is active and the API server is ready;
//   - a device is allocated to two ResourceClaims;
//   - a disruption by choice starts beyond its pool's budgets;
//   - a NodeClaim is created, or launched, beyond the limits that its pool had at its creation;
//   - an instance has no claim at the test's end, or stays once the test's pools are deleted;
//   - a kubelet rejects one of its pods, or the product exits by itself.
//
// A disruption is by choice while its claim has the condition DisruptionReason, is younger than its expireAfter, and
// has no annotation karpenter-scheduler/interruption.v1. A pod that is within its own grace period of the claim's
// deadline is outside every rule. So is one that was bound to a draining node within 5 s of the instance's termination,
// which the product may not have seen.
//
// # Work
//
// These pods may not be evicted, deleted or ended with their instance by choice. DaemonSet and static pods are never
// among them.
//
//   - A pod with the restartPolicy Never or OnFailure, or without a controller, unless it has
//     cluster-autoscaler.kubernetes.io/safe-to-evict: "true", its Job's podFailurePolicy ignores DisruptionTarget, or
//     a surge has released it.
//   - A pod whose ReplicaSet, StatefulSet or Job has a nodeName in its template.
//   - A pod that names a gang, unless it has safe-to-evict: "true", and the reason is not Underutilized or Undersized.
//   - A pod with safe-to-evict: "false", unless the reason is not Underutilized.
//
// # The brake
//
// For each Deployment, bare ReplicaSet and StatefulSet, the watcher counts the evictions by choice of Ready pods that
// no PDB covers. Each pod that becomes Ready makes one good, and scaling or a rollout starts the count afresh. An
// eviction fails the test if a quarter of the replicas, rounded up, are not yet made good.
//
// Each such eviction costs up to four reads beyond that of the pod: the claim, the ReplicaSet, the Deployment and a
// list of its pods.
//
// For the reason Underutilized, replicas that have been unready for over 30 s are unavailable too. For any other
// reason they are left out of the replicas if they were unready before the first eviction, and atOnce in the pool's
// karpenter-scheduler/evictions.v1 raises the limit.
//
// # Empty nodes
//
// Every 2 s the watcher looks in its caches for nodes that run only DaemonSet, static and finished pods, and have not
// started to go.
//
//   - A node that is initialised is overdue 15 s after consolidateAfter, counted from the last change to a pod on it.
//   - A node that never initialised is overdue 15 minutes after it registered, or an hour if a pod may be waiting for
//     it.
//
// A node with do-not-disrupt is never overdue. Nor is an initialised one:
//
//   - in a static pool, under a budget of zero for Empty, with headroom, or with a pod nominated to it;
//   - while another node of its pool is leaving, unless that drain is blocked, awaits successors, or is over 10
//     minutes old;
//   - that has slots, while a pod that suits its labels and size is pending, is on a node that is leaving, or ended in
//     the last 15 minutes and has a controller. A pod that is held by do-not-disrupt, or by a PDB that allows nothing
//     although all its pods are healthy, counts only while its node surges, or from 10 minutes before it is deleted
//     for a deadline.
//
// A test fails once a node has been overdue for a minute without a break, and the soak after 5 minutes. The time
// starts afresh when a replica starts or ends, when the API server is not ready, and if no replica's provisioner is
// active.
package safety
