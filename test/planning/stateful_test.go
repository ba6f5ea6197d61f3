package planning

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/volume"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

func TestPinnedPodsMeetMinDomainsInAnyOrder(t *testing.T) {
	const a, b, c = zoneA, zoneB, zoneC
	cases := map[string]planCase{}
	for _, zones := range [][]string{{a, b, c, a, b, c}, {a, a, b, b, c, c}, {c, c, a, b, b, a}} {
		s, set := newStorage(), withOrdinals(replicas("db", 6, "1", spreading(zone, minDomains(3))))
		for i, at := range zones {
			s.each(at, set[i:i+1])
		}
		cases[fmt.Sprint(zones)] = planCase{world: world{pools: xlarge, pods: pods(set), objects: s.Objects},
			show: lines(zone), want: lines(a+": 2 db", b+": 2 db", c+": 2 db")}
	}
	s := newStorage()
	set := replicas("db", 4, "1", spreading(zone, minDomains(3)))
	cases["too few zones"] = planCase{world: world{pools: xlarge, pods: pods(s.each(a, set[:2]), s.each(b, set[2:])), objects: s.Objects},
		show: lines(zone), want: lines(a+": 1 db", b+": 1 db", "unplaced: 1 db", "unplaced: 1 db")}
	checkPlans(t, cases)
}

func TestNoZoneIsOpenedThatStrandsPinnedPods(t *testing.T) {
	s, set := newStorage(), replicas("db", 4, "1", spreading(zone))
	w := world{pools: xlarge, pods: pods(s.each(zoneA, set[:2]), s.each(zoneB, set[2:]), replicas("web", 6, "3", ownedBy("ReplicaSet")))}
	w.objects = s.Objects
	r := w.solve(t)
	if w.replay(t, r, func(choices int) int { return choices - 1 }); len(r.Unplaced) > 0 {
		t.Errorf("the plan is %q", describe(r.Plan, zone))
	}
	// A pod that needs that zone is not given up for them.
	w.pods = append(w.pods, replicas("local", 1, "1", selecting(zone, zoneC)))
	if r = w.solve(t); len(r.Unplaced) != 2 || slices.Contains(describe(r.Plan), "unplaced: 1 local") {
		t.Errorf("the plan is %q", describe(r.Plan, zone))
	}
}

func TestSelectedOrdinalIsPlannedApart(t *testing.T) {
	third := corev1.PodAffinityTerm{TopologyKey: hostname, LabelSelector: withLabel(appsv1.PodIndexLabel, "2")}
	set, follower := withOrdinals(replicas("db", 3, "1")), replicas("follower", 1, "100m", apart(third))
	checkPlans(t, map[string]planCase{
		"by a running pod": {world: world{pools: xlarge, pods: pods(set), nodes: nodes(node("old", "m6i.2xlarge", zoneA, follower))},
			want: lines("old: 2 db", "m6i.xlarge: 1 db")},
		"by a pending pod": {world: world{pools: xlarge, pods: pods(withOrdinals(replicas("db", 3, "3")), replicas("follower", 1, "100m", near(third)))},
			want: lines("m6i.xlarge: 1 db", "m6i.xlarge: 1 db", "m6i.xlarge: 1 db, 1 follower")},
	})
}

func restartingAll(p *corev1.Pod) {
	p.Spec.Containers[0].RestartPolicyRules = []corev1.ContainerRestartRule{{Action: corev1.ContainerRestartRuleActionRestartAllContainers}}
}

func TestDeclaredFeatures(t *testing.T) {
	old := node("old", "m6i.2xlarge", zoneA)
	old.Node.Status.DeclaredFeatures = nil
	needy, plain := replicas("web", 2, "1", restartingAll)[1:], replicas("web", 1, "1")
	checkPlans(t, map[string]planCase{
		"a new node has them": {world: world{pools: xlarge, pods: pods(needy)}, want: lines("m6i.xlarge: 1 web")},
		"an old kubelet takes only the pod that needs none": {world: world{pools: xlarge, pods: pods(plain, needy), nodes: nodes(old)},
			want: lines("old: 1 web", "m6i.xlarge: 1 web")},
	})
}

func TestNodeIsBoughtHoweverManyExistingOnesRefuse(t *testing.T) {
	onTarget := func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{ISCSI: &corev1.ISCSIVolumeSource{IQN: "target"}}}}
	}
	w := world{pools: xlarge, pods: pods(replicas("db", 1, "1", onTarget, onAnyOf(nodeTerm(hostname, corev1.NodeSelectorOpExists))))}
	for i := range 8 {
		w.nodes = append(w.nodes, node(fmt.Sprint("old", i), "m6i.xlarge", zoneA, replicas("user", 1, "1", onTarget)))
	}
	checkPlans(t, map[string]planCase{"by a filter that the planner knows nothing of": {world: w, want: lines("m6i.xlarge: 1 db"), leftToFilters: true}})
}

const localDriver = "lvm.example.com"

// newLocalStorage returns a class of this provisioner, which publishes its capacity if it is a driver.
func newLocalStorage(provisioner string) *storage {
	s := newStorage()
	s.StorageClasses[0].Provisioner = provisioner
	s.CSIDrivers = []*storagev1.CSIDriver{{ObjectMeta: metav1.ObjectMeta{Name: localDriver}, Spec: storagev1.CSIDriverSpec{StorageCapacity: new(true)}}}
	return s
}

// sized gives each pod an unbound claim of 1Gi.
func (s *storage) sized(pods []*corev1.Pod) []*corev1.Pod {
	s.each("", pods)
	for _, claim := range s.VolumeClaims {
		claim.Spec.Resources.Requests = quantities("storage", "1Gi")
	}
	return pods
}

// publish adds a volume, and as much capacity, for the nodes that have a label.
func (s *storage) publish(key, value string, phase corev1.PersistentVolumePhase) *storage {
	meta, size := metav1.ObjectMeta{Name: fmt.Sprint("disk-", len(s.Volumes)), ResourceVersion: "1"}, quantities("storage", "10Gi")
	s.Capacities = append(s.Capacities, &storagev1.CSIStorageCapacity{ObjectMeta: meta, StorageClassName: "ebs", NodeTopology: withLabel(key, value), Capacity: size.Storage()})
	if cluster.IsStatic(s.StorageClasses[0]) {
		s.Volumes = append(s.Volumes, &corev1.PersistentVolume{ObjectMeta: meta, Status: corev1.PersistentVolumeStatus{Phase: phase}, Spec: corev1.PersistentVolumeSpec{
			StorageClassName: "ebs", Capacity: size, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{nodeTerm(key, corev1.NodeSelectorOpIn, value)}}}}})
	}
	return s
}

// started is a node of the pool whose agents have had the time to start.
func started(name string, p planner.Pool, running ...[]*corev1.Pod) cluster.Node {
	n := node(name, "m6i.xlarge", zoneA, running...)
	n.Node.Status.Phase, n.Node.Labels[karpv1.LabelNodePool] = "", p.NodePool.Name
	return n
}

// The oracle cannot replay these plans, since it would have to be shown volumes that do not exist yet.
func TestNodeLocalVolumes(t *testing.T) {
	busy, idle := started("old", xlarge[0], replicas("web", 1, "1")), started("old", xlarge[0])
	check := func(name string, s *storage, count int, existing []cluster.Node, want ...string) result {
		t.Helper()
		waiting := s.sized(replicas("db", count, "500m"))
		r := world{pools: xlarge, pods: pods(waiting), nodes: existing, objects: s.Objects}.solve(t)
		if got := describe(r.Plan, instanceType); !slices.Equal(got, want) || len(r.refusals) > 0 {
			t.Errorf("%s, %s: the plan is %q and should be %q: %s %v", s.StorageClasses[0].Provisioner, name, got, want, reasons(r), r.refusals)
		}
		return r
	}
	for _, provisioner := range lines(volume.NotSupportedProvisioner, localDriver) {
		fresh := func() *storage { return newLocalStorage(provisioner) }
		check("no node yet", fresh(), 2, nil, "m6i.xlarge: 2 db")
		check("a node on its way", fresh(), 1, nodes(node("new", "m6i.xlarge", zoneA)), "new: 1 db")
		check("a node that has none", fresh(), 1, nodes(busy), "m6i.xlarge: 1 db")
		check("a node that has one", fresh().publish(hostname, "old", corev1.VolumeAvailable), 1, nodes(busy), "old: 1 db")
		r := check("an idle node that never got one", fresh(), 1, nodes(idle), "unplaced: 1 db")
		wantStart(t, reasons(r), "NodePool "+xlarge[0].NodePool.Name+": its idle node old has no local volume")
		r = check("storage of a zone", fresh().publish(zone, zoneC, corev1.VolumeAvailable), 1, nil, "m6i.xlarge: 1 db")
		if len(r.Nodes) == 1 && !slices.Equal(r.Nodes[0].Zones, lines(zoneC)) {
			t.Errorf("%s: a node for storage in %s may launch in %v", provisioner, zoneC, r.Nodes[0].Zones)
		}
	}
	twoDisks := newLocalStorage(volume.NotSupportedProvisioner).publish(hostname, "old", corev1.VolumeAvailable).publish(hostname, "old", corev1.VolumeBound)
	check("a volume serves one claim, and new nodes get as many as old ones", twoDisks, 5, nodes(busy), "m6i.xlarge: 2 db", "m6i.xlarge: 2 db", "old: 1 db")
}

// A StatefulSet scales down from its highest ordinal, and the other replicas keep their zones for as long as their volumes
// exist. If those zones break a required spread, a replica that is evicted can never run again.
func TestReplicasTakeZonesInTurnByOrdinal(t *testing.T) {
	for name, c := range map[string]struct {
		options []podOption
		zones   int
	}{
		"required spread":  {[]podOption{spreading(zone)}, 3},
		"preferred spread": {[]podOption{spreading(zone, anyway)}, 3},
		"default spread":   {nil, 2},
	} {
		t.Run(name, func(t *testing.T) {
			s, set := newStorage(), withOrdinals(replicas("db", 12, "1", append(c.options, ownedBy("StatefulSet"))...))
			w := world{pools: pools(threeZones()), pods: pods(s.each("", set))}
			w.objects = s.Objects
			zones := make([]string, len(set))
			for _, n := range w.solve(t).Nodes {
				for _, share := range n.Pods {
					zones[slices.IndexFunc(set, func(pod *corev1.Pod) bool { return pod.Name == share.Names[0] })] = n.Offering.Zone
				}
			}
			for turn := range slices.Chunk(zones, c.zones) {
				if sets.New(turn...).Delete("").Len() != c.zones {
					t.Fatalf("by ordinal, the replicas are in %v", zones)
				}
			}
		})
	}
}
