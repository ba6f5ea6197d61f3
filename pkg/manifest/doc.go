// Package manifest reads Kubernetes manifests into the objects that a cluster would hold once they
// had been applied: defaulted and validated by the API server's own code, with workloads turned into pods.
// Set.PlanInput makes of those the snapshot that package report plans for.
//
// # Input
//
// As in a cluster, a limit without a request counts as a request. Privileged containers are allowed, as on EKS. Each
// kind is used as follows:
//
//   - NodePool: What may be bought. With replicas, so many nodes, which pods fill first.
//   - NodeOverlay: Prices and extra capacity.
//   - ProvisioningRequest with its PodTemplates, PodGroup: A gang, which is planned whole or not at all, before the
//     other pods.
//   - CapacityBuffer, PodTemplate: Spare room: first in what the pods leave, then on further nodes.
//   - EC2NodeClass: The size of its nodes: kubelet settings, disks, operating system. If it is missing, the defaults
//     apply.
//   - Deployment, ReplicaSet, ReplicationController, StatefulSet, Pod: Pods that need nodes, whatever their
//     schedulerName. Those of workload D are named D-0 and up.
//   - Job: As many pods as run at once, of the completions that are left. None if it is suspended or has finished.
//   - CronJob: One Job, as if all CronJobs ran at the same time; none if it is suspended. If the input has more
//     unfinished Jobs of it, that many.
//   - Rollout, of Argo: Its replicas, without a canary's or a preview's extra pods. With a workloadRef, it has that
//     object's template and is counted in its place.
//   - HorizontalPodAutoscaler: Brings its target's replicas within minReplicas and maxReplicas. A target with 0
//     replicas stays there, as in a cluster. KEDA's ScaledObjects are not read, but the autoscalers that KEDA makes
//     are.
//   - DaemonSet: Overhead on each node that it would run on.
//   - Namespace, PriorityClass, RuntimeClass, StorageClass, PersistentVolume, PersistentVolumeClaim: What pods refer
//     to.
//   - DeviceClass, ResourceClaim, ResourceClaimTemplate: The devices that pods ask for. No class is assumed, and no
//     claim is allocated.
//   - ResourceSlice, Node: The devices of the Node's instance type, and of its pool, by its labels. A slice without a
//     nodeName is used as it is.
//   - A workload that is only a Helm hook for tests, deletions or rollbacks: No pods, unless it was exported.
//   - Lists: Their items.
//   - Anything else: Skipped, with a note.
//
// Files may be in UTF-8, or in UTF-16 with a byte-order mark as a PowerShell redirect writes it, with either line
// ending. YAML is read as kubectl reads it, anchors and merges included, except that a repeated key is an error. So a
// merge (<<) overrides the keys that stand before it, and is overridden by those after it. The input may not exceed
// these limits:
//
//   - All files together: 128 MiB.
//   - What aliases add: 32 MiB.
//   - Values in one YAML file, counted by their punctuation: 10,000,000.
//   - Nesting: 200 levels of YAML, 10 of lists.
//   - Pods, and volume claims: 2,000,000 of each.
//
// # A dump of a cluster
//
//   - A running pod, a ReplicaSet or a Job is not counted if the workload that made it is in the input, even where the
//     ReplicaSet or Job between them is missing.
//   - A running pod without its workload needs a node. Its volumes keep it in their zone.
//   - A pod that requests more than its template, through an injected sidecar or a LimitRange, counts as the template,
//     with a note. To count what really runs, dump only the pods.
//   - A DaemonSet's pods, without the DaemonSet, count as overhead on each node that their nodeSelector and tolerations
//     allow. The DaemonSet's node affinity is not in its pods.
//   - Finished, terminating and static pods are not counted. Nor is a template or a new Pod with a nodeName.
//   - Of two different objects of one name, the one that was not exported from a cluster replaces the other whole. If
//     that does not decide, the one from the later -f does. Otherwise they are an error.
package manifest
