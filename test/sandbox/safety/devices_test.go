package safety

import (
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestWhenADeviceIsGivenTwice(t *testing.T) {
	type result = resourcev1.DeviceRequestAllocationResult
	holding := func(name string, device result) *resourcev1.ResourceClaim {
		return &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Status: resourcev1.ResourceClaimStatus{
			Allocation: &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: []result{device}}},
		}}
	}
	first := holding("first", result{Pool: "node", Device: "gpu-0"})
	for name, test := range map[string]struct {
		other *resourcev1.ResourceClaim
		twice bool
	}{
		"the same device":  {holding("second", result{Pool: "node", Device: "gpu-0"}), true},
		"another device":   {holding("second", result{Pool: "node", Device: "gpu-1"}), false},
		"another node's":   {holding("second", result{Pool: "other", Device: "gpu-0"}), false},
		"an admin's claim": {holding("second", result{Pool: "node", Device: "gpu-0", AdminAccess: new(true)}), false},
		"not allocated":    {&resourcev1.ResourceClaim{}, false},
	} {
		if breach := givenTwice(first, []*resourcev1.ResourceClaim{first, test.other}); (breach != "") != test.twice {
			t.Errorf("%s: the breach is %q, want one to be %t", name, breach, test.twice)
		}
	}
}
