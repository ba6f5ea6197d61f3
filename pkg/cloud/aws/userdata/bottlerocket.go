package userdata

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"k8s.io/apimachinery/pkg/util/version"
)

// table is untyped so that the user's settings survive, whichever Bottlerocket release defines them.
type table = map[string]any

func renderBottlerocket(node Node) (string, error) {
	document := table{}
	if err := toml.Unmarshal([]byte(strings.TrimPrefix(node.UserData, "\ufeff")), &document); err != nil {
		if decoding, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := decoding.Position()
			return "", fmt.Errorf("not valid TOML at line %d: %w", line, err)
		}
		return "", fmt.Errorf("not valid TOML: %w", err)
	}
	if err := setKubernetes(document, node); err != nil {
		return "", err
	}
	if node.RAID0 {
		commands, err := subtable(document, "settings", "bootstrap-commands")
		if err != nil {
			return "", err
		}
		// The name sorts first, so that the user's commands find the disks mounted.
		commands["000-mount-instance-storage"] = table{
			"essential": true,
			"mode":      "always",
			"commands":  [][]string{{"apiclient", "ephemeral-storage", "init"}, bindCommand(node.ImageName)},
		}
	}
	rendered, err := toml.Marshal(document)
	return string(rendered), err
}

// bottlerocketVersion matches the names that AWS gives. In any other, a version may be the image's own and not Bottlerocket's.
var bottlerocketVersion = regexp.MustCompile(`bottlerocket-aws-k8s-[\d.]+(?:-nvidia)?(?:-fips)?-(?:x86_64|aarch64)-v(\d+\.\d+\.\d+)`)

// bindCommand moves folders to the instance store. From 1.46 on Bottlerocket moves all that it can, SOCI's images among
// them, if none is named. An earlier one would then fail to boot, so an image of unknown version is given the list.
func bindCommand(imageName string) []string {
	command := []string{"apiclient", "ephemeral-storage", "bind"}
	if match := bottlerocketVersion.FindStringSubmatch(imageName); match != nil {
		if release, err := version.ParseGeneric(match[1]); err == nil && release.AtLeast(version.MajorMinor(1, 46)) {
			return command
		}
	}
	return append(command, "--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods")
}

func setKubernetes(document table, node Node) error {
	settings, err := subtable(document, "settings", "kubernetes")
	if err != nil {
		return err
	}
	k := node.Kubelet
	settings["cluster-name"] = node.Cluster.Name
	settings["api-server"] = node.Cluster.Endpoint
	settings["cluster-certificate"] = node.Cluster.CABundle
	// The address worked out from the service range is only a default, which the user's own outranks.
	if _, given := settings["cluster-dns-ip"]; len(k.ClusterDNS) > 1 {
		settings["cluster-dns-ip"] = k.ClusterDNS
	} else if ip := node.dnsIP(); len(k.ClusterDNS) == 1 || (!given && ip != "") {
		settings["cluster-dns-ip"] = ip
	}
	setIfGiven(settings, "max-pods", k.MaxPods)
	setIfGiven(settings, "eviction-max-pod-grace-period", k.EvictionMaxPodGracePeriod)
	setIfGiven(settings, "image-gc-high-threshold-percent", k.ImageGCHighThresholdPercent)
	setIfGiven(settings, "image-gc-low-threshold-percent", k.ImageGCLowThresholdPercent)
	setIfGiven(settings, "cpu-cfs-quota-enforced", k.CPUCFSQuota)
	for key, values := range map[string]map[string]string{
		"kube-reserved":              k.KubeReserved,
		"system-reserved":            k.SystemReserved,
		"eviction-hard":              k.EvictionHard,
		"eviction-soft":              k.EvictionSoft,
		"eviction-soft-grace-period": k.EvictionSoftGracePeriod,
	} {
		if len(values) > 0 {
			settings[key] = values
		}
	}

	taints := map[string][]string{}
	for _, taint := range node.Taints {
		taints[taint.Key] = append(taints[taint.Key], taint.Value+":"+string(taint.Effect))
	}
	settings["node-taints"] = taints

	labels, err := subtable(document, "settings", "kubernetes", "node-labels")
	if err != nil {
		return err
	}
	for key, value := range node.labels() {
		labels[key] = value
	}
	return nil
}

func setIfGiven[T int32 | bool](settings table, key string, value *T) {
	if value != nil {
		settings[key] = *value
	}
}

// subtable returns the table at a path, creating what is missing.
func subtable(parent table, path ...string) (table, error) {
	for i, key := range path {
		if _, exists := parent[key]; !exists {
			parent[key] = table{}
		}
		child, ok := parent[key].(table)
		if !ok {
			return nil, fmt.Errorf("%s must be a TOML table", strings.Join(path[:i+1], "."))
		}
		parent = child
	}
	return parent, nil
}
