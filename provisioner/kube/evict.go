package kube

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	policyclient "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/rest"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

// evictionTimeout is longer than the 30 seconds for which a webhook may hang before the API server goes on without it.
const evictionTimeout = 35 * time.Second

// Evict asks the API server once to evict a pod, but never a newer one of the same name.
// The pool and the cause are for the metrics.
//
// A webhook can make every eviction slow, so the request does not count among those that the context may have under way.
// The caller limits how many it sends at once.
func Evict(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod, pool, cause string) error {
	ctx, cancel := context.WithTimeout(withoutInFlightLimit(ctx), evictionTimeout)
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

// withoutEvictionRetries is a client that sends each eviction once. client-go would wait and send it again if the answer
// has Retry-After, as it has while a PodDisruptionBudget's status is behind, and the brake would not be checked again.
type withoutEvictionRetries struct{ kubernetes.Interface }

func (c withoutEvictionRetries) PolicyV1() policyclient.PolicyV1Interface {
	return policyclient.New(postOnce{c.Interface.PolicyV1().RESTClient()})
}

type postOnce struct{ rest.Interface }

func (c postOnce) Post() *rest.Request { return c.Interface.Post().MaxRetries(0) }
