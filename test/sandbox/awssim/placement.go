package awssim

import (
	"cmp"
	"maps"
	"slices"
)

const spreadPerZone = 7

// PlacementGroup is a placement group.
type PlacementGroup struct {
	ID   string
	Name string
	// Strategy is cluster, which keeps to one zone; spread, which allows seven instances a zone; or partition.
	Strategy   string
	Partitions int
}

// AddPlacementGroup adds a group and returns its ID, which may be left for the simulator to choose.
func (s *Simulator) AddPlacementGroup(group PlacementGroup) string {
	defer s.lock()()
	group.ID = cmp.Or(group.ID, s.newID("pg"))
	s.placementGroups[group.ID] = group
	return group.ID
}

// RemovePlacementGroup deletes a group, even one that has instances.
func (s *Simulator) RemovePlacementGroup(id string) {
	defer s.lock()()
	delete(s.placementGroups, id)
}

func (s *Simulator) placementGroupOf(o *candidate) (PlacementGroup, bool) {
	id, name := o.setting("Placement.GroupId"), o.setting("Placement.GroupName")
	for _, group := range s.placementGroups {
		if group.ID == id || name != "" && group.Name == name {
			return group, true
		}
	}
	return PlacementGroup{}, false
}

func (o *candidate) partition() int {
	return cmp.Or(o.request.number("Placement.PartitionNumber"), o.template.data.number("Placement.PartitionNumber"))
}

func (s *Simulator) checkPlacement(o *candidate) *apiError {
	id, name := o.setting("Placement.GroupId"), o.setting("Placement.GroupName")
	switch group, found := s.placementGroupOf(o); {
	case id == "" && name == "":
		return nil
	case id != "" && name != "":
		return refuse("InvalidParameterCombination", "Specify either the placement group's ID or its name.")
	case !found:
		return refuse("InvalidPlacementGroup.Unknown", "The placement group '%s' is unknown.", id+name)
	case !slices.Contains(placementStrategies(s.types[o.InstanceType].machine), group.Strategy):
		return refuse("InvalidParameterCombination", "Placement groups of strategy %s are not supported by the '%s' instance type.", group.Strategy, o.InstanceType)
	case o.partition() > group.Partitions:
		return invalidValue("The placement group '%s' has no partition %d.", group.Name, o.partition())
	default:
		return nil
	}
}

// members counts a group's live instances in a zone and outside it.
func (s *Simulator) members(group PlacementGroup, zone string) (inside, outside int) {
	for _, i := range s.launched {
		switch {
		case i.PlacementGroup != group.ID || !i.Live():
		case i.Zone == zone:
			inside++
		default:
			outside++
		}
	}
	return inside, outside
}

func (s *Simulator) checkPlacementRoom(o *candidate, alsoInZone int) *apiError {
	group, placed := s.placementGroupOf(o)
	if !placed {
		return nil
	}
	switch inside, outside := s.members(group, o.Zone); {
	case group.Strategy == "cluster" && outside > 0:
		return invalidValue("The placement group '%s' is in another Availability Zone than %s.", group.Name, o.Zone)
	case group.Strategy == "spread" && inside+alsoInZone >= spreadPerZone:
		return refuse("InsufficientInstanceCapacity", "You've reached the limit of instances in this spread placement group.")
	default:
		return nil
	}
}

// partitionFor takes the partitions in turn unless the launch names one.
func (s *Simulator) partitionFor(o *candidate, group PlacementGroup) int {
	if group.Partitions == 0 {
		return 0
	}
	inside, _ := s.members(group, o.Zone)
	return cmp.Or(o.partition(), inside%group.Partitions+1)
}

func (s *Simulator) describePlacementGroups(c *call) (any, *apiError) {
	name := func(g PlacementGroup) string { return g.Name }
	groups := listing[PlacementGroup]{
		id:          func(g PlacementGroup) string { return g.ID },
		idParameter: "GroupId",
		notFound:    "InvalidPlacementGroup.Unknown",
		fields: map[string]func(PlacementGroup) string{
			"group-name": name,
			"strategy":   func(g PlacementGroup) string { return g.Strategy },
			"state":      func(PlacementGroup) string { return "available" },
		},
	}
	if c.params.has("GroupName") {
		groups.id, groups.idParameter = name, "GroupName"
	}
	items, refusal := groups.selected(c, maps.Values(s.placementGroups))
	type groupXML struct {
		ID         string `xml:"groupId"`
		Name       string `xml:"groupName"`
		ARN        string `xml:"groupArn"`
		State      string `xml:"state"`
		Strategy   string `xml:"strategy"`
		Partitions int    `xml:"partitionCount,omitempty"`
	}
	return struct {
		Items []groupXML `xml:"placementGroupSet>item"`
	}{convert(items, func(g PlacementGroup) groupXML {
		return groupXML{g.ID, g.Name, s.arn("ec2", "placement-group/"+g.Name), "available", g.Strategy, g.Partitions}
	})}, refusal
}
