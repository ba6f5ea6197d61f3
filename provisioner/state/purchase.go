package state

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// AnnotationPurchase records on a NodeClaim what it was planned as.
const AnnotationPurchase = "karpenter-scheduler/purchase"

const purchaseVersion = 1

// Purchase is the offering that a claim was planned as. It stands in for the instance until there is one.
type Purchase struct {
	Version      int                   `json:"version"`
	InstanceType string                `json:"instanceType"`
	Zone         string                `json:"zone"`
	CapacityType offering.CapacityType `json:"capacityType"`
	Price        float64               `json:"price"`
	// Charge is the most that the claim can count against its pool's limits.
	Charge corev1.ResourceList `json:"charge,omitempty"`
}

func newPurchase(planned *planner.Node) *Purchase {
	return &Purchase{Version: purchaseVersion, InstanceType: planned.InstanceType.Name, Zone: planned.Offering.Zone,
		CapacityType: planned.Offering.CapacityType, Price: planned.Offering.Price, Charge: planned.Charge}
}

// purchaseOf returns nil for a claim that someone else wrote.
func purchaseOf(claim metav1.Object) *Purchase {
	text, ok := claim.GetAnnotations()[AnnotationPurchase]
	var purchase Purchase
	if !ok || json.Unmarshal([]byte(text), &purchase) != nil || purchase.Version != purchaseVersion {
		return nil
	}
	for _, quantity := range purchase.Charge {
		if quantity.Sign() < 0 {
			return nil
		}
	}
	return &purchase
}
