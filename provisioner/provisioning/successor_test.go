package provisioning

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func (r *rig) editPod(pod *corev1.Pod, change func(*corev1.Pod)) {
	update(r, r.kubeClient.CoreV1().Pods("default"), pod.Name, change)
}

func protect(value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Annotations = map[string]string{karpv1.AnnotationDoNotDisrupt: value} }
}

func TestNothingIsBoughtForAPodUntilItCanBeEvicted(t *testing.T) {
	zeroPDB := func(r *rig, _ *corev1.Pod) func() {
		pdb := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
			Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
			Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 1, DesiredHealthy: 1}}
		r.must(r.kubeClient.Tracker().Add(pdb))
		return func() {
			r.must(r.kubeClient.PolicyV1().PodDisruptionBudgets("default").Delete(r.Context(), pdb.Name, metav1.DeleteOptions{}))
		}
	}
	protected := func(r *rig, pod *corev1.Pod) func() {
		r.editPod(pod, protect("true"))
		return func() { r.editPod(pod, protect("false")) }
	}
	for name, c := range map[string]struct {
		block func(*rig, *corev1.Pod) (unblock func())
		grace karpv1.Duration
	}{
		"do-not-disrupt":     {protected, ""},
		"a PDB of zero":      {zeroPDB, ""},
		"the deadline nears": {protected, "36m"},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				claim, pods := r.running("web", 1)
				unblock := c.block(r, pods[0])
				r.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { claim.Spec.TerminationGracePeriod = c.grace })
				r.deleteClaim(claim.Name)
				r.pass(30 * time.Minute)
				r.wantClaims(1)
				r.check(r.state.Planned(claim), "the drain waits for a plan that will not come")
				if c.grace == "" {
					unblock()
				}
				r.pass(time.Minute)
				r.wantClaims(2)
			})
		})
	}
}

func TestNothingIsBoughtForAPodThatNothingReplaces(t *testing.T) {
	story(t, func(r *rig) {
		claim, pods := r.running("notebook", 1)
		r.editPod(pods[0], func(pod *corev1.Pod) { pod.OwnerReferences = nil })
		r.deleteClaim(claim.Name)
		r.pass(time.Minute)
		r.wantClaims(1)
	})
}

func TestDriftWithAGracePeriodBuysNothingForProtectedPods(t *testing.T) {
	story(t, func(r *rig) {
		claim, pods := r.running("train", 2)
		claim = r.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { claim.Spec.TerminationGracePeriod = "48h" })
		r.editPod(pods[0], protect("true"))
		planned, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{claim})
		r.must(err)
		_, err = planned.Reserve(r.Context(), nil)
		r.must(err)
		r.pass(moment)
		r.wantStored(r.wantClaims(2)[1], 1)
		r.must(planned.Holds())
	})
}

func TestRoomIsHeldWhileAJobOwesItsPodUpToABound(t *testing.T) {
	for name, c := range map[string]struct {
		ends     func(*rig, *batchv1.Job)
		restarts bool
	}{
		"the bound": {ends: func(r *rig, _ *batchv1.Job) { r.pass(workload.SuccessorTimeout - 10*time.Minute) }},
		"the Job fails": {ends: func(r *rig, job *batchv1.Job) {
			update(r, r.kubeClient.BatchV1().Jobs("default"), job.Name, func(job *batchv1.Job) {
				job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue}}
			})
		}},
		"the bound, after a restart": {restarts: true, ends: func(r *rig, _ *batchv1.Job) { r.pass(workload.SuccessorTimeout - 10*time.Minute) }},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "batch"}}
				r.must(r.kubeClient.Tracker().Add(job))
				pods := r.pending("batch", 1, func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = workload.KindJob })
				r.pass(moment)
				old := r.wantClaims(1)[0].Name
				r.boot(old)
				r.bind(old, pods...)
				r.editPool(func(pool *karpv1.NodePool) {
					pool.Annotations = map[string]string{workload.Annotation: `{"default/Job/batch":{"ready":1,"since":"2000-01-01T00:00:00Z"}}`}
				})
				r.deleteClaim(old)
				r.pass(moment)
				r.boot(r.wantClaims(2)[1].Name)
				r.remove(pods...)
				if c.restarts {
					r.start()
				}
				r.pass(10 * time.Minute)
				r.wantStored(r.wantClaims(2)[1], 1)
				c.ends(r, job)
				r.pass(surplusTimeout + moment)
				r.wantStored(r.wantClaims(2)[1], 0)
			})
		})
	}
}

func TestRoomIsPlannedAtTheSuccessorsSize(t *testing.T) {
	whole := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
	for name, restarts := range map[string]bool{"seen as it was created": false, "known by its template": true} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				large := func(pod *corev1.Pod) { pod.Generation, pod.Spec.Containers[0].Resources.Requests = 1, whole }
				pod := r.pending("jvm", 1, large)[0]
				set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "jvm", OwnerReferences: []metav1.OwnerReference{{Kind: "Deployment", Controller: new(true)}}}}
				if restarts {
					// Without a restart the template says nothing, as when a webhook gives pods their size.
					set.Spec.Template.Spec = pod.Spec
				}
				r.must(r.kubeClient.Tracker().Add(set))
				r.pass(moment)
				old := r.wantClaims(1)[0].Name
				r.boot(old)
				r.bind(old, pod)
				r.running("other", 1)
				r.editPod(pod, func(pod *corev1.Pod) {
					pod.Generation, pod.Spec.Containers[0].Resources.Requests = 2, corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
				})
				if restarts {
					r.start()
				}
				r.deleteClaim(old)
				r.pass(moment)
				// The other node has room for the pod as it is, but not for its successor.
				r.wantClaims(3)
				r.remove(pod)
				successor := r.pending("jvm", 1, large)[0]
				r.pass(time.Minute)
				r.wantClaims(3)
				r.check(r.slotsOf(successor).Open == 1, "the successor has no slot")
			})
		})
	}
}

func TestSlowReplacementKeepsItsSlots(t *testing.T) {
	story(t, func(r *rig) {
		claim, _ := r.running("web", 1)
		planned, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{claim})
		r.must(err)
		names, err := planned.Reserve(r.Context(), map[string]string{provisioner.AnnotationMove: "drifted/1"})
		r.must(err)
		r.pass(moment)
		r.register(names[0], "4")
		r.pass(2 * state.StallTimeout)
		r.must(planned.Holds())
		r.wantClaims(2)
	})
}
