// Command bench generates scenarios, has karpenter-scheduler and Karpenter plan each, and compares
// cost, CPU time and memory. Run it with `make bench`.
//
// # Scenarios
//
// make bench generates scenarios, and has both planners buy nodes for each from an empty cluster. It takes about
// twelve minutes, nearly all of them Karpenter's, and fetches the newer Go that Karpenter needs. It takes CATALOG=FILE
// for a real catalogue, SCENARIOS="a b", and PEER=no to leave Karpenter out.
//
// A scenario is a kind and a number of pods, and any size may be named: SCENARIOS="tenants-500 tenants-5k". Both sides
// place all pods, except that none fits anywhere in hopeless-5k, and that Karpenter leaves out 1,596 of followers-2k.
// Each scenario has three DaemonSets, and, unless its kind says otherwise, one on-demand pool of the categories c, m
// and r from the built-in catalogue, and Deployments of 100m to 4 CPUs.
//
//   - constrained: A spread, an anti-affinity or a pool of their own for half of the Deployments.
//   - pools: 100 dedicated pools.
//   - services, spot-services: Deployments of 2 to 8 replicas.
//   - tenants: Tenants of one or two pods that share no node with another. The default spread buys a second node for
//     two.
//   - stateful: One StatefulSet, with a volume and a node for each pod and a zone spread. Karpenter is spared the
//     volumes.
//   - runners: Pods with labels of their own that share one zone spread.
//   - teams: A spot pool for every six Deployments.
//   - selectors: Instance families, sizes and types that each Deployment picks for itself.
//   - followers: Pods that must share a node with a cache.
//
// # Method
//
//   - Our CPU time covers grouping, packing and verification by the real filters. Karpenter's covers building its
//     topology and solving, on one worker. Neither includes reading files.
//   - Karpenter's scheduler is called as a library from the module test/peer, and gets the kindest reading: each claim
//     launches as its cheapest offering, API calls are free, and its limit of one minute on a solve is lifted.
//   - Memory is the whole process's peak. Ours includes kube-scheduler's code.
//
// # Caveats
//
//   - This is the launch decision alone. Karpenter wins part of the gap back later, by evicting pods.
//   - The saving depends on how broad the pool is. With more types and sizes to choose from, there is more to get
//     wrong. Where every pod needs a node to itself, there is nothing to save.
//   - The cheapest plan often has more nodes, which matters if you pay for something by the node.
//   - The built-in catalogue's spot prices are made up, every type is on offer in every zone without limit, and all
//     vCPUs count as equal.
//
// # Spot as EC2 buys it
//
// The benchmark prices each spot node as its cheapest offering, on both sides. EC2 takes the deepest pools first, and
// only then the cheapest. Here our plans are launched in the simulator, with a third of the spot pools at each of
// three depths, whatever their price. Those depths are made up.
//
//   - spot-5k: planned at $73.71 an hour and bought at $95.82. The worst node cost 1.87 times its plan.
//   - spot-services-2k: planned at $26.98 an hour and bought at $31.29. The worst node cost 1.87 times its plan.
//   - teams-2k: planned at $35.31 an hour and bought at $42.25. The worst node cost 2.16 times its plan.
//
// Karpenter's fleets have the same strategy, and were not measured this way. So the cost ratios of these three
// scenarios compare plans, not bills.
//
//	make bench PEER=no SCENARIOS=spot-5k && bin/bench -dir /tmp/spot spot-5k
//	bin/karpenter-scheduler plan -f /tmp/spot/spot-5k.json -o json > /tmp/spot/plan.json
//	go test ./pkg/cloud/aws -run SpotBought -v -plans /tmp/spot/plan.json
package main
