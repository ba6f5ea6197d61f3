package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned"
)

// Clients are the provisioner's own connections, so that it never spends the scheduler's rate limit.
type Clients struct {
	Kube      kubernetes.Interface
	Karpenter versioned.Interface
	// EventSink writes events. It has its own rate limit, so that a storm of them delays no work.
	EventSink kubernetes.Interface
}

// Connect makes clients with the given rate limit from the scheduler's configuration.
func Connect(config *rest.Config, qps float32, burst int) (Clients, error) {
	config = rest.AddUserAgent(rest.CopyConfig(config), "provisioner")
	limited := func() *rest.Config {
		own := rest.CopyConfig(config)
		own.RateLimiter = limitedRateLimiter{flowcontrol.NewTokenBucketRateLimiter(qps, burst)}
		return own
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return limitedTransport{requestMeter{next}} })
	kube, kubeErr := kubernetes.NewForConfig(limited())
	sink, sinkErr := kubernetes.NewForConfig(limited())
	// Custom resources are not served as protocol buffers, which the scheduler asks for.
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	karpenter, karpenterErr := versioned.NewForConfig(limited())
	if err := errors.Join(kubeErr, sinkErr, karpenterErr); err != nil {
		return Clients{}, fmt.Errorf("making the provisioner's API clients: %w", err)
	}
	return Clients{Kube: withoutEvictionRetries{kube}, Karpenter: karpenter, EventSink: sink}, nil
}

// LivePodsOn asks the API server for a node's pods. It is for the last look before a step that
// cannot be undone, when a cache that lags could hide a pod.
func (c Clients) LivePodsOn(ctx context.Context, nodeName string) ([]*corev1.Pod, error) {
	list, err := c.Kube.CoreV1().Pods(corev1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", nodeName).String(),
	})
	if err != nil {
		return nil, fmt.Errorf("listing the pods of Node %s: %w", nodeName, err)
	}
	var pods []*corev1.Pod
	for i := range list.Items {
		if pod := &list.Items[i]; !workload.Finished(pod) {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}
