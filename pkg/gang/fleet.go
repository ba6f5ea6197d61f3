package gang

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// Fleet is new nodes of one gang that are alike, and so can be launched in one call that gives all of them or none.
type Fleet struct {
	Nodes []*planner.Node
	// IfRefused is what to remember if the call gives none.
	IfRefused Refusal
}

// Fleets sorts the new nodes into fleets.
func (s Solution) Fleets() (fleets []Fleet) {
	open := map[string]int{}
	for i := range s.Plan.Nodes {
		node := &s.Plan.Nodes[i]
		key := fleetKey(node)
		at, found := open[key]
		if !found || len(fleets[at].Nodes) == cloud.MaxFleetSize {
			at, open[key] = len(fleets), len(fleets)
			fleets = append(fleets, Fleet{IfRefused: Refusal{
				InstanceTypes: slices.Clone(node.InstanceTypes), Zones: node.Zones, CapacityType: node.Offering.CapacityType,
				Pods: s.Pods, AcrossZones: s.Zone == anyZone,
			}})
		}
		fleet := &fleets[at]
		fleet.Nodes = append(fleet.Nodes, node)
		// The call offers only the types that do for all of the nodes.
		refusal := &fleet.IfRefused
		refusal.InstanceTypes = slices.DeleteFunc(refusal.InstanceTypes, func(name string) bool { return !slices.Contains(node.InstanceTypes, name) })
		refusal.Reason = fmt.Sprintf("%d %s %s could not be launched at once in %s",
			len(fleet.Nodes), refusal.CapacityType, node.InstanceType.Name, strings.Join(refusal.Zones, ", "))
	}
	return fleets
}

// fleetKey is equal for nodes that differ only in their pods, their fallback types and the order of their zones.
func fleetKey(node *planner.Node) string {
	var key strings.Builder
	fmt.Fprint(&key, node.Pool.Name, " ", node.InstanceType.Name, " ", node.Offering.CapacityType, node.Labels)
	for _, r := range node.Requirements {
		if r.Key != corev1.LabelInstanceTypeStable {
			fmt.Fprintf(&key, "%q%s%q", r.Key, r.Operator, slices.Sorted(slices.Values(r.Values)))
		}
	}
	return key.String()
}

// Refusal is a fleet that the cloud would not launch whole. It says nothing of a smaller one, so it keeps only
// its own gang from those offerings.
type Refusal struct {
	InstanceTypes, Zones []string
	CapacityType         offering.CapacityType
	// Pods is how many the fleet's plan was for, and AcrossZones is set if that plan could use every zone.
	Pods        int
	AcrossZones bool
	Reason      string
}

// appliesTo reports whether a plan for so many pods in the zone would ask for as much as was refused.
func (r Refusal) appliesTo(zone string, pods int) bool {
	return pods >= r.Pods && (r.AcrossZones || zone != anyZone)
}

func (r Refusal) covers(instanceType string, o *offering.Offering) bool {
	return o.CapacityType == r.CapacityType && slices.Contains(r.Zones, o.Zone) && slices.Contains(r.InstanceTypes, instanceType)
}
