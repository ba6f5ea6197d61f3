package planner

import (
	"math"
	"slices"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// enlargeForGrowth makes the attempt's new nodes larger, by what their pool is expected to grow beyond the room that
// the attempt leaves on its existing nodes. If pods are left out, whatever is scarce is not spent on pods that may never come.
func (a attempt) enlargeForGrowth(problem *model.Problem, pools []Pool) {
	if !a.packedAll() || len(a.packed.Nodes) == 0 {
		return
	}
	for _, pool := range problem.Pools {
		if expected := PoolNamed(pools, pool.Name()).Growth; expected != nil {
			growth := problem.Dimensions.Size(expected)
			a.packed.Enlarge(pool, growth.Scaled(max(1-a.shareThatFits(problem, pool, growth), 0)))
		}
	}
}

// shareThatFits is the part of the growth that the pool's existing nodes have room for once the attempt's pods are on
// them. The growth is taken to come in pods that all have its proportions and the size of its average pod.
func (a attempt) shareThatFits(problem *model.Problem, pool *model.Pool, growth pack.Vector) (share float64) {
	free := make([]pack.Vector, len(problem.Nodes))
	for i, n := range problem.Nodes {
		free[i] = slices.Clone(n.Room)
	}
	for _, step := range a.assigned.Steps {
		if step.Node != nil {
			free[step.Node.Index].Add(step.Group.Size, -step.Count)
		}
	}
	pods := float64(max(growth[0], 1))
	for i, n := range problem.Nodes {
		if n.Closed || n.Node.Node.Labels[karpv1.LabelNodePool] != pool.Name() {
			continue
		}
		fits := 1.0
		for resource, amount := range growth {
			if amount > 0 {
				fits = min(fits, float64(max(free[i][resource], 0))/float64(amount))
			}
		}
		share += math.Floor(fits*pods) / pods
	}
	return share
}
