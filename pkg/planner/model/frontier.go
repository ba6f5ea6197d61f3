package model

import (
	"encoding/binary"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Frontier returns those of a set's offerings, the cheapest first, that are worth buying if they draw on no budget:
// the alternatives that hold all that they do meet the minValues, and no cheaper such offering holds as much.
// Every attempt, and every copy of the set, asks the same, so the answer is kept.
func (p *Problem) Frontier(set *OfferingSet, alternatives []*OfferingSet, minValues []MinValues) []*Offering {
	key := set.appendKey(nil)
	for _, m := range minValues {
		key = binary.AppendVarint(append(append(key, m.Key...), 0), int64(m.Count))
	}
	for _, other := range alternatives {
		key = other.appendKey(key)
	}
	positions, known := p.frontiers[string(key)]
	if !known {
		var rooms []pack.Vector
		for _, o := range set.ByPrice() {
			if !anyHolds(rooms, o.Room) && MeetMinValues(alternatives, o.Room, minValues) {
				rooms, positions = append(slices.DeleteFunc(rooms, o.Room.Holds), o.Room), append(positions, o.Position)
			}
		}
		if p.frontiers == nil {
			p.frontiers = map[string][]int32{}
		}
		p.frontiers[string(key)] = positions
	}
	frontier := make([]*Offering, len(positions))
	for i, position := range positions {
		frontier[i] = &set.Template.Offerings[position]
	}
	return frontier
}

// anyHolds looks at the last room first. In a list by price it is the likeliest.
func anyHolds(rooms []pack.Vector, size pack.Vector) bool {
	for _, room := range slices.Backward(rooms) {
		if room.Holds(size) {
			return true
		}
	}
	return false
}

// MeetMinValues reports whether those of the sets' offerings that hold the load meet all of the minValues.
func MeetMinValues(sets []*OfferingSet, load pack.Vector, minValues []MinValues) bool {
	return !slices.ContainsFunc(minValues, func(m MinValues) bool { return !m.metBy(sets, load) })
}

func (m MinValues) metBy(sets []*OfferingSet, load pack.Vector) bool {
	values := make([]string, 0, minSpotTypes)
	for _, set := range sets {
		if !set.Holds(load) && !set.Draws {
			continue
		}
		// The most expensive are the likeliest to hold the load.
		for _, o := range slices.Backward(set.ByPrice()) {
			if !o.Room.Holds(load) {
				continue
			}
			if value, ok := o.Label(m.Key); ok && !slices.Contains(values, value) {
				if values = append(values, value); len(values) >= m.Count {
					return true
				}
			}
		}
	}
	return len(values) >= m.Count
}
