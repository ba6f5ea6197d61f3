package app

import (
	"strings"
	"testing"
)

const fpgaManifests = `
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: fpga}
spec: {selectors: [{cel: {expression: "device.driver == 'fpga.example.com'"}}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: fpga}
spec: {devices: {requests: [{name: fpga, exactly: {deviceClassName: fpga}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: exported}
spec: {driver: fpga.example.com, nodeName: exported, pool: {name: exported, resourceSliceCount: 1}, devices: [{name: first}]}
---
apiVersion: v1
kind: Pod
metadata: {name: solver}
spec: {resourceClaims: [{name: fpga, resourceClaimName: fpga}], containers: [{name: solver, image: solver}]}
`

const spareGPU = `
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata: {name: inference}
spec: {scalableRef: {apiGroup: apps, kind: Deployment, name: inference}, replicas: 1}
`

func TestPlanReadsDevices(t *testing.T) {
	const (
		manifests = "../../../manifests/"
		node      = "---\n{apiVersion: v1, kind: Node, metadata: {name: exported, labels: {node.kubernetes.io/instance-type: m5.8xlarge}}}"
	)
	for name, c := range map[string]struct {
		input string
		flags []string
		want  []string
	}{
		"the built-in table":       {fpgaManifests + node, []string{"-f", manifests + "features/devices.yaml"}, []string{"g6.xlarge", "Pods get 2 devices of the DRA driver gpu.nvidia.com"}},
		"spare room":               {spareGPU, []string{"-f", manifests + "features/devices.yaml"}, []string{"1 spare for default/inference; 1 device of gpu.nvidia.com"}},
		"an exported node":         {fpgaManifests + node, nil, []string{"m5.8xlarge", "1 device of fpga.example.com"}},
		"a slice without its node": {fpgaManifests, nil, []string{"the input needs its Node too", "default/solver: NodePool example: its claim fpga needs a device of class fpga"}},
		"the flag":                 {fpgaManifests + node, []string{"--ignore-dra-requests"}, []string{"default/solver: the pod has resourceClaims, and --ignore-dra-requests is set"}},
		"a broken selector":        {strings.Replace(fpgaManifests, "==", "=", 1), nil, []string{"DeviceClass", "spec.selectors[0].cel.expression"}},
	} {
		out, notes, err := planFor(t, c.input, append([]string{"-f", manifests + "examples", "-f", "-"}, c.flags...)...)
		if out += notes; err != nil {
			out += err.Error()
		}
		for _, part := range c.want {
			if !strings.Contains(out, part) {
				t.Errorf("%s: the output lacks %q:\n%s", name, part, out)
			}
		}
	}
}
