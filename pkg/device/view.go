package device

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/ptr"
)

// View reads an Inventory for one plan or simulation. It keeps what it has worked out, and is not safe for concurrent use.
type View struct {
	*Inventory
	// Classes are in the order in which they get an extended resource that several name: the newest first.
	Classes []*resourceapi.DeviceClass
	rules   []*resourceapi.DeviceTaintRule
	// predictor is made on first use.
	predictor *predictor
}

// View costs next to nothing in a cluster without DeviceClasses.
func (i *Inventory) View() *View {
	v := &View{Inventory: i}
	if i == nil {
		return v
	}
	// Caches cannot fail to list.
	v.Classes, _ = i.caches.Classes.List(labels.Everything())
	slices.SortFunc(v.Classes, func(a, b *resourceapi.DeviceClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	if len(v.Classes) > 0 && i.caches.TaintRules != nil {
		v.rules, _ = i.caches.TaintRules.List(labels.Everything())
	}
	return v
}

// Class returns a DeviceClass, or nil.
func (v *View) Class(name string) *resourceapi.DeviceClass {
	for _, class := range v.Classes {
		if class.Name == name {
			return class
		}
	}
	return nil
}

// ClassFor returns the class whose devices serve requests for an extended resource, or nil. They do so only on
// nodes that do not advertise the resource.
func (v *View) ClassFor(name corev1.ResourceName) *resourceapi.DeviceClass {
	if class, implicit := strings.CutPrefix(string(name), resourceapi.ResourceDeviceClassPrefix); implicit {
		return v.Class(class)
	}
	for _, class := range v.Classes {
		if ptr.Deref(class.Spec.ExtendedResourceName, "") == string(name) {
			return class
		}
	}
	return nil
}

// Advertises reports whether a device plugin serves a resource on the node.
func Advertises(node *corev1.Node, name corev1.ResourceName) bool {
	quantity := node.Status.Allocatable[name]
	return !quantity.IsZero()
}

// Serving counts the devices that could serve requests for an extended resource.
func (v *View) Serving(ctx context.Context, all Slices, name corev1.ResourceName) int {
	class := v.ClassFor(name)
	if class == nil {
		return 0
	}
	selected, _ := v.narrow(ctx, candidatesIn(all), class.Spec.Selectors) // A selector that fails selects nothing.
	return len(selected)
}

// Local returns the slices of a node. One whose drivers may be yet to start gets the expected slices of each driver
// that has published none, so a driver never has both.
func (v *View) Local(node *corev1.Node, awaitsDrivers bool) Slices {
	local := v.Published(node.Name)
	if awaitsDrivers && len(v.Classes) > 0 {
		if v.predictor == nil {
			v.predictor = new(v.newPredictor())
		}
		predicted := v.predictor.predict(node, v.installed)
		for _, driver := range slices.Sorted(maps.Keys(predicted)) {
			if !local.Has(driver) {
				local = append(local, predicted[driver].on(node.Name)...)
			}
		}
	}
	return v.tainted(local)
}

// Remote returns the slices that belong to no one node, such as those of devices on a network.
func (v *View) Remote() Slices { return v.tainted(v.Published("")) }

// installed reports whether a driver has a DeviceClass, which its chart brings.
func (v *View) installed(driver string) bool {
	return slices.ContainsFunc(v.Classes, func(class *resourceapi.DeviceClass) bool {
		return class.Name == driver || strings.Contains(expressions(class.Spec.Selectors), driver)
	})
}

// tainted adds the taints of the DeviceTaintRules.
func (v *View) tainted(all Slices) Slices {
	matches := func(want *string, value string) bool { return want == nil || *want == value }
	for _, rule := range v.rules {
		selector := rule.Spec.DeviceSelector
		for i, s := range all {
			if selector != nil && matches(selector.Driver, s.Spec.Driver) && matches(selector.Pool, s.Spec.Pool.Name) {
				all[i] = s.edited(func(d *resourceapi.Device) {
					if matches(selector.Device, d.Name) {
						d.Taints = append(slices.Clip(d.Taints), rule.Spec.Taint)
					}
				})
			}
		}
	}
	return all
}

// candidate is a device that a request might get.
type candidate struct {
	slice  *resourceapi.ResourceSliceSpec
	device *resourceapi.Device
}

func candidatesIn(all Slices) (candidates []candidate) {
	for slice, device := range all.Devices() {
		candidates = append(candidates, candidate{slice, device})
	}
	return candidates
}

// narrow returns the candidates that pass all selectors, or the first error of one.
func (v *View) narrow(ctx context.Context, candidates []candidate, selectors []resourceapi.DeviceSelector) ([]candidate, error) {
	for _, selector := range selectors {
		if selector.CEL == nil || len(candidates) == 0 {
			continue
		}
		compiled := v.compiled().GetOrCompile(selector.CEL.Expression)
		if compiled.Error != nil {
			return nil, compiled.Error
		}
		var passed []candidate
		for _, c := range candidates {
			matches, _, err := compiled.DeviceMatches(ctx, cel.Device{
				Driver: c.slice.Driver, AllowMultipleAllocations: c.device.AllowMultipleAllocations, Attributes: c.device.Attributes, Capacity: c.device.Capacity,
			})
			if err != nil {
				return nil, err
			} else if matches {
				passed = append(passed, c)
			}
		}
		candidates = passed
	}
	return candidates, nil
}

// expressions writes selectors as one condition, on one line.
func expressions(selectors []resourceapi.DeviceSelector) string {
	var parts []string
	for _, selector := range selectors {
		if selector.CEL != nil {
			parts = append(parts, strings.Join(strings.Fields(selector.CEL.Expression), " "))
		}
	}
	return strings.Join(parts, " and ")
}
