package provisioning

import (
	"context"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// spreadFilters let a pod with a spread onto a node only if the cluster has exactly one other pod of its app, which
// stands for the replica that keeps the spread even.
type spreadFilters struct{ lenientFilters }

func (spreadFilters) Verify(_ context.Context, nodes []cluster.Node, moves []planner.Assignment) (refusals []planner.Refusal, _ error) {
	for i, move := range moves {
		others := 0
		for _, node := range nodes {
			others += len(slices.DeleteFunc(slices.Clone(node.Pods), func(pod *corev1.Pod) bool { return pod.Labels["app"] != move.Pod.Labels["app"] }))
		}
		if len(move.Pod.Spec.TopologySpreadConstraints) > 0 && others != 1 {
			refusals = append(refusals, planner.Refusal{Assignment: i, Count: move.Count, Reason: "skew"})
		}
	}
	return refusals, nil
}

func TestMoveOfAPinnedReplicaEndsIfAScaleDownHasBrokenItsSpread(t *testing.T) {
	pinned := func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			TopologyKey: corev1.LabelTopologyZone, MaxSkew: 5, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}}}
	}
	for name, scaledDown := range map[string]bool{"scaled down": true, "unchanged": false} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				inAZone := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpExists}}}
				f.must(f.kubeClient.Tracker().Add(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "data"}}))
				f.must(f.kubeClient.Tracker().Add(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeSpec{
					NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{inAZone}}}}}))
				nodes := f.emptyNodes(2)
				peer := f.pending("db", 1)
				f.bind(nodes[0], peer...)
				f.bind(nodes[1], f.pending("db", 1, pinned)...)
				f.pass(moment)
				source := f.env.Cache.Claim(nodes[1])
				move := f.reserve(source)
				f.useFilters(spreadFilters{})
				f.answerBindings(func(string) error { return errBound })
				if scaledDown {
					f.remove(peer...)
				}
				f.pass(moment)
				err := f.accepted(move, source)
				f.check(scaledDown && err != nil && strings.Contains(err.Error(), "zone of its volume: skew") || !scaledDown && err == nil, "got %v", err)
			})
		})
	}
}
