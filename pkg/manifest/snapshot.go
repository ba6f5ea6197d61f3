package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
)

// PlanInput describes a cluster without nodes to which the manifests have been applied. The notes say what
// it assumes. The caller adds the scheduler's filters and listers, and the groups of Pods.
func (s *Set) PlanInput(catalog *offering.Catalog, features report.Features) (in *report.PlanInput, notes []string, err error) {
	in = &report.PlanInput{Surge: features.Surge}
	in.Gangs = s.gangs
	in.Cluster.DaemonSets = s.DaemonSets
	if in.Pools, notes, err = s.pools(withPlacementLabels(catalog)); err != nil {
		return nil, nil, err
	}
	if features.NodeOverlay {
		in.Overlays = s.applyOverlays(in.Pools)
	}
	for _, pool := range in.Pools {
		notes = append(notes, idleLimits(pool)...)
		if features.StaticCapacity && pool.NodePool.Spec.Replicas != nil {
			in.StaticPools = append(in.StaticPools, report.StaticPool{Pool: pool, Counts: static.Count(pool.NodePool, nil)})
		}
	}
	if features.CapacityBuffer {
		in.Buffers, in.BufferErrors = s.buffers()
	}
	for _, buffer := range in.Buffers {
		for _, note := range buffer.Notes {
			notes = append(notes, fmt.Sprintf("CapacityBuffer %s: %s", buffer.Name, note))
		}
	}
	for _, w := range s.workloads {
		deployment, _ := s.Find(w.at.kind, w.at.namespace, w.at.name).(*appsv1.Deployment)
		in.Workloads = append(in.Workloads, report.Workload{Kind: w.at.kind, Namespace: w.at.namespace, Name: w.at.name, Pod: w.pod(0), Deployment: deployment})
	}
	return in, notes, nil
}

// pools gives each NodePool the catalogue's instance types, sized for its node class.
func (s *Set) pools(catalog *offering.Catalog) (pools []planner.Pool, notes []string, err error) {
	typesByClass := map[string][]offering.InstanceType{}
	for _, class := range s.NodeClasses {
		if typesByClass[class.Name], err = sizing.ForNodeClass(catalog, class); err != nil {
			return nil, nil, fmt.Errorf("EC2NodeClass %s: %w", class.Name, err)
		}
	}
	for _, nodePool := range s.NodePools {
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
		pools = append(pools, pool)
	}
	return pools, notes, nil
}

// idleLimits notes the limits on an extended resource that none of the instance types of the pool's node class has.
func idleLimits(pool planner.Pool) (notes []string) {
	for _, name := range slices.Sorted(maps.Keys(pool.NodePool.Spec.Limits)) {
		has := func(t offering.InstanceType) bool { _, ok := t.Capacity[name]; return ok }
		if strings.Contains(string(name), "/") && pool.Unusable == "" && !slices.ContainsFunc(pool.InstanceTypes, has) {
			notes = append(notes, fmt.Sprintf("NodePool %s: spec.limits: no instance type has %s, so that limit has no effect", pool.NodePool.Name, name))
		}
	}
	return notes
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

// applyOverlays replaces each pool's instance types, and says what became of each NodeOverlay.
func (s *Set) applyOverlays(pools []planner.Pool) []overlay.Status {
	var offered []overlay.PoolTypes
	for _, pool := range pools {
		offered = append(offered, overlay.PoolTypes{Pool: pool.NodePool, Types: pool.InstanceTypes})
	}
	resolved := overlay.Resolve(s.NodeOverlays, offered)
	for i, pool := range pools {
		class := pool.NodePool.Spec.Template.Spec.NodeClassRef.Name
		pools[i].InstanceTypes = resolved.Layer(pool.NodePool.OwnLabels()).Apply(class, pool.InstanceTypes)
	}
	return resolved.Statuses
}

// buffers returns one for each CapacityBuffer. An invalid one has only a name, by which errs has its error.
func (s *Set) buffers() (buffers []headroom.Buffer, errs map[string]string) {
	errs = map[string]string{}
	find := func(kind, namespace, name string) (runtime.Object, error) { return s.Find(kind, namespace, name), nil }
	for _, object := range s.CapacityBuffers {
		buffer, err := headroom.Resolve(object, find)
		if err != nil {
			buffer.Name = object.Namespace + "/" + object.Name
			errs[buffer.Name] = err.Error()
		}
		buffers = append(buffers, buffer)
	}
	return buffers, errs
}
