package check

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// Kubeconfig is what the user's kubeconfig says of the cluster.
type Kubeconfig struct {
	// Server is the API server's URL, and Cluster the name of its entry.
	Server, Cluster string
	// ExecArgs are the arguments of the command that gets a token.
	ExecArgs []string
}

var (
	eksEndpoint = regexp.MustCompile(`(?i)\.([a-z]+(?:-[a-z]+)+-\d+)\.(?:eks\.amazonaws\.com|api\.aws)`)
	// These are how `aws eks update-kubeconfig` and eksctl name a cluster's entry.
	eksEntry    = regexp.MustCompile(`^arn:[^:]+:eks:([^:]+):\d+:cluster/(.+)$`)
	eksctlEntry = regexp.MustCompile(`^(.+)\.([^.]+)\.eksctl\.io$`)
)

func (k Kubeconfig) entry() (name, region string) {
	if match := eksEntry.FindStringSubmatch(k.Cluster); match != nil {
		return match[2], match[1]
	}
	if match := eksctlEntry.FindStringSubmatch(k.Cluster); match != nil {
		return match[1], match[2]
	}
	return "", ""
}

func (k Kubeconfig) execFlag(flag string) string {
	for i, arg := range k.ExecArgs {
		if value, has := strings.CutPrefix(arg, flag+"="); has {
			return value
		} else if arg == flag && i+1 < len(k.ExecArgs) {
			return k.ExecArgs[i+1]
		}
	}
	return ""
}

// FindRegion returns the region that the user, the kubeconfig or the nodes state, if any does.
func (f *Facts) FindRegion() string {
	_, region := f.Kubeconfig.entry()
	if match := eksEndpoint.FindStringSubmatch(f.Kubeconfig.Server); match != nil {
		region = strings.ToLower(match[1])
	}
	for i := range f.Nodes.Value {
		if node := &f.Nodes.Value[i]; strings.HasPrefix(node.Spec.ProviderID, "aws:") {
			region = cmp.Or(region, node.Labels[corev1.LabelTopologyRegion])
		}
	}
	return cmp.Or(f.Given.Region, region)
}

// FindClusterName returns the name that the user, a controller or the kubeconfig states, if any does.
func (f *Facts) FindClusterName() string {
	name, _ := f.Kubeconfig.entry()
	return cmp.Or(f.Given.ClusterName, f.Controller.setting("cluster-name"), name, f.Kubeconfig.execFlag("--cluster-name"), f.Kubeconfig.execFlag("-i"))
}

// IsThisCluster reports whether an EKS cluster is the kubeconfig's. Its certificate authority
// tells where a proxy or a tunnel has another address.
func (f *Facts) IsThisCluster(c api.ClusterSetup) bool {
	address := func(url string) string {
		return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(url), "/"), ":443")
	}
	ca, _ := base64.StdEncoding.DecodeString(c.CABundle) // What does not decode matches nothing.
	ca = bytes.TrimSpace(ca)
	return c.Name != "" && address(c.Endpoint) == address(f.Kubeconfig.Server) || len(ca) > 0 && strings.Contains(f.RootCA, string(ca))
}

// Elsewhere reports whether EKS has shown that the kubeconfig's cluster is not the named one of this account and region.
func (f *Facts) Elsewhere() bool {
	switch c := f.EKS.Value; {
	case f.EKS.Err != nil:
		return false
	case c.Name == "":
		return !f.Controller.eksOptional()
	default:
		return !f.IsThisCluster(c) && (f.RootCA != "" || eksEndpoint.MatchString(f.Kubeconfig.Server))
	}
}

// NoEKS says why the cluster's setup in EKS is not known, if it is not.
func (f *Facts) NoEKS() error {
	if err := cmp.Or(f.Account.Err, f.EKS.Err); err != nil || f.EKS.Value.Name != "" {
		return err
	}
	return UnknownError{"EKS does not run this cluster", "see to it yourself, or prove it with --launch"}
}

// MinorVersion is Kubernetes', such as 1.34.
func (f *Facts) MinorVersion() string { return cmp.Or(f.EKS.Value.Version, f.serverVersion()) }

func (f *Facts) serverVersion() string {
	return f.Version.Major + "." + strings.TrimSuffix(f.Version.Minor, "+")
}

func judgeVersion(f *Facts, release Release) Line {
	t := Topic{Check: KubernetesVersion}
	switch warning, err := release.Supports(f.Version); {
	case err != nil:
		return t.Fail(err.Error(), "upgrade the cluster first")
	case warning != "":
		return t.Warn(warning, "use a later release of karpenter-scheduler")
	default:
		return t.Pass("the API server is Kubernetes " + f.serverVersion())
	}
}

func judgeEKS(f *Facts) Line {
	const remedy = "use credentials of the cluster's account (AWS_PROFILE), and give --region and --cluster-name"
	t, c := Topic{Check: EKSCluster}, f.EKS.Value
	where := fmt.Sprintf("account %s, region %s", f.Account.Value.ID, f.Region)
	switch {
	case f.Elsewhere() && c.Name != "":
		return t.Fail(fmt.Sprintf("%s is at %s, and is not the kubeconfig's cluster", c.ARN, c.Endpoint), remedy)
	case f.Elsewhere():
		return t.Fail(fmt.Sprintf("EKS has no cluster %s in %s", cmp.Or(f.ClusterName, "at "+f.Kubeconfig.Server), where), remedy)
	case f.NoEKS() != nil:
		return t.Skip(cmp.Or(f.EKS.Err, f.NoEKS()))
	case !f.IsThisCluster(c):
		return t.Skip(UnknownError{c.ARN + " has another address than the kubeconfig's cluster, whose certificate authority could not be read",
			"run check as a Kubernetes user who may get the ConfigMap kube-system/kube-root-ca.crt"})
	default:
		return t.Pass(c.ARN + " is the kubeconfig's cluster")
	}
}

func judgeAuthenticationMode(f *Facts) Line {
	t, c := Topic{Check: AuthenticationMode}, f.EKS.Value
	switch {
	case f.NoEKS() != nil:
		return t.Skip(f.NoEKS())
	case c.HasAccessEntries():
		return t.Pass(c.AuthenticationMode + " allows access entries")
	default:
		return t.Warn(c.AuthenticationMode+" allows no access entries, so a stack that makes one rolls back",
			"deploy the stack with NodeAccess=none and map the node role in aws-auth; or, which cannot be undone: aws eks update-cluster-config --name "+
				c.Name+" --access-config authenticationMode=API_AND_CONFIG_MAP")
	}
}
