package device

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
)

// Objection is why an empty node cannot meet a demand. Its text speaks of all the instance types that a pod may use,
// which holds if it is the nearest miss among them.
type Objection struct {
	Text string
	// Nearness compares the objections of two nodes: the greater is the nearer miss. It has the number of
	// requests that were met, the number of tests that the next one passed, and the devices that were left.
	Nearness [3]int
}

// Nearer reports whether this is the nearer miss of the two.
func (o Objection) Nearer(other Objection) bool {
	return slices.Compare(o.Nearness[:], other.Nearness[:]) > 0
}

// Objection explains a demand that the allocator could not meet from these slices. The refusal is the allocator's own, which
// does not say what is in the way.
func (v *View) Objection(ctx context.Context, d *Demand, all Slices, refusal string) Objection {
	candidates := candidatesIn(all.SeenBy(d.Selectors))
	for met, r := range d.requests {
		var nearest Objection
		var texts []string
		for _, a := range r.alternatives {
			if o := v.objectTo(ctx, a, candidates); o.Text != "" {
				if texts = append(texts, o.Text); o.Nearer(nearest) {
					nearest = o
				}
			}
		}
		if len(texts) == len(r.alternatives) {
			nearest.Text, nearest.Nearness[0] = r.asker+" needs "+strings.Join(texts, "; or else "), met
			return nearest
		}
	}
	return Objection{
		Text:     fmt.Sprintf("no instance type that it may use can give it all of these at once: %s (%s)", d.describe(), refusal),
		Nearness: [3]int{len(d.requests)},
	}
}

// objectTo applies the class, then each selector, then the count. Its text is "" if the candidates pass them all.
func (v *View) objectTo(ctx context.Context, a resourceapi.DeviceSubRequest, candidates []candidate) Objection {
	ofClass := v.Class(a.DeviceClassName).Spec.Selectors
	candidates, err := v.narrow(ctx, candidates, ofClass)
	switch {
	case err != nil:
		return unjudged(a, ofClass, 0, err)
	case len(candidates) == 0:
		return Objection{Text: fmt.Sprintf("%s, and no instance type that it may use is known to have a device of that class%s", describe(a), labelled("selector", expressions(ofClass)))}
	}
	for i := range a.Selectors {
		selector := a.Selectors[i : i+1]
		if candidates, err = v.narrow(ctx, candidates, selector); err != nil {
			return unjudged(a, selector, i+1, err)
		} else if len(candidates) == 0 {
			return Objection{
				Text:     fmt.Sprintf("a device of class %s that matches the selector %s, and no instance type that it may use has one", a.DeviceClassName, expressions(selector)),
				Nearness: [3]int{1: i + 1},
			}
		}
	}
	if int64(len(candidates)) < a.Count {
		return Objection{
			Text:     fmt.Sprintf("%s, and no instance type that it may use has more than %d", describe(a), len(candidates)),
			Nearness: [3]int{1: len(a.Selectors) + 1, 2: len(candidates)},
		}
	}
	return Objection{}
}

// unjudged is for a selector that fails, mostly on an attribute that only a running node can tell.
func unjudged(a resourceapi.DeviceSubRequest, selectors []resourceapi.DeviceSelector, passed int, err error) Objection {
	return Objection{
		Text: fmt.Sprintf("a device of class %s, and the selector %s cannot be judged by what is known of a new node's devices: %v",
			a.DeviceClassName, expressions(selectors), err),
		Nearness: [3]int{1: passed, 2: 1},
	}
}

func (d *Demand) describe() string {
	var parts []string
	for _, r := range d.requests {
		var alternatives []string
		for _, a := range r.alternatives {
			alternatives = append(alternatives, describe(a))
		}
		parts = append(parts, strings.Join(alternatives, " or "))
	}
	return strings.Join(parts, ", ") + labelled("constraints on", strings.Join(strings.Fields(d.Constraints), ", "))
}

func describe(a resourceapi.DeviceSubRequest) string {
	amount := "a device"
	if a.AllocationMode == resourceapi.DeviceAllocationModeAll {
		amount = "all of a node's devices"
	} else if a.Count > 1 {
		amount = fmt.Sprint(a.Count, " devices")
	}
	var capacities []string
	if a.Capacity != nil {
		for _, name := range slices.Sorted(maps.Keys(a.Capacity.Requests)) {
			quantity := a.Capacity.Requests[name]
			capacities = append(capacities, fmt.Sprint(name, " ", &quantity))
		}
	}
	return amount + " of class " + a.DeviceClassName + labelled("selector", expressions(a.Selectors)) + labelled("capacity", strings.Join(capacities, ", "))
}

// labelled puts a detail in brackets, if there is one.
func labelled(label, detail string) string {
	if detail == "" {
		return ""
	}
	return " (" + label + " " + detail + ")"
}
