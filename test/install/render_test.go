package install

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const plainYAML = "manifests/install/karpenter-scheduler.yaml"

func render(values ...string) (string, error) {
	return helm("", append([]string{"template", releaseName, chart, "--namespace=kube-system", "--kube-version=1.34.0", requiredValues}, values...)...)
}

// objects returns the documents of some kinds by kind and name.
func objects[T any](t testing.TB, manifest string, kinds ...string) map[string]T {
	found := map[string]T{}
	for document := range strings.SplitSeq("\n"+manifest, "\n---\n") {
		var meta metav1.PartialObjectMetadata
		if check(t, yaml.Unmarshal([]byte(document), &meta)); slices.Contains(kinds, meta.Kind) {
			var object T
			check(t, yaml.Unmarshal([]byte(document), &object))
			found[meta.Kind+"/"+meta.Name] = object
		}
	}
	return found
}

func TestChartLints(t *testing.T) {
	must(helm("", "lint", "--strict", chart, requiredValues))(t)
}

func TestWrongValuesAreNamed(t *testing.T) {
	if _, err := render("--kube-version=v1.33.5-eks-1"); err == nil || !strings.Contains(err.Error(), "needs Kubernetes 1.34") {
		t.Errorf("an old cluster gave %v", err)
	}
	for value, want := range map[string]string{
		"settings.clusterName=":                            "settings.clusterName is required",
		"settings.clusterName=a b":                         "clusterName",
		"settings.clustername=prod":                        "clustername",
		"settings.batchMaxDuration=10":                     "batchMaxDuration",
		"settings.preferencePolicy=respect":                "preferencePolicy",
		"settings.vmMemoryOverheadPercent=7.5":             "vmMemoryOverheadPercent",
		"settings.ignoreDRARequests=never":                 "ignoreDRARequests",
		"settings.featureGates.nodeRepair=yes":             "nodeRepair",
		"controller.image.repository=":                     "controller.image.repository is required",
		"controller.image.repository=karpenter/controller": "Karpenter's image",
		"replica=3":                         "replica",
		"mode=primary":                      "mode",
		"mode=replacement":                  "needs nodeNames",
		"schedulerName=karpenter-scheduler": "could never start",
		"admissionPolicy.enabled=true":      "needs Kubernetes 1.36",
	} {
		// The error begins with the command, which names the value too.
		_, err := render("--set=" + value)
		if err == nil {
			t.Errorf("%s is accepted", value)
		} else if _, said, _ := strings.Cut(err.Error(), "\n"); !strings.Contains(said, want) {
			t.Errorf("%s: got %s, want %q", value, said, want)
		}
	}
}

// roleFiles returns the files of manifests/rbac that match the patterns, each of which must match some.
func roleFiles(t testing.TB, patterns ...string) (files []string) {
	for _, pattern := range patterns {
		names := must(filepath.Glob(filepath.Join(root, "manifests/rbac", pattern)))(t)
		if len(names) == 0 {
			t.Fatalf("no role matches %s", pattern)
		}
		files = append(files, names...)
	}
	return files
}

func TestChartHasExactlyTheRolesOfItsSwitches(t *testing.T) {
	type grant struct {
		Metadata struct{ Namespace string }
		Rules    []rbacv1.PolicyRule
		RoleRef  rbacv1.RoleRef
		Subjects []rbacv1.Subject
	}
	kinds := []string{"ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"}
	for settings, optional := range map[string]string{
		`{}`:                    "",
		`{"featureGates":null}`: "",
		`{"surge":"false","featureGates":{"nodeOverlay":"false","CapacityBuffer":false,"staticCapacity":true}}`: "",
		`{"surge":true}`:             "surge",
		`{"surge":"true"}`:           "surge",
		`{"steerScaleDown":false}`:   "",
		`{"steerScaleDown":"false"}`: "",
		`{"steerScaleDown":false,"featureGates":{"podDeletionCostManagement":true}}`:   "deletion-costs",
		`{"steerScaleDown":false,"featureGates":{"PodDeletionCostManagement":"true"}}`: "deletion-costs",
		`{"featureGates":{"capacityBuffer":true}}`:                                     "capacity-buffer",
		`{"featureGates":{"CapacityBuffer":true}}`:                                     "capacity-buffer",
		`{"featureGates":{"nodeOverlay":"true"}}`:                                      "node-overlay",
		`{"featureGates":{"NodeOverlay":true}}`:                                        "node-overlay",
		`{"featureGates":{"NodeOverlay":false,"nodeOverlay":true}}`:                    "node-overlay",
		`{"featureGates":{"NodeOverlay":true,"nodeOverlay":false}}`:                    "",
		// These are the roles that the sandbox runs with.
		`{"surge":true,"featureGates":{"podDeletionCostManagement":true,"capacityBuffer":true,"nodeOverlay":true}}`: "*",
	} {
		files := roleFiles(t, "*.yaml")
		if optional != "" {
			files = append(files, roleFiles(t, "optional/"+optional+".yaml")...)
		}
		if optional != "*" && !strings.Contains(settings, "steerScaleDown") {
			files = append(files, roleFiles(t, "optional/deletion-costs.yaml")...)
		}
		var source []string
		for _, name := range files {
			source = append(source, string(must(os.ReadFile(name))(t)))
		}
		manifest := must(render("--set-json", "settings="+settings))(t)
		if got, want := objects[grant](t, manifest, kinds...), objects[grant](t, strings.Join(source, "\n---\n"), kinds...); !reflect.DeepEqual(got, want) {
			t.Errorf("with %s, the chart grants\n%+v\nand manifests/rbac\n%+v", settings, got, want)
		}
		if strings.Contains(manifest, "NodeOverlay=true") != strings.Contains(manifest, "karpenter-scheduler-node-overlay") {
			t.Errorf("with %s, the gate NodeOverlay and its role disagree", settings)
		}
	}
}

// A takeover is refused while CapacityBuffers or NodeOverlays exist and their feature gate is off. Listing them is
// therefore needed exactly when the features are off, and is the only right on them that the default roles have.
// Steering scale-downs, which patches pods, is on by default. So is serving ProvisioningRequests, which name PodTemplates.
func TestDefaultRolesGrantNothingThatIsOptional(t *testing.T) {
	var got []string
	for name, role := range objects[rbacv1.ClusterRole](t, must(render())(t), "ClusterRole") {
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				kind, _, _ := strings.Cut(resource, "/")
				if slices.Contains([]string{"deployments", "podtemplates", "capacitybuffers", "nodeoverlays"}, kind) || kind == "pods" && slices.Contains(rule.Verbs, "patch") {
					got = append(got, fmt.Sprintf("%s grants %v on %s", name, rule.Verbs, resource))
				}
			}
		}
	}
	slices.Sort(got)
	want := []string{
		"ClusterRole/karpenter-scheduler-deletion-costs grants [patch] on pods",
		"ClusterRole/karpenter-scheduler-provisioner grants [get] on podtemplates",
		"ClusterRole/karpenter-scheduler-takeover grants [list] on capacitybuffers",
		"ClusterRole/karpenter-scheduler-takeover grants [list] on nodeoverlays",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the rights on optional features' objects are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestNoNameIsKarpentersOnceTheManualsValuesAreCleared(t *testing.T) {
	const cleared = "fullnameOverride=,podDisruptionBudget.name=,serviceAccount.name=,serviceAccount.create=true"
	wantIn(t, "docs/install.md", string(must(os.ReadFile(filepath.Join(root, "docs/install.md")))(t)), cleared)
	manifest := must(render("--values=test/install/testdata/karpenter-values.yaml", "--set=fullnameOverride=karpenter", "--set="+cleared))(t)
	found := objects[struct{}](t, manifest, "ServiceAccount", "PodDisruptionBudget", "Deployment", "Service", "ClusterRole", "ClusterRoleBinding")
	if len(found) == 0 {
		t.Fatal("the chart made nothing")
	}
	for name := range found {
		if !strings.Contains(name, "/karpenter-scheduler") {
			t.Errorf("the chart makes %s", name)
		}
	}
}

func TestUnusualValuesReachThePod(t *testing.T) {
	manifest := must(render("--set-json", `settings={"clusterName":20260101,"provisionForSchedulers":[],"batchIdleDuration":0,"featureGates":{"SchedulerAsyncAPICalls":true}}`,
		"--set-json", `controller={"image":{"repository":"mine","tag":1234567},"extraArgs":["--v=2"],"resources":{"limits":{"cpu":"250m"}},"secure":{"port":0},"healthProbe":{"port":8080},`+
			`"env":[{"name":"LOG_LEVEL","value":"debug"}],"sidecarContainer":[{"name":"side","image":"side"}],"sidecarVolumeMounts":[{"name":"v","mountPath":"/v"}]}`,
		"--set-json", `schedulerConfig={"percentageOfNodesToScore":30}`,
		"--set=fullnameOverride=other,serviceAccount.create=false,strategy.type=Recreate,affinity=null,tolerations=null,terminationGracePeriodSeconds=0,replicas=0",
		"--set=settings.clusterName=20260101"))(t)
	deployment := objects[appsv1.Deployment](t, manifest, "Deployment")["Deployment/other"].Spec
	pod := deployment.Template.Spec
	if len(pod.Containers) != 2 || len(pod.Containers[1].VolumeMounts) != 1 || pod.Affinity != nil || pod.TerminationGracePeriodSeconds == nil ||
		*deployment.Replicas != 0 || deployment.Strategy.RollingUpdate != nil || len(objects[corev1.ServiceAccount](t, manifest, "ServiceAccount")) > 0 {
		t.Fatalf("the chart made:\n%s", manifest)
	}
	main := pod.Containers[0]
	if !strings.HasSuffix(main.Image, ":1234567") || len(main.Ports) != 1 || len(main.Resources.Requests) > 0 || !slices.Contains(main.Args, "--v=2") {
		t.Errorf("the container is %+v", main)
	}
	for name, want := range map[string]string{
		"CLUSTER_NAME": "20260101", "PROVISION_FOR_SCHEDULERS": "", "BATCH_IDLE_DURATION": "0", "FEATURE_GATES": "SchedulerAsyncAPICalls=true", "LOG_LEVEL": "debug",
	} {
		if got := slices.DeleteFunc(slices.Clone(main.Env), func(v corev1.EnvVar) bool { return v.Name != name }); len(got) != 1 || got[0].Value != want {
			t.Errorf("%s is %+v, want %q once", name, got, want)
		}
	}
	wantIn(t, "the configuration", objects[corev1.ConfigMap](t, manifest, "ConfigMap")["ConfigMap/other"].Data["config.yaml"],
		"percentageOfNodesToScore: 30", "schedulerName: karpenter-scheduler")
}

func TestPlainYAMLIsCurrent(t *testing.T) {
	if run(t, root, filepath.Join(root, "tools", "render.sh")) != string(must(os.ReadFile(filepath.Join(root, plainYAML)))(t)) {
		t.Errorf("%s is stale: run `make docs`", plainYAML)
	}
}
