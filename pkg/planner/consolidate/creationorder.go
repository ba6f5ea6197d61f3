package consolidate

import (
	"cmp"
	"hash/fnv"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// A position is the minute of a claim's creation, followed by a hash of its name that breaks ties.
const (
	minuteBits, tieBits = 20, 5
	positionBits        = minuteBits + tieBits
)

// creationOrder gives each claim, by name, a position that no other has. Newer claims have later positions. No two may be
// equal, because a ReplicaSet takes pods in turn from nodes of the same deletion cost, and so empties none of them.
//
// A position is not simply the claim's index, since the pods of a node are written again whenever its position changes.
// A claim whose position is taken draws another from a range twice as long, and may so count as some minutes newer than
// it is. A claim that comes or goes therefore moves only the few that drew the same positions.
func creationOrder(claims []*karpv1.NodeClaim, now time.Time) map[string]int32 {
	oldestFirst := slices.SortedFunc(slices.Values(claims), func(a, b *karpv1.NodeClaim) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	positions, taken := make(map[string]int32, len(claims)), sets.New[int32]()
	for _, claim := range oldestFirst {
		position := freePosition(claim, taken, now)
		positions[claim.Name] = position
		taken.Insert(position)
	}
	return positions
}

func freePosition(claim *karpv1.NodeClaim, taken sets.Set[int32], now time.Time) int32 {
	first, draw := creationMinute(claim.CreationTimestamp.Time, now)<<tieBits, fnv.New32a()
	for bits := tieBits; ; bits = min(bits+1, positionBits) {
		_, _ = draw.Write([]byte(claim.Name)) // Hashes do not fail.
		if position := (first + int32(draw.Sum32()%(1<<bits))) % (1 << positionBits); !taken.Has(position) {
			return position
		}
	}
}

// creationMinute counts the minutes from the start of a window of about two years, in whose second half
// now lies. The window advances by half its length at a time, so that pods are seldom written again.
// Nodes that were created before it are equally old.
func creationMinute(created, now time.Time) int32 {
	const half = 1 << (minuteBits - 1)
	start := (now.Unix()/60/half - 1) * half
	return int32(min(max(created.Unix()/60-start, 0), 2*half-1))
}
