package planning

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// successors returns the stand-ins for running pods whose generic ephemeral volumes are in the zone.
func (s *storage) successors(t *testing.T, zone string, class *string, count int) []*corev1.Pod {
	pods := replicas("scratch", count, "100m", func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
			VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: corev1.PersistentVolumeClaimSpec{
				StorageClassName: class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}}}}}}}
	})
	for i, pod := range pods {
		s.claim(pod.Name+"-tmp", zone, corev1.ReadWriteOnce)
		s.VolumeClaims[len(s.VolumeClaims)-1].OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))}
		pods[i] = cluster.Recreated(boundTo("old", pod))
		if nodeless.KeyOf(pods[i]) != nodeless.KeyOf(pod) || pod.Spec.Volumes[0].Name != "tmp" {
			t.Fatal("the stand-in is of another group than the real successor, or its making has changed the pod")
		}
	}
	return pods
}

func TestSuccessorGetsAFreshEphemeralVolume(t *testing.T) {
	named := new("ebs")
	anywhere, limited, byDefault, immediate := newStorage(), newStorage(zoneC), newStorage(zoneC), newStorage()
	byDefault.StorageClasses[0].Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
	immediate.StorageClasses[0].VolumeBindingMode = new(storagev1.VolumeBindingImmediate)
	small := newStorage(zoneB)
	for name, c := range map[string]struct {
		storage *storage
		pods    []*corev1.Pod
		pool    poolOption
		want    []string
	}{
		"it may leave the zone":             {anywhere, anywhere.successors(t, zoneA, named, 2), allowing(zone, zoneB), lines(zoneB + ": 2 scratch")},
		"its class's topology counts":       {limited, limited.successors(t, zoneA, named, 2), weight(1), lines(zoneC + ": 2 scratch")},
		"so does the default class's":       {byDefault, byDefault.successors(t, zoneA, nil, 2), weight(1), lines(zoneC + ": 2 scratch")},
		"attachments count":                 {small, small.successors(t, zoneA, named, 6), attaching(3), times(2, zoneB+": 3 scratch")},
		"one made at once is like the last": {immediate, immediate.successors(t, zoneB, named, 2), weight(1), lines(zoneB + ": 2 scratch")},
	} {
		t.Run(name, func(t *testing.T) {
			r := world{pools: pools(pool("p", only("m6i.xlarge"), allowing(zone, zoneA, zoneB, zoneC), c.pool)), pods: pods(c.pods), objects: c.storage.Objects}.solve(t)
			if got := describe(r.Plan, zone); !slices.Equal(got, c.want) || len(r.refusals) > 0 {
				t.Errorf("the plan is %q, want %q. %s %v", got, c.want, reasons(r), r.refusals)
			}
		})
	}
}

func TestFiltersCountTheFreshVolumesThatRoomIsHeldFor(t *testing.T) {
	s := newStorage()
	successors := s.successors(t, zoneA, new("ebs"), 2)
	filters := world{objects: s.Objects}.input(t).Filters
	for limit, want := range map[int32]int{1: 1, 2: 0} {
		target := node("target", "m6i.xlarge", zoneB)
		target.Pods, target.VolumeLimits = successors[:1], map[string]int32{sizing.EBSDriver: limit}
		refusals, err := filters.Verify(t.Context(), nodes(target), []planner.Assignment{{Pod: successors[1], Count: 1}})
		if must(t, err); len(refusals) != want {
			t.Errorf("with a limit of %d, the filters say %v", limit, refusals)
		}
	}
}
