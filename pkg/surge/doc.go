// Package surge holds the rules by which a Deployment's pod is replaced before it is evicted. It does no I/O.
//
//	owned --Release--> released --successor available--> evicted
//	  ^______PutBack______/
//
// A released pod lacks the label by which its ReplicaSet selects it, so the ReplicaSet makes a
// successor. It keeps its other labels, and with them its Services and its PodDisruptionBudget. The
// Deployment is never written.
//
// # Giving up
//
// A successor has the Deployment's progressDeadlineSeconds to become available: 10 minutes by default, and at most an
// hour beyond minReadySeconds. In a drain, that includes the start of its node. If the ReplicaSet cannot create it,
// for a full ResourceQuota say, or an admission policy refuses the release, the surge fails at once.
//
// The old pod then gets its label back, and the ReplicaSet, having one pod too many, deletes the least ready. Its pods
// stay where they are for 5 minutes, and twice as long after each further failure, up to an hour. A rollout or a
// restart of the scheduler ends that rest. After a release that no role allows, the first rest is 5 seconds, since an
// API server denies all rights as it starts.
//
// The pod is also put back when its move is rolled back, when the ReplicaSet is scaled to zero, and when surges are
// turned off. A new leader carries on with the surges of a drain, and undoes those of a move, which it then begins
// again. The ReplicaSet stays an owner of the released pod, so deleting the Deployment deletes that pod even while the
// scheduler is down. With --cascade=orphan it stays, without its label.
//
// The record, karpenter-scheduler/released.v1, counts only on a pod that has a ReplicaSet as an owner, no controller
// and no pod-template-hash. The label that the pod gets back is that ReplicaSet's. No record makes a surge last over
// two hours from its date, and one that is damaged or dated in the future ends it.
//
// # Pods that do not surge
//
// These are evicted like any other pod, within their PDB.
//
//   - A pod of a StatefulSet, or of anything but a Deployment: only a Deployment's pods are interchangeable and can be
//     released.
//   - A pod of a Deployment with the strategy Recreate: its owner has said that two must not run at once.
//   - A pod of a Deployment with minReadySeconds over 3600: the move would hold its pool's budget for hours.
//   - A pod with a ReadWriteOnce or ReadWriteOncePod claim, or an inline disk: the volume cannot be in two places.
//     Ephemeral volumes are fine.
//   - A pod with a resourceClaimName: the claim's devices stay on their node. Claims from a template are fine.
//   - A pod with a required anti-affinity to its own kind, other than by hostname: the old pod would keep its
//     successor out.
//   - A pod with a required pod affinity by hostname, to its own kind, or to a pod on its node: the successor could
//     need a partner that moves only after it. plan cannot see the last of these.
//   - A pod with a DoNotSchedule spread, other than by hostname: the old pod would count against its successor. Add
//     matchLabelKeys: [pod-template-hash], and it surges.
//   - A pod whose Service or PDB selects by pod-template-hash: it would drop out of that.
//   - A pod that tolerates karpenter.sh/disrupted, or whose template has a nodeName: the successor could come to the
//     same node.
package surge
