package manifest_test

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/api/equality"
)

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{deployment("a", 2), job("a", ""), pool("", ""), nodeClass(nil), statefulSetWithClaim, "[{kind: List, items: [&a {}, *a]}]",
		workload("DaemonSet", "a", "", containers), pod("a", "containers: [{name: a, image: a, resources: {limits: {cpu: 1e3, memory: 1Gi}}}]"),
		`{"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}]}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, err := read(text)
		if err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				named := strings.HasPrefix(line, "standard input") || strings.HasPrefix(line, "stopped after")
				if !named || len(line) > 3100 || strings.ContainsFunc(line, unicode.IsControl) {
					t.Fatalf("the error is no short line that names its file: %q", line)
				}
			}
			return
		}
		if podCount(set) > 100 {
			return
		}
		all := pods(set)
		for _, pod := range all {
			if pod.Name == "" || pod.UID == "" || len(pod.Spec.Containers) == 0 {
				t.Fatalf("incomplete pod: %v", pod)
			}
		}
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\ufeff") {
			return
		}
		redirected, err := encoding.UTF16(encoding.LittleEndian, encoding.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		if err != nil {
			t.Fatal(err)
		}
		again := load(t, redirected)
		if !equality.Semantic.DeepEqual(pods(again), all) || len(again.NodePools) != len(set.NodePools) || !slices.Equal(again.Notes, set.Notes) {
			t.Fatalf("in UTF-16 with CRLF it is read as %+v, not as %+v", again, set)
		}
	})
}
