package consolidation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

// large has nodes of 30 pods, about two thirds full, in pools whose pods keep to them. A workload has about
// 50 replicas; a quarter of them spread over zones, and an eighth keep one to a node.
func large(t tester, nodesByPool ...int) testCluster {
	var pools []*karpv1.NodePool
	for i := range nodesByPool {
		pools = append(pools, newPool(fmt.Sprintf("pool%d", i), in("karpenter.k8s.aws/instance-category", "c", "m", "r")))
	}
	s := newTestCluster(t, pools...)
	s.DaemonSets = []*appsv1.DaemonSet{daemonSet("network", "150m", "0"), daemonSet("logs", "100m", "128Mi")}
	random := rand.New(rand.NewPCG(1, 2))
	for p, nodes := range nodesByPool {
		workloads := make([]*Workload, max(nodes*30/50, 30))
		for i := range workloads {
			edits := []func(*corev1.Pod){selecting(karpv1.LabelNodePool, pools[p].Name)}
			if i%8 < 2 {
				edits = append(edits, spreadByZone)
			} else if i%8 == 2 {
				edits = append(edits, onePer(corev1.LabelHostname))
			}
			cpu := 100 + 50*random.IntN(9)
			workloads[i] = s.workload(fmt.Sprintf("p%d-w%d", p, i), fmt.Sprintf("%dm", cpu), fmt.Sprintf("%dMi", cpu*(2+random.IntN(4))), edits...)
		}
		for n := range nodes {
			var onNode []*Workload
			for len(onNode) < 30 {
				if w := workloads[random.IntN(len(workloads))]; !slices.Contains(onNode, w) {
					onNode = append(onNode, w)
				}
			}
			s.launchAs(pools[p], "m6a.4xlarge", zones[n%len(zones)], offering.OnDemand, onNode...)
		}
	}
	return s
}

// A pool of five nodes gets its turn at once beside one that takes many passes, and each pass goes on where the last stopped.
func TestSearchIsFairAndResumes(t *testing.T) {
	s := large(t, 400, 5)
	for _, pool := range s.Pools {
		pool.Spec.Disruption.Budgets[0].Nodes = "1"
	}
	search, input := consolidate.NewSearch(), s.Input()
	unsearched := len(s.Nodes)
	for pass := 1; pass <= 2; pass++ {
		report, err := search.Pass(t.Context(), input)
		if err != nil {
			t.Fatal(err)
		}
		left := map[string]int{}
		for name, blocked := range report.Blocked {
			if blocked.Cause == consolidate.NotSearched {
				left[input.Managed[name].Claim.Labels[karpv1.LabelNodePool]]++
			}
		}
		if left["pool0"] >= unsearched || pass == 1 && (left["pool0"] == 0 || !report.Unfinished) || pass > 1 && left["pool1"] == 5 {
			t.Fatalf("pass %d leaves %v unsearched, after %d", pass, left, unsearched)
		}
		unsearched = left["pool0"]
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkPass is the first pass over a cluster in which nearly every node could go.
func BenchmarkPass(b *testing.B) {
	for _, nodes := range []int{500, 5000} {
		b.Run(fmt.Sprintf("%d-nodes", nodes), func(b *testing.B) {
			input := large(b, slices.Repeat([]int{nodes / 5}, 5)...).Input()
			var report *consolidate.Report
			began := cpuTime(b)
			for b.Loop() {
				var err error
				if report, err = consolidate.NewSearch().Pass(b.Context(), input); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric((cpuTime(b)-began).Seconds()/float64(b.N), "cpu-s/op")
			saving := report.Later
			for _, move := range report.Moves {
				saving += move.Saving()
			}
			b.ReportMetric(float64(len(report.Moves)), "moves")
			b.ReportMetric(saving, "$/h-found")
		})
	}
}
