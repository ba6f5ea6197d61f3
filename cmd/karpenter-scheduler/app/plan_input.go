package app

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/manifest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
)

// planInput describes an empty cluster that has the manifests' pools, DaemonSets and storage.
func planInput(ctx context.Context, manifests *manifest.Set, catalog *offering.Catalog) (in planner.Input, notes []string, err error) {
	filters, listers, err := simulator.Offline(ctx, simulator.Objects{Namespaces: manifests.Namespaces, StorageClasses: manifests.StorageClasses,
		Volumes: manifests.PersistentVolumes, VolumeClaims: manifests.PersistentVolumeClaims})
	if err != nil {
		return in, nil, err
	}
	in = planner.Input{Filters: filters, Cluster: cluster.Snapshot{DaemonSets: manifests.DaemonSets, Listers: listers}}

	catalog = withPlacementLabels(catalog)
	typesByClass := map[string][]offering.InstanceType{}
	for _, class := range manifests.NodeClasses {
		if typesByClass[class.Name], err = sizing.ForNodeClass(catalog, class); err != nil {
			return in, nil, fmt.Errorf("EC2NodeClass %s: %w", class.Name, err)
		}
	}
	for _, nodePool := range manifests.NodePools {
		ref := nodePool.Spec.Template.Spec.NodeClassRef
		types, declared := typesByClass[ref.Name]
		pool := planner.Pool{NodePool: nodePool, InstanceTypes: types}
		switch {
		case ref.Group != awsv1.Group || ref.Kind != awsv1.KindEC2NodeClass:
			pool.Unusable = fmt.Sprintf("it is ignored, since its node class is a %s of %s, not an %s", ref.Kind, ref.Group, awsv1.KindEC2NodeClass)
			notes = append(notes, fmt.Sprintf("NodePool %s: %s", nodePool.Name, pool.Unusable))
		case !declared:
			pool.InstanceTypes = catalog.InstanceTypes
			notes = append(notes, fmt.Sprintf("NodePool %s: EC2NodeClass %s is not in the input, so nodes are sized for default settings", nodePool.Name, ref.Name))
		}
		in.Pools = append(in.Pools, pool)
	}
	return in, notes, nil
}

// withPlacementLabels adds the labels that a launch gets from its account, where the catalogue lacks them.
func withPlacementLabels(catalog *offering.Catalog) *offering.Catalog {
	labelled := *catalog
	labelled.InstanceTypes = nil
	for _, t := range catalog.InstanceTypes {
		labels := map[string]string{corev1.LabelTopologyRegion: catalog.Region, awsv1.LabelInstanceTenancy: "default"}
		maps.Copy(labels, t.Labels)
		t.Labels = labels
		labelled.InstanceTypes = append(labelled.InstanceTypes, t)
	}
	return &labelled
}
