// Package e2e tests the product's binary on a real control plane. Package harness says how to write a test.
//
// # The benchmark of handing pods over
//
// make bench-handover plays the same pods on karpenter-scheduler and on the stock kube-scheduler, at the same moment
// and in one sandbox in the secondary mode. It takes five minutes, and SCENARIOS="rollout trickle" plays only those.
// It fails unless, in every scenario:
//
//   - our time to Ready and our longest wait are at most 1.1 of the stock scheduler's;
//   - no more nodes are bought for our pods;
//   - no pod fails on either side.
//
// The scenarios are:
//
//   - rollout: Four pods that need a node each are replaced, with maxSurge: 1 and maxUnavailable: 0. Time to Ready:
//     from the first new pod's creation until the last is Ready.
//   - trickle: A Deployment grows by a pod every 2 s, to 60. Four pods fill a node. Time to Ready: the mean wait.
//   - placeholders: Three pods of priority -10 hold a node each. Three ordinary pods of their size come 10 s apart.
//     Time to Ready: the ordinary pods' mean wait.
//   - daemonset: A system-node-critical DaemonSet is added to three nodes that are too full for it. Its pods are the
//     stock scheduler's on both sides, and those that they preempt are the side's own. Time to Ready: until its pods
//     on those nodes are Ready.
//
// It reports:
//
//   - Longest wait: A wait runs from a pod's creation until it is Ready. The successors of preempted pods count too.
//   - Overtaken by: The most younger pods of one workload that were bound before an older one, by over a second. It is
//     reported, and has no target.
//   - Nodes bought: Instances launched during the scenario, used or not.
//   - Failed: Pods that a kubelet refused, or that failed without being deleted. Preempted pods are counted apart.
//
// The conditions are:
//
//   - Each side of each scenario has a namespace and a pool of m6i.xlarge to itself, with consolidation off. All run
//     side by side.
//   - karpenter-scheduler buys the nodes of both sides, so the sides differ only in who binds the pods.
//   - A node boots in 40 s. A pod is Ready 10 s after it is bound, and gone 5 s after it is deleted. No time that is
//     compared is thus under 15 s, and a second of noise cannot miss the target. A loss of under 1.5 s passes
//     unnoticed for the same reason.
//   - Times are taken from a watch, since the API's timestamps are in whole seconds. Run it on an idle machine: beside
//     a compiler on the same two cores, the stock scheduler's own times grew by up to a fifth.
//
// # The benchmarks of bursts and throughput
//
//	go test ./test/e2e -run '^$' -bench 'Burst|Throughput' -benchtime 1x -timeout 30m
//
// BenchmarkBurst deploys 1,000 pods of five sizes, with zone spread, anti-affinity and a DaemonSet. Their nodes turn
// Ready in random order over 20 s. It fails unless the nodes launched are the planned ones, each runs exactly the pods
// of its slots, and no kubelet rejects a pod. BenchmarkThroughput has the product and a stock kube-scheduler take four
// turns each at 1,500 pods that fit on 100 nodes, under one service account and with no limit on their requests. Each
// is at rest before its turn, and is suspended while the backlog is created.
package e2e
