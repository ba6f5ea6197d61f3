package termination_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func mountPod(pod *corev1.Pod) {
	fake.Bare(pod)
	fake.TolerateAll(pod)
	pod.Annotations = map[string]string{workload.AnnotationDaemonSetPod: "true"}
}

func TestMountPodStaysWhileAProtectedPodUsesIt(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		mount := m.Pod("mount", mountPod)
		user := m.Pod("train", fake.DoNotDisrupt("true"))
		w.Delete(m.Claim)
		w.Pass(time.Hour)
		now := fake.Now(w, mount)
		w.Check(now != nil && now.DeletionTimestamp == nil, "the mount has been ended under its user")
		w.Delete(user)
		w.Within(5*time.Minute, "the node is gone", m.Gone)
	})
}

func TestMountPodKeepsNoNode(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(fake.ConsolidateAfter("0s")))
		m.Pod("mount", mountPod)
		w.Within(5*time.Minute, "the node is gone", m.Gone)
	})
}

func TestReplicaKeepsItsNodeAlthoughItSaysThatItServesIt(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(fake.ConsolidateAfter("0s")))
		m.Pod("agent", func(pod *corev1.Pod) { pod.Annotations = map[string]string{workload.AnnotationDaemonSetPod: "true"} })
		w.Pass(time.Hour)
		w.Check(m.Untouched(), "the node goes as empty, and another would be bought for the pod")
	})
}
