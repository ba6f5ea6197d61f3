package surge_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestNodeStaysInItsLoadBalancersWhileAPodGetsTrafficOnlyThroughIt(t *testing.T) {
	for policy, stays := range map[corev1.ServiceExternalTrafficPolicy]bool{corev1.ServiceExternalTrafficPolicyLocal: true, corev1.ServiceExternalTrafficPolicyCluster: false} {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			pool, selector := w.Pool(), map[string]string{"app": "web"}
			m := w.Machine(pool)
			fake.Add(w, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: fake.Namespace, Name: "ingress"},
				Spec: corev1.ServiceSpec{Selector: selector, ExternalTrafficPolicy: policy}})
			pod := m.Pod("ingress")
			hasLeft := func() bool {
				node := fake.Now(w, m.Node)
				return provisioner.HasTaint(node, karpv1.TaintDisrupted) || node.Labels[corev1.LabelNodeExcludeBalancers] != "" || node.DeletionTimestamp != nil
			}

			w.EditPool(pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"new": "true"} })
			w.Within(time.Minute, "the move begins", func() bool { return cluster.MarkedForRemoval(fake.Now(w, m.Node)) })
			w.Check(hasLeft() != stays, "with the policy %s, the node has left its load balancers during the move: %t", policy, hasLeft())

			pdb := w.PDB(0)
			w.Delete(m.Claim)
			w.Pass(time.Minute)
			w.Check(hasLeft() != stays, "with the policy %s, the node has left its load balancers during the drain: %t", policy, hasLeft())

			fake.Edit(w, pdb, fake.Allow(1))
			w.Within(time.Minute, "the pod is evicted", func() bool { return w.Removal(pod).Evicted })
			w.Within(2*time.Second, "the node leaves its load balancers", hasLeft)
		})
	}
}
