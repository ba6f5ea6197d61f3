package state

import (
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func FuzzPurchase(f *testing.F) {
	f.Add(`{"version":1,"instanceType":"m6i.xlarge","zone":"zone-1","capacityType":"on-demand","price":0.192,"charge":{"cpu":"4","memory":"16Gi"}}`)
	f.Add(`{"version":1,"charge":{"cpu":"-4"}}`)
	f.Add(`{"version":2}`)
	read := func(text string) *Purchase {
		return purchaseOf(&metav1.ObjectMeta{Annotations: map[string]string{AnnotationPurchase: text}})
	}
	f.Fuzz(func(t *testing.T, text string) {
		purchase := read(text)
		if purchase == nil {
			return
		}
		for name, amount := range Usage(purchase.Charge) {
			if amount < 0 {
				t.Fatalf("a charge of %d for %s would raise the pool's limit", amount, name)
			}
		}
		if written, err := json.Marshal(purchase); err != nil || read(string(written)) == nil {
			t.Fatalf("%+v is written as %s, %v, and cannot be read back", purchase, written, err)
		}
	})
}
