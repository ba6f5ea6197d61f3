package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// applyOverlay writes an overlay on m6i.large in the test's pool, and waits until it is judged for this reason.
func applyOverlay(env *harness.Env, suffix, spec, reason string) {
	env.T.Helper()
	env.ApplyYAML(fmt.Sprintf(`
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata: {name: $NAME-%s}
spec:
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [$NAME]}
    - {key: node.kubernetes.io/instance-type, operator: In, values: [m6i.large]}
  %s
`, suffix, spec))
	env.Await("overlay "+suffix+" to have the reason "+reason, func() bool {
		o, err := env.Karpenter.KarpenterV1alpha1().NodeOverlays().Get(env.Ctx, env.Name+"-"+suffix, metav1.GetOptions{})
		env.Must(err)
		found := condition.Get(o, karpv1.ConditionValidationSucceeded)
		return found != nil && found.Reason == reason && found.ObservedGeneration == o.Generation
	})
}

// At list prices c6i.large, at $0.085, is cheaper than m6i.large, at $0.096.
func TestOverlaidPricesDecideLaunchAndConsolidation(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("c6i.large", "m6i.large"), harness.Consolidate(karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, "0s"))
	applyOverlay(env, "deal", `priceAdjustment: "-25%"`, karpv1.ConditionValidationSucceeded)
	applyOverlay(env, "clash", `price: "9"`, v1alpha1.ReasonConflict)
	env.AwaitEvent(env.Name+"-clash", v1alpha1.ReasonConflict, env.Name+"-deal has the same weight")

	env.Deploy("web", 1, harness.CPU("1"))
	claim := env.ClaimOf(env.AwaitRunning("web", 1)[0].Spec.NodeName)
	offered := func(r karpv1.Requirement) bool { return slices.Contains(r.Values, "c6i.large") }
	if claim.Labels[corev1.LabelInstanceTypeStable] != "m6i.large" || !slices.ContainsFunc(claim.Spec.Requirements, offered) ||
		claim.Annotations[karpv1.AnnotationPriceOverlayApplied] != "true" {
		t.Fatalf("Fleet was to pick m6i.large over c6i.large, and the claim is %+v", claim)
	}
	pool := `nodepool="` + env.Name + `"`
	env.Await("both costs", func() bool {
		return env.Metric("karpenter_scheduler_cost_dollars_per_hour", pool) == 0.072 && env.Metric("karpenter_scheduler_list_cost_dollars_per_hour", pool) == 0.096
	})

	applyOverlay(env, "deal", `priceAdjustment: "+0.1"`, karpv1.ConditionValidationSucceeded)
	env.Await("the node to be replaced", func() bool {
		instances := env.Instances()
		return len(instances) == 1 && instances[0].Type == "c6i.large" && len(env.Running("web")) == 1
	})
	env.ExpectLaunches(2)
}

func TestOverlaidCapacityIsPlannedAwaitedAndUsed(t *testing.T) {
	const fuse = "smarter-devices/fuse"
	env := harness.Parallel(t)
	env.Pool(harness.Types("c6i.large", "m6i.large"))
	env.Deploy("web", 2, harness.Request(fuse, "1"))
	env.AwaitEvent("", "FailedScheduling", "No node can be bought", fuse)

	applyOverlay(env, "fuse", "capacity: {"+fuse+": 2}", karpv1.ConditionValidationSucceeded)
	claim := env.AwaitClaims(1, karpv1.ConditionRegistered)[0]
	env.Await("the claim to wait for the resource", func() bool {
		return condition.Get(env.GetClaim(claim.Name), karpv1.ConditionInitialized).Reason == "ResourceNotRegistered"
	})
	// As a device plugin would have the kubelet do.
	_, err := env.Kube.CoreV1().Nodes().Patch(env.Ctx, claim.Status.NodeName, types.MergePatchType,
		fmt.Appendf(nil, `{"status": {"capacity": {%q: "2"}, "allocatable": {%[1]q: "2"}}}`, fuse), metav1.PatchOptions{}, "status")
	env.Must(err)
	env.AwaitRunning("web", 2)
	claim = env.AwaitClaims(1, karpv1.ConditionInitialized, karpv1.ConditionConsistentStateFound)[0]
	if claim.Annotations[karpv1.AnnotationCapacityOverlayApplied] != "true" {
		t.Errorf("the claim's annotations are %v", claim.Annotations)
	}
	env.ExpectLaunches(1)
}

func TestExplainSavingsAtACataloguesPrices(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"))
	applyOverlay(env, "deal", `priceAdjustment: "-25%"`, karpv1.ConditionValidationSucceeded)
	env.Pod("web", harness.CPU("1"))
	node := env.AwaitRunning("web", 1)[0].Spec.NodeName

	catalog, file := builtin.Catalog(), filepath.Join(t.TempDir(), "catalog.json")
	for _, each := range catalog.InstanceTypes {
		for i := range each.Offerings {
			each.Offerings[i].Price = 2
		}
	}
	content, err := json.Marshal(catalog)
	env.Must(err)
	env.Must(os.WriteFile(file, content, 0o600))
	r := newReader(env)
	r.grant()
	for without, want := range map[string]float64{"Surge": 1.5, "NodeOverlay": 2} {
		stays := explained[report.Savings](r, "savings", "--catalog", file, "--without", without).Stays
		if i := slices.IndexFunc(stays, func(s report.BlockedNode) bool { return s.Node == node }); i < 0 || stays[i].Price != want {
			t.Errorf("without %s, node %s is to cost %v: %+v", without, node, want, stays)
		}
	}
}

func TestGatesWithoutTheirCRDsStopNothingElse(t *testing.T) {
	env := harness.Serial(t)
	for _, name := range []string{"nodeoverlays.karpenter.sh", "capacitybuffers.autoscaling.x-k8s.io"} {
		const crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
		client := env.Kube.Discovery().RESTClient()
		env.Must(client.Delete().AbsPath(crds, name).Do(env.Ctx).Error())
		env.Await("the CRD to go", func() bool { return apierrors.IsNotFound(client.Get().AbsPath(crds, name).Do(env.Ctx).Error()) })
	}
	defer func() { env.Must(env.ApplyFiles(env.Ctx, manifests.CRDs, "crds/*.yaml")) }()
	env.RestartProduct(sandbox.ProductOptions{Flags: []string{"--feature-gates=NodeOverlay=true,CapacityBuffer=true"}})
	env.Pool(harness.Types("m6i.large"))
	env.Pod("web", harness.CPU("1"))
	node := env.AwaitRunning("web", 1)[0].Spec.NodeName
	env.Await("the log line", func() bool { return logged(env, "nodeoverlays", "install its CRD") })

	r := newReader(env)
	r.grant()
	if text := r.explain("node", node, "--prices=built-in"); !strings.Contains(text, "It stays") || strings.Contains(text, "left out") {
		t.Errorf("explain says:\n%s", text)
	}
}
