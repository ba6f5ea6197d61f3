package scheduler

import karplisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1"

// UsePools lets scoring read the NodePools. Call it before Run. Scheduling does not wait for the lister's cache to fill.
func (s *Scheduler) UsePools(pools karplisters.NodePoolLister) { s.plugin.Pools = pools }
