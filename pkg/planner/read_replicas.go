package planner

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// spreadsByDefault reports whether there are replicas to place, and a pool that spreads them by default.
func spreadsByDefault(in Input, problem *model.Problem) bool {
	return slices.ContainsFunc(problem.Groups, func(g *model.Group) bool { return g.IsReplica }) &&
		slices.ContainsFunc(in.Pools, func(p Pool) bool { return p.NodePool.SpreadsByDefault() })
}

// numberZones sets each template's Zone, and returns the zones' names.
func numberZones(problem *model.Problem) (names []string) {
	zones := numbering{}
	for _, t := range problem.Templates {
		if t.Zone = zones.of(t.ZoneName); t.Zone == len(names) {
			names = append(names, t.ZoneName)
		}
	}
	return names
}

// readReplicas adds to a problem what the default spread needs: the replica sets of its groups, where their
// replicas run and used to run, and the components of its pools.
func readReplicas(in Input, problem *model.Problem) {
	r := &model.Replicas{Zones: numberZones(problem), RunningOn: map[model.SetOnNode]int{}}
	problem.Replicas = r
	for zone := range r.Zones {
		r.ZoneTemplates = append(r.ZoneTemplates, problem.TemplatesWhere(func(t *model.Template) bool { return t.Zone == zone }))
	}
	sets := map[Owner]*model.ReplicaSet{}
	for _, g := range problem.Groups {
		if owner, _ := ReplicaOf(g.Source.Pod); g.IsReplica && !statesSpread(g.Source.Pod) && !statesSpread(g.Pod) {
			if sets[owner] == nil {
				sets[owner] = &model.ReplicaSet{Index: len(r.Sets), FirstGroup: g}
				r.Sets = append(r.Sets, sets[owner])
			}
			g.ReplicaSet = sets[owner]
			g.ReplicaSet.Pods += len(g.Names)
		}
	}
	pools := map[string]*model.Pool{}
	for _, p := range problem.Pools {
		pools[p.Name()] = p
	}
	countRunningReplicas(problem, sets, pools)
	readFormerExtents(in.Leaving, problem, sets, pools)
	for _, g := range problem.Groups {
		if g.ReplicaSet != nil && g.ReplicaSet.Pods < 2 {
			g.ReplicaSet = nil // A single pod has nothing to be kept apart from.
		}
	}
	findComponents(problem)
}

func countRunningReplicas(problem *model.Problem, sets map[Owner]*model.ReplicaSet, pools map[string]*model.Pool) {
	r := problem.Replicas
	r.Running = model.NewReplicaCounts(len(r.Sets), len(problem.Pools), len(r.Zones))
	for _, node := range problem.Nodes {
		node.Pool = pools[node.Node.Node.Labels[karpv1.LabelNodePool]]
		for _, pod := range node.Pods {
			if owner, isReplica := ReplicaOf(pod); isReplica {
				set := sets[owner]
				if r.Running.Add(set, node.Pool, node.Index, node.Template.Zone, 1); set != nil {
					set.Pods++
					r.RunningOn[model.SetOnNode{Set: set.Index, Node: node.Index}]++
				}
			}
		}
	}
}

// readFormerExtents sets the FormerExtent of each set that has pods on leaving nodes, by counting those as
// though they still ran there.
func readFormerExtents(leaving []cluster.Node, problem *model.Problem, sets map[Owner]*model.ReplicaSet, pools map[string]*model.Pool) {
	zones := numbering{}
	for _, name := range problem.Replicas.Zones {
		zones.of(name)
	}
	setCounts := slices.Clone(problem.Replicas.Running.Sets)
	for n, node := range leaving {
		if p := pools[node.Node.Labels[karpv1.LabelNodePool]]; p != nil && !p.SpreadsByDefault {
			continue
		}
		zone := zones.of(node.Node.Labels[corev1.LabelTopologyZone])
		for _, pod := range node.Pods {
			// A pod that the drain has evicted already still shows where its successor comes from.
			if owner, _ := ReplicaOf(cluster.Recreated(pod)); sets[owner] != nil {
				count := &setCounts[sets[owner].Index]
				count.Add(len(problem.Nodes)+n, zone, 1)
				sets[owner].FormerExtent = count.Extent
			}
		}
	}
}

// findComponents sets the Component of every pool and group, by joining the pools that one pod could use.
func findComponents(problem *model.Problem) {
	for _, p := range problem.Pools {
		p.Component = p.Index
	}
	firstPools := map[*model.Screening]*model.Pool{}
	for _, g := range problem.Groups {
		if _, known := firstPools[g.Screening]; known {
			continue
		}
		var first *model.Pool
		for id := range g.Screening.Allowed.All() {
			p := problem.Templates[id].Pool
			if first = cmp.Or(first, p); p == nil || p.Component == first.Component {
				continue
			}
			joined := p.Component
			for _, other := range problem.Pools {
				if other.Component == joined {
					other.Component = first.Component
				}
			}
		}
		firstPools[g.Screening] = first
	}
	for _, g := range problem.Groups {
		if g.Component = len(problem.Pools); firstPools[g.Screening] != nil {
			g.Component = firstPools[g.Screening].Component
		}
	}
}
