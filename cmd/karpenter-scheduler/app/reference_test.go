package app

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/reference"
)

const settingsPage = "../../../docs/settings.md"

// chartValue is a value of the chart that has a comment, or is under settings.
type chartValue struct{ path, byDefault, comment string }

func chartValues(t *testing.T) (values []chartValue) {
	content, err := os.ReadFile("../../../manifests/chart/values.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		t.Fatal(err)
	}
	var walk func(prefix string, mapping *yaml.Node)
	walk = func(prefix string, mapping *yaml.Node) {
		for pair := range slices.Chunk(mapping.Content, 2) {
			path, comment := prefix+pair[0].Value, strings.TrimSpace(strings.ReplaceAll(pair[0].HeadComment, "# ", ""))
			if pair[1].Kind == yaml.MappingNode && (comment == "" || path == "settings") {
				walk(path+".", pair[1])
				continue
			}
			var value any
			if err := pair[1].Decode(&value); err != nil {
				t.Fatal(err)
			}
			text, _ := json.Marshal(value) // It came from YAML with plain keys.
			values = append(values, chartValue{path, string(text), comment})
		}
	}
	walk("", document.Content[0])
	return values
}

// flag returns the flag that a value under settings stands for. Gates are maps in the chart, and lists as flags.
func (v chartValue) flag(s *settings) *pflag.Flag {
	for _, flag := range s.envFlags {
		if strings.EqualFold(v.path, "settings."+strings.ReplaceAll(flag.Name, "-", "")) && !strings.HasSuffix(flag.Name, "feature-gates") {
			return flag
		}
	}
	return nil
}

func TestChartHasTheFlagsDefaults(t *testing.T) {
	s := newSettings()
	for _, value := range chartValues(t) {
		flag := value.flag(s)
		if flag == nil {
			if value.comment == "" {
				t.Errorf("the chart's %s has no comment and is no flag", value.path)
			}
			continue
		}
		if err := flag.Value.Set(strings.Trim(value.byDefault, `[]"`)); err != nil || flag.Value.String() != flag.DefValue {
			t.Errorf("the chart's %s is %s (%v), and --%s is %s", value.path, value.byDefault, err, flag.Name, flag.DefValue)
		}
	}
}

func TestReferenceOfSettingsIsCurrent(t *testing.T) {
	s, inChart := newSettings(), map[*pflag.Flag]string{}
	var values, flags, gates strings.Builder
	values.WriteString(reference.Header("Value", "Default", "Meaning"))
	for _, value := range chartValues(t) {
		switch flag := value.flag(s); {
		case flag != nil:
			inChart[flag] = value.path
		case len(value.byDefault) > 60:
			values.WriteString(reference.Row(reference.Code(value.path), "see `values.yaml`", value.comment))
		default:
			values.WriteString(reference.Row(reference.Code(value.path), reference.Code(strings.Trim(value.byDefault, `"`)), value.comment))
		}
	}
	reference.Check(t, settingsPage, "values", values.String())

	for _, section := range s.sections.Order {
		var rows string
		s.sections.FlagSets[section].VisitAll(func(flag *pflag.Flag) {
			if slices.Contains(s.envFlags, flag) && flag.Name != "feature-gates" {
				rows += reference.Row(reference.Code("--"+flag.Name), reference.Code(inChart[flag]), reference.Code(strings.Trim(flag.DefValue, "[]")), flag.Usage)
			}
		})
		if rows != "" {
			fmt.Fprintf(&flags, "\n### %s%s\n\n%s%s", strings.ToUpper(section[:1]), section[1:], reference.Header("Flag", "In the chart", "Default", "Meaning"), rows)
		}
	}
	reference.Check(t, settingsPage, "flags", flags.String())

	gates.WriteString(reference.Header("Gate", "Default"))
	for _, name := range slices.Sorted(maps.Keys(s.gates.enabled)) {
		gates.WriteString(reference.Row(reference.Code(name), fmt.Sprint(s.gates.enabled[name])))
	}
	reference.Check(t, settingsPage, "gates", gates.String())
}
