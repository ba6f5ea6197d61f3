package metrics_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
)

// BenchmarkScrape serves /metrics for 1,000 nodes of 30 pods each, in 300 namespaces.
func BenchmarkScrape(b *testing.B) {
	resources := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("1Gi")}
	wellKnown := map[string]string{}
	for _, key := range karpv1.WellKnownLabels()[:20] {
		wellKnown[key] = "a-value"
	}
	wellKnown[karpv1.LabelNodePool], wellKnown[corev1.LabelInstanceTypeStable] = "default", "m6i.large"
	wellKnown[corev1.LabelTopologyZone], wellKnown[karpv1.LabelCapacityType] = "a", karpv1.CapacityTypeSpot
	var objects, claims []runtime.Object
	for n := range 1000 {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", n), Labels: wellKnown}, Status: corev1.NodeStatus{Capacity: resources, Allocatable: resources}}
		node.Spec.ProviderID = node.Name
		objects = append(objects, node)
		claims = append(claims, &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: types.UID(node.Name), Labels: wellKnown},
			Spec: karpv1.NodeClaimSpec{NodeClassRef: defaultClass}, Status: karpv1.NodeClaimStatus{ProviderID: node.Name}})
		for p := range 30 {
			objects = append(objects, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: fmt.Sprint("team-", (n+p)%300), Name: fmt.Sprint("pod-", n, "-", p)}, Spec: corev1.PodSpec{
				NodeName: node.Name, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: resources, Limits: resources}}},
			}})
		}
	}
	for name, options := range map[string]metrics.Options{"default": {}, "totals": {TotalsOnly: true}, "pods": {PerPod: true}} {
		b.Run(name, func(b *testing.B) {
			kubeClient := kubefake.NewSimpleClientset(objects...)
			shared := informers.NewSharedInformerFactory(kubeClient, 0)
			connection, err := kube.NewCluster(kube.Clients{Kube: kubeClient, Karpenter: karpfake.NewSimpleClientset(claims...), EventSink: kubeClient}, shared)
			if err != nil {
				b.Fatal(err)
			}
			env := provisioner.NewEnv(connection, &fakeCloud{})
			reporter, err := metrics.New(env, &fakeExecutor{env: env}, options)
			if err != nil {
				b.Fatal(err)
			}
			ctx, cancel := context.WithCancel(b.Context())
			var running sync.WaitGroup
			defer running.Wait()
			defer cancel()
			shared.Start(ctx.Done())
			env.Start(ctx)
			env.Cache.WaitForSync(ctx)
			running.Go(func() { reporter.Run(ctx) })
			scrape := func() string {
				page := httptest.NewRecorder()
				metrics.Handler().ServeHTTP(page, httptest.NewRequestWithContext(ctx, http.MethodGet, "/metrics", nil))
				return page.Body.String()
			}
			for !strings.Contains(scrape(), `karpenter_scheduler_namespace_cost_dollars_per_hour{namespace="team-299"`) {
				time.Sleep(10 * time.Millisecond)
			}
			for b.Loop() {
				b.ReportMetric(float64(strings.Count(scrape(), "\n")), "lines")
			}
		})
	}
}
