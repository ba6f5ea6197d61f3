package model

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// The resources that stand for the devices of Dynamic Resource Allocation have names that no real one can have.
const (
	devicePrefix      = "of its claimed "
	acceleratorPrefix = devicePrefix + "accelerators"
)

// DeviceSets names the resource of which a pod takes one for all the devices that it claims.
func DeviceSets(number int, accelerators bool) corev1.ResourceName {
	if accelerators {
		return corev1.ResourceName(fmt.Sprintf("%s (set %d)", acceleratorPrefix, number))
	}
	return corev1.ResourceName(fmt.Sprintf("%sdevices (set %d)", devicePrefix, number))
}

// DeviceShares names a resource that counts a driver's devices, in thousandths.
func DeviceShares(driver string, scale int) corev1.ResourceName {
	return corev1.ResourceName(fmt.Sprintf("%sthousandths of a %s device (scale %d)", devicePrefix, driver, scale))
}

// IsDevice reports whether the resource is one of DeviceSets or DeviceShares.
func IsDevice(name corev1.ResourceName) bool { return strings.HasPrefix(string(name), devicePrefix) }

// addClaimedAccelerators makes a claim for the type's accelerators count as a request for them.
func (it *InstanceType) addClaimedAccelerators(dims Dimensions) {
	for r, name := range dims {
		if len(it.Accelerators) > 0 && it.Room[r] > 0 && strings.HasPrefix(string(name), acceleratorPrefix) {
			it.Accelerators = append(it.Accelerators, name)
		}
	}
}
