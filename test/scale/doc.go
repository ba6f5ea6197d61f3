// Package scale measures the product on large clusters. It holds benchmarks alone; `make bench-scale` runs them.
//
// # The workload
//
// The workload is Deployments of up to 150 pods in 20 namespaces, 30 pods to a node, beside two DaemonSets. Of eight
// Deployments, two spread over zones, one spreads over hosts, and one keeps a pod to a node. Every third has a
// PodDisruptionBudget. The one pool is on-demand, with a budget of 10% and consolidateAfter: 30s.
//
// # On a snapshot
//
//	go test ./test/scale -run '^$' -bench 'Plan|Consolidate' -benchtime 3x -timeout 30m
//
// The real provisioner, disruption gate, filters and scheduler's cache run against a fake API server, and all the CPU
// time of that process counts, garbage collection included. A leader's first reading of all pods does not, nor do the
// scheduler's own attempts at the pending pods.
//
//   - Planning runs from the pods' arrival in a nearly full cluster until all their slots are stored. Half of them
//     join Deployments that run already. About 80 nodes are bought.
//   - The passes follow one another over a cluster that is two thirds full, from the snapshot to the start of each
//     move. At 500 nodes the first spends the pool's whole budget. At 5,000 each is cut short by its bound on effort.
//
// BenchmarkLargeCluster in test/planning and BenchmarkPass in test/consolidation time the planner and the search
// alone.
//
// # Live
//
//	go test ./test/scale -run '^$' -bench 'Live/^1000-' -benchtime 1x -timeout 3h -keep "$PWD/.sandbox/scale"   # about an hour
//
// A sandbox with the product as a secondary scheduler, and all pods but the DaemonSets' handed over, goes from nothing to all its pods, idles under a disruption budget
// of none, scales every Deployment to a third, and idles again. Live/^100- is a tenth of the size. Nodes have 16 CPUs
// and boot in 30 s. At most about 5,000 pods are pending at once (-most-pending). Three pods of a high priority come
// late, each needing a node of its own. -keep leaves the logs, the product's profiles and a journal of the figures as
// they come; the figures include the cost of that profiling.
//
// # At rest
//
// A rest is 305 s that begin 5 minutes after the last pod or claim came or went, and 45 s after the last deletion cost
// was written, if that is later. Moved pods are left alone for three of those minutes and then looked at again, and the costs of
// 30,000 pods take about seven minutes to write. So the cluster is also measured while it settles, for 125 s from 45 s on.
// Nothing scrapes the product meanwhile. Heap is what survives a forced collection.
package scale
