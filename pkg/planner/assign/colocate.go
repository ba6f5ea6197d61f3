package assign

import "slices"

// The packer can keep pods apart, but cannot keep them together. So a pod that some affinity by hostname
// selects starts an item of its own, and the pods that have the affinity join that item.

// itemRing is the colocated items that meet one affinity by hostname. Pods join them in turn, so that no
// item outgrows the others.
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
		for range ring.items {
			item := ring.items[ring.next%len(ring.items)]
			ring.next++
			if !a.result.DomainCounts.MeetsHostAffinities(&c.Constraints, item.Rules) || item.Rules.Copies(c.Rules) == 0 {
				continue
			}
			size := slices.Clone(item.Size)
			size.Add(c.Group.Size, 1)
			if a.problem.CanLaunch(item.Templates.And(d.templates), size) {
				return item
			}
		}
	}
	return nil
}
