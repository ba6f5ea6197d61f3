package planning

import (
	"fmt"
	"testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// A burst too large for the oracle is checked by counting.
func TestHugeBurst(t *testing.T) {
	w := world{pools: pools(pool("p", general)), pods: pods(replicas("urgent", 1, "1", priority(1000)))}
	for n := range 100 {
		w.pods = append(w.pods, replicas(fmt.Sprint("app", n), 300, "1", spreading(zone)))
	}
	r := w.solve(t)
	w.checkAccounts(t, r)
	if len(r.Unplaced)+len(r.refusals) > 0 {
		t.Fatalf("%d groups are left out, after %d refusals", len(r.Unplaced), len(r.refusals))
	}
	inZone := map[[2]string]int{}
	for _, n := range r.Nodes {
		for _, share := range n.Pods {
			if app := share.Group.Pod.Labels["app"]; app != "urgent" {
				inZone[[2]string{app, fmt.Sprint(n.Zones)}] += len(share.Names)
			}
		}
	}
	for where, count := range inZone {
		if count != 100 {
			t.Errorf("%s has %d pods in %s", where[0], count, where[1])
		}
	}
}

// BenchmarkLargeCluster plans 1,000 pods on top of nearly full nodes of 30 pods each.
func BenchmarkLargeCluster(b *testing.B) {
	constraint := func(app string, n int) podOption {
		return []podOption{nothing, nothing, nothing, spreading(zone), spreading(hostname, maxSkew(2)), apart(ofApp(app, hostname))}[n%6]
	}
	for _, size := range []int{500, 5000} {
		w := world{pools: pools(pool("p", general)), daemons: daemons(daemonSet("logs", "100m"))}
		for n := range size {
			existing := node(fmt.Sprint("node", n), "m6i.4xlarge", catalogue().Zones[n%3])
			for i := range 30 {
				id := n/150*30 + i
				app := fmt.Sprint("app", id)
				existing.Pods = append(existing.Pods, boundTo(existing.Node.Name, replicas(app, 1, "500m", memory("1Gi"), constraint(app, id))[0]))
			}
			// A live snapshot has this sum from the scheduler's cache.
			existing.Requested = cluster.Resources{}
			existing.Requested.Add(cluster.Requests(existing.Pods[0]), len(existing.Pods))
			w.nodes = append(w.nodes, existing)
		}
		for id := range 50 {
			app := fmt.Sprint("app", id)
			w.pods = append(w.pods, replicas(app, 20, []string{"500m", "1", "2"}[id/6%3], memory("2Gi"), constraint(app, id)))
		}
		in := w.input(b)
		b.Run(fmt.Sprint(size, " nodes"), func(b *testing.B) {
			for b.Loop() {
				if plan, err := planner.Solve(b.Context(), in); err != nil || len(plan.Unplaced) > 0 {
					b.Fatal("not every pod is placed", err)
				}
			}
		})
	}
}
