package kube

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

// evictionTimeout cuts short the client's own retries, which would hold up the node's other pods.
const evictionTimeout = 15 * time.Second

// Evict asks the API server once to evict a pod, but never a newer one of the same name.
// The pool and the cause are for the metrics.
func Evict(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod, pool, cause string) error {
	ctx, cancel := context.WithTimeout(ctx, evictionTimeout)
	defer cancel()
	err := client.PolicyV1().Evictions(pod.Namespace).Evict(ctx, &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID)),
	})
	meter.Evictions.WithLabelValues(strconv.Itoa(statusCode(err))).Inc()
	if err != nil {
		return err
	}
	meter.PodsEvicted.WithLabelValues(pool, cause).Inc()
	if surge.Released(pod) {
		meter.Surges.WithLabelValues("completed").Inc()
	}
	return nil
}
