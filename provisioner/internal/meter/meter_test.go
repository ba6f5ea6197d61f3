package meter_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/component-base/metrics/legacyregistry"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func scrape(w *fake.World) string {
	page := httptest.NewRecorder()
	legacyregistry.Handler().ServeHTTP(page, httptest.NewRequestWithContext(w.Context(), http.MethodGet, "/metrics", nil))
	return page.Body.String()
}

func TestMetricsCountEachThingOnce(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(fake.Budgets(karpv1.Budget{Nodes: "50%"}), func(pool *karpv1.NodePool) {
			pool.Spec.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Ki")}
		})
		machines := w.Machines(pool, 2)
		machines[0].Pod("web")
		w.Start()
		for range 2 {
			w.Cloud.Queue.Notify(cloud.SpotInterrupted, machines[1].Claim.Status.ProviderID)
		}
		w.Pass(time.Minute)
		w.EditPool(pool, fake.GracePeriod("1h"))
		w.Pass(5 * time.Minute)

		page := strings.ReplaceAll(scrape(w), pool.Name, "POOL")
		for _, line := range []string{
			`nodeclaims_created_total{min_values_relaxed="false",nodepool="POOL",reason="provisioned"} 2`,
			`nodeclaims_created_total{min_values_relaxed="false",nodepool="POOL",reason="drifted"} 1`,
			`nodeclaims_disrupted_total{capacity_type="spot",nodepool="POOL",reason="drifted"} 1`,
			`nodeclaims_disrupted_total{capacity_type="spot",nodepool="POOL",reason="spot_interrupted"} 1`,
			`nodeclaims_terminated_total{capacity_type="spot",nodepool="POOL",zone="us-east-1a"} 2`,
			`nodeclaims_termination_duration_seconds_count{nodepool="POOL"} 2`,
			`scheduler_interruptions_total{kind="spot_interrupted",nodepool="POOL"} 1`,
			`nodes_created_total{nodepool="POOL",zone="us-east-1a"} 3`,
			`nodes_terminated_total{nodepool="POOL",zone="us-east-1a"} 2`,
			`nodepools_usage{nodepool="POOL",resource_type="cpu"} 2`,
			`nodepools_limit{nodepool="POOL",resource_type="memory"} 1024`,
			`nodepools_allowed_disruptions{nodepool="POOL",reason="Drifted"} 1`,
			`voluntary_disruption_eligible_nodes{reason="drifted"} 0`,
			// These have no pool, so their values add up over runs in one process.
			`voluntary_disruption_decisions_total{consolidation_type="",decision="replace",reason="drifted"}`,
			`pods_eviction_requests_total{code="200"}`,
			`interruption_received_messages_total{message_type="spot_interrupted"}`,
			`interruption_deleted_messages_total`,
			`interruption_message_queue_duration_seconds_count`,
		} {
			if !regexp.MustCompile(`(?m)^karpenter_` + regexp.QuoteMeta(line) + `( |$)`).MatchString(page) {
				t.Errorf("no line karpenter_%s", line)
			}
		}

		w.Delete(pool)
		w.Pass(fake.Moment)
		w.Check(!strings.Contains(scrape(w), "karpenter_nodepools_"), "a deleted pool keeps its gauges")
	})
}
