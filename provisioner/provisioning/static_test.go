package provisioning

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

func (f *fixture) fix(replicas int64, limit string) *karpv1.NodePool {
	f.editPool(func(pool *karpv1.NodePool) {
		pool.Spec.Replicas, pool.Spec.Limits = &replicas, corev1.ResourceList{karpv1.ResourceNodes: resource.MustParse(limit)}
	})
	pool, err := f.env.Cache.NodePools.Get("default")
	f.must(err)
	return pool
}

func (f *fixture) addAgent(cpu string) {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent", UID: "agent"}}
	set.Spec.Template.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}
	f.must(f.kubeClient.Tracker().Add(set))
	f.pass(time.Second)
}

func TestStaticPoolGrowsToItsReplicasAndNotForPods(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.addAgent("1")
		pool := f.fix(3, "10")
		f.must(f.provisioner.Grow(f.Context(), pool, 2))
		f.must(f.provisioner.Grow(f.Context(), pool, 100))
		f.pending("web", 20)
		f.pass(moment)
		for _, claim := range f.wantClaims(3) {
			requests := claim.Spec.Resources.Requests
			f.check(requests.Cpu().Value() == 1 && requests.Pods().Value() == 1, "%s requests %v", claim.Name, requests)
			f.wantStored(claim, 3)
		}
	})
}

func TestStaticPoolLaunchesNothingThatItsDaemonSetsOverfill(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.addAgent("5")
		err := f.provisioner.Grow(f.Context(), f.fix(1, "10"), 1)
		f.check(err != nil, "the pool grew")
		t.Log(err)
		f.pass(moment)
		f.wantClaims(0)
	})
}

func TestStaticNodesAreReplacedOneForOneUpToTheLimit(t *testing.T) {
	runFixture(t, func(f *fixture) {
		busy, _ := f.running("web", 2)
		f.must(f.provisioner.Grow(f.Context(), f.fix(3, "5"), 2))
		f.pass(moment)
		idle := f.wantClaims(3)[1:]
		f.boot(idle[0].Name)
		f.boot(idle[1].Name)

		f.reserve(busy)
		f.wantStored(f.wantClaims(4)[3], 2)
		f.reserve(idle[0])
		f.wantStored(f.wantClaims(5)[4], 0)
		_, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, idle[1:])
		f.check(err != nil && strings.Contains(err.Error(), "limits.nodes of 5"), "the third replacement: %v", err)
	})
}

func TestStaticNodesPodsThatItsPoolNoLongerSuitsGoElsewhere(t *testing.T) {
	runFixture(t, func(f *fixture) {
		busy, _ := f.running("web", 4)
		other := f.fix(1, "2").DeepCopy()
		other.Name, other.Spec.Replicas = "other", nil
		f.must(f.karpenter.Tracker().Add(other))
		f.addAgent("1")
		f.reserve(busy)
		for _, claim := range f.wantClaims(3)[1:] {
			f.wantStored(claim, map[string]int{"default": 3, "other": 1}[claim.Labels[karpv1.LabelNodePool]])
		}
	})
}

func TestSuccessorOfASurgeTakesTheSlotAndNothingMoreIsBought(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, pods := f.running("web", 4)
		replacement := f.reserve(source)
		f.boot(f.wantClaims(2)[1].Name)
		f.check(f.slotsOf(pods[0]).Open == 0, "the slots are open too soon")
		replacement.AdmitSuccessors(f.Context(), pods[:1])
		f.check(f.slotsOf(pods[0]).Open == 1, "slots are open for %d pods", f.slotsOf(pods[0]).Open)

		update(f, f.kubeClient.CoreV1().Pods("default"), pods[0].Name, func(pod *corev1.Pod) {
			pod.Annotations, pod.OwnerReferences = map[string]string{surge.AnnotationReleased: "{}"}, []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web"}}
		})
		successor := f.pending("web", 1)
		f.pass(moment)
		f.bind(f.wantClaims(2)[1].Name, successor...)
		f.pass(moment)
		f.must(replacement.Holds())
		f.deleteClaim(source.Name)
		f.start()
		f.pass(time.Minute)
		f.wantClaims(2)
	})
}
