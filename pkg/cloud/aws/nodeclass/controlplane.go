package nodeclass

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// ControlPlane keeps the description of the cluster that nodes join: its endpoint, certificate
// authority, version, service range and DNS address. It is safe for concurrent use.
type ControlPlane struct {
	options Options
	core    kubernetes.Interface

	// mu guards the rest. No other lock is taken while it is held.
	mu               sync.Mutex
	description      lookup[api.Cluster]
	scoring          cluster.ResourceScoring
	customNetworking bool
}

// NewControlPlane returns a ControlPlane that knows nothing until it is refreshed.
func NewControlPlane(options Options, core kubernetes.Interface) *ControlPlane {
	return &ControlPlane{options: options, core: core}
}

// Refresh asks EKS about the cluster or, if that fails and the flags allow it, the API server.
func (c *ControlPlane) Refresh(ctx context.Context, client *api.Client) error {
	if c.options.CountPodAddresses {
		c.refreshNetworking(ctx)
	}
	described, err := client.Cluster(ctx, c.options.ClusterName)
	// The last scoring is kept through an outage, but not after the permission to ask is lost, since
	// it would then never be corrected.
	if err == nil || api.Classify(err).Kind == api.AccessDenied {
		c.mu.Lock()
		c.scoring = described.Scoring
		c.mu.Unlock()
	}
	if err != nil && c.options.eksOptional() {
		described, err = c.describeWithoutEKS(ctx)
	}
	if err == nil {
		described.DNS, err = c.dnsAddress(ctx)
	}
	described.Name = c.options.ClusterName
	described.Endpoint = cmp.Or(c.options.ClusterEndpoint, described.Endpoint)
	described.CABundle = cmp.Or(c.options.ClusterCABundle, described.CABundle)

	c.mu.Lock()
	defer c.mu.Unlock()
	// Only a description from EKS has an ARN. While this process lives, one from the API server does not replace
	// it, because the two may differ, and switching between them could drift nodes.
	if described.ARN != "" || c.description.value.ARN == "" || err != nil {
		c.description.set(described, err, time.Now())
	}
	return err
}

// dnsAddress reads the address of the Service kube-dns. It is unset if there is no such Service, or a headless one.
func (c *ControlPlane) dnsAddress(ctx context.Context) (netip.Addr, error) {
	service, err := c.core.CoreV1().Services(metav1.NamespaceSystem).Get(ctx, "kube-dns", metav1.GetOptions{})
	switch {
	case kube.IgnoreNotFound(err) != nil:
		return netip.Addr{}, fmt.Errorf("reading the Service kube-system/kube-dns: %w", err)
	case err != nil || service.Spec.ClusterIP == "" || service.Spec.ClusterIP == corev1.ClusterIPNone:
		return netip.Addr{}, nil
	}
	return netip.ParseAddr(service.Spec.ClusterIP)
}

// refreshNetworking reads from the VPC CNI's DaemonSet whether pods get their addresses from subnets of their own.
// Nothing else depends on the answer, so after a failure the last one stands.
func (c *ControlPlane) refreshNetworking(ctx context.Context) {
	list, err := c.core.AppsV1().DaemonSets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=aws-node"})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot tell whether the VPC CNI uses custom networking")
		return
	}
	custom := false
	for _, daemons := range list.Items {
		for _, container := range daemons.Spec.Template.Spec.Containers {
			custom = custom || slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool {
				on, _ := strconv.ParseBool(v.Value) // The CNI too takes any other value for false.
				return v.Name == "AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG" && on
			})
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.customNetworking = custom
}

func (c *ControlPlane) hasCustomNetworking() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.customNetworking
}

// SchedulerScoring is how the scheduler that EKS runs ranks nodes, or Kubernetes' default if that is not known.
func (c *ControlPlane) SchedulerScoring() cluster.ResourceScoring {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.scoring
}

// ARN returns the cluster's ARN, and asks EKS for it if no refresh has brought it.
func (c *ControlPlane) ARN(ctx context.Context, client *api.Client) (string, error) {
	if arn := c.get().value.ARN; arn != "" {
		return arn, nil
	}
	described, err := client.Cluster(ctx, c.options.ClusterName)
	return described.ARN, err
}

func (c *ControlPlane) get() lookup[api.Cluster] {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.description
}

// describeWithoutEKS describes a cluster that EKS does not run, or cannot be asked about.
func (c *ControlPlane) describeWithoutEKS(ctx context.Context) (described api.Cluster, err error) {
	server, err := c.core.Discovery().ServerVersion()
	if err != nil {
		return described, fmt.Errorf("asking the API server for its version: %w", err)
	}
	parsed, err := version.ParseGeneric(server.GitVersion)
	if err != nil {
		return described, fmt.Errorf("reading the API server's version: %w", err)
	}
	described.Version = fmt.Sprintf("%d.%d", parsed.Major(), parsed.Minor())
	if c.options.ClusterCABundle == "" {
		root, err := c.core.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
		if err != nil {
			return described, fmt.Errorf("reading the cluster's certificate authority, which --cluster-ca-bundle can give: %w", err)
		}
		described.CABundle = base64.StdEncoding.EncodeToString([]byte(root.Data["ca.crt"]))
	}
	// Clusters before 1.33 lack the object. Only AL2023 needs the range, and its user data reports a missing one.
	services, err := c.core.NetworkingV1().ServiceCIDRs().Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil || len(services.Spec.CIDRs) == 0 {
		return described, kube.IgnoreNotFound(err)
	}
	described.ServiceCIDR, err = netip.ParsePrefix(services.Spec.CIDRs[0])
	return described, err
}
