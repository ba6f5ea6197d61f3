package headroom

import (
	"maps"
	"strings"
	"testing"
)

func FuzzAnnotation(f *testing.F) {
	f.Add(Slots{"default/web": 3, "shop/api": MaxReplicas}.Encode())
	f.Fuzz(func(t *testing.T, text string) {
		seats, err := Decode(text)
		if err != nil {
			if seats != nil || !strings.Contains(err.Error(), Annotation) {
				t.Fatalf("got %v with the error %v", seats, err)
			}
			return
		}
		if total := seats.Total(); total < len(seats) || total > len(seats)*MaxReplicas {
			t.Fatalf("%d buffers have %d seats", len(seats), total)
		}
		again, err := Decode(seats.Encode())
		if err != nil || len(again) != min(len(seats), mostBuffersPerNode) || len(again) == len(seats) && !maps.Equal(again, seats) {
			t.Fatalf("%v comes back as %v, %v", seats, again, err)
		}
	})
}
