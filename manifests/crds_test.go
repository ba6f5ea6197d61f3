package manifests_test

import (
	"io/fs"
	"strings"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apimachinery/pkg/util/json"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
)

func readCRD(t *testing.T, name string) *apiextensions.CustomResourceDefinition {
	t.Helper()
	data, err := manifests.CRDs.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.UnmarshalStrict(data, &crd); err != nil {
		t.Fatal(err)
	}
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(&crd)
	var internal apiextensions.CustomResourceDefinition
	if err := apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(&crd, &internal, nil); err != nil {
		t.Fatal(err)
	}
	return &internal
}

// The API server refuses a CRD whose CEL rules do not compile or could cost too much.
func TestAPIServerAcceptsCRDs(t *testing.T) {
	names, err := fs.Glob(manifests.CRDs, "crds/*.yaml")
	if err != nil || len(names) != 5 {
		t.Fatalf("got CRDs %v and error %v, want five", names, err)
	}
	for _, name := range append(names, "crds/optional/autoscaling.x-k8s.io_provisioningrequests.yaml", "crds/optional/scheduling.x-k8s.io_podgroups.yaml") {
		for _, err := range validation.ValidateCustomResourceDefinition(t.Context(), readCRD(t, name)) {
			t.Errorf("%s: %s: %s", name, err.Field, err.Detail)
		}
	}
}

// The rules for new objects are tested through pkg/manifest.
func TestRulesForUpdates(t *testing.T) {
	class := func(kind, name string) string {
		return `{"template": {"spec": {"nodeClassRef": {"group": "g", "kind": "` + kind + `", "name": "` + name + `"}}}}`
	}
	for _, c := range []struct{ resource, before, after, want string }{
		{"nodepools", `{"replicas": 1}`, `{"replicas": 2}`, ""},
		{"nodepools", `{}`, `{"replicas": 2}`, "replicas cannot be added"},
		{"nodepools", `{"replicas": 1}`, `{}`, "replicas cannot be added to or removed"},
		{"nodepools", class("A", "a"), class("A", "b"), ""},
		{"nodepools", class("A", "a"), class("B", "a"), "kind of a pool's node class cannot be changed"},
		{"nodeclaims", `{"expireAfter": "1h"}`, `{"expireAfter": "1h"}`, ""},
		{"nodeclaims", `{"expireAfter": "1h"}`, `{"expireAfter": "2h"}`, "spec cannot be changed"},
	} {
		structural, err := schema.NewStructural(readCRD(t, "crds/karpenter.sh_"+c.resource+".yaml").Spec.Validation.OpenAPIV3Schema)
		if err != nil {
			t.Fatal(err)
		}
		var versions []any
		if err := json.Unmarshal([]byte(`[{"spec": `+c.before+`}, {"spec": `+c.after+`}]`), &versions); err != nil {
			t.Fatal(err)
		}
		errs, _ := cel.NewValidator(structural, true, celconfig.PerCallLimit).
			Validate(t.Context(), nil, structural, versions[1], versions[0], celconfig.RuntimeCELCostBudget)
		if (len(errs) == 0) != (c.want == "") || (len(errs) > 0 && !strings.Contains(errs[0].Detail, c.want)) {
			t.Errorf("%s from %s to %s: got %v, want %q", c.resource, c.before, c.after, errs, c.want)
		}
	}
}
