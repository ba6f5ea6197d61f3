package overlay

import (
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// Layer is the overlays that bear on one pool. A nil layer changes nothing.
type Layer struct {
	rules []*rule

	mu      sync.Mutex
	byClass map[string]application
}

type application struct{ listed, overlaid []offering.InstanceType }

// Apply returns a node class's types with the overlays' prices and capacity, in the same order.
// The result is shared, and is the same slice for as long as the argument is.
func (l *Layer) Apply(class string, listed []offering.InstanceType) []offering.InstanceType {
	if l == nil || len(listed) == 0 {
		return listed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := l.byClass[class]; len(last.listed) == len(listed) && &last.listed[0] == &listed[0] {
		return last.overlaid
	}
	overlaid := make([]offering.InstanceType, len(listed))
	for i := range listed {
		overlaid[i] = l.Amend(listed[i])
	}
	l.byClass[class] = application{listed, overlaid}
	return overlaid
}

// Amend is Apply for one type. Capacity belongs to a type, so one selected offering gives it to all.
func (l *Layer) Amend(t offering.InstanceType) offering.InstanceType {
	if l == nil {
		return t
	}
	var selected []int
	var extra corev1.ResourceList
	copied := false
	for _, r := range l.rules {
		if selected = r.selects(&t, selected[:0]); len(selected) == 0 {
			continue
		}
		before := len(extra)
		if extra = fillIn(extra, r.capacity); len(extra) > before {
			t.CapacityOverlays = append(t.CapacityOverlays, r.name)
		}
		if !r.setsPrice {
			continue
		}
		if !copied {
			t.Offerings, copied = slices.Clone(t.Offerings), true
		}
		for _, i := range selected {
			if o := &t.Offerings[i]; o.PriceOverlay == "" && r.reprices(o) {
				o.PriceOverlay, o.ListPrice, o.Price = r.name, o.Price, r.price(o.Price)
			}
		}
	}
	if len(extra) > 0 {
		t.Capacity, t.Allocatable = fillIn(maps.Clone(extra), t.Capacity), allocatable(t.Allocatable, extra)
	}
	return t
}

// fillIn adds to a list, which may be nil, the resources that it lacks.
func fillIn(list, more corev1.ResourceList) corev1.ResourceList {
	for name, quantity := range more {
		if list == nil {
			list = corev1.ResourceList{}
		}
		if _, has := list[name]; !has {
			list[name] = quantity
		}
	}
	return list
}

// allocatable takes huge pages out of memory, as the kubelet does.
func allocatable(listed, extra corev1.ResourceList) corev1.ResourceList {
	memory := listed.Memory().DeepCopy()
	for name, quantity := range extra {
		if strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) {
			memory.Add(listed[name])
			memory.Sub(quantity)
		}
	}
	if memory.Sign() < 0 {
		memory.Set(0)
	}
	all := fillIn(maps.Clone(extra), listed)
	all[corev1.ResourceMemory] = memory
	return all
}
