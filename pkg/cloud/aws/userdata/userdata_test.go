package userdata

import (
	"encoding/json"
	"flag"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func fullNode() Node {
	return Node{
		Cluster: Cluster{Name: "prod", Endpoint: "https://api.example", CABundle: "Q0E=", ServiceCIDR: netip.MustParsePrefix("10.100.0.0/16")},
		Kubelet: awsv1.KubeletConfiguration{
			MaxPods: new(int32(29)), PodsPerCore: new(int32(10)), CPUCFSQuota: new(false),
			KubeReserved:                map[string]string{"memory": "574Mi", "cpu": "70m"},
			SystemReserved:              map[string]string{"pid": "100"},
			EvictionHard:                map[string]string{"memory.available": "5%"},
			EvictionSoft:                map[string]string{"memory.available": "10%"},
			EvictionSoftGracePeriod:     map[string]string{"memory.available": "1m0s"},
			EvictionMaxPodGracePeriod:   new(int32(60)),
			ImageGCHighThresholdPercent: new(int32(80)), ImageGCLowThresholdPercent: new(int32(60)),
		},
		Labels: map[string]string{"team": "a", "node-role.kubernetes.io/worker": "", "node.kubernetes.io/pool": "x"},
		Taints: []corev1.Taint{
			{Key: "karpenter.sh/unregistered", Effect: corev1.TaintEffectNoExecute},
			{Key: "gpu", Value: "true", Effect: corev1.TaintEffectNoSchedule},
		},
		RAID0: true,
	}
}

func render(t *testing.T, format Format, node Node) string {
	t.Helper()
	data, err := Render(format, node)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func mimeParts(t *testing.T, data string) []part {
	t.Helper()
	parts, err := splitMIME(data)
	if err != nil {
		t.Fatal(err)
	}
	return parts
}

func TestGolden(t *testing.T) {
	for name, tc := range map[string]struct {
		format   Format
		cidr     string
		userData string
	}{
		"al2023":   {AL2023, "10.100.0.0/16", "echo hello"},
		"al2":      {AL2, "172.20.0.0/16", "#!/bin/sh\necho hello"},
		"al2-ipv6": {AL2, "fd30:1c53:5f8a::/108", ""},
		"windows":  {Windows, "10.100.0.0/16", "<powershell>\nWrite-Host hello\n</powershell>"},
		"bottlerocket": {Bottlerocket, "10.100.0.0/16", `
[settings.kubernetes]
cluster-name = "other"
cluster-dns-ip = "169.254.20.10"
registry-qps = 20
node-labels = {own = "kept", team = "overruled"}
[settings.host-containers.admin]
enabled = true`},
	} {
		t.Run(name, func(t *testing.T) {
			node := fullNode()
			node.Cluster.ServiceCIDR, node.UserData = netip.MustParsePrefix(tc.cidr), tc.userData
			got := strings.ReplaceAll(render(t, tc.format, node), "\r\n", "\n")
			path := filepath.Join("testdata", name+".txt")
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if want, err := os.ReadFile(path); err != nil || got != string(want) {
				t.Errorf("differs from %s (%v); got:\n%s", path, err, got)
			}
		})
	}
}

func TestUserPartsComeFirstWithTheirType(t *testing.T) {
	const config = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n"
	for userData, want := range map[string][]string{
		"":                                    nil,
		"#!/bin/sh\ncat <<E\n" + config + "E": {shellType},
		config:                                {nodeConfigType},
		"#cloud-config\nruncmd: []":           {"text/cloud-config"},
		"\nContent-Type: multipart/mixed; boundary=\"B\"\nMIME-Version: 1.0\n\n--B\nContent-Type: text/x-a\n\none\n--B\nContent-Type: text/x-b\n\ntwo\n--B--\n": {"text/x-a", "text/x-b"},
	} {
		node := fullNode()
		node.UserData = userData
		var got []string
		for _, p := range mimeParts(t, render(t, AL2023, node)) {
			got = append(got, p.header.Get("Content-Type"))
		}
		if want = append(want, nodeConfigType); !slices.Equal(got, want) {
			t.Errorf("%q: parts %q, want %q", userData, got, want)
		}
	}
}

func TestBadUserDataIsExplained(t *testing.T) {
	for _, tc := range []struct {
		format         Format
		userData, want string
	}{
		{Bottlerocket, "a = 1\n#!/bin/sh\necho hi", "not valid TOML at line 3"},
		{Bottlerocket, "[settings]\nkubernetes = 1", "settings.kubernetes must be a TOML table"},
		{AL2023, "Content-Type: multipart/mixed; boundary=B\n\n--B\n\nunclosed", "no closing boundary"},
		{AL2, "Content-Type: multipart/mixed; boundary=B\n\n--C\n\nother\n--C--\n", "not valid MIME"},
		{AL2023, "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n spec: [", "not a valid NodeConfig"},
	} {
		node := fullNode()
		node.UserData = tc.userData
		if _, err := Render(tc.format, node); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%q: error %v, want %q", tc.userData, err, tc.want)
		}
	}
}

func TestSizeLimit(t *testing.T) {
	node := fullNode()
	node.UserData = strings.Repeat("#", maxBytes)
	if got := render(t, Custom, node); got != node.UserData {
		t.Error("Custom changed the user's data")
	}
	_, err := Render(AL2023, node)
	if !isTooLarge(err) {
		t.Errorf("error %v, want one that names EC2's limit", err)
	}
}

func TestAwkwardTextStaysText(t *testing.T) {
	const text = "a'b\"c $(echo d) `echo e` $HOME\nf: g\n[h]\n\u2019</powershell>\\"
	node := Node{
		Cluster: fullNode().Cluster,
		Labels:  map[string]string{"l": text},
		Taints:  []corev1.Taint{{Key: "t", Value: text, Effect: corev1.TaintEffectNoSchedule}},
	}
	flags := "--node-labels=l=" + text + " --register-with-taints=t=" + text + ":NoSchedule"

	t.Run("shell", func(t *testing.T) {
		script := mimeParts(t, render(t, AL2, node))[0].body
		out, err := exec.CommandContext(t.Context(), "sh", "-c", strings.Replace(script, "/etc/eks/bootstrap.sh", `printf '%s|'`, 1)).Output()
		if err != nil || !strings.HasSuffix(string(out), "|--kubelet-extra-args|"+flags+"|") {
			t.Errorf("the shell read %q (%v)", out, err)
		}
	})
	t.Run("YAML", func(t *testing.T) {
		var config nodeConfig
		if err := yaml.UnmarshalStrict([]byte(mimeParts(t, render(t, AL2023, node))[0].body), &config); err != nil {
			t.Fatal(err)
		}
		if k := config.Spec.Kubelet; k.Flags[0] != "--node-labels=l="+text || taintsIn(t, k.Config)[0].Value != text {
			t.Errorf("read back %+v", k)
		}
	})
	t.Run("TOML", func(t *testing.T) {
		var document struct {
			Settings struct {
				Kubernetes struct {
					Labels map[string]string   `toml:"node-labels"`
					Taints map[string][]string `toml:"node-taints"`
				}
			}
		}
		if err := toml.Unmarshal([]byte(render(t, Bottlerocket, node)), &document); err != nil {
			t.Fatal(err)
		}
		if k := document.Settings.Kubernetes; k.Labels["l"] != text || k.Taints["t"][0] != text+":NoSchedule" {
			t.Errorf("read back %+v", k)
		}
	})
	t.Run("PowerShell", func(t *testing.T) {
		const escaped = "a''b\"c $(echo d) `echo e` $HOME\nf: g\n[h]\n\u2019\u2019<' + '/powershell>\\"
		script := render(t, Windows, node)
		if want := "-KubeletExtraArgs ('" + strings.ReplaceAll(flags, text, escaped) + "') "; !strings.Contains(script, want) {
			t.Errorf("%q lacks %q", script, want)
		}
		if n := strings.Count(script, "</powershell>"); n != 1 {
			t.Errorf("%d closing tags", n)
		}
	})
}

func isTooLarge(err error) bool {
	return err != nil && strings.HasSuffix(err.Error(), "and EC2 allows 16384")
}

func taintsIn(t *testing.T, config awsv1.KubeletConfiguration) (taints []corev1.Taint) {
	t.Helper()
	if err := json.Unmarshal(config.Other["registerWithTaints"], &taints); err != nil {
		t.Fatal(err)
	}
	return taints
}

func TestOnlyAWSsImageNamesTellBottlerocketsVersion(t *testing.T) {
	for name, listed := range map[string]bool{
		"bottlerocket-aws-k8s-1.34-x86_64-v1.46.0-431fe75a":                 false,
		"copy-of-bottlerocket-aws-k8s-1.34-nvidia-aarch64-v1.50.0-80b90b32": false,
		"bottlerocket-aws-k8s-1.34-x86_64-v1.45.0-c44d8b7e-hardened-v2.0.0": true,
		"bottlerocket-hardened-v2.0.0":                                      true,
	} {
		if command := bindCommand(name); slices.Contains(command, "--dirs") != listed {
			t.Errorf("%s is given %v", name, command)
		}
	}
}

func TestTheDNSServiceIsTheDefault(t *testing.T) {
	const service, own = "10.100.7.53", "169.254.20.10"
	for format, userData := range map[Format]string{
		AL2023:       "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {config: {clusterDNS: [" + own + "]}}}",
		Bottlerocket: "settings.kubernetes.cluster-dns-ip = '" + own + "'",
		AL2:          "", Windows: "",
	} {
		node := fullNode()
		usual := render(t, format, node)
		node.Cluster.DNS = netip.MustParseAddr("10.100.0.10")
		if got := render(t, format, node); got != usual {
			t.Errorf("a Service at the tenth address changes the user data to:\n%s", got)
		}
		node.Cluster.DNS = netip.MustParseAddr(service)
		expect := func(want, unwanted string) {
			if got := render(t, format, node); !strings.Contains(got, want) || strings.Contains(got, unwanted) {
				t.Errorf("want %s and not %s in:\n%s", want, unwanted, got)
			}
		}
		expect(service, "10.100.0.10")
		if node.UserData = userData; userData != "" {
			expect(own, service)
		}
		node.UserData, node.Kubelet.ClusterDNS = "", []string{own}
		expect(own, service)
	}
}
