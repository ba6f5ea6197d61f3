package userdata

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// merged renders the user's data, or checks that the error names a cause and returns "".
func merged(t *testing.T, format Format, userData string) string {
	t.Helper()
	if !utf8.ValidString(userData) {
		t.Skip("the API server holds only UTF-8")
	}
	node := fullNode()
	node.UserData = userData
	data, err := Render(format, node)
	if err != nil {
		tooLarge := isTooLarge(err)
		if said := err.Error(); !tooLarge && !strings.HasPrefix(said, "not ") && !strings.HasSuffix(said, "must be a TOML table") {
			t.Fatalf("the error names no cause: %v", err)
		}
		return ""
	}
	if again := render(t, format, node); again != data {
		t.Fatalf("rendered as %q, and then as %q", data, again)
	}
	return data
}

func FuzzMIME(f *testing.F) {
	for _, seed := range []string{"echo hello", "#!/bin/sh\necho", "#cloud-config\nruncmd: []", "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n",
		"Content-Type: text/x-a\n\none", "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: text/x-a\n\none\n--B\n\ntwo\n--B--\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, userData string) {
		for _, format := range []Format{AL2023, AL2} {
			data := merged(t, format, userData)
			if data == "" {
				return
			}
			want, _ := userParts(userData)
			want = append(want, mimeParts(t, merged(t, format, ""))...)
			if got := mimeParts(t, data); !reflect.DeepEqual(got, want) {
				t.Fatalf("the parts are %q, want the user's and then ours: %q", got, want)
			}
			if text := strings.TrimLeft(userData, "\ufeff \t\r\n"); !mimeHeader.MatchString(text) && !strings.Contains(data, text) {
				t.Fatalf("the user's text is not in %q", data)
			}
		}
	})
}

func FuzzTOML(f *testing.F) {
	f.Add("[settings.kubernetes]\ncluster-name = 'other'\nnode-labels = {own = \"kept\"}\n[settings.host-containers.admin]\nenabled = true")
	f.Add("a.b = [1, 2.5, 'c', {d = 2030-01-01T12:00:00Z}]\n[[e]]\nf = \"\"\"\ng\"\"\"")
	f.Fuzz(func(t *testing.T, userData string) {
		data := merged(t, Bottlerocket, userData)
		if data == "" {
			return
		}
		got, ours := leaves(t, data), leaves(t, merged(t, Bottlerocket, ""))
		for path, value := range ours {
			if got[path] != value && !strings.Contains(path, "cluster-dns-ip") {
				t.Errorf("our %s is %s, want %s", path, got[path], value)
			}
		}
		for path, value := range leaves(t, strings.TrimPrefix(userData, "\ufeff")) {
			shared := strings.HasPrefix(path, `"settings""kubernetes"`) || strings.HasPrefix(path, `"settings""bootstrap-commands"`)
			if got[path] != value && !shared {
				t.Errorf("the user's %s is %s, want %s", path, got[path], value)
			}
		}
	})
}

// leaves returns a document's values by their path.
func leaves(t *testing.T, text string) map[string]string {
	t.Helper()
	document := table{}
	if err := toml.Unmarshal([]byte(text), &document); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	found := map[string]string{}
	var visit func(path string, parent table)
	visit = func(path string, parent table) {
		for key, value := range parent {
			if child, nested := value.(table); nested {
				visit(fmt.Sprintf("%s%q", path, key), child)
			} else {
				found[fmt.Sprintf("%s%q", path, key)] = fmt.Sprintf("%T %[1]v", value)
			}
		}
	}
	visit("", document)
	return found
}

func FuzzPowerShell(f *testing.F) {
	for _, seed := range []string{"Write-Host hello", "\ufeff<PowerShell>\r\nWrite-Host hello\r\n</PowerShell>\r\n", "</power</powershell>shell>"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, userData string) {
		data := merged(t, Windows, userData)
		if data == "" {
			return
		}
		ours := strings.TrimPrefix(merged(t, Windows, ""), "<powershell>")
		if len(powershellTag.FindAllString(data, -1)) != 2 || !strings.HasSuffix(data, ours) || strings.HasPrefix(data, "<powershell>\n\ufeff") {
			t.Fatalf("%q is not one script that ends with our command", data)
		}
		if !strings.ContainsAny(userData, "<\ufeff") && !strings.Contains(data, strings.TrimSpace(userData)) {
			t.Fatalf("the user's text is not in %q", data)
		}
	})
}

var (
	// A shell word of quoted runs and escaped quotes, and a PowerShell string or sum of strings.
	shellWord        = regexp.MustCompile(`(?s)--kubelet-extra-args ((?:'[^']*'|\\')+)\n$`)
	shellPiece       = regexp.MustCompile(`'([^']*)'|\\(')`)
	powershellString = regexp.MustCompile(`['‘’‚‛]((?:[^'‘’‚‛]|['‘’‚‛]{2})*)['‘’‚‛]`)
	powershellWord   = regexp.MustCompile(`-KubeletExtraArgs \(?((?:` + powershellString.String() + `(?: \+ )?)+)\)? -DNSClusterIP '[0-9.]+'\n</powershell>\n$`)
	doubledQuote     = regexp.MustCompile(`['‘’‚‛](['‘’‚‛])`)
)

// FuzzLabelText checks that each format's reader gets back a label and a taint as they were.
func FuzzLabelText(f *testing.F) {
	f.Add("a'b\"c $(d) `e`\nf: g\n[h]\n\u2019</powershell>\\")
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || len(text) > 500 {
			return
		}
		node := Node{Cluster: fullNode().Cluster, Labels: map[string]string{"l": text}, Taints: []corev1.Taint{{Key: "t", Value: text, Effect: corev1.TaintEffectNoSchedule}}}
		word := shellWord.FindStringSubmatch(mimeParts(t, render(t, AL2, node))[0].body)
		if word == nil || shellPiece.ReplaceAllString(word[1], "$1$2") != node.kubeletFlags() {
			t.Errorf("a shell would read %q", word)
		}

		script, read := render(t, Windows, node), ""
		if word := powershellWord.FindStringSubmatch(script); word != nil {
			for _, piece := range powershellString.FindAllStringSubmatch(word[1], -1) {
				read += doubledQuote.ReplaceAllString(piece[1], "$1")
			}
		}
		if read != node.kubeletFlags() || strings.Count(strings.ToLower(script), "</powershell>") != 1 {
			t.Errorf("PowerShell would read %q from %q", read, script)
		}

		if got := leaves(t, render(t, Bottlerocket, node))[`"settings""kubernetes""node-labels""l"`]; got != "string "+text {
			t.Errorf("TOML has %q", got)
		}

		// The YAML library refuses some control characters, which no label may hold.
		if data, err := Render(AL2023, node); err == nil {
			var config nodeConfig
			err := yaml.UnmarshalStrict([]byte(mimeParts(t, data)[0].body), &config)
			if k := config.Spec.Kubelet; err != nil || !slices.Equal(k.Flags, []string{"--node-labels=l=" + text}) || !slices.Equal(taintsIn(t, k.Config), node.Taints) {
				t.Errorf("YAML has %+v, %v", k, err)
			}
		}
	})
}
