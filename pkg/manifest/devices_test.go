package manifest_test

import "testing"

func TestBetaVersionsOfDeviceKindsAreRead(t *testing.T) {
	for version, request := range map[string]string{
		"v1":      "exactly: {deviceClassName: gpu, count: 2}",
		"v1beta2": "exactly: {deviceClassName: gpu, count: 2}",
		"v1beta1": "deviceClassName: gpu, count: 2",
	} {
		set := load(t, "{apiVersion: resource.k8s.io/"+version+", kind: ResourceClaimTemplate, metadata: {name: two, namespace: shop}, "+
			"spec: {spec: {devices: {requests: [{name: a, "+request+"}]}}}}")
		equal(t, version+": templates", len(set.Devices.Templates), 1)
		for _, template := range set.Devices.Templates {
			equal(t, version+": devices", template.Spec.Spec.Devices.Requests[0].Exactly.Count, 2)
		}
	}
}
