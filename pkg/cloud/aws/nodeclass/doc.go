// Package nodeclass turns EC2NodeClasses into something that can be launched from.
//
// The Controller resolves each class: it looks up the subnets, security groups, images and other
// resources that the class selects, validates the result, and writes the class's status, hash and
// finalizer. The result is a Resolved, an immutable value that the catalog and the launcher work
// from. The Store keeps the latest state of each class, and answers from memory whether a class is
// ready and whether a node has drifted from it.
package nodeclass

import (
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
)

// Options are the provider's settings that bear on node classes. Each is the flag of like name.
type Options struct {
	ClusterName     string
	ClusterEndpoint string
	ClusterCABundle string
	// EKSControlPlane insists on EKS's description of the cluster, even if the endpoint is given.
	EKSControlPlane bool

	Sizing sizing.Options
	// CountPodAddresses says that pods take their addresses from their node's subnet.
	CountPodAddresses bool

	AMIRefresh           time.Duration
	SubnetRefresh        time.Duration
	SecurityGroupRefresh time.Duration

	IsolatedVPC      bool
	DisableDryRun    bool
	ReservedCapacity bool
}

// eksOptional reports whether the API server can describe the cluster if EKS does not.
func (o Options) eksOptional() bool { return o.ClusterEndpoint != "" && !o.EKSControlPlane }
