package provisioning

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
)

func (f *fixture) wantBoughtFor(claim *karpv1.NodeClaim, want string) {
	f.Helper()
	got := spend.BoughtForOf(claim).String()
	f.check(got == want, "%s was bought for %q, want %q", claim.Name, got, want)
}

func ownedBy(name, kind, owner string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "default", Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: kind, Name: owner, Controller: new(true)}}}
}

func TestAClaimNamesTheTopOwnersOfItsPendingPods(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.must(f.kubeClient.Tracker().Add(&appsv1.ReplicaSet{ObjectMeta: ownedBy("web-6d4b9", "Deployment", "web")}))
		f.must(f.kubeClient.Tracker().Add(&appsv1.ReplicaSet{ObjectMeta: ownedBy("web-7f8c2", "Deployment", "web")}))
		f.must(f.kubeClient.Tracker().Add(&batchv1.Job{ObjectMeta: ownedBy("report-2931", "CronJob", "report")}))
		f.pending("web-6d4b9", 1)
		f.pending("web-7f8c2", 1)
		f.pending("report-2931", 1, func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "Job" })
		f.pending("runner", 2, func(pod *corev1.Pod) {
			pod.OwnerReferences, pod.GenerateName, pod.Spec.Containers = nil, "runner-", make([]corev1.Container, 1)
		})
		f.pending("shell", 1, func(pod *corev1.Pod) { pod.OwnerReferences, pod.Spec.Containers = nil, make([]corev1.Container, 1) })
		f.pass(moment)
		f.wantBoughtFor(f.wantClaims(1)[0], "2 pending pods of Deployment default/web, 1 pending pod of CronJob default/report, "+
			"2 pending pods of Pod default/runner-*, 1 pending pod of Pod default/shell-6")
	})
}

func TestAClaimNamesTheMoveThatItIsFor(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, _ := f.running("web", 3)
		planned, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		f.must(err)
		_, err = planned.Reserve(f.Context(), map[string]string{cluster.AnnotationMove: "drifted/1"})
		f.must(err)
		f.pass(moment)
		f.wantBoughtFor(f.wantClaims(2)[1], "3 moved pods of ReplicaSet default/web, in a move (drifted)")
	})
}

func TestAClaimNamesItsBuffer(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		f.setBuffers(f.buffer("spare", "1", 3))
		f.wantBoughtFor(f.wantClaims(1)[0], "3 spare pods of CapacityBuffer default/spare")
	})
}

func TestAClaimNamesItsStaticPool(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.must(f.provisioner.Grow(f.Context(), f.fix(1, "10"), 1))
		f.pass(moment)
		f.wantBoughtFor(f.wantClaims(1)[0], "a replica of NodePool default")
	})
}
