package userdata

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"k8s.io/apimachinery/pkg/util/version"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// table is untyped so that the user's settings survive, whichever Bottlerocket release defines them.
type table = map[string]any

// kubernetesKeys are the keys of settings.kubernetes, from KubernetesSettingsV1 in bottlerocket-os/bottlerocket-settings-sdk.
// Bottlerocket does not boot with any other. Karpenter leaves others out, so a class that works there may have some.
var kubernetesKeys = strings.Fields(`
	allowed-unsafe-sysctls api-server authentication-mode bootstrap-token
	cloud-provider cluster-certificate cluster-dns-ip cluster-domain cluster-name
	container-log-max-files container-log-max-size container-log-max-workers container-log-monitor-interval container-runtime-endpoint
	cpu-cfs-quota-enforced cpu-manager-policy cpu-manager-policy-options cpu-manager-reconcile-period credential-providers
	device-ownership-from-security-context event-burst event-qps
	eviction-hard eviction-max-pod-grace-period eviction-soft eviction-soft-grace-period
	hostname-override hostname-override-source ids-per-pod
	image-gc-high-threshold-percent image-gc-low-threshold-percent image-maximum-gc-age image-minimum-gc-age
	kube-api-burst kube-api-qps kube-reserved kube-reserved-memory-min log-level max-parallel-image-pulls max-pods
	memory-manager-policy memory-manager-reserved-memory memory-reservation-policy memory-swap-behavior memory-throttling-factor
	merge-default-eviction-settings node-ip node-labels node-taints pod-infra-container-image pod-pids-limit provider-id
	registry-burst registry-qps reserved-cpus seccomp-default server-certificate server-key server-tls-bootstrap
	shutdown-grace-period shutdown-grace-period-for-critical-pods single-process-oom-kill standalone-mode
	static-pods static-pods-enabled system-reserved topology-manager-policy topology-manager-policy-options topology-manager-scope`)

// parseBottlerocket reads the user's data, less the unknown keys of settings.kubernetes, which it returns in order.
func parseBottlerocket(userData string) (document table, unknown []string, err error) {
	document = table{}
	if err := toml.Unmarshal([]byte(strings.TrimPrefix(userData, "\ufeff")), &document); err != nil {
		if decoding, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := decoding.Position()
			return nil, nil, fmt.Errorf("not valid TOML at line %d: %w", line, err)
		}
		return nil, nil, fmt.Errorf("not valid TOML: %w", err)
	}
	settings, err := subtable(document, "settings", "kubernetes")
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if !slices.Contains(kubernetesKeys, key) {
			delete(settings, key)
			unknown = append(unknown, key)
		}
	}
	return document, unknown, err
}

// Ignored returns a sentence for each setting in a class's user data that Render leaves out.
func Ignored(class *awsv1.EC2NodeClass) (notes []string) {
	if class.Family() != awsv1.AMIFamilyBottlerocket {
		return nil
	}
	_, unknown, _ := parseBottlerocket(class.Spec.UserData) // Render reports data that cannot be read.
	for _, key := range unknown {
		notes = append(notes, "spec.userData: settings.kubernetes."+key+" is not a Bottlerocket setting that this release knows, so it is left out")
	}
	return notes
}

func renderBottlerocket(node Node) (string, error) {
	document, _, err := parseBottlerocket(node.UserData)
	if err != nil {
		return "", err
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
	// The cluster's address is only a default, which the user's own outranks.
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
