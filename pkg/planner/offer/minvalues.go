package offer

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// valueTracker tracks how far an offer is from meeting its minValues.
type valueTracker struct {
	minValues []model.MinValues
	// seen has, for each of minValues, the values in the offer so far, up to its Count.
	seen [][]string
}

func newValueTracker(minValues []model.MinValues) valueTracker {
	return valueTracker{minValues, make([][]string, len(minValues))}
}

// newValue returns the offering's value for the ith of minValues, and whether that is one that is still needed.
func (t valueTracker) newValue(i int, o *model.Offering) (string, bool) {
	value, ok := o.Label(t.minValues[i].Key)
	return value, ok && len(t.seen[i]) < t.minValues[i].Count && !slices.Contains(t.seen[i], value)
}

// needs reports whether adding the offering would bring the offer nearer to any of its minValues.
func (t valueTracker) needs(o *model.Offering) bool {
	for i := range t.minValues {
		if _, needed := t.newValue(i, o); needed {
			return true
		}
	}
	return false
}

func (t valueTracker) add(o *model.Offering) {
	for i := range t.minValues {
		if value, needed := t.newValue(i, o); needed {
			t.seen[i] = append(t.seen[i], value)
		}
	}
}

// missing is how many values are still needed, summed over minValues.
func (t valueTracker) missing() (values int) {
	for i, m := range t.minValues {
		values += m.Count - len(t.seen[i])
	}
	return values
}
