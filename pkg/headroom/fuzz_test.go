package headroom

import (
	"maps"
	"strings"
	"testing"
)

func FuzzAnnotation(f *testing.F) {
	f.Add(Slots{"default/web": 3, "shop/api": MaxReplicas}.Encode())
	f.Fuzz(func(t *testing.T, text string) {
		slots, err := Decode(text)
		if err != nil {
			if slots != nil || !strings.Contains(err.Error(), Annotation) {
				t.Fatalf("got %v with the error %v", slots, err)
			}
			return
		}
		if total := slots.Total(); total < len(slots) || total > len(slots)*MaxReplicas {
			t.Fatalf("%d buffers have %d slots", len(slots), total)
		}
		again, err := Decode(slots.Encode())
		if err != nil || len(again) != min(len(slots), maxBuffersPerNode) || len(again) == len(slots) && !maps.Equal(again, slots) {
			t.Fatalf("%v comes back as %v, %v", slots, again, err)
		}
	})
}
