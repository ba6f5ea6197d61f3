package provisioner

import (
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// Env is what the loops work on: the cluster, the cloud, and what can be bought there.
type Env struct {
	*kube.Cluster
	Cloud     cloud.Provider
	Offerings *Offerings
}

// NewEnv starts nothing.
func NewEnv(cluster *kube.Cluster, provider cloud.Provider) *Env {
	return &Env{Cluster: cluster, Cloud: provider, Offerings: &Offerings{cache: cluster.Cache, cloud: provider}}
}
