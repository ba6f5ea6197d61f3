package headroom

// Counts is the number of spare pods on one node, by buffer.
type Counts map[string]int

// Layout has each node's spare pods, by the node's name.
type Layout map[string]Counts

// Total is the number of spare pods.
func (c Counts) Total() (total int) {
	for _, count := range c {
		total += count
	}
	return total
}

func (l Layout) add(node, buffer string, count int) {
	if l[node] == nil {
		l[node] = Counts{}
	}
	l[node][buffer] += count
}

// Status is how much of a buffer's room is there.
type Status struct {
	// Ready counts the slots on nodes that take pods now, and Starting those on nodes on their way.
	Ready, Starting int
	// Obstacle, if set, is why the other pods have no slot.
	Obstacle string
	// Launched names the claims that have just been created for the buffer.
	Launched []string
}
