package planner

import (
	"slices"

	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// groupReading is a group while it is being read, with what only the first stage needs to know of it.
type groupReading struct {
	*model.Group
	restriction assign.Restriction
	// capacityType is the one that its spot share wants it on, or "" if it has no spot share.
	capacityType spotshare.CapacityType
	// profileRequirements and profileDrivers are the Added and the RequiredDrivers of its View.
	profileRequirements []karpv1.Requirement
	profileDrivers      []string
	// outOfBounds is set if the pod asks for so much that it is not planned for. See read_bounds.go.
	outOfBounds bool

	hasVolumes bool
	// unprovisionedClaims are those of its volume claims whose volume will be created where their first pod goes.
	unprovisionedClaims []string
	// requiredDrivers are the CSI drivers that must be on its node.
	requiredDrivers []string
	// requiredFeatures are those that its node must declare.
	requiredFeatures []string
	// hasFiniteStorage is set if one of its claims has yet to find a free volume or published capacity.
	hasFiniteStorage bool
}

// readDaemons adds the DaemonSets' pods to the problem.
func readDaemons(snapshot cluster.Objects, problem *model.Problem, used labelUse) {
	for _, set := range snapshot.DaemonSets {
		if set.DeletionTimestamp == nil {
			pod := cluster.DaemonPod(set)
			problem.Daemons = append(problem.Daemons, &model.Daemon{Pod: pod, Requests: cluster.Requests(pod)})
			used.addOfDaemon(requirement.Mentioned(pod)...)
		}
	}
}

// readGroups adds the groups to the problem, and sets its dimensions to what they and the daemons request.
func readGroups(in Input, problem *model.Problem, used labelUse) (groups []*groupReading) {
	for i, part := range divideBySpotShare(in) {
		groups = append(groups, newGroupReading(i, part, in.Filters.View(part.source.Pod)))
	}
	dropUnofferedResources(in, groups)

	requested := cluster.Resources{}
	for _, daemon := range problem.Daemons {
		requested.Add(daemon.Requests, 1)
	}
	for _, g := range groups {
		g.LabelRequirements = slices.Concat(requirement.Mentioned(g.Pod), g.profileRequirements)
		g.readVolumes(in.Cluster.Listers)
		used.add(g.LabelRequirements...)
		if g.capacityType != "" {
			for _, key := range spotshare.Labels {
				used.add(anyValue(key))
			}
		}
		for name := range g.Requests {
			requested[name] = 1
		}
		problem.Groups, problem.PodCount = append(problem.Groups, g.Group), problem.PodCount+len(g.Names)
	}
	problem.Dimensions = model.NewDimensions(requested)
	for _, g := range groups {
		g.Size = problem.Dimensions.Size(g.Requests)
	}
	numberWorkloads(problem.Groups)
	return groups
}

// numberWorkloads sets each group's Workload.
func numberWorkloads(groups []*model.Group) {
	workloads, pods := make(numbering, len(groups)), make([]int, len(groups)+1)
	for _, g := range groups {
		g.Workload = workloads.of(g.Source.Workload()) + 1
		pods[g.Workload] += len(g.Names)
	}
	for _, g := range groups {
		if pods[g.Workload] < 2 {
			g.Workload = 0
		}
	}
}

func newGroupReading(index int, part groupPart, view View) *groupReading {
	pod := part.source.Pod
	g := &groupReading{
		Group: &model.Group{
			Index: index, Source: part.source, Names: part.names,
			Pod: view.Pod, Requests: view.Requests, Priority: ptr.Deref(pod.Spec.Priority, 0),
		},
		restriction:  assign.Restriction{MaxPods: len(part.names), WithPreferences: len(part.names)},
		capacityType: part.capacityType, profileRequirements: view.Added, profileDrivers: view.RequiredDrivers,
		requiredFeatures: view.RequiredFeatures,
	}
	_, g.IsReplica = ReplicaOf(pod)
	view.devices.apply(g)
	if reason := exceededBound(g.Pod); reason != "" {
		g.markOutOfBounds(reason)
	}
	return g
}

// readVolumes adds what the pod's volumes ask of a node to its label requirements and its requests.
func (g *groupReading) readVolumes(listers cluster.Listers) {
	for v := range volumesOf(g.Pod, listers) {
		g.hasVolumes, g.HasZonalVolume = true, g.HasZonalVolume || len(v.topology) > 0
		g.LabelRequirements = append(g.LabelRequirements, v.topology...)
		g.hasFiniteStorage = g.hasFiniteStorage || v.finite
		if v.unprovisioned && !v.perPod {
			g.unprovisionedClaims = append(g.unprovisionedClaims, v.claim)
		}
		if slices.Contains(g.profileDrivers, v.driver) {
			g.requiredDrivers = append(g.requiredDrivers, v.driver)
		}
		// Replicas that share a claim attach it once for each node. That is left to the filters to check.
		if v.driver != "" && (v.perPod || len(g.Source.Names) == 1) {
			g.Requests[model.Attachments(v.driver)]++
		}
	}
}
