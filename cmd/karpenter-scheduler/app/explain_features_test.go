package app

import (
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

func fromYAML[T any](text string) *T {
	object := new(T)
	return must(object, yaml.UnmarshalStrict([]byte(text), object))
}

func TestExplainPricesRunningNodesByOverlays(t *testing.T) {
	c := newTestCluster()
	c.pool.Spec.Template.Spec.Requirements[0].Values = []string{"m6i.large", "m6i.xlarge"}
	c.node("a", "1")
	c.overlays = append(c.overlays, fromYAML[v1alpha1.NodeOverlay](overlayYAML("dear", "m6i.large", `price: "0.5"`)),
		fromYAML[v1alpha1.NodeOverlay](overlayYAML("typo", "m6i.lrage", `price: "0.5"`)))
	wantEqual(t, must(c.view(t).Savings(t.Context())).HourlySaving, 0)

	c.features.NodeOverlay = true
	view := c.view(t)
	got := must(view.Savings(t.Context()))
	wantEqual(t, []float64{got.HourlyCost, got.ListHourlyCost, got.HourlySaving}, []float64{0.5, 0.096, 0.308})
	wantIn(t, got.Text(), "$0.5000 an hour, listed at $0.0960, overlaid by dear", "launch a new node (m6i.xlarge")
	wantEqual(t, view.Notes(), []string{"NodeOverlay typo is not applied: it selects no instance type of any NodePool"})
}

// No headroom is stored here, as where Karpenter keeps the buffer.
func TestExplainKeepsABuffersRoom(t *testing.T) {
	c := newTestCluster()
	c.node("a")
	c.node("b")
	shape := c.pod("running", "1500m")
	shape.Spec.NodeName = "c"
	c.node("c")
	template := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "shape"}, Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: shape.Spec.Containers}}}
	buffer := fromYAML[autoscalingv1beta1.CapacityBuffer](bufferYAML("spare", "podTemplateRef: {name: shape}, replicas: 3"))
	buffer.Namespace = "shop"
	c.core, c.custom = append(c.core, template), append(c.custom, buffer)
	wantEqual(t, must(c.view(t).Savings(t.Context())).HourlySaving, 0.192)

	c.features.CapacityBuffer = true
	view := c.view(t)
	wantEqual(t, must(view.Savings(t.Context())).HourlySaving, 0)
	got := must(view.Node(t.Context(), "a"))
	wantEqual(t, []any{got.Cause, got.Spare}, []any{consolidate.Headroom, map[string]int{"shop/spare": 1}})
	wantIn(t, got.Text(), "spare room for 1 of the pods of CapacityBuffer shop/spare")
	wantEqual(t, len(must(view.Forecast(t.Context())).Nodes), 1)
}

func TestExplainAnswersWithoutTheRightToReadFeatures(t *testing.T) {
	c := newTestCluster()
	c.node("a")
	c.features, c.forbidden = report.Features{NodeOverlay: true, CapacityBuffer: true, Surge: true}, []string{"nodeoverlays", "capacitybuffers", "deployments"}
	view := c.view(t)
	wantEqual(t, must(view.Savings(t.Context())).HourlySaving, 0.096)
	wantIn(t, strings.Join(view.Notes(), "\n"), "list and watch nodeoverlays", "list and watch deployments", "CapacityBuffers are left out")
}

func TestGatesThatTheClusterCallsForAreNamed(t *testing.T) {
	c := newTestCluster()
	claim := c.node("a")
	claim.Annotations = map[string]string{karpv1.AnnotationPriceOverlayApplied: "true"}
	wantEqual(t, must(c.view(t).Savings(t.Context())).Gates, nil)

	buffer := fromYAML[autoscalingv1beta1.CapacityBuffer](bufferYAML("spare", "podTemplateRef: {name: shape}, replicas: 3"))
	buffer.Namespace, c.pool.Spec.Replicas, c.features.StaticCapacity = "shop", new(int64(1)), true
	c.custom, c.overlays = append(c.custom, buffer), append(c.overlays, fromYAML[v1alpha1.NodeOverlay](overlayYAML("dear", "m6i.large", `price: "0.5"`)))
	wantIn(t, must(c.view(t).Savings(t.Context())).Text(), "gate CapacityBuffer is off, although CapacityBuffer shop/spare exists: no spare room is kept",
		"gate NodeOverlay is off, although NodeOverlay dear exists", "gate StaticCapacity is on, since NodePool general has replicas")

	c.forbidden = []string{"nodeoverlays", "capacitybuffers"}
	var log []string
	takeover.WarnOfGates(funcr.New(func(_, line string) { log = append(log, line) }, funcr.Options{}), c.view(t).Gates())
	wantEqual(t, len(log), 1)
	wantIn(t, strings.Join(log, ""), "NodeClaim a was launched under a NodeOverlay", "--feature-gates=NodeOverlay=true")
}

func TestExplainStaticPool(t *testing.T) {
	c := newTestCluster()
	c.features.StaticCapacity, c.pool.Spec.Replicas = true, new(int64(3))
	c.node("a")
	c.pod("large", "1900m").Spec.NodeSelector = map[string]string{corev1.LabelArchStable: "amd64"}
	view := c.view(t)
	wantIn(t, must(view.Node(t.Context(), "a")).Text(), "It stays, because NodePool general has a fixed number of replicas", "Its static NodePool general has 1 of its 3 replicas")
	wantEqual(t, must(view.Pod(t.Context(), "shop", "large")).State, report.NeedsNode)
	wantEqual(t, len(must(view.Forecast(t.Context())).Nodes), 2)
}

func TestExplainSpotShare(t *testing.T) {
	c := newTestCluster()
	c.node("a")
	for name, percent := range map[string]string{"one": "50", "two": "50", "bad": "half"} {
		pod := c.pod(name, "100m")
		pod.Spec.NodeName, pod.Annotations, pod.OwnerReferences = "a", map[string]string{spotshare.Annotation: percent}, nil
	}
	view := c.view(t)
	wantEqual(t, must(view.Pod(t.Context(), "shop", "one")).SpotShare, &report.SpotShare{Workload: "shop/Pods", Percent: 50, WantedSpot: 1, OnDemand: 2})
	wantIn(t, must(view.Pod(t.Context(), "shop", "bad")).Text(), "shop/bad has no spot share", `not "half"`)
	wantIn(t, must(view.Savings(t.Context())).Text(), "Spot shares that are off (1)", "shop/Pods asks for 50% spot")
}

func TestExplainSurgeGetsRoundABudget(t *testing.T) {
	c := newTestCluster()
	c.node("pinned")
	c.node("solo")
	local := c.pod("local", "1")
	local.Spec.NodeName, local.Spec.NodeSelector = "pinned", map[string]string{corev1.LabelHostname: "pinned"}
	deployment := fromYAML[appsv1.Deployment](`metadata: {namespace: shop, name: web, uid: d}`)
	set := fromYAML[appsv1.ReplicaSet](`{metadata: {namespace: shop, name: web-1, uid: r, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: d, controller: true}]},
  spec: {replicas: 1, selector: {matchLabels: {app: web, pod-template-hash: h}}}}`)
	pdb := fromYAML[policyv1.PodDisruptionBudget](`{metadata: {namespace: shop, name: web}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}},
  status: {currentHealthy: 1, desiredHealthy: 1, expectedPods: 1, disruptionsAllowed: 0}}`)
	pod := c.pod("web", "300m")
	pod.Spec.NodeName, pod.Labels, pod.Annotations = "solo", set.Spec.Selector.MatchLabels, map[string]string{surge.Annotation: "true"}
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	c.core = append(c.core, deployment, set, pdb)
	wantIn(t, must(c.view(t).Node(t.Context(), "solo")).Text(), "It stays, because PodDisruptionBudget shop/web", "surges are off")

	c.features.Surge = true
	view := c.view(t)
	got := must(view.Node(t.Context(), "solo"))
	wantEqual(t, got.Protections, nil)
	wantIn(t, got.Text(), "pod shop/web surges to pinned")
	wantIn(t, must(view.Pod(t.Context(), "shop", "web")).Text(), "Surge: pod shop/web is evicted only once its successor is available")
}
