package userdata

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// nodeConfig is the part of nodeadm's node.eks.aws/v1alpha1 NodeConfig that we set.
type nodeConfig struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Cluster struct {
			Name                 string `json:"name"`
			APIServerEndpoint    string `json:"apiServerEndpoint"`
			CertificateAuthority string `json:"certificateAuthority"`
			CIDR                 string `json:"cidr"`
		} `json:"cluster"`
		Instance struct {
			LocalStorage struct {
				Strategy string `json:"strategy"`
			} `json:"localStorage"`
		} `json:"instance,omitzero"`
		Kubelet struct {
			Config awsv1.KubeletConfiguration `json:"config"`
			Flags  []string                   `json:"flags,omitempty"`
		} `json:"kubelet"`
	} `json:"spec"`
}

// renderAL2023 puts our NodeConfig last, because nodeadm lets later parts win.
func renderAL2023(node Node) (string, error) {
	if !node.Cluster.ServiceCIDR.IsValid() {
		return "", errors.New("AL2023 needs the cluster's service CIDR, which eks:DescribeCluster did not give")
	}
	parts, err := userParts(node.UserData)
	if err != nil {
		return "", err
	}
	config := nodeConfig{APIVersion: "node.eks.aws/v1alpha1", Kind: "NodeConfig"}
	cluster, kubelet := &config.Spec.Cluster, &config.Spec.Kubelet
	cluster.Name = node.Cluster.Name
	cluster.APIServerEndpoint = node.Cluster.Endpoint
	cluster.CertificateAuthority = node.Cluster.CABundle
	cluster.CIDR = node.Cluster.ServiceCIDR.String()
	kubelet.Config = node.Kubelet
	// nodeadm works out the usual address itself. Any other is only a default, which the user's own outranks.
	if dns := node.dnsIP(); len(node.Kubelet.ClusterDNS) == 0 && dns != node.Cluster.usualDNS().String() && !slices.ContainsFunc(parts, setsClusterDNS) {
		kubelet.Config.ClusterDNS = []string{dns}
	}
	kubelet.Config.Other = map[string]json.RawMessage{}
	maps.Copy(kubelet.Config.Other, node.Kubelet.Other)
	if len(node.Taints) > 0 {
		if kubelet.Config.Other["registerWithTaints"], err = json.Marshal(node.Taints); err != nil {
			return "", err
		}
	}
	if labels := joinPairs(node.labels(), "="); labels != "" {
		kubelet.Flags = []string{"--node-labels=" + labels}
	}
	if node.RAID0 {
		config.Spec.Instance.LocalStorage.Strategy = "RAID0"
	}
	document, err := yaml.Marshal(config)
	if err != nil {
		return "", err
	}
	return joinMIME(append(parts, newPart(nodeConfigType, string(document))))
}

func setsClusterDNS(p part) bool {
	var config nodeConfig
	return yaml.Unmarshal([]byte(p.body), &config) == nil && len(config.Spec.Kubelet.Config.ClusterDNS) > 0
}

func renderAL2(node Node) (string, error) {
	parts, err := userParts(node.UserData)
	if err != nil {
		return "", err
	}
	command := []string{"/etc/eks/bootstrap.sh", shellQuote(node.Cluster.Name)}
	option := func(name, value string) {
		if value != "" {
			command = append(command, "--"+name, shellQuote(value))
		}
	}
	option("apiserver-endpoint", node.Cluster.Endpoint)
	option("b64-cluster-ca", node.Cluster.CABundle)
	if node.Cluster.ServiceCIDR.Addr().Is6() {
		option("ip-family", "ipv6")
		option("service-ipv6-cidr", node.Cluster.ServiceCIDR.String())
	}
	option("dns-cluster-ip", node.dnsIP())
	if node.Kubelet.MaxPods != nil {
		option("use-max-pods", "false")
	}
	option("kubelet-extra-args", node.kubeletFlags())
	if node.RAID0 {
		option("local-disks", "raid0")
	}
	return joinMIME(append(parts, newPart(shellType, "#!/bin/bash -xe\n"+strings.Join(command, " ")+"\n")))
}

func shellQuote(s string) string {
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
