// Package check judges whether karpenter-scheduler will work in a cluster and its AWS account. It does no I/O:
// package gather reads the Facts, and package trial launches a node.
package check

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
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

// Facts are all that Judge goes by.
type Facts struct {
	Given      Given
	Kubeconfig Kubeconfig
	// Notes say what was assumed.
	Notes []string

	Version *version.Info
	// RootCA is the cluster's certificate authority in PEM, if it could be read.
	RootCA    string
	Installed Fact[Installations]
	// Planned is our Deployment as the user would install it, or nil, and Default as the chart would with no values.
	Planned, Default *Installation
	// Provisioning is whether some process of ours manages the nodes now.
	Provisioning Fact[bool]
	Nodes        Fact[[]corev1.Node]
	// Pods are those on the nodes that Candidates returns.
	Pods       Fact[[]corev1.Pod]
	DaemonSets Fact[[]appsv1.DaemonSet]
	// MapRoles is that key of the ConfigMap aws-auth.
	MapRoles Fact[string]
	// KarpenterVersions are those of karpenter.sh that the API server serves.
	KarpenterVersions Fact[[]string]
	Pools             Fact[[]karpv1.NodePool]
	Classes           Fact[[]Class]
	Overlays          Fact[[]v1alpha1.NodeOverlay]
	Buffers           Fact[[]autoscalingv1beta1.CapacityBuffer]
	// Leftovers name the pools and classes of trial launches, which Pools and Classes leave out.
	Leftovers []string

	Region string
	// Account has an error too if the cluster proves to be elsewhere, so that nothing else of AWS is judged.
	Account     Fact[api.Account]
	ClusterName string
	EKS         Fact[api.ClusterSetup]
	// Binding is that of our service account, and KarpenterBinding that of Karpenter's.
	Binding, KarpenterBinding Binding
	// Roles has an entry for each of RolesToRead, and AccessEntries the entry's type for each of NodeRoles.
	Roles         map[string]Fact[api.Role]
	AccessEntries map[string]Fact[string]
	OIDCProvider  Fact[bool]
	// VPCSubnets and VPCGroups are the IDs in the cluster's VPC.
	VPCSubnets, VPCGroups Fact[sets.Set[string]]
	Rights                Fact[[]Right]
	Queue                 Fact[api.QueueSetup]
	Rules                 Fact[[]Rule]
}

// Class is an EC2NodeClass and what it selects.
type Class struct {
	*awsv1.EC2NodeClass

	Subnets Fact[[]api.Subnet]
	Groups  Fact[[]awsv1.SecurityGroup]
	Images  Fact[api.Images]
	// Role is the name of the nodes' role. It is empty if the class's instance profile is missing or has none.
	Role Fact[string]
}

func (c Class) topic(id ID) Topic { return Topic{id, awsv1.KindEC2NodeClass + " " + c.Name} }

// Release says what this build accepts.
type Release struct {
	// Supports returns an error for an API server that the scheduler cannot run with.
	Supports func(*version.Info) (warning string, err error)
	// Refuses returns a sentence for each setting of an Installation that would stop our start-up.
	Refuses func(settings map[string]string) []string
}

// Judge returns at least one line for every check but those of a launch.
func Judge(f *Facts, release Release) *Report {
	report := &Report{Cluster: f.ClusterName, Region: f.Region, Caller: f.Account.Value.Caller, Notes: f.Notes}
	report.Add(slices.Concat(
		[]Line{f.judgeVersion(release), f.judgeEKS(), f.judgeAuthenticationMode(), f.judgeControllerRole()},
		f.judgeRights(),
		f.judgeNodeRoles(),
		f.eachClass(Subnets, f.judgeSubnets), f.eachClass(SecurityGroups, f.judgeGroups), f.eachClass(Images, f.judgeImages),
		[]Line{f.judgeQueue()}, f.judgeRules(),
		[]Line{f.judgeSpotRole(), f.judgePlacement()},
		f.judgeDaemonSets(), f.judgeObjects(), f.judgeSettings(release), f.judgeLeftovers(),
	)...)
	return report
}

// ServiceAccount is the one that the controller runs as, or will.
func (f *Facts) ServiceAccount() types.NamespacedName {
	found := f.deployment().ServiceAccount()
	return types.NamespacedName{Namespace: cmp.Or(f.Given.Namespace, found.Namespace), Name: cmp.Or(f.Given.ServiceAccount, found.Name)}
}

// deployment is ours, as it is installed or else as it is planned.
func (f *Facts) deployment() *Installation {
	return cmp.Or(f.Installed.Value.Ours, f.Planned, f.Default)
}

// setting returns ours if we are installed or planned, and else Karpenter's, which a migration carries over.
func (f *Facts) setting(flag string) string {
	return cmp.Or(f.Installed.Value.Ours, f.Planned, f.Installed.Value.Karpenter, &Installation{}).Settings[flag]
}

// runsOutside reports whether the controller is a process outside the cluster, as on a laptop.
func (f *Facts) runsOutside() bool {
	return f.Installed.Err == nil && f.Installed.Value.Ours == nil && f.Provisioning.Value
}

// ourPools leaves out the pools of other providers.
func (f *Facts) ourPools() []karpv1.NodePool {
	return slices.DeleteFunc(slices.Clone(f.Pools.Value), func(p karpv1.NodePool) bool { return !p.Spec.Template.Spec.NodeClassRef.IsEC2NodeClass() })
}

func (f *Facts) classOf(pool *karpv1.NodePool) *awsv1.EC2NodeClass {
	for _, class := range f.Classes.Value {
		if class.Name == pool.Spec.Template.Spec.NodeClassRef.Name {
			return class.EC2NodeClass
		}
	}
	return nil
}

// noClasses says why there is no class to judge, if there is none.
func (f *Facts) noClasses() error {
	if f.Classes.Err == nil && len(f.Classes.Value) == 0 {
		return UnknownError{"there is no EC2NodeClass", "give its file with -f"}
	}
	return f.Classes.Err
}

func (f *Facts) eachClass(id ID, judge func(Class) Line) (lines []Line) {
	if err := cmp.Or(f.Account.Err, f.noClasses()); err != nil {
		return []Line{Topic{Check: id}.Skip(err)}
	}
	for _, class := range f.Classes.Value {
		lines = append(lines, judge(class))
	}
	return lines
}
