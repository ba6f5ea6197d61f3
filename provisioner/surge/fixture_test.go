package surge_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

const (
	tick      = 500 * time.Millisecond
	startTime = 40 * time.Second
	never     = 1000 * time.Hour
	patience  = 2 * time.Minute
	labelHash = appsv1.DefaultDeploymentUniqueLabelKey
)

// fixture is a Deployment on one machine. It plays the ReplicaSet's controller, the scheduler, the
// kubelets and the budget's controller, and fails the test if ever too few pods serve.
type fixture struct {
	*fake.World
	pool       *karpv1.NodePool
	old        fake.Machine
	deployment *appsv1.Deployment
	set        *appsv1.ReplicaSet
	// pdb may be nil.
	pdb   *policyv1.PodDisruptionBudget
	first []*corev1.Pod

	startTime time.Duration
	// least is how many pods must serve at all times, and made how many the ReplicaSet has created.
	least, made int
	quotaIsFull bool
}

func newFixture(w *fake.World, replicas int, poolChanges ...func(*karpv1.NodePool)) *fixture {
	w.Options.Surge = true
	w.Start()
	s := &fixture{World: w, pool: w.Pool(poolChanges...), startTime: startTime, least: replicas}
	s.old = w.Machine(s.pool)
	meta := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: fake.Namespace, Name: name, Annotations: map[string]string{surge.Annotation: "true"}}
	}
	s.deployment = fake.Add(w, &appsv1.Deployment{ObjectMeta: meta("web"), Spec: appsv1.DeploymentSpec{ProgressDeadlineSeconds: new(int32(patience.Seconds()))}})
	s.set = fake.Add(w, &appsv1.ReplicaSet{ObjectMeta: meta("web-5d4f"), Spec: appsv1.ReplicaSetSpec{
		Replicas: new(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web", labelHash: "5d4f"}},
	}}, func(set *appsv1.ReplicaSet) {
		set.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(s.deployment, appsv1.SchemeGroupVersion.WithKind("Deployment"))}
	})
	for i := range replicas {
		s.first = append(s.first, s.old.Pod(fmt.Sprint("first-", i), s.ofTheSet))
	}
	s.pass(fake.Moment)
	return s
}

func (s *fixture) ofTheSet(pod *corev1.Pod) {
	pod.Labels = maps.Clone(s.set.Spec.Selector.MatchLabels)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(s.set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
}

// guard adds a budget with this minAvailable.
func (s *fixture) guard(minAvailable int32) *fixture {
	s.pdb = s.PDB(0)
	fake.Edit(s.World, s.pdb, func(pdb *policyv1.PodDisruptionBudget) { pdb.Status.DesiredHealthy = minAvailable })
	s.pass(fake.Moment)
	return s
}

func (s *fixture) drift() {
	s.EditPool(s.pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"release": "2"} })
}

// expire deletes the claim as expiration does, and buys what provisioning would.
func (s *fixture) expire() {
	s.Claim(s.pool)
	// Each kind has its own watch, so the deletion could overtake what the test has just set up.
	s.Pass(fake.Moment)
	s.Delete(s.old.Claim)
}

func (s *fixture) scale(replicas int) {
	s.least = min(s.least, replicas)
	fake.Edit(s.World, s.set, func(set *appsv1.ReplicaSet) { set.Spec.Replicas = new(int32(replicas)) })
}

func (s *fixture) pods(are func(*corev1.Pod) bool) []*corev1.Pod {
	return slices.DeleteFunc(fake.List[*corev1.Pod](s.World), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || pod.Labels["app"] != "web" || !are(pod)
	})
}

func owned(pod *corev1.Pod) bool {
	return pod.Labels[labelHash] == "5d4f" && metav1.GetControllerOf(pod) != nil
}

func (s *fixture) released() int { return len(s.pods(surge.Released)) }

func (s *fixture) runControllers() {
	s.Helper()
	pods, replicas := s.pods(owned), int(*fake.Now(s.World, s.set).Spec.Replicas)
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	for _, pod := range pods[min(replicas, len(pods)):] {
		s.Delete(pod)
	}
	s.reportQuota(s.quotaIsFull && len(pods) < replicas)
	for i := len(pods); i < replicas && !s.quotaIsFull; i++ {
		s.made++
		s.old.Pod(fmt.Sprint("next-", s.made), s.ofTheSet, func(pod *corev1.Pod) { pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending} })
	}
	for _, pod := range s.pods(func(pod *corev1.Pod) bool { return !surge.Ready(pod) }) {
		s.start(pod)
	}
	serving := int32(len(s.pods(surge.Ready)))
	s.Check(int(serving) >= s.least, "only %d pods serve", serving)
	if s.pdb != nil && fake.Now(s.World, s.pdb).Status.CurrentHealthy != serving {
		fake.Edit(s.World, s.pdb, func(pdb *policyv1.PodDisruptionBudget) {
			pdb.Status.CurrentHealthy, pdb.Status.DisruptionsAllowed = serving, max(serving-pdb.Status.DesiredHealthy, 0)
		})
	}
}

func (s *fixture) reportQuota(exceeded bool) {
	if reported := len(fake.Now(s.World, s.set).Status.Conditions) > 0; reported == exceeded {
		return
	}
	fake.Edit(s.World, s.set, func(set *appsv1.ReplicaSet) {
		if set.Status.Conditions = nil; exceeded {
			set.Status.Conditions = []appsv1.ReplicaSetCondition{
				{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: "exceeded quota"}}
		}
	})
}

func (s *fixture) start(pod *corev1.Pod) {
	if pod.Spec.NodeName != "" {
		if time.Since(pod.Status.StartTime.Time) >= s.startTime {
			fake.Edit(s.World, pod, func(pod *corev1.Pod) {
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
			})
		}
		return
	}
	for _, node := range fake.List[*corev1.Node](s.World) {
		if node.Labels[karpv1.LabelInitialized] == "true" && !provisioner.HasTaint(node, karpv1.TaintDisrupted) && node.Name != s.old.Node.Name {
			fake.Edit(s.World, pod, func(pod *corev1.Pod) {
				pod.Spec.NodeName, pod.Status = node.Name, corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(metav1.Now())}
			})
			return
		}
	}
}

func (s *fixture) until(limit time.Duration, what string, holds func() bool) {
	s.Helper()
	for start := time.Now(); !holds(); s.runControllers() {
		s.Check(time.Since(start) < limit, "not within %s: %s", limit, what)
		s.Pass(tick)
	}
}

func (s *fixture) pass(d time.Duration) {
	s.Helper()
	end := time.Now().Add(d)
	s.until(d+time.Minute, "time passes", func() bool { return !time.Now().Before(end) })
}

func (s *fixture) awaitSurge() {
	s.Helper()
	s.until(2*time.Minute, "a pod is released", func() bool { return s.released() > 0 })
}

// wantSettled checks that the ReplicaSet has exactly its pods, all of them serving.
func (s *fixture) wantSettled() {
	s.Helper()
	all, replicas := s.pods(func(*corev1.Pod) bool { return true }), int(*fake.Now(s.World, s.set).Spec.Replicas)
	s.Check(len(all) == replicas, "%d pods are left of %d replicas", len(all), replicas)
	for _, pod := range all {
		s.Check(owned(pod) && !surge.Released(pod) && surge.Ready(pod), "pod %s is left as %+v", pod.Name, pod.ObjectMeta)
	}
}

func (s *fixture) wantMoved() {
	s.Helper()
	s.until(10*time.Minute, "the old node goes", s.old.Gone)
	s.wantSettled()
	for _, pod := range s.first {
		s.Check(s.Removal(pod).Evicted, "pod %s was not evicted", pod.Name)
	}
}

func (s *fixture) wantKept() {
	s.Helper()
	s.wantSettled()
	for _, pod := range s.first {
		s.Check(s.Removal(pod).At.IsZero(), "pod %s was removed", pod.Name)
	}
}
