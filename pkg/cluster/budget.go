package cluster

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// AllowedDisruptions returns how many of a pool's nodes may be disrupted at once for a reason: the least that
// any active budget allows. A budget that cannot be read is an error whatever reasons it names.
func AllowedDisruptions(budgets []karpv1.Budget, reason karpv1.DisruptionReason, nodes int, now time.Time) (int, error) {
	limit := math.MaxInt32
	for i, budget := range budgets {
		active, err := activeAt(budget, now)
		if err != nil {
			return 0, fmt.Errorf("spec.disruption.budgets[%d].%w", i, err)
		}
		allowed, err := allowedOf(budget, nodes)
		if err != nil {
			return 0, fmt.Errorf("spec.disruption.budgets[%d].%w", i, err)
		}
		if active && (len(budget.Reasons) == 0 || slices.Contains(budget.Reasons, reason)) {
			limit = min(limit, allowed)
		}
	}
	return limit, nil
}

// AllowsAnyDisruption reports whether a pool's budgets let a node go at any of some times: the first, and then one after
// each step, up to and including the last. Budgets that cannot be read allow none.
func AllowsAnyDisruption(budgets []karpv1.Budget, reason karpv1.DisruptionReason, first, last time.Time, step time.Duration) bool {
	for at := first; !at.After(last); at = at.Add(step) {
		// A percentage is rounded up, so the pool's size makes no difference.
		if allowed, err := AllowedDisruptions(budgets, reason, 1, at); allowed > 0 || err != nil {
			return err == nil
		}
	}
	return false
}

// activeAt reports whether the schedule fired within the budget's duration before now.
func activeAt(budget karpv1.Budget, now time.Time) (bool, error) {
	if budget.Schedule == "" {
		return true, nil
	}
	schedule, err := budget.ParseSchedule()
	if err != nil {
		return false, fmt.Errorf("schedule: %q: %w", budget.Schedule, err)
	}
	length, finite := budget.Duration.Get()
	if !finite {
		return false, fmt.Errorf("duration: %q is not a length of time such as 8h", budget.Duration)
	}
	// Next is the first firing strictly after its argument, or zero for a date such as 30 February.
	firing := schedule.Next(now.Add(-length))
	return !firing.IsZero() && !firing.After(now), nil
}

func allowedOf(budget karpv1.Budget, nodes int) (int, error) {
	digits, percentage := strings.CutSuffix(budget.Nodes, "%")
	if digits == "" || strings.Trim(digits, "0123456789") != "" {
		return 0, fmt.Errorf("nodes: %q is neither a count nor a percentage", budget.Nodes)
	}
	// Digits can only fail by being too many, and the result is then the greatest that fits.
	number, _ := strconv.ParseInt(digits, 10, 32)
	if percentage {
		return PercentOf(nodes, int(min(number, 100))), nil
	}
	return int(number), nil
}

// PercentOf rounds up, so that a small pool can be disrupted at all.
func PercentOf(nodes, percent int) int { return (nodes*percent + 99) / 100 }
