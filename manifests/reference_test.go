package manifests_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/reference"
)

const poolPage = "../docs/nodepool.md"

type property = apiextensionsv1.JSONSchemaProps

// schemaTables describe a schema's fields, and the rules that reach beyond one field.
type schemaTables struct{ fields, rules string }

func (s *schemaTables) addFields(prefix string, parent property) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field, path := parent.Properties[name], prefix+name
		element, inner := field, path+"."
		if field.Items != nil {
			element, inner = *field.Items.Schema, path+"[]."
		}
		var byDefault string
		if field.Default != nil {
			byDefault = reference.Code(string(field.Default.Raw))
		} else if slices.Contains(parent.Required, name) {
			byDefault = "required"
		}
		s.fields += reference.Row(reference.Code(path), typeOf(field), byDefault, strings.TrimSpace(field.Description))
		s.addRules(path, field)
		if field.Items != nil {
			s.addRules(path+"[]", element)
		}
		// Taints and conditions are Kubernetes' own types.
		if name != "conditions" && !strings.HasSuffix(strings.ToLower(name), "taints") {
			s.addFields(inner, element)
		}
	}
}

func (s *schemaTables) addRules(path string, field property) {
	for _, rule := range field.XValidations {
		s.rules += reference.Row(reference.Code(path), rule.Message)
	}
}

func typeOf(field property) string {
	switch {
	case len(field.Enum) > 0:
		var values []string
		for _, value := range field.Enum {
			values = append(values, reference.Code(strings.Trim(string(value.Raw), `"`)))
		}
		return strings.Join(values, ", ")
	case field.MaxItems != nil:
		return fmt.Sprintf("list of %s; up to %d", typeOf(*field.Items.Schema), *field.MaxItems)
	case field.Items != nil:
		return "list of " + typeOf(*field.Items.Schema)
	case field.AdditionalProperties != nil:
		return "map of " + typeOf(*field.AdditionalProperties.Schema)
	case field.XIntOrString:
		return "quantity"
	case field.Minimum != nil && field.Maximum != nil:
		return fmt.Sprintf("%v to %v", *field.Minimum, *field.Maximum)
	case field.Minimum != nil:
		return fmt.Sprintf("%v or more", *field.Minimum)
	}
	return field.Type
}

func TestNodePoolReference(t *testing.T) {
	content, err := manifests.CRDs.ReadFile("crds/karpenter.sh_nodepools.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(content, &crd); err != nil {
		t.Fatal(err)
	}
	tables := schemaTables{reference.Header("Field", "Type", "Default", "Meaning"), reference.Header("Field", "Message")}
	for _, part := range []string{"spec", "status"} {
		top := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties[part]
		tables.addRules(part, top)
		tables.addFields(part+".", top)
	}
	reference.Check(t, poolPage, "fields", tables.fields)
	reference.Check(t, poolPage, "rules", tables.rules)
}

func TestLabelReference(t *testing.T) {
	types := builtin.Catalog().InstanceTypes
	example := &types[slices.IndexFunc(types, func(it offering.InstanceType) bool { return it.Name == "g5.xlarge" })]
	values, table := requirement.Labels(example, example.Offerings[0]), reference.Header("Well-known label", "Example", "Also spelt")
	for _, key := range karpv1.WellKnownLabels() {
		var aliases []string
		for _, alias := range slices.Sorted(maps.Keys(karpv1.LabelAliases)) {
			if karpv1.LabelAliases[alias] == key {
				aliases = append(aliases, reference.Code(alias))
			}
		}
		table += reference.Row(reference.Code(key), reference.Code(values[key]), strings.Join(aliases, ", "))
	}
	reference.Check(t, poolPage, "labels", table)
}
