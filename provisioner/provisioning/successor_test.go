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
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func (f *fixture) editPod(pod *corev1.Pod, change func(*corev1.Pod)) {
	update(f, f.kubeClient.CoreV1().Pods("default"), pod.Name, change)
}

func protect(value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Annotations = map[string]string{karpv1.AnnotationDoNotDisrupt: value} }
}

func TestNothingIsBoughtForAPodUntilItCanBeEvicted(t *testing.T) {
	zeroPDB := func(f *fixture, _ *corev1.Pod) func() {
		pdb := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
			Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
			Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 1, DesiredHealthy: 1}}
		f.must(f.kubeClient.Tracker().Add(pdb))
		return func() {
			f.must(f.kubeClient.PolicyV1().PodDisruptionBudgets("default").Delete(f.Context(), pdb.Name, metav1.DeleteOptions{}))
		}
	}
	protected := func(f *fixture, pod *corev1.Pod) func() {
		f.editPod(pod, protect("true"))
		return func() { f.editPod(pod, protect("false")) }
	}
	for name, c := range map[string]struct {
		block func(*fixture, *corev1.Pod) (unblock func())
		grace karpv1.Duration
	}{
		"do-not-disrupt":     {protected, ""},
		"a PDB of zero":      {zeroPDB, ""},
		"the deadline nears": {protected, "36m"},
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				claim, pods := f.running("web", 1)
				unblock := c.block(f, pods[0])
				f.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { claim.Spec.TerminationGracePeriod = c.grace })
				f.deleteClaim(claim.Name)
				f.pass(30 * time.Minute)
				f.wantClaims(1)
				f.check(f.state.DrainPlanned(claim), "the drain waits for a plan that will not come")
				if c.grace == "" {
					unblock()
				}
				f.pass(time.Minute)
				f.wantClaims(2)
			})
		})
	}
}

func TestNothingIsBoughtForAPodThatNothingReplaces(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claim, pods := f.running("notebook", 1)
		f.editPod(pods[0], func(pod *corev1.Pod) { pod.OwnerReferences = nil })
		f.deleteClaim(claim.Name)
		f.pass(time.Minute)
		f.wantClaims(1)
	})
}

func TestDriftWithAGracePeriodBuysNothingForProtectedPods(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claim, pods := f.running("train", 2)
		claim = f.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { claim.Spec.TerminationGracePeriod = "48h" })
		f.editPod(pods[0], protect("true"))
		planned, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{claim})
		f.must(err)
		_, err = planned.Reserve(f.Context(), nil)
		f.must(err)
		f.pass(moment)
		f.wantStored(f.wantClaims(2)[1], 1)
		f.must(planned.Holds())
	})
}

func TestRoomIsHeldWhileAJobOwesItsPodUpToABound(t *testing.T) {
	for name, c := range map[string]struct {
		ends     func(*fixture, *batchv1.Job)
		restarts bool
	}{
		"the bound": {ends: func(f *fixture, _ *batchv1.Job) { f.pass(workload.SuccessorTimeout - 10*time.Minute) }},
		"the Job fails": {ends: func(f *fixture, job *batchv1.Job) {
			update(f, f.kubeClient.BatchV1().Jobs("default"), job.Name, func(job *batchv1.Job) {
				job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue}}
			})
		}},
		"the bound, after a restart": {restarts: true, ends: func(f *fixture, _ *batchv1.Job) { f.pass(workload.SuccessorTimeout - 10*time.Minute) }},
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "batch"}}
				f.must(f.kubeClient.Tracker().Add(job))
				pods := f.pending("batch", 1, func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = workload.KindJob })
				f.pass(moment)
				old := f.wantClaims(1)[0].Name
				f.boot(old)
				f.bind(old, pods...)
				f.editPool(func(pool *karpv1.NodePool) {
					pool.Annotations = map[string]string{workload.Annotation: `{"default/Job/batch":{"ready":1,"since":"2000-01-01T00:00:00Z"}}`}
				})
				f.deleteClaim(old)
				f.pass(moment)
				f.boot(f.wantClaims(2)[1].Name)
				f.remove(pods...)
				if c.restarts {
					f.start()
				}
				f.pass(10 * time.Minute)
				f.wantStored(f.wantClaims(2)[1], 1)
				c.ends(f, job)
				f.pass(surplusTimeout + moment)
				f.wantStored(f.wantClaims(2)[1], 0)
			})
		})
	}
}

func TestRoomIsHeldForAStatefulSetOnlyWhileItsOwnReplicaIsMissing(t *testing.T) {
	runFixture(t, func(f *fixture) {
		// The set's other replicas are missing all along.
		f.must(f.kubeClient.Tracker().Add(&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db"}, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(3))}}))
		first := func(pod *corev1.Pod) { pod.Name, pod.OwnerReferences[0].Kind = "db-0", workload.KindStatefulSet }
		pods := f.pending("db", 1, first)
		f.pass(moment)
		old := f.wantClaims(1)[0].Name
		f.boot(old)
		f.bind(old, pods...)
		f.deleteClaim(old)
		f.pass(moment)
		f.boot(f.wantClaims(2)[1].Name)
		f.remove(pods...)
		f.pass(time.Minute)
		f.wantStored(f.wantClaims(2)[1], 1)

		// It comes back at a new revision, and finds room elsewhere.
		f.pending("db", 1, first, func(pod *corev1.Pod) {
			pod.Labels["revision"], pod.Spec.NodeName, pod.Status = "2", "elsewhere", corev1.PodStatus{}
		})
		f.pass(surplusTimeout + moment)
		f.wantStored(f.wantClaims(2)[1], 0)
	})
}

func TestRoomIsPlannedAtTheSuccessorsSize(t *testing.T) {
	whole := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
	for name, restarts := range map[string]bool{"seen as it was created": false, "known by its template": true} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				large := func(pod *corev1.Pod) { pod.Generation, pod.Spec.Containers[0].Resources.Requests = 1, whole }
				pod := f.pending("jvm", 1, large)[0]
				set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "jvm", OwnerReferences: []metav1.OwnerReference{{Kind: "Deployment", Controller: new(true)}}}}
				if restarts {
					// Without a restart the template says nothing, as when a webhook gives pods their size.
					set.Spec.Template.Spec = pod.Spec
				}
				f.must(f.kubeClient.Tracker().Add(set))
				f.pass(moment)
				old := f.wantClaims(1)[0].Name
				f.boot(old)
				f.bind(old, pod)
				f.running("other", 1)
				f.editPod(pod, func(pod *corev1.Pod) {
					pod.Generation, pod.Spec.Containers[0].Resources.Requests = 2, corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
				})
				if restarts {
					f.start()
				}
				f.deleteClaim(old)
				f.pass(moment)
				// The other node has room for the pod as it is, but not for its successor.
				f.wantClaims(3)
				f.remove(pod)
				successor := f.pending("jvm", 1, large)[0]
				f.pass(time.Minute)
				f.wantClaims(3)
				f.check(f.slotsOf(successor).Open == 1, "the successor has no slot")
			})
		})
	}
}

// slowReplacement moves the pod of a node of web's to a new node, which registers and does not initialise.
func (f *fixture) slowReplacement() provisioner.Replacement {
	f.editPool(func(pool *karpv1.NodePool) {
		pool.Annotations = map[string]string{karpv1.AnnotationDefaultSpread: "false"}
	})
	claim, _ := f.running("web", 1)
	planned, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{claim})
	f.must(err)
	names, err := planned.Reserve(f.Context(), map[string]string{cluster.AnnotationMove: "drifted/1"})
	f.must(err)
	f.pass(moment)
	f.register(names[0], "4")
	return planned
}

func TestOnlyItsMoveWaitsForAStalledReplacement(t *testing.T) {
	for name, c := range map[string]struct {
		arrive func(*fixture)
		claims int
	}{
		"no other pod":                        {func(*fixture) {}, 2},
		"a pending pod":                       {func(f *fixture) { f.pending("api", 1) }, 3},
		"a pending pod of the moved workload": {func(f *fixture) { f.pending("web", 1) }, 3},
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				planned := f.slowReplacement()
				c.arrive(f)
				f.pass(time.Minute)
				f.wantClaims(2)
				f.pass(2 * state.StallTimeout)
				f.wantClaims(c.claims)
				f.must(planned.Holds())
			})
		})
	}
}

func TestDrainedPodDoesNotWaitForAStalledReplacement(t *testing.T) {
	runFixture(t, func(f *fixture) {
		drained, pods := f.running("api", 4)
		planned := f.slowReplacement()
		f.remove(pods[1:]...)
		f.deleteClaim(drained.Name)
		f.pass(time.Minute)
		f.wantClaims(3)
		f.pass(state.StallTimeout)
		f.wantClaims(4)
		f.must(planned.Holds())
	})
}
