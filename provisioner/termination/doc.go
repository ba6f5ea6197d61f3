// Package termination removes a node whose Node or NodeClaim is being deleted.
//
//	taint -> drain -> volumes detach -> instance terminates -> finalizers go
//
// Every step is read off the cluster and the cloud, so a new process carries on where a dead one stopped.
//
// # The steps
//
// Deleting a Node or a NodeClaim removes both, and deleting a NodePool removes all of its nodes. A restart resumes at
// any step.
//
//  1. The node gets the taint karpenter.sh/disrupted and is taken out of load balancers. While pods surge, or a Ready
//     replica of a Service with externalTrafficPolicy: Local is yet to be evicted, it has karpenter-scheduler/surging
//     instead, and stays in them.
//  2. Room is planned for the pods that can go, and bought if need be. The drain waits up to 15 seconds for that plan,
//     or 2 if the cloud is taking the instance. A pod that was blocked waits as long for its own plan, once it can go.
//  3. Pods are evicted in four groups, each after the last has ended: ordinary, DaemonSet, critical, critical
//     DaemonSet. PDBs and the brake pace them. Static pods, and DaemonSet pods that tolerate the taint, stay. A pod
//     still there a minute past its deletion time is no longer waited for. This step lasts at least 5 seconds. If the
//     cloud is taking the instance, a critical pod waits for the earlier groups only while it still has time to end.
//     Within a group, each eviction waits for the answer to the one before, but for 200 ms at most.
//  4. Volumes detach. DaemonSet pods stay until they have, so a CSI driver outlives its unmounts.
//  5. The instance is terminated, and only when it is gone are the finalizers released. The claim stays until its Node
//     is gone; the event AwaitingNodeFinalizers names any other finalizer that holds the Node.
//
// Pods of ReplicaSets and StatefulSets that died with their instance are then deleted, so that their successors take
// the room planned for them. Kubernetes collects other pods about a minute later.
package termination
