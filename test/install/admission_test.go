package install

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

const ours, stock = sandbox.ProductName, corev1.DefaultSchedulerName

// labelNamespace asks the admission policy to hand over the pods of the test's namespace.
func (r *release) labelNamespace() {
	must(r.Kube.CoreV1().Namespaces().Patch(r.Ctx, r.Name, types.MergePatchType,
		[]byte(`{"metadata":{"labels":{"karpenter-scheduler/schedule":"true"}}}`), metav1.PatchOptions{}))(r.T)
}

// awaitScheduler waits until admission gives a new pod of the test's namespace to this scheduler, and goes on doing so.
func (r *release) awaitScheduler(scheduler, when string) {
	r.T.Helper()
	admitted := func() bool {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: r.Template("probe", harness.DefaultScheduler()).Spec}
		return must(r.Kube.CoreV1().Pods(r.Name).Create(r.Ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))(r.T).Spec.SchedulerName == scheduler
	}
	what := fmt.Sprintf("new pods to go to %s %s", scheduler, when)
	r.Await(what, admitted)
	// The API server reloads its policies once a second.
	r.Holds(what, 1500*time.Millisecond, admitted)
}

// awaitReplicas waits until the namespace has exactly so many pods, of which so many are Ready, and all have the label step.
func (r *release) awaitReplicas(namespace, step string, pods, ready int) {
	r.T.Helper()
	r.Await(fmt.Sprintf("%d replicas of step %q, %d of them Ready", pods, step, ready), func() bool {
		all := must(r.Informers.Core().V1().Pods().Lister().Pods(namespace).List(labels.Everything()))(r.T)
		if len(all) != pods || slices.ContainsFunc(all, func(pod *corev1.Pod) bool { return pod.Labels["step"] != step }) {
			return false
		}
		return ready == len(slices.DeleteFunc(all, func(pod *corev1.Pod) bool {
			return !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
		}))
	})
}

func TestPolicyHandsOverPodsOnlyWhileAReplicaCanBindThem(t *testing.T) {
	const name, deployment = "nodes", "elsewhere"
	r := prepare(t)
	r.labelNamespace()
	t.Cleanup(func() { r.helm("uninstall", name, "--ignore-not-found") })
	for i, step := range []struct {
		when, values string
		pods, ready  int
		want         string
	}{
		{"with two replicas", "", 2, 2, ours},
		{"with no replica", "replicas=0", 0, 0, stock},
		{"with one replica that has a node and one that has none", "replicas=2,nodeSelector.kubernetes\\.io/hostname=" + r.hosts[0], 2, 1, ours},
		{"while no replica turns Ready", "podAnnotations." + strings.ReplaceAll(kubelet.ReadyAfter, ".", `\.`) + "=never", 2, 0, stock},
		{"with settings.dryRun", "settings.dryRun=true", 2, 2, stock},
		{"with --dry-run=false", "controller.extraArgs={--dry-run=false,--disable-dry-run}", 2, 2, ours},
		{"with --dry-run", "controller.extraArgs={--dry-run}", 2, 2, stock},
		{"with DRY_RUN", "controller.env[0].name=DRY_RUN,controller.env[0].value=T", 2, 2, stock},
		{"with DRY_RUN from a ConfigMap", "controller.env[0].name=DRY_RUN,controller.env[0].valueFrom.configMapKeyRef.name=a,controller.env[0].valueFrom.configMapKeyRef.key=b", 2, 2, stock},
		{"with a Deployment for each node", "nodeNames={" + strings.Join(r.hosts, ",") + "}", 2, 2, ours},
		// The API server must go on watching the replicas although the policy was away.
		{"with the policy off", "admissionPolicy.enabled=false", 2, 2, stock},
		{"with the policy on again, and no replica", "replicas=0", 0, 0, stock},
		{"with two replicas again", "", 2, 2, ours},
	} {
		label := fmt.Sprint("step-", i)
		r.helm("upgrade", "--install", "--reset-values", name, chart, requiredValues, "--set=admissionPolicy.enabled=true,nameOverride=other,fullnameOverride="+deployment,
			"--set=strategy.type=Recreate,podLabels.step="+label, "--set="+step.values)
		r.awaitReplicas(r.namespace, label, step.pods, step.ready)
		r.awaitScheduler(step.want, step.when)
	}

	r.Must(r.Kube.AppsV1().Deployments(r.namespace).Delete(r.Ctx, deployment, metav1.DeleteOptions{}))
	r.awaitScheduler(stock, "once the Deployment is deleted")
	r.Deploy("web", 1, harness.DefaultScheduler(), func(pod *corev1.PodTemplateSpec) { pod.Spec.NodeSelector = nil })
	r.AwaitRunning("web", 1)
}

func TestPlainPolicyFindsThePlainYAMLsReplicas(t *testing.T) {
	r := prepare(t)
	r.labelNamespace()
	r.ApplyYAML(string(must(manifests.Config.ReadFile("config/admission-policy.yaml"))(t)))
	r.awaitScheduler(stock, "before the installation")

	plain := os.Expand(string(must(os.ReadFile(filepath.Join(root, plainYAML)))(t)), func(string) string { return "value" })
	for document := range strings.SplitSeq(plain, "\n---\n") {
		if strings.Contains(document, "\nkind: Deployment\n") {
			r.ApplyYAML(document)
		}
	}
	r.awaitScheduler(ours, "once it is installed")
	r.Must(r.Kube.AppsV1().Deployments(metav1.NamespaceSystem).Delete(r.Ctx, releaseName, metav1.DeleteOptions{}))
	r.awaitScheduler(stock, "once the Deployment is deleted")
}

func TestChartsPolicyInstallsBesideThePlainOne(t *testing.T) {
	r := prepare(t)
	r.labelNamespace()
	r.install()
	// The plain policy finds no replica here, since the release is not in kube-system.
	r.ApplyYAML(string(must(manifests.Config.ReadFile("config/admission-policy.yaml"))(t)))
	r.helm("upgrade", releaseName, chart, "--reuse-values", "--set=admissionPolicy.enabled=true")
	r.awaitScheduler(ours, "with both policies")
}

// The API server reads the replicas itself, but lets a policy name only parameters that its author may read.
func TestPolicysInstallerMustBeAbleToReadTheReplicas(t *testing.T) {
	r := prepare(t)
	r.ApplyYAML(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NAME},
 rules: [{apiGroups: [admissionregistration.k8s.io], resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings], verbs: [create, patch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NAME}, subjects: [{kind: User, name: installer}], roleRef: {kind: ClusterRole, name: $NAME}}`)
	config := rest.CopyConfig(r.Config)
	config.Impersonate.UserName = "installer"
	installer := &sandbox.Sandbox{Kube: kubernetes.NewForConfigOrDie(config)}
	policy := must(manifests.Config.ReadFile("config/admission-policy.yaml"))(t)
	awaitRefusal := func(field string) {
		r.Await("a refusal of "+field, func() bool {
			_, err := installer.Apply(r.Ctx, "", policy)
			return apierrors.IsInvalid(err) && strings.Contains(err.Error(), field)
		})
	}
	awaitRefusal("spec.paramKind")
	r.ApplyYAML(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NAME-get}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NAME-get}, subjects: [{kind: User, name: installer}], roleRef: {kind: ClusterRole, name: $NAME-get}}`)
	awaitRefusal("spec.paramRef")
	r.ApplyYAML(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: $NAME, namespace: kube-system}, rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: $NAME, namespace: kube-system}, subjects: [{kind: User, name: installer}], roleRef: {kind: Role, name: $NAME}}`)
	r.Await("the policy and its binding to be accepted", func() bool {
		_, err := installer.Apply(r.Ctx, "", policy)
		return err == nil
	})
	// This has the objects deleted with the test.
	r.ApplyYAML(string(policy))
}
