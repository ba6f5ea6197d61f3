package plugin

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

func TestAReplicaKeepsOutOfTheZoneOfOneWhoseBindingHasFailed(t *testing.T) {
	overZones := func(pod *corev1.Pod) {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelTopologyZone, MaxSkew: 1,
			WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}}}
	}
	chosen, neighbour, elsewhere := newNode("chosen"), newNode("neighbour"), newNode("elsewhere")
	elsewhere.Labels[corev1.LabelTopologyZone] = "zone-2"
	failed, replica := newPod("db", "1", withVolume, overZones), newPod("db", "1", withVolume, overZones)
	for name, c := range map[string]struct {
		failed, pod      *corev1.Pod
		node             *corev1.Node
		deleted, rebound bool
		want             string
	}{
		"its zone":                {failed: failed, pod: replica, node: neighbour, want: reasonPinnedReplica},
		"another zone":            {failed: failed, pod: replica, node: elsewhere},
		"the pod itself":          {failed: failed, pod: failed, node: neighbour},
		"another workload":        {failed: failed, pod: newPod("web", "1", overZones), node: neighbour},
		"it has no volume":        {failed: newPod("db", "1", overZones), pod: replica, node: neighbour},
		"it has no spread":        {failed: newPod("db", "1", withVolume), pod: replica, node: neighbour},
		"it has been deleted":     {failed: failed, pod: replica, node: neighbour, deleted: true},
		"it has found a new node": {failed: failed, pod: replica, node: neighbour, rebound: true},
	} {
		t.Run(name, func(t *testing.T) {
			p, pods := newPlugin(t, &slot.Slots{}, chosen, neighbour), cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
			if p.pods = corelisters.NewPodLister(pods); !c.deleted {
				if err := pods.Add(c.failed); err != nil {
					t.Fatal(err)
				}
			}
			if p.Unreserve(t.Context(), nil, c.failed, chosen.Name); c.rebound {
				p.Reserve(t.Context(), nil, c.failed, neighbour.Name)
			}
			if got := filterReason(t, p, &search{}, c.pod, infoOf(c.node)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
