package install

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/controlplane"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/process"
)

func TestEmptyClusterTakesTheChartAndThePlainYAML(t *testing.T) {
	ctx, dir, group := t.Context(), t.TempDir(), must(process.NewGroup())(t)
	t.Cleanup(group.Close)
	api := must(controlplane.Start(ctx, controlplane.Options{
		Binary: harness.Binary(t, "sandbox"), StateDir: dir, LogDir: dir, Group: group, OnFailure: func(err error) { t.Error(err) },
	}))(t)
	t.Cleanup(api.Close)
	kubeconfig, cluster := filepath.Join(dir, "kubeconfig"), &sandbox.Sandbox{Kube: kubernetes.NewForConfigOrDie(api.AdminConfig())}
	check(t, api.WriteKubeconfig(kubeconfig, api.AdminConfig().BearerToken))
	exists := func(path string) bool {
		return cluster.Kube.Discovery().RESTClient().Get().AbsPath(path).Do(ctx).Error() == nil
	}
	const crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"
	const deployment = "/apis/apps/v1/namespaces/kube-system/deployments/karpenter-scheduler"

	must(helm(kubeconfig, "install", releaseName, chart, "--namespace=kube-system", requiredValues))(t)
	must(helm(kubeconfig, "upgrade", releaseName, chart, "--namespace=kube-system", "--reuse-values", "--set=logLevel=debug"))(t)
	kept := must(cluster.Apply(ctx, "", must(manifests.Examples.ReadFile("examples/nodepool.yaml"))(t)))(t)
	kept = append(kept, must(cluster.Apply(ctx, "", must(manifests.Examples.ReadFile("examples/ec2nodeclass.yaml"))(t)))(t)...)
	if !exists(deployment) {
		t.Fatal("helm made no Deployment")
	}
	must(helm(kubeconfig, "uninstall", releaseName, "--namespace=kube-system"))(t)
	for _, path := range append(kept, "/apis/karpenter.sh/v1/nodeclaims") {
		if !exists(path) {
			t.Errorf("uninstalling removed %s", path)
		}
	}
	if exists(deployment) {
		t.Fatal("uninstalling left the Deployment")
	}

	// A release upgrades its own CRDs, and leaves alone one that is another's, such as Karpenter's.
	const ours, theirs = crds + "nodeclaims.karpenter.sh", crds + "nodepools.karpenter.sh"
	raw := cluster.Kube.Discovery().RESTClient()
	check(t, raw.Patch(types.JSONPatchType).AbsPath(theirs).Body([]byte(`[{"op":"remove","path":"/metadata/annotations"},
		{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/notOurs","value":{"type":"string"}}]`)).Do(ctx).Error())
	must(helm(kubeconfig, "install", releaseName, chart, "--namespace=kube-system", requiredValues))(t)
	must(helm(kubeconfig, "upgrade", releaseName, chart, "--namespace=kube-system", "--reuse-values", "--set=additionalLabels.upgraded=indeed"))(t)
	wantIn(t, "the release's CRD", string(must(raw.Get().AbsPath(ours).DoRaw(ctx))(t)), "indeed")
	must(helm(kubeconfig, "upgrade", releaseName, chart, "--namespace=kube-system", "--reuse-values", "--set=crds.install=false"))(t)
	must(helm(kubeconfig, "uninstall", releaseName, "--namespace=kube-system"))(t)
	if other := string(must(raw.Get().AbsPath(theirs).DoRaw(ctx))(t)); !exists(ours) || !strings.Contains(other, "notOurs") || strings.Contains(other, "indeed") {
		t.Error("a CRD was deleted, or another's was changed")
	}

	_, policy, _ := strings.Cut(string(must(os.ReadFile(filepath.Join(root, "docs/security.md")))(t)), "```yaml\n")
	if policy, _, _ = strings.Cut(policy, "```"); len(must(cluster.Apply(ctx, "", []byte(policy)))(t)) == 0 {
		t.Error("docs/security.md shows no manifest")
	}

	values := map[string]string{"IMAGE": "karpenter-scheduler:dev", "CLUSTER_NAME": "prod", "INTERRUPTION_QUEUE": "prod"}
	must(cluster.Apply(ctx, "", []byte(os.Expand(string(must(os.ReadFile(filepath.Join(root, plainYAML)))(t)), func(name string) string {
		if values[name] == "" {
			t.Errorf("envsubst would also replace $%s", name)
		}
		return values[name]
	}))))(t)
	if !exists(deployment) {
		t.Error("the plain YAML made no Deployment")
	}
}

func TestReleaseWithKarpentersValues(t *testing.T) {
	r := prepare(t)
	r.ApplyYAML(string(must(os.ReadFile("testdata/operator-crds.yaml"))(t)))
	r.Await("the operator's kinds", func() bool {
		kinds, err := r.Kube.Discovery().ServerResourcesForGroupVersion("monitoring.coreos.com/v1")
		return err == nil && len(kinds.APIResources) == 2
	})
	pods := r.install("--values=test/install/testdata/karpenter-values.yaml", "--set=admissionPolicy.enabled=true,prometheusRule.enabled=true,dashboards.enabled=true")
	if account := must(r.Kube.CoreV1().ServiceAccounts(r.namespace).Get(r.Ctx, "karpenter", metav1.GetOptions{}))(t); account.Annotations["eks.amazonaws.com/role-arn"] == "" {
		t.Errorf("the service account has the annotations %v", account.Annotations)
	}
	r.Await("the PDB to cover both replicas", func() bool {
		return must(r.Kube.PolicyV1().PodDisruptionBudgets(r.namespace).Get(r.Ctx, "karpenter", metav1.GetOptions{}))(t).Status.DisruptionsAllowed == 1
	})
	leader, leaderProcess := r.run(pods[0])
	r.Await("a leader", func() bool { return r.Leader() != "" })
	standby, _ := r.run(pods[1])

	// These pods name no scheduler, and the chart's policy hands them over.
	r.labelNamespace()
	r.awaitScheduler(sandbox.ProductName, "with the policy on")
	r.Pool()
	r.Deploy("web", 2, harness.CPU("1"), harness.DefaultScheduler())
	if name := r.AwaitRunning("web", 2)[0].Spec.SchedulerName; name != sandbox.ProductName {
		t.Errorf("the pod was scheduled by %s", name)
	}

	if _, err := get("https://"+leader.secure+"/metrics", ""); err == nil || !strings.Contains(err.Error(), "403") {
		t.Errorf("the secure port answered a stranger with %v", err)
	}
	for _, page := range []string{must(get("http://"+leader.metrics+"/metrics", ""))(t), must(get("https://"+leader.secure+"/metrics", r.Config.BearerToken))(t)} {
		wantIn(t, "/metrics", page, "karpenter_scheduler_leader 1", "karpenter_nodes_total{", `scheduler_schedule_attempts_total{profile="karpenter-scheduler"`,
			"go_gc_gomemlimit_bytes 9.66367641e+08")
	}
	wantIn(t, "the profiles", must(get("http://"+leader.metrics+"/debug/pprof/", ""))(t), "goroutine")
	if page := must(get("http://"+standby.metrics+"/metrics", ""))(t); strings.Contains(page, "karpenter_nodes_total") || !strings.Contains(page, "karpenter_scheduler_leader 0") {
		t.Error("the standby reports as though it led")
	}
	log := string(must(os.ReadFile(leader.log))(t))
	wantIn(t, "the log", log, `"msg":"Created a NodeClaim"`, "have no effect here")
	for line := range strings.Lines(log) {
		if !json.Valid([]byte(line)) && strings.HasSuffix(line, "\n") || strings.Contains(line, "is forbidden") {
			t.Errorf("the log has the line %s", line)
		}
	}

	leaderProcess.Stop(harness.Patience)
	r.Scale("web", 6)
	r.AwaitRunning("web", 6)

	before := len(r.Nodes())
	r.helm("uninstall", releaseName)
	r.Await("the replicas to go", func() bool {
		return len(must(r.Kube.CoreV1().Pods(r.namespace).List(r.Ctx, metav1.ListOptions{}))(t).Items) == 0
	})
	if nodes := r.Nodes(); len(nodes) != before || slices.ContainsFunc(nodes, func(n *corev1.Node) bool { return n.DeletionTimestamp != nil }) || len(r.Running("web")) != 6 {
		t.Errorf("uninstalling disturbed the nodes:\n%s", r.Describe())
	}
}

func TestReplacementStartsWithNoScheduler(t *testing.T) {
	r := prepare(t)
	r.Must(r.ControlPlane.StopScheduler(r.Ctx))
	pods := r.install("--set=mode=replacement,logLevel=error,nodeNames={" + strings.Join(r.hosts, ",") + "}")
	replica, _ := r.run(pods[0])
	r.Pool()
	r.Deploy("web", 2, harness.CPU("1"), harness.DefaultScheduler())
	r.AwaitRunning("web", 2)
	for line := range strings.Lines(string(must(os.ReadFile(replica.log))(t))) {
		// Only lines that are no errors have a verbosity.
		if strings.Contains(line, `"v":`) {
			t.Errorf("at the level error, the log has the line %s", line)
		}
	}
}
