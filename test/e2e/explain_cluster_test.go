package e2e

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// reader runs the kubectl plugin as a service account of the test's namespace.
type reader struct {
	*harness.Env
	program string
	environ []string
}

func newReader(env *harness.Env) *reader {
	dir := env.T.TempDir()
	r := &reader{Env: env, program: filepath.Join(dir, "kubectl-karpenter")}
	env.Must(os.Symlink(harness.Binary(env.T, sandbox.ProductName), r.program))
	token, err := env.ControlPlane.ServiceAccountToken(env.Ctx, env.Name, "default")
	env.Must(err)
	kubeconfig := filepath.Join(dir, "kubeconfig")
	env.Must(env.ControlPlane.WriteKubeconfig(kubeconfig, token))
	r.environ = append(env.AWS.Env(), "AWS_ENDPOINT_URL="+env.AWSEndpoint(), "KUBECONFIG="+kubeconfig, "HOME="+dir)
	return r
}

// grant gives the reader the role that the manual shows, and no other.
func (r *reader) grant() {
	role := yamlBlocks(r.T, "../../docs/explain.md")[0]
	r.ApplyYAML(strings.ReplaceAll(role, "karpenter-scheduler-explain", r.Name) + `---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ` + r.Name + `}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ` + r.Name + `}
subjects: [{kind: ServiceAccount, name: default, namespace: ` + r.Name + `}]
`)
}

func (r *reader) try(args ...string) (stdout, stderr string, err error) {
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(r.Ctx, r.program, append([]string{"explain"}, args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = r.environ, &out, &errs
	err = cmd.Run()
	return out.String(), errs.String(), err
}

func (r *reader) explain(args ...string) string {
	r.T.Helper()
	stdout, stderr, err := r.try(args...)
	if err != nil {
		r.T.Fatalf("explain %v: %v\n%s", args, err, stderr)
	}
	return stderr + stdout
}

func (r *reader) expect(text string, fragments ...string) {
	r.T.Helper()
	r.T.Log("\n" + text)
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			r.T.Errorf("%q is missing from the above", fragment)
		}
	}
}

func explained[T any](r *reader, args ...string) (answer T) {
	r.T.Helper()
	stdout, stderr, err := r.try(append(args, "-o", "json")...)
	if err != nil {
		r.T.Fatalf("explain %v: %v\n%s", args, err, stderr)
	}
	r.Must(json.Unmarshal([]byte(stdout), &answer))
	return answer
}

// The field case say-why, on a cluster that Karpenter manages, by explain and by --dry-run.
func TestSayWhy(t *testing.T) {
	env := harness.Serial(t)
	env.Pool(harness.Types("m6i.large", "m6i.xlarge"), harness.Consolidate(karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, "0s"))
	env.Pool(harness.Suffix("gpu"), harness.Taint("gpu"))
	k := inPlaceOfProduct(env)
	node := func(name, instanceType string, options ...harness.PodOption) string {
		nodeName := k.launch(name, instanceType).Status.NodeName
		env.EditNode(nodeName, func(node *corev1.Node) { node.Labels["example.com/disk"] = name })
		env.Await("the node's label", func() bool { return env.GetNode(nodeName).Labels["example.com/disk"] == name })
		// The product is stopped, and a template that names a node would pin the pod.
		env.Deploy(name, 1, options...)
		env.Await("the pod", func() bool { return len(env.Pods(name)) == 1 })
		env.Must(env.Kube.CoreV1().Pods(env.Name).Bind(env.Ctx, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: env.Pods(name)[0].Name}, Target: corev1.ObjectReference{Kind: "Node", Name: nodeName}}, metav1.CreateOptions{}))
		return nodeName
	}
	guarded, pinned := node("guarded", "m6i.large", harness.CPU("1")), node("pinned", "m6i.large", harness.CPU("1"), harness.Select("example.com/disk", "pinned"))
	tight, spare := node("tight", "m6i.large", harness.CPU("1800m")), node("spare", "m6i.xlarge", harness.CPU("300m"))
	pods := map[string]string{}
	for _, app := range []string{"guarded", "pinned", "tight", "spare"} {
		pods[app] = env.Name + "/" + env.AwaitRunning(app, 1)[0].Name
	}
	env.PDB("guarded", 0)
	untouched, calls, r := k.untouched(), env.AWS.Calls(), newReader(env)
	r.grant()

	savings := explained[report.Savings](r, "savings", "--prices=account")
	r.expect(savings.Text(), "would now save $0.1920 an hour", "remove "+spare+" (m6i.xlarge", "pod "+pods["spare"]+" moves to ip-",
		guarded+": PodDisruptionBudget "+env.Name+"/guarded allows no eviction",
		pinned+": pod "+pods["pinned"]+" fits on no other node", "NodeAffinity", "example.com/disk",
		tight+": it costs $0.0960 an hour, and the cheapest room found for its pods $0.0960")
	if len(savings.Moves) != 1 || len(savings.Stays) != 3 || savings.HourlyCost != 0.48 ||
		savings.FinalHourlyCost != 0.288 || savings.Evictions != 1 || savings.PriceSource != report.AccountPrices {
		t.Errorf("got %+v", savings)
	}
	r.expect(r.explain("nodes", "--prices=built-in"), spare, "it can go", "Total: 4 nodes")
	r.expect(r.explain("node", env.Name+"-guarded", "--prices=built-in"), "note: prices come from the built-in table", "It stays, because PodDisruptionBudget", "It expires at")
	if answer := explained[report.Node](r, "node", tight); answer.Cause != consolidate.NoCheaperReplacement || answer.Price != 0.096 || answer.ReplacementPrice != 0.096 {
		t.Errorf("got %+v", answer)
	}

	const scoringUnknown = "taken to score by LeastAllocated"
	if said := r.explain("savings"); strings.Contains(said, scoringUnknown) {
		t.Errorf("explain did not find the cluster in EKS: %s", said)
	}
	env.AWS.Deny("eks:DescribeCluster")
	said, note, _ := r.try("savings")
	env.AWS.Allow("eks:DescribeCluster")
	r.expect(note+said, scoringUnknown, "eks:DescribeCluster", "would now save $0.1920 an hour")

	env.Pod("fits", harness.CPU("100m"))
	env.Pod("large", harness.CPU("3800m"))
	env.Pod("huge", harness.CPU("9"))
	r.expect(r.explain("pod", env.Name+"/huge"), "NodePool "+env.Name+": the pod needs 9 cpu", "NodePool "+env.Name+"-gpu: the pod does not tolerate")
	r.expect(r.explain("pod", "-n", env.Name, "pod/large"), "would be launched", "m6i.xlarge", "$0.1920")

	leases, err := env.Kube.CoordinationV1().Leases("").List(env.Ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + takeover.DefaultLease})
	env.Must(err)
	k.hold("")
	env.RestartProduct(sandbox.ProductOptions{Flags: []string{"--dry-run", "--take-over"}})
	awaitState(env, takeover.DryRun)
	env.Await("the dry run's report", func() bool {
		return env.Metric("karpenter_scheduler_dry_run_saving_dollars_per_hour") == 0.192 && env.Metric("karpenter_scheduler_dry_run_unplaceable_pods") == 1 &&
			env.Metric("karpenter_scheduler_dry_run_launch_dollars_per_hour") == 0.192 &&
			logged(env, "Would consolidate", spare, "0.1920") && logged(env, "A node would stay", guarded, "PodDisruptionBudget") &&
			logged(env, "Would launch a node", "m6i.xlarge", env.Name+"/large")
	})
	after, err := env.Kube.CoordinationV1().Leases("").List(env.Ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + takeover.DefaultLease})
	env.Must(err)
	if !untouched() || env.Pods("fits")[0].Spec.NodeName != "" || env.Leader() != "" || len(after.Items) != len(leases.Items) ||
		!strings.Contains(k.read(k.leasePath()), `"holderIdentity":""`) {
		t.Error("an object was changed, a pod bound or a lease taken")
	}
	now := env.AWS.Calls()
	for _, action := range slices.Sorted(maps.Keys(now)) {
		if now[action] != calls[action] && !strings.HasPrefix(action, "ec2:Describe") && action != "pricing:GetProducts" && action != "eks:DescribeCluster" {
			t.Errorf("%s was called", action)
		}
	}
}

func TestExplainFollowsAPodToItsNode(t *testing.T) {
	env := harness.Parallel(t)
	r := newReader(env)
	if _, stderr, err := r.try("savings"); err == nil || !strings.Contains(stderr, "you may not list and watch") {
		t.Errorf("without rights: %v, %s", err, stderr)
	}
	r.grant()
	env.Pool(harness.Types("m6i.large"))
	env.Behave(bootsNever)
	env.Pod("web", harness.CPU("1"), harness.DoNotDisrupt())
	claim := env.AwaitClaims(1, karpv1.ConditionLaunched)[0]
	answer := explained[report.Pod](r, "pod", env.Name+"/web", "--prices=built-in")
	r.expect(answer.Text(), "has room held", claim.Name+" (m6i.large, on-demand", "not Registered yet")

	env.Behave(bootsAsUsual)
	node := env.AwaitRunning("web", 1)[0].Spec.NodeName
	env.Must(env.Karpenter.KarpenterV1().NodeClaims().Delete(env.Ctx, claim.Name, metav1.DeleteOptions{}))
	r.expect(r.explain("node", node, "--prices=built-in"), "It is leaving", "pod "+env.Name+"/web has the annotation karpenter.sh/do-not-disrupt")
	if _, stderr, err := r.try("node", "no-such-node", "--prices=built-in"); err == nil || !strings.Contains(stderr, "there is no Node or NodeClaim") {
		t.Errorf("for a node that does not exist: %v, %s", err, stderr)
	}
}
