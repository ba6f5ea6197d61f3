// Package planning tests the planner together with the scheduler's real filters.
//
// # What is tested
//
// go test ./test/planning has a test case for each rule of the planner, and seeded property tests on small random
// clusters, 500 of each:
//
//   - Whatever Fleet picks, an unoptimised scheduler, with a new snapshot and PreFilter for each pod, binds the plan.
//   - The filters' short cuts agree with that scheduler on moves made at random.
//   - No pod is left out that would fit, StatefulSets with bound volumes and minDomains included.
//   - Neither the order of the input nor that of the verified nodes changes anything.
//   - The default spread leaves no pod out, and costs at most its premium.
//   - Plans of up to six pods, with constraints on nodes and hosts, cost what brute force finds.
//
// Add -rapid.seed=0 -rapid.checks=20000 to search further, as is wise after upgrading Kubernetes.
package planning
