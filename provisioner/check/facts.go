// Package check judges whether karpenter-scheduler will work in a cluster and its AWS account. It does no I/O:
// package gather reads the Facts, and package trial launches a node.
package check

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// TrialKey is the label of what a trial launch creates, and the taint of its node. Its value is the trial's name.
const TrialKey = "karpenter-scheduler/check"

// Fact is something that was read, or else why it could not be. What does not exist is a zero Value without an Err.
type Fact[T any] struct {
	Value T
	Err   error
}

// Given is what the user has said. Any of it may be empty.
type Given struct {
	ClusterName, Region       string
	Namespace, ServiceAccount string
	// ControllerRole is an ARN or a name, and Queue a URL or a name.
	ControllerRole, Queue string
}

// Facts are all that Judge goes by. Their methods only look things up, also for package gather, which reads one fact
// after another. The checks are the functions named judge….
type Facts struct {
	Given      Given
	Kubeconfig Kubeconfig
	// Notes say what was assumed.
	Notes []string

	Version *version.Info
	// RootCA is the cluster's certificate authority in PEM, if it could be read.
	RootCA     string
	Controller Controller
	Objects    Objects
	Nodes      Fact[[]corev1.Node]
	// Pods are those on the nodes that Candidates returns.
	Pods       Fact[[]corev1.Pod]
	DaemonSets Fact[[]appsv1.DaemonSet]
	// MapRoles is that key of the ConfigMap aws-auth.
	MapRoles Fact[string]

	Region string
	// Account has an error too if the cluster proves to be elsewhere, so that nothing else of AWS is judged.
	Account     Fact[api.Account]
	ClusterName string
	EKS         Fact[api.ClusterSetup]
	// Binding is that of our service account, and KarpenterBinding that of Karpenter's.
	Binding, KarpenterBinding Binding
	// Roles has an entry for each of RolesToRead, and AccessEntries the entry's type for each of Objects.NodeRoles.
	Roles         map[string]Fact[api.Role]
	AccessEntries map[string]Fact[string]
	OIDCProvider  Fact[bool]
	// VPCSubnets and VPCGroups are the IDs in the cluster's VPC.
	VPCSubnets, VPCGroups Fact[sets.Set[string]]
	Rights                Fact[[]Right]
	Queue                 Fact[api.QueueSetup]
	Rules                 Fact[[]Rule]
}

// ServiceAccount is the one that the controller runs as, or will.
func (f *Facts) ServiceAccount() types.NamespacedName {
	found := f.Controller.deployment().ServiceAccount()
	return types.NamespacedName{Namespace: cmp.Or(f.Given.Namespace, found.Namespace), Name: cmp.Or(f.Given.ServiceAccount, found.Name)}
}
