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
	Zones     *ZoneHealth
}

// NewEnv starts nothing.
func NewEnv(cluster *kube.Cluster, provider cloud.Provider) *Env {
	zones := &ZoneHealth{cache: cluster.Cache, cloud: provider, records: map[poolZone]zoneRecord{}}
	return &Env{Cluster: cluster, Cloud: provider, Zones: zones, Offerings: &Offerings{cache: cluster.Cache, cloud: provider, zones: zones}}
}
