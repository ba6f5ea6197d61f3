package app

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// WithAWS has the provisioner reach AWS through the client that open returns, such as one that calls a simulator.
// It is for this module's tests, and may change in any release.
func WithAWS(open func(context.Context) (*api.Client, error)) Option {
	return func(s *settings) { s.openAWS = open }
}

func addAWSFlags(fs *pflag.FlagSet, o *aws.Options) {
	fs.StringVar(&o.ClusterName, "cluster-name", o.ClusterName, "The cluster's name, by which EKS is asked about it and its instances are tagged. Required.")
	fs.StringVar(&o.ClusterEndpoint, "cluster-endpoint", o.ClusterEndpoint, "The API server's URL for new nodes. By default, the one that EKS gives.")
	fs.StringVar(&o.ClusterCABundle, "cluster-ca-bundle", o.ClusterCABundle, "The API server's certificate authority for new nodes, as PEM in base64. By default, the cluster's own.")
	fs.BoolVar(&o.EKSControlPlane, "eks-control-plane", o.EKSControlPlane,
		"Launch nothing until EKS has described the cluster. Otherwise, with --cluster-endpoint, the API server can stand in for EKS.")
	fs.StringVar(&o.InterruptionQueue, "interruption-queue", o.InterruptionQueue, "The name or URL of the SQS queue of interruption notices. Without it none is read.")
	fs.Float64Var(&o.Sizing.MemoryOverhead, "vm-memory-overhead-percent", o.Sizing.MemoryOverhead,
		"The share, from 0 to 1, of a type's advertised memory that is taken to be missing until a node shows the truth.")
	fs.Int64Var(&o.Sizing.ReservedENIs, "reserved-enis", o.Sizing.ReservedENIs, "Network interfaces of each node that hold no pod addresses: 1 with custom networking.")
	fs.BoolVar(&o.CountPodAddresses, "count-pod-addresses", o.CountPodAddresses,
		"Plan no more pods than a subnet has addresses for. Turn it off if pods take theirs from elsewhere, as on an overlay network.")
	fs.DurationVar(&o.AMIRefresh, "ami-refresh-interval", o.AMIRefresh, "How often each node class's images are looked up.")
	fs.DurationVar(&o.SecurityGroupRefresh, "security-group-refresh-interval", o.SecurityGroupRefresh, "How often each node class's security groups are looked up.")
	fs.DurationVar(&o.SubnetRefresh, "subnet-refresh-interval", o.SubnetRefresh, "How often each node class's subnets and their free addresses are looked up.")
	fs.BoolVar(&o.IsolatedVPC, "isolated-vpc", o.IsolatedVPC, "Never call the Pricing API: on-demand prices come from a built-in table.")
	fs.BoolVar(&o.DisableDryRun, "disable-dry-run", o.DisableDryRun, "Call a node class ready without trying a launch as a dry run.")
	fs.BoolVar(&o.ZonalShift, "enable-zonal-shift", o.ZonalShift, "Launch, reboot and terminate nothing in a zone that a zonal shift has moved the cluster away from.")
}

// newProvider does no I/O, so that an outage of AWS never keeps the scheduler from starting.
func (s *settings) newProvider(connection *kube.Cluster) (cloud.Provider, error) {
	options := s.aws
	options.ReservedCapacity = s.gates.enabled[gateReservedCapacity]
	cluster := aws.Cluster{Kube: connection.Kube, Karpenter: connection.Karpenter, Informers: connection.Cache.KarpenterInformers, Events: connection.Events}
	return aws.New(options, cluster, s.openAWS)
}
