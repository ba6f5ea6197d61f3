// Package userdata renders what an instance reads at boot to join the cluster, merged with the
// user's own data. Equal input gives equal bytes, because launch templates are named by their content.
package userdata

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// maxBytes is EC2's limit on user data before base64.
const maxBytes = 16 << 10

// Format is the kind of user data that an operating system reads.
type Format int

// The formats. Custom passes the user's data on unchanged.
const (
	Custom Format = iota
	AL2023
	AL2
	Bottlerocket
	Windows
)

// Node is everything that an instance needs to know to join the cluster.
type Node struct {
	Cluster Cluster
	// Kubelet has the JSON names of the kubelet's own configuration file.
	Kubelet awsv1.KubeletConfiguration
	Labels  map[string]string
	Taints  []corev1.Taint
	// RAID0 puts the kubelet's and the container runtime's files on the instance store.
	RAID0 bool
	// ImageName may tell the version of the operating system.
	ImageName string
	// UserData is the node class's own.
	UserData string
}

// Cluster is the control plane to join.
type Cluster struct {
	Name     string
	Endpoint string
	// CABundle is PEM in base64.
	CABundle string
	// ServiceCIDR may be unset for every format but AL2023.
	ServiceCIDR netip.Prefix
	// DNS is the address of the cluster's DNS Service, if it has one.
	DNS netip.Addr
}

// Render returns the user data, not yet in base64.
func Render(format Format, node Node) (string, error) {
	data, err := node.UserData, error(nil)
	switch format {
	case AL2023:
		data, err = renderAL2023(node)
	case AL2:
		data, err = renderAL2(node)
	case Bottlerocket:
		data, err = renderBottlerocket(node)
	case Windows:
		data = renderWindows(node)
	case Custom:
	}
	if err != nil {
		return "", err
	}
	if len(data) > maxBytes {
		return "", fmt.Errorf("user data is %d bytes with the bootstrap settings added, and EC2 allows %d", len(data), maxBytes)
	}
	return data, nil
}

// dnsIP is the first of the kubelet's DNS servers, or else the cluster's. It is empty if neither is known.
func (n Node) dnsIP() string {
	if len(n.Kubelet.ClusterDNS) > 0 {
		return n.Kubelet.ClusterDNS[0]
	}
	if address := cmp.Or(n.Cluster.DNS, n.Cluster.usualDNS()); address.IsValid() {
		return address.String()
	}
	return ""
}

// usualDNS is the tenth service address, where EKS puts CoreDNS. It is unset if the range is.
func (c Cluster) usualDNS() netip.Addr {
	address := c.ServiceCIDR.Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	return address
}

// labels leaves out those with which a kubelet refuses to start. They reach the Node at registration.
func (n Node) labels() map[string]string {
	labels := maps.Clone(n.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool {
		domain, _, found := strings.Cut(key, "/")
		within := func(parent string) bool { return strings.HasSuffix("."+domain, "."+parent) }
		return found && (within("kubernetes.io") || within("k8s.io")) &&
			!within("node.kubernetes.io") && !within("kubelet.kubernetes.io")
	})
	return labels
}

// kubeletFlags is the configuration for the bootstrap scripts that take a command line.
func (n Node) kubeletFlags() string {
	var flags []string
	text := func(name, value string) {
		if value != "" {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	number := func(name string, value *int32) {
		if value != nil {
			text(name, strconv.Itoa(int(*value)))
		}
	}
	taints := make([]string, len(n.Taints))
	for i, taint := range n.Taints {
		taints[i] = taint.ToString()
	}
	k := n.Kubelet
	text("node-labels", joinPairs(n.labels(), "="))
	text("register-with-taints", strings.Join(taints, ","))
	if len(k.ClusterDNS) > 1 {
		text("cluster-dns", strings.Join(k.ClusterDNS, ","))
	}
	number("max-pods", k.MaxPods)
	number("pods-per-core", k.PodsPerCore)
	text("kube-reserved", joinPairs(k.KubeReserved, "="))
	text("system-reserved", joinPairs(k.SystemReserved, "="))
	text("eviction-hard", joinPairs(k.EvictionHard, "<"))
	text("eviction-soft", joinPairs(k.EvictionSoft, "<"))
	text("eviction-soft-grace-period", joinPairs(k.EvictionSoftGracePeriod, "="))
	number("eviction-max-pod-grace-period", k.EvictionMaxPodGracePeriod)
	number("image-gc-high-threshold", k.ImageGCHighThresholdPercent)
	number("image-gc-low-threshold", k.ImageGCLowThresholdPercent)
	if k.CPUCFSQuota != nil {
		text("cpu-cfs-quota", strconv.FormatBool(*k.CPUCFSQuota))
	}
	return strings.Join(flags, " ")
}

func joinPairs(pairs map[string]string, between string) string {
	joined := make([]string, 0, len(pairs))
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		joined = append(joined, key+between+pairs[key])
	}
	return strings.Join(joined, ",")
}
