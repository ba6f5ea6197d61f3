package manifest

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	kubectlyaml "sigs.k8s.io/yaml"
)

// FuzzScalar checks that a key or a value that both can read means to a plan what it means to kubectl.
func FuzzScalar(f *testing.F) {
	for _, seed := range []string{"a", "yes", "'no'", "010", "0x1f", "0o17", "1_000", "1e3", ".5", "2024-01-02", "1:30", "~", "18446744073709551615", "0o+0", "7e40", ".NaN"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, scalar string) {
		// The rest is structure and tags, or is refused.
		if strings.ContainsFunc(scalar, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune("[]{}!?&*<", r) }) {
			return
		}
		for _, text := range []string{"key: " + scalar, scalar + ": value"} {
			var want, got any
			theirs, err := kubectlyaml.YAMLToJSON([]byte(text))
			if err != nil || json.Unmarshal(theirs, &want) != nil {
				continue
			}
			for doc, err := range (file{text: []byte(text)}).documents(new(maxAliasBytes)) {
				if err == nil && (json.Unmarshal(doc.JSON, &got) != nil || !reflect.DeepEqual(got, want)) {
					t.Errorf("%q is read as %s, and by kubectl as %s", text, doc.JSON, theirs)
				}
				break
			}
		}
	})
}

func TestMergesAreReadAsKubectlReadsThem(t *testing.T) {
	for _, text := range []string{
		"<<: {a: 1, b: 1}\na: 2",
		"a: 2\n<<: {a: 1, b: 1}",
		"<<: [{a: 1}, {a: 2, b: 2}]",
		"<<: {a: 1}\n<<: {a: 2}",
	} {
		want, err := kubectlyaml.YAMLToJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		for doc, err := range (file{text: []byte(text)}).documents(new(maxAliasBytes)) {
			if err != nil || string(doc.JSON) != string(want) {
				t.Errorf("%q is read as %s (%v), and by kubectl as %s", text, doc.JSON, err, want)
			}
		}
	}
}
