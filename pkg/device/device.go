package device

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
)

// Slice is a ResourceSlice that a node has published, or is expected to.
type Slice struct {
	*resourceapi.ResourceSlice
	// Placeholders are the attributes whose values are made up. They show only which devices will share a value.
	Placeholders []resourceapi.QualifiedName
}

// Slices are the slices of one node, or those that belong to no node.
type Slices []Slice

// Devices yields each device with the spec of its slice.
func (all Slices) Devices() iter.Seq2[*resourceapi.ResourceSliceSpec, *resourceapi.Device] {
	return func(yield func(*resourceapi.ResourceSliceSpec, *resourceapi.Device) bool) {
		for _, s := range all {
			for i := range s.Spec.Devices {
				if !yield(&s.Spec, &s.Spec.Devices[i]) {
					return
				}
			}
		}
	}
}

// Count returns the number of devices of each driver.
func (all Slices) Count() map[string]int {
	counts := map[string]int{}
	for _, s := range all {
		counts[s.Spec.Driver] += len(s.Spec.Devices)
	}
	return counts
}

// Has reports whether the driver has a slice among these.
func (all Slices) Has(driver string) bool {
	return slices.ContainsFunc(all, func(s Slice) bool { return s.Spec.Driver == driver })
}

// SeenBy returns the slices without the made-up attributes that a selector may read. Reading one is then an error,
// which is reported, and never a guess. The text is that of all selectors.
func (all Slices) SeenBy(selectors string) Slices {
	seen := slices.Clone(all)
	for i, s := range seen {
		hidden := slices.DeleteFunc(slices.Clone(s.Placeholders), func(name resourceapi.QualifiedName) bool { return !Mentions(selectors, name) })
		if len(hidden) > 0 {
			seen[i] = s.edited(func(d *resourceapi.Device) {
				d.Attributes = maps.Clone(d.Attributes)
				for _, name := range hidden {
					delete(d.Attributes, name)
				}
			})
		}
	}
	return seen
}

// Mentions reports whether the text of some selectors or constraints may refer to an attribute.
func Mentions(text string, name resourceapi.QualifiedName) bool {
	return strings.Contains(text, string(name[strings.LastIndexByte(string(name), '/')+1:]))
}

// edited returns a copy of the slice whose devices the function has changed. It gets shallow copies.
func (s Slice) edited(edit func(*resourceapi.Device)) Slice {
	changed := *s.ResourceSlice
	changed.Spec.Devices = slices.Clone(s.Spec.Devices)
	for i := range changed.Spec.Devices {
		edit(&changed.Spec.Devices[i])
	}
	return Slice{&changed, s.Placeholders}
}

// on returns the slices as a node of this name would publish them.
func (all Slices) on(node string) Slices {
	renamed := make(Slices, len(all))
	for i, s := range all {
		moved := *s.ResourceSlice
		// No real name has a capital, so no real claim is allocated from such a pool.
		moved.Name, moved.Spec.NodeName, moved.Spec.Pool.Name = "Expected-"+node+"-"+s.Name, &node, "Expected/"+node+"/"+s.Spec.Pool.Name
		renamed[i] = Slice{&moved, s.Placeholders}
	}
	return renamed
}

// complete returns, in a fixed order, the newest generation of each resource pool of which all slices are there.
// The scheduler allocates from no others.
func complete(published []*resourceapi.ResourceSlice) (kept Slices) {
	slices.SortFunc(published, func(a, b *resourceapi.ResourceSlice) int {
		return cmp.Or(cmp.Compare(a.Spec.Driver, b.Spec.Driver), cmp.Compare(a.Spec.Pool.Name, b.Spec.Pool.Name),
			cmp.Compare(b.Spec.Pool.Generation, a.Spec.Pool.Generation), cmp.Compare(a.Name, b.Name))
	})
	for len(published) > 0 {
		first := &published[0].Spec
		var newest Slices
		for ; len(published) > 0 && published[0].Spec.Driver == first.Driver && published[0].Spec.Pool.Name == first.Pool.Name; published = published[1:] {
			if published[0].Spec.Pool.Generation == first.Pool.Generation {
				newest = append(newest, Slice{ResourceSlice: published[0]})
			}
		}
		if int64(len(newest)) == first.Pool.ResourceSliceCount {
			kept = append(kept, newest...)
		}
	}
	return kept
}
