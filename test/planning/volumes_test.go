package planning

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
)

const ebsZone = "topology.ebs.csi.aws.com/zone"

// storage is a class of EBS volumes, and its claims.
type storage struct{ simulator.Objects }

func newStorage(zones ...string) *storage {
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "ebs"}, Provisioner: sizing.EBSDriver,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}
	if len(zones) > 0 {
		class.AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: ebsZone, Values: zones}}}}
	}
	return &storage{simulator.Objects{StorageClasses: []*storagev1.StorageClass{class}}}
}

// claim adds a claim, which is bound to a volume if it has a zone.
func (s *storage) claim(name, zone string, mode corev1.PersistentVolumeAccessMode) podOption {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, ResourceVersion: "1"},
		Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: new("ebs"), AccessModes: []corev1.PersistentVolumeAccessMode{mode}}}
	s.VolumeClaims = append(s.VolumeClaims, claim)
	if zone != "" {
		claim.Spec.VolumeName, claim.Annotations = name, map[string]string{volume.AnnBindCompleted: "yes"}
		s.Volumes = append(s.Volumes, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1"}, Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: sizing.EBSDriver, VolumeHandle: name}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{nodeTerm(ebsZone, corev1.NodeSelectorOpIn, zone)}}}}})
	}
	return mounting(name)
}

func mounting(claim string) podOption {
	return func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: claim,
			VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}})
	}
}

// each gives every pod a claim of its own.
func (s *storage) each(zone string, pods []*corev1.Pod) []*corev1.Pod {
	for _, pod := range pods {
		s.claim("data-"+pod.Name, zone, corev1.ReadWriteOnce)(pod)
	}
	return pods
}

func attaching(volumes int32) poolOption {
	return editing(func(it *offering.InstanceType) { it.VolumeLimits = map[string]int32{sizing.EBSDriver: volumes} })
}

func TestVolumes(t *testing.T) {
	with := func(s *storage, w world) world { w.objects = s.Objects; return w }
	s, limited := newStorage(), newStorage(zoneC)
	old := node("old", "m6i.xlarge", zoneA, s.each(zoneA, replicas("running", 2, "0")))
	old.VolumeLimits = map[string]int32{sizing.EBSDriver: 3}
	checkPlans(t, map[string]planCase{
		"a bound volume fixes the zone": {world: with(s, world{pools: xlarge, pods: pods(s.each(zoneB, replicas("bound", 2, "1")))}),
			show: lines(zone), want: lines(zoneB + ": 2 bound")},
		"so does a class's topology": {world: with(limited, world{pools: xlarge, pods: pods(limited.each("", replicas("db", 2, "1")))}),
			show: lines(zone), want: lines(zoneC + ": 2 db")},
		"a volume out of the pool's reach": {world: with(s, world{pools: xlarge, pods: pods(s.each("us-east-1f", replicas("far", 1, "1")))}),
			want: lines("unplaced: 1 far"), because: lines("VolumeBinding", "us-east-1f")},
		"a missing claim": {world: with(s, world{pools: xlarge, pods: pods(replicas("db", 1, "1", mounting("nothing")))}),
			want: lines("unplaced: 1 db"), because: lines(`"nothing" not found`)},
		"attachments on new nodes": {world: with(s, world{pools: pools(pool("p", only("m6i.2xlarge"), attaching(25))), pods: pods(s.each("", replicas("many", 50, "100m")))}),
			want: times(2, "m6i.2xlarge: 25 many")},
		"attachments on a node that exists": {world: with(s, world{pools: xlarge, nodes: nodes(old), pods: pods(s.each("", replicas("more", 3, "100m")))}),
			want: lines("old: 1 more", "m6i.xlarge: 2 more")},
		"a claim for one pod only": {world: with(s, world{pools: xlarge, pods: pods(replicas("sole", 3, "3", s.claim("sole", zoneA, corev1.ReadWriteOncePod)))}),
			want: lines("m6i.xlarge: 1 sole", "unplaced: 2 sole"), because: lines("ReadWriteOncePod"), leftToFilters: true},
		"pods that share a volume yet to be made share its zone": {world: with(s, world{pools: xlarge,
			pods: pods(replicas("twin", 2, "3", s.claim("shared", "", corev1.ReadWriteOnce)), replicas("third", 1, "3", mounting("shared")))}),
			show: lines(zone), want: lines(zoneA+": 1 twin", zoneA+": 1 twin", zoneA+": 1 third")},
	})
}
