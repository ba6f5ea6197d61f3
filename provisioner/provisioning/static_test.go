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

func (r *rig) fix(replicas int64, limit string) *karpv1.NodePool {
	r.editPool(func(pool *karpv1.NodePool) {
		pool.Spec.Replicas, pool.Spec.Limits = &replicas, corev1.ResourceList{karpv1.ResourceNodes: resource.MustParse(limit)}
	})
	pool, err := r.env.Cache.NodePools.Get("default")
	r.must(err)
	return pool
}

func (r *rig) addAgent(cpu string) {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent", UID: "agent"}}
	set.Spec.Template.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}
	r.must(r.kubeClient.Tracker().Add(set))
	r.pass(time.Second)
}

func TestStaticPoolGrowsToItsReplicasAndNotForPods(t *testing.T) {
	story(t, func(r *rig) {
		r.addAgent("1")
		pool := r.fix(3, "10")
		r.must(r.provisioner.Grow(r.Context(), pool, 2))
		r.must(r.provisioner.Grow(r.Context(), pool, 100))
		r.pending("web", 20)
		r.pass(moment)
		for _, claim := range r.wantClaims(3) {
			requests := claim.Spec.Resources.Requests
			r.check(requests.Cpu().Value() == 1 && requests.Pods().Value() == 1, "%s requests %v", claim.Name, requests)
			r.wantStored(claim, 3)
		}
	})
}

func TestStaticPoolLaunchesNothingThatItsDaemonSetsOverfill(t *testing.T) {
	story(t, func(r *rig) {
		r.addAgent("5")
		err := r.provisioner.Grow(r.Context(), r.fix(1, "10"), 1)
		r.check(err != nil, "the pool grew")
		t.Log(err)
		r.pass(moment)
		r.wantClaims(0)
	})
}

func TestStaticNodesAreReplacedOneForOneUpToTheLimit(t *testing.T) {
	story(t, func(r *rig) {
		busy, _ := r.running("web", 2)
		r.must(r.provisioner.Grow(r.Context(), r.fix(3, "5"), 2))
		r.pass(moment)
		idle := r.wantClaims(3)[1:]
		r.boot(idle[0].Name)
		r.boot(idle[1].Name)

		r.reserve(busy)
		r.wantStored(r.wantClaims(4)[3], 2)
		r.reserve(idle[0])
		r.wantStored(r.wantClaims(5)[4], 0)
		_, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, idle[1:])
		r.check(err != nil && strings.Contains(err.Error(), "limits.nodes of 5"), "the third replacement: %v", err)
	})
}

func TestStaticNodesPodsThatItsPoolNoLongerSuitsGoElsewhere(t *testing.T) {
	story(t, func(r *rig) {
		busy, _ := r.running("web", 4)
		other := r.fix(1, "2").DeepCopy()
		other.Name, other.Spec.Replicas = "other", nil
		r.must(r.karpenter.Tracker().Add(other))
		r.addAgent("1")
		r.reserve(busy)
		for _, claim := range r.wantClaims(3)[1:] {
			r.wantStored(claim, map[string]int{"default": 3, "other": 1}[claim.Labels[karpv1.LabelNodePool]])
		}
	})
}

func TestSuccessorOfASurgeTakesTheSlotAndNothingMoreIsBought(t *testing.T) {
	story(t, func(r *rig) {
		source, pods := r.running("web", 4)
		replacement := r.reserve(source)
		r.boot(r.wantClaims(2)[1].Name)
		r.check(r.slotsOf(pods[0]).Open == 0, "the slots are open too soon")
		replacement.HandOver(r.Context(), pods[:1])
		r.check(r.slotsOf(pods[0]).Open == 1, "slots are open for %d pods", r.slotsOf(pods[0]).Open)

		update(r, r.kubeClient.CoreV1().Pods("default"), pods[0].Name, func(pod *corev1.Pod) {
			pod.Annotations, pod.OwnerReferences = map[string]string{surge.AnnotationReleased: "{}"}, []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web"}}
		})
		successor := r.pending("web", 1)
		r.pass(moment)
		r.bind(r.wantClaims(2)[1].Name, successor...)
		r.pass(moment)
		r.must(replacement.Holds())
		r.deleteClaim(source.Name)
		r.start()
		r.pass(time.Minute)
		r.wantClaims(2)
	})
}
