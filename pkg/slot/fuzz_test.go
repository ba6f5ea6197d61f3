package slot

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
)

func FuzzAnnotation(f *testing.F) {
	f.Add(golden)
	f.Add(`{"version":1,"slots":[{"group":"a","count":65536,"since":"2026-01-02T03:04:05.5+01:00"}]}`)
	f.Add(`{"version":1,"slots":[{"group":"a","count":1,"since":"9999-12-31T23:59:59-01:00"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		slots, err := Decode(map[string]string{Annotation: text})
		if err != nil {
			if slots != nil || !strings.Contains(err.Error(), Annotation) {
				t.Fatalf("got %v with the error %v", slots, err)
			}
			return
		}
		// What a leader has read it must be able to write, or the node's slots are never stored again.
		written, err := Encode(slots)
		if err != nil {
			t.Fatal(err)
		}
		again, err := Decode(written)
		if err != nil || !slices.EqualFunc(slots, again, func(a, b Slot) bool {
			return a.Group == b.Group && a.Count == b.Count && a.Purpose == b.Purpose && a.Since.Truncate(time.Second).Equal(b.Since)
		}) {
			t.Fatalf("%v comes back as %v, %v", slots, again, err)
		}
	})
}

func FuzzHeadroomAnnotation(f *testing.F) {
	f.Add(`{"version":1,"buffers":{"default/web":3,"shop/api":10000}}`)
	f.Fuzz(func(t *testing.T, text string) {
		slots, err := Decode(map[string]string{HeadroomAnnotation: text})
		if err != nil {
			if slots != nil || !strings.Contains(err.Error(), HeadroomAnnotation) {
				t.Fatalf("got %v with the error %v", slots, err)
			}
			return
		}
		if slices.ContainsFunc(slots, func(s Slot) bool { return s.Count < 1 || s.Count > headroom.MaxReplicas }) {
			t.Fatalf("a count is out of range in %v", slots)
		}
		written, err := Encode(slots)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := Decode(written); err != nil || !slices.Equal(again, slots[:min(len(slots), maxBuffersPerNode)]) {
			t.Fatalf("%v comes back as %v, %v", slots, again, err)
		}
	})
}
