package safety

import (
	"context"
	"fmt"
	"path"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// exclusiveDevices names the devices that a claim has to itself.
func exclusiveDevices(claim *resourcev1.ResourceClaim) (devices []string) {
	for _, result := range ptr.Deref(claim.Status.Allocation, resourcev1.AllocationResult{}).Devices.Results {
		if result.ShareID == nil && !ptr.Deref(result.AdminAccess, false) {
			devices = append(devices, path.Join(result.Driver, result.Pool, result.Device))
		}
	}
	return devices
}

// givenTwice says which of a claim's devices another claim has too, or returns "".
func givenTwice(claim *resourcev1.ResourceClaim, all []*resourcev1.ResourceClaim) string {
	own := exclusiveDevices(claim)
	for _, other := range all {
		for _, device := range exclusiveDevices(other) {
			if other.UID != claim.UID && slices.Contains(own, device) {
				return fmt.Sprintf("device %s is allocated to both %s and %s", device, claim.Name, other.Name)
			}
		}
	}
	return ""
}

// judgeAllocation has the API server confirm a breach, since the cache is ahead of the claim that it reports.
func (w *Watcher) judgeAllocation(claim *resourcev1.ResourceClaim, known []*resourcev1.ResourceClaim) {
	if givenTwice(claim, known) == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*judgePatience)
	defer cancel()
	w.insist(ctx, func() error {
		list, err := w.sandbox.Kube.ResourceV1().ResourceClaims(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		live := make([]*resourcev1.ResourceClaim, len(list.Items))
		for i := range list.Items {
			live[i] = &list.Items[i]
		}
		for _, current := range live {
			if current.UID != claim.UID {
				continue
			}
			if breach := givenTwice(current, live); breach != "" {
				w.record(Devices, claim.Namespace, "%s", breach)
			}
		}
		return nil
	})
}
