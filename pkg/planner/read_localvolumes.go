package planner

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// staticDriver stands in for the CSI driver of a static class, so that a node's free volumes are counted as its attachments are.
func staticDriver(class *storagev1.StorageClass) string { return "StorageClass " + class.Name }

// withStaticVolumeLimits returns the input with a limit on each node's claims of each static class whose volumes
// belong to single nodes. The filters would let any number of planned pods count on one free volume. A node that has
// published none yet is taken to get as many as the best of the others has.
func withStaticVolumeLimits(in Input) Input {
	if in.Cluster.StorageClasses == nil {
		return in
	}
	classes, _ := in.Cluster.StorageClasses.List(labels.Everything()) // A cache cannot fail to list.
	for _, class := range classes {
		if !cluster.IsStatic(class) {
			continue
		}
		driver := staticDriver(class)
		needed := maxClaimsOfOnePod(in, driver)
		if needed == 0 {
			continue
		}
		free, most := countByHost(in.Cluster.VolumesOf(class))
		if most == 0 {
			continue
		}
		expected := max(most, needed)
		in.Pools, in.Cluster.Nodes = poolsWithVolumeLimit(in.Pools, driver, expected), slices.Clone(in.Cluster.Nodes)
		for i := range in.Cluster.Nodes {
			node := &in.Cluster.Nodes[i]
			limit, published := free[node.Node.Labels[corev1.LabelHostname]]
			if !published && cluster.IsStarting(node.Node) {
				limit = expected
			}
			node.VolumeLimits = withVolumeLimit(node.VolumeLimits, driver, limit)
		}
	}
	return in
}

func maxClaimsOfOnePod(in Input, driver string) (most int32) {
	for i := range in.Groups {
		var claims int32
		for v := range volumesOf(in.Groups[i].Pod, in.Cluster.Listers) {
			if v.driver == driver {
				claims++
			}
		}
		most = max(most, claims)
	}
	return most
}

// countByHost returns the free volumes of each host that has any, and the most that one has in all. It returns
// nothing if several nodes can reach one of the volumes.
func countByHost(volumes []*corev1.PersistentVolume) (free map[string]int32, most int32) {
	free, all := map[string]int32{}, map[string]int32{}
	for _, volume := range volumes {
		host := cluster.HostOf(volume)
		if host == "" {
			return nil, 0
		}
		count := free[host]
		if volume.Status.Phase == corev1.VolumeAvailable {
			count++
		}
		all[host]++
		free[host], most = count, max(most, all[host])
	}
	return free, most
}

func withVolumeLimit(limits map[string]int32, driver string, limit int32) map[string]int32 {
	with := map[string]int32{driver: limit}
	maps.Copy(with, limits)
	return with
}

func poolsWithVolumeLimit(pools []Pool, driver string, limit int32) []Pool {
	pools = slices.Clone(pools)
	replaceInstanceTypes(pools, func(pool Pool) []offering.InstanceType {
		limited := slices.Clone(pool.InstanceTypes)
		for i := range limited {
			limited[i].VolumeLimits = withVolumeLimit(limited[i].VolumeLimits, driver, limit)
		}
		return limited
	})
	return pools
}

// excludePoolsWithoutVolumes keeps a group out of a pool that has an idle node which lacks nothing but the group's
// local volume. A new node is only assumed to get one, and that node shows the assumption to be wrong.
func excludePoolsWithoutVolumes(ctx context.Context, filters Filters, problem *model.Problem, groups []*groupReading, restrictions []assign.Restriction) error {
	if !slices.ContainsFunc(groups, func(g *groupReading) bool { return g.hasFiniteStorage }) {
		return nil
	}
	idle := slices.DeleteFunc(slices.Clone(problem.Nodes), func(n *model.Node) bool {
		return n.Closed || cluster.IsStarting(n.Node.Node) || slices.ContainsFunc(n.Pods, workload.Movable)
	})
	for _, g := range groups {
		if !g.hasFiniteStorage {
			continue
		}
		var refusing []*corev1.Node
		for _, n := range idle {
			if !g.Screening.Allowed.Has(n.Template.ID) && holdsWithoutVolumes(n, g.Group, problem.Dimensions) {
				refusing = append(refusing, cluster.AsStarting(n.Node.Node))
			}
		}
		if len(refusing) == 0 {
			continue
		}
		objections, err := filters.Screen(ctx, g.Source.Pod, refusing)
		if err != nil {
			return fmt.Errorf("pod %s/%s: %w", g.Pod.Namespace, g.Pod.Name, err)
		}
		for i, node := range refusing {
			at := slices.IndexFunc(problem.Pools, func(p *model.Pool) bool { return p.Name() == node.Labels[karpv1.LabelNodePool] })
			if objections[i] != "" || at < 0 {
				continue
			}
			restrictions[g.Index].Exclude(problem, problem.Pools[at].Templates...)
			g.RefusingPools = labels.Merge(g.RefusingPools, labels.Set{problem.Pools[at].Name(): fmt.Sprintf(
				"its idle node %s has no local volume for the pod, so no other is bought; check the node's disks and the agent that publishes them", node.Name)})
		}
	}
	return nil
}

func holdsWithoutVolumes(node *model.Node, g *model.Group, dims model.Dimensions) bool {
	for r, name := range dims {
		if _, attachments := model.AttachmentDriver(name); !attachments && node.Room[r] < g.Size[r] {
			return false
		}
	}
	return true
}
