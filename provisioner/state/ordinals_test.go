package state

import (
	"fmt"
	"slices"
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

func statefulReplica(ordinal int) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("db-", ordinal), OwnerReferences: []metav1.OwnerReference{{Kind: workload.KindStatefulSet, Name: "db", Controller: new(true)}}},
		Spec: corev1.PodSpec{
			Volumes:                   []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}},
			TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule}},
		},
	}
}

// requestForReplicas takes a letter for each ordinal, which is its zone. "?" is a replica to be planned, and "-" one that has no place.
func requestForReplicas(zones string) *Request {
	var r Request
	r.Cluster.VolumeClaims = corelisters.NewPersistentVolumeClaimLister(cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil))
	for ordinal, zone := range strings.Split(zones, "") {
		if zone == "?" {
			r.Groups = append(r.Groups, nodeless.Group{Pod: statefulReplica(ordinal)})
		} else if zone != "-" {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelTopologyZone: zone}}}
			r.Cluster.Nodes = append(r.Cluster.Nodes, cluster.Node{Node: node, Pods: []*corev1.Pod{statefulReplica(ordinal)}})
		}
	}
	return &r
}

func TestReplicaThatIsPlannedAgainPrefersTheZoneThatItsTurnLacks(t *testing.T) {
	for zones, want := range map[string]string{"?acb": "b", "abca?ca": "b", "?-cab": "ab", "abc?": "", "?--abc": ""} {
		r := requestForReplicas(zones)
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

// The call is made under the state lock, so its time must grow no faster than the number of replicas.
func BenchmarkKeepTurnsOfOrdinals(b *testing.B) {
	for _, replicas := range []int{600, 6000} {
		b.Run(fmt.Sprint(replicas), func(b *testing.B) {
			r := requestForReplicas(strings.Repeat("a???bc", replicas/6))
			groups := r.Groups
			for b.Loop() {
				r.Groups = slices.Clone(groups)
				r.KeepTurnsOfOrdinals()
			}
		})
	}
}
