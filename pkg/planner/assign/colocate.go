package assign

import (
	"math"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// The packer can keep pods apart, but cannot keep them together. So a pod that some affinity by hostname
// selects starts an item of its own, and the pods that have the affinity join that item.

// itemRing is the colocated items that meet one affinity by hostname. Pods join them in turn, so that no
// item outgrows the others, unless Options.FillColocated is set.
type itemRing struct {
	items []*Item
	next  int
}

// startColocated makes a new item into one pod that others may join.
func (a *assigner) startColocated(item *Item, c *constraints) {
	item.Size, item.Rules, item.Copies, item.Colocated = slices.Clone(item.Size), slices.Clone(item.Rules), 1, true
	a.addToRings(item, c)
}

// joinColocated adds one pod to a colocated item.
func (a *assigner) joinColocated(item *Item, c *constraints, d *domain) {
	item.Size.Add(c.Group.Size, 1)
	item.Followers = append(item.Followers, c.Group)
	item.Rules = item.Rules.Add(c.Rules, 1)
	item.Templates = item.Templates.And(d.templates)
	item.Rank = max(item.Rank, c.rank())
	a.addToRings(item, c)
}

// addToRings lists the item under each affinity that its latest pod is the first in it to meet.
func (a *assigner) addToRings(item *Item, c *constraints) {
	for _, counter := range c.HostAffinityCounters {
		if a.colocated[counter] == nil {
			a.colocated[counter] = &itemRing{}
		}
		if ring := a.colocated[counter]; item.Rules.Count(counter.ID) == 1 {
			ring.items = append(ring.items, item)
		}
	}
}

// colocatedItemIn returns the next item that the pod can join within the domain, or nil.
func (a *assigner) colocatedItemIn(c *constraints, d *domain) *Item {
	for _, t := range c.HostAffinities {
		ring := a.colocated[t.Counter]
		if ring == nil {
			continue
		}
		if a.options.FillColocated && ring.next > 0 {
			if last := ring.items[(ring.next-1)%len(ring.items)]; a.isWorthFilling(last, c, d) && a.canJoin(last, c, d) {
				return last
			}
		}
		for range ring.items {
			item := ring.items[ring.next%len(ring.items)]
			if ring.next++; a.canJoin(item, c, d) {
				return item
			}
		}
	}
	return nil
}

// canJoin reports whether the item's rules allow one more pod, and some node in the domain then holds it.
func (a *assigner) canJoin(item *Item, c *constraints, d *domain) bool {
	return a.result.DomainCounts.MeetsHostAffinities(&c.Constraints, item.Rules) && item.Rules.Copies(c.Rules) > 0 &&
		a.problem.CanLaunch(item.Templates.And(d.templates), sizeWith(item, c))
}

// isWorthFilling reports whether the item, with one more pod, still fits the node that is cheapest for such pods.
// It leaves half of a group's pods to other items, so that they need not all be on one node.
func (a *assigner) isWorthFilling(item *Item, c *constraints, d *domain) bool {
	own := 1
	for _, g := range item.Followers {
		if g == c.Group {
			own++
		}
	}
	if d.cheapestRoom == nil {
		d.cheapestRoom = a.cheapestRoom(d, c.Group.Size)
	}
	return 2*own <= len(c.Group.Names)+1 && d.cheapestRoom.Holds(sizeWith(item, c))
}

// cheapestRoom returns the room of the domain's offering that has the lowest price for each pod of this size.
func (a *assigner) cheapestRoom(d *domain, size pack.Vector) pack.Vector {
	room, lowest := size, math.Inf(1)
	for id := range d.templates.All() {
		sets := a.problem.Templates[id].OfferingSets
		for i := range sets {
			if sets[i].TierFor(size, a.problem.Dimensions) != d.tier {
				continue
			}
			for _, o := range a.problem.Frontier(&sets[i], nil, nil) {
				if copies := o.Room.Copies(size); copies > 0 && o.Price/float64(copies) < lowest {
					room, lowest = o.Room, o.Price/float64(copies)
				}
			}
		}
	}
	return room
}

func sizeWith(item *Item, c *constraints) pack.Vector {
	size := slices.Clone(item.Size)
	size.Add(c.Group.Size, 1)
	return size
}
