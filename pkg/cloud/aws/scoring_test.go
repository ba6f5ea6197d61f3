package aws

import (
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

var packsByCPU = cluster.ResourceScoring{MostAllocated: true, Weights: map[corev1.ResourceName]int64{corev1.ResourceCPU: 3, corev1.ResourceMemory: 1}}

func (w *world) expectScoring(classes cloud.Classes, want cluster.ResourceScoring, when string) {
	w.Helper()
	got := classes.DefaultSchedulerScoring()
	w.check(reflect.DeepEqual(got, want), "%s, the scoring is %+v, want %+v", when, got, want)
}

func TestScoringFollowsEKS(t *testing.T) {
	withClass(t, func(w *world) {
		const refresh = 5*time.Minute + time.Second
		claim := w.node(ofType("m5.large"), onDemand)
		w.expectScoring(w, cluster.ResourceScoring{}, "while EKS names none")
		w.sim.SetScoring(packsByCPU)
		w.pass(refresh)
		w.expectScoring(w, packsByCPU, "after a change")
		drift := w.Drift(claim)
		w.check(drift.Known && drift.Reason == "", "a change of scoring leaves the node's drift as %+v", drift)

		w.sim.Inject(awssim.Fault{Action: "eks:DescribeCluster", Code: "ServiceUnavailable"})
		w.pass(refresh)
		w.expectScoring(w, packsByCPU, "during an outage")
		w.start()
		w.expectScoring(w, cluster.ResourceScoring{}, "after a start during the outage")
		w.sim.ClearFaults()
		w.pass(refresh)
		w.expectScoring(w, packsByCPU, "after the outage")

		w.sim.Deny("eks:DescribeCluster")
		w.pass(refresh)
		w.expectScoring(w, cluster.ResourceScoring{}, "without the permission")
	})
}

func TestOfflineFindsTheClusterByItsInstances(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.SetScoring(packsByCPU)
		providerID := w.node(ofType("m5.large"), onDemand).Status.ProviderID
		client, err := w.connect(w.process)
		w.must(err)
		offline, gone := NewOffline(nil), "aws:///"+zoneA+"/i-0123456789abcdef0"
		expectError := func(err error, text string) {
			w.Helper()
			w.check(err != nil && strings.Contains(err.Error(), text), "got %v, want an error that mentions %s", err, text)
			w.expectScoring(offline, cluster.ResourceScoring{}, "after that error")
		}
		expectError(offline.ReadScoring(w.process, client, "", []string{gone}), "eks:eks-cluster-name")
		expectError(offline.ReadScoring(w.process, client, "other", nil), "cluster other")

		w.must(offline.ReadScoring(w.process, client, "", []string{gone, providerID}))
		w.expectScoring(offline, packsByCPU, "once EKS has answered")
		w.sim.Deny("eks:DescribeCluster")
		expectError(offline.ReadScoring(w.process, client, "", []string{providerID}), "eks:DescribeCluster")
	})
}
