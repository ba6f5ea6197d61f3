package state

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

func TestReplicaThatIsPlannedAgainPrefersTheZoneThatItsTurnLacks(t *testing.T) {
	replica := func(ordinal int) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("db-", ordinal), OwnerReferences: []metav1.OwnerReference{{Kind: workload.KindStatefulSet, Name: "db", Controller: new(true)}}},
			Spec: corev1.PodSpec{
				Volumes:                   []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}},
				TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule}},
			},
		}
	}
	// Each letter is the zone of an ordinal. "?" is the replica to be planned, and "-" one that has no place.
	for zones, want := range map[string]string{"?acb": "b", "abca?ca": "b", "?-cab": "ab", "abc?": "", "?--abc": ""} {
		var r Request
		r.Cluster.VolumeClaims = corelisters.NewPersistentVolumeClaimLister(cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil))
		for ordinal, zone := range strings.Split(zones, "") {
			if zone == "?" {
				r.Groups = []nodeless.Group{{Pod: replica(ordinal)}}
			} else if zone != "-" {
				node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelTopologyZone: zone}}}
				r.Cluster.Nodes = append(r.Cluster.Nodes, cluster.Node{Node: node, Pods: []*corev1.Pod{replica(ordinal)}})
			}
		}
		r.KeepTurnsOfOrdinals()
		var got string
		if affinity := r.Groups[0].Pod.Spec.Affinity; affinity != nil {
			got = strings.Join(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution[0].Preference.MatchExpressions[0].Values, "")
		}
		if got != want {
			t.Errorf("%s: it prefers %q, want %q", zones, got, want)
		}
	}
}
