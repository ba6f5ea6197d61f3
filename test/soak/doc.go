// Command soak runs the product in a sandbox under faults, and checks what is left once it has come
// to rest. Run it with `make soak`.
//
// # What must hold
//
//   - Once faults end, every pod that a pool can serve runs. No node can help two kinds of StatefulSet replica, whose
//     volume is in a zone that a required spread rules out: one for which the default scheduler chose that zone, and
//     one of an ordered set that has lost several replicas. These may stay pending, unless the product chose to evict
//     that replica or, of the ordered set, the last that was lost.
//   - Every instance has exactly one claim, and every claim one instance and one node.
//   - No taint, slot, finalizer or mark of a move or a surge is left over, and no node that is empty or without its
//     pool. A drifted node stays only for a pod without a controller, or for a replica that could not run again
//     because of the zones that the default scheduler chose for its StatefulSet.
//   - No fault makes it break a PodDisruptionBudget, do-not-disrupt, a disruption budget or a pool's limits.
//   - No drain by choice or for expiry evicts a replica just as its rollout deletes another, if their
//     PodDisruptionBudget cannot spare both.
//   - No disruption by choice ends a Job's pod or a pod without a controller, or takes more than a quarter of a
//     workload that has no PDB.
//   - No node holds a gang's room past its deadline, no gang's pod is moved to save money, and no device is allocated
//     twice.
//   - No node stays empty past its bound.
//   - A binding whose reply is lost overfills no node: the pod is looked up, for up to two minutes, before its room is
//     given away.
//   - The process may die at any write, and a launch that it had begun is not bought twice.
//   - Pods that fit keep binding while AWS is down, the CRDs are missing or loops panic.
//   - A replica exits by itself only when it has lost a lease.
//   - The scheduler and the loops share memory without a data race.
//   - A standby's work queues do not grow with the nodes that come and go.
//
// The cluster is at rest when a replica leads, the first three promises hold, every Job and every ProvisioningRequest
// has ended, and nothing but leases and events has been written for 20 seconds (2 in the sweep). A run fails if that
// takes more than 10 minutes, and at once if the watcher fires or a kubelet rejects a pod. TestEachCheckOfRestCanFail
// spoils a cluster in each way that the checks look for.
//
// # Running the soak
//
//	make soak SEED=7                        # the mix until 1,000 faults have struck, then the sweep
//	make soak SEED=7 FAULTS=200 SWEEP=no    # a shorter mix alone
//	make soak FAULTS=0                      # the sweep alone
//
// REPLACE_DEFAULT=yes runs the mix with the product as the only scheduler. The logs stay in .sandbox/soak. A seed
// fixes the order of the faults and their choices, but not the timing, so a failure may take more than one run to come
// back. bin/soak -faults 0 -crashes 'launch: after CreateFleet' repeats chosen crashes, -sweep-gangs only a gang's,
// and -sweep N sets how many sandboxes share them (3). make test runs a mix of 20 faults, without the kinds that take
// minutes to get over, and without gangs, devices and the reservation.
//
// # The mix
//
// Two replicas serve three pools, two of them with limits within reach, and up to about 40 pods: with zone spread,
// anti-affinity, PDBs and none, a surge, do-not-disrupt, EBS volumes and a DaemonSet. Jobs with backoffLimit: 0 run
// for up to 20 s, and two pods without a controller come and go. A fault is dealt every 0.3 s on average, and many
// last up to 20 s, so they overlap. After every 500 the cluster must come to rest.
//
// A coscheduling PodGroup of three runs among those pods. ProvisioningRequests for two or three pods are used by a
// Job, deleted or left to expire, under --gang-timeout=30s and --booking-timeout=20s. A fourth pool has pods that
// claim GPUs. A fifth fills a capacity reservation of two, and is renewed under TerminateFirstDrift.
//
// A fault counts once, however many requests it spoils, and only if it struck: an error that no request met, a reply
// lost after a call that failed anyway, or a sold-out zone that no fleet asked for is not counted.
//
// The mix takes three short cuts. A launch whose node never registers, or is deleted before any leader has seen it, is
// backdated by 15 minutes. Before each rest, a pool with such launches is edited, which ends its pause. And when the
// leader is killed in a write, its lease is deleted.
//
// It leaves out edits of limits and budgets, and caches that are held back for more than 3 s, since the watcher would
// hold the product to what it cannot know yet. It also leaves out the other features behind gates, which have tests of
// their own.
//
// # Simulated days
//
// The seed also makes up eight Deployments and StatefulSets, a third of them for the stock scheduler, with priorities,
// volumes, spread, affinity, PDBs and protections. They are scaled, rolled out and resized, and at times their
// successors are refused or never turn Ready, also while every pool is drifted. A node is deleted under a PDB of zero,
// a pool's nodes expire within minutes, and a second DaemonSet comes, changes and goes.
//
//	make days SEED=1 DAYS=4 EVENTS=120 SHRINK=20
//
// This plays the same mix in virtual time (see package virtual), with boots of 30 seconds and an event every 10. One
// replica runs, and its successor starts 15 seconds after a crash. Each day has a process of its own. On every fourth
// nothing breaks, pools' limits are edited too, and after the rest every service is scaled to a third, and the cluster must
// come to rest again. Besides all of the above, a day checks that:
//
//   - on a day on which nothing breaks, no pod waits over 6 minutes for a node, unless it is in a gang or a dedicated pool;
//   - rest comes within an hour and lasts 6 minutes, and every DaemonSet has room by then;
//   - coming to rest takes at most two launches for each node and three evictions for each pod;
//   - the on-demand nodes then cost at most 1.3 times as much as a first-fit plan for their pods.
//
// A day that fails is played again with fewer events, up to SHRINK times, and those that it needs are printed. Its logs
// and its last state stay in .sandbox/days. A seed fixes the events, but not the order in which goroutines run, so a
// failure may not come back at once. make test plays one day of 15 events, with the workloads of its short mix.
//
// # A crash at every write
//
// A clean run records each write of a sequence: every request that changes something in the API server or in AWS, but
// for leases and events. The sequence is then run twice more for each write. Once the product gets SIGKILL as the
// write arrives, and the write is dropped. Once it gets SIGKILL after the write has taken effect, and never sees the
// reply. Its successor must bring the cluster to rest, and launch no more than the sequence needs.
//
//   - Gang's start: a ProvisioningRequest gets two nodes, and its pods come once it is provisioned. Instances
//     launched, at most: 2.
//   - Gang's release: a provisioned request is deleted, and its two nodes are given back. Instances launched, at most:
//     0.
//   - Launch: two pending pods get a node, from a new launch template. Instances launched, at most: 1.
//   - Disruption: that node drifts, and is replaced, drained and terminated. Consolidation takes the same steps.
//     Instances launched, at most: 2: a successor rolls the move back.
//   - Termination: a spot warning ends the node, in a pool that may buy no other. Instances launched, at most: 0.
//
// Some writes are made only in some timings. One that does not come again in three runs is named in the report, and
// not counted.
package main
