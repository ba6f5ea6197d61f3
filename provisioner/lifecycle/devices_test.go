package lifecycle_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestInitializationAwaitsACompletePoolOfDevices(t *testing.T) {
	for name, c := range map[string]struct {
		annotation, driver string
		request            corev1.ResourceName
		reason             string
	}{
		"a claim's driver":          {device.DriverNVIDIA, device.DriverNVIDIA, "", "DRADriverPoolsNotPublished"},
		"a request that DRA serves": {"", device.DriverNVIDIA, awsv1.ResourceNVIDIAGPU, "ResourceNotRegistered"},
		"claimed adapters":          {device.DriverEFA, device.DriverEFA, awsv1.ResourceEFA, "DRADriverPoolsNotPublished"},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				fake.Add(w, &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "gpu"}, Spec: resourceapi.DeviceClassSpec{
					ExtendedResourceName: new(string(awsv1.ResourceNVIDIAGPU)),
					Selectors:            []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: `device.driver == "gpu.nvidia.com"`}}},
				}})
				w.WatchesDevices = true
				w.Start()
				claim := w.Claim(w.Pool(), func(claim *karpv1.NodeClaim) {
					if claim.Annotations[karpv1.AnnotationRequestedDRADrivers] = c.annotation; c.request != "" {
						claim.Spec.Resources.Requests = corev1.ResourceList{c.request: resource.MustParse("1")}
					}
				})
				w.Within(time.Minute, "the node registers", func() bool { return w.Has(claim, karpv1.ConditionRegistered) })
				node := w.NodeOf(claim).Name
				for i, driver := range []string{"other.example.com", c.driver, c.driver} {
					w.Pass(time.Minute)
					got := condition.Get(fake.Now(w, claim), karpv1.ConditionInitialized)
					w.Check(got.Status == metav1.ConditionUnknown && got.Reason == c.reason, "after %d slices Initialized is %+v, want to wait with %s", i, got, c.reason)
					fake.Add(w, &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("slice-", i)}, Spec: resourceapi.ResourceSliceSpec{
						Driver: driver, NodeName: &node, Pool: resourceapi.ResourcePool{Name: node, ResourceSliceCount: int64(min(i+1, 2))},
						Devices: []resourceapi.Device{{Name: fmt.Sprint("device-", i)}},
					}})
				}
				w.Within(time.Second, "the claim is Ready", func() bool { return w.Has(claim, karpv1.ConditionReady) })
				w.Check(w.Has(claim, karpv1.ConditionConsistentStateFound), "the devices are taken for a shortfall")
			})
		})
	}
}
