package model

import (
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

const (
	// attachmentsPrefix is put before a CSI driver's name to name the resource for its attachment limit.
	attachmentsPrefix = "attachments of "
	// UnlimitedAttachments is a node's room for the volumes of a driver that sets no limit.
	UnlimitedAttachments = math.MaxInt32
)

// Dimensions names the resource at each position of a vector. The first is always the number of pods.
// The attachment limit of a CSI driver counts as a resource.
type Dimensions []corev1.ResourceName

// NewDimensions returns dimensions for the resources that are requested.
func NewDimensions(requested cluster.Resources) Dimensions {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(requested)), func(name corev1.ResourceName) bool { return name == corev1.ResourcePods })
	return append(Dimensions{corev1.ResourcePods}, names...)
}

// Size returns the requests as a vector.
func (d Dimensions) Size(requests cluster.Resources) pack.Vector {
	size := make(pack.Vector, len(d))
	for r, name := range d {
		size[r] = requests[name]
	}
	return size
}

// Room returns what an empty node can hold, as a vector.
func (d Dimensions) Room(allocatable corev1.ResourceList, volumeLimits map[string]int32) pack.Vector {
	room := make(pack.Vector, len(d))
	for r, name := range d {
		driver, attachments := AttachmentDriver(name)
		limit, limited := volumeLimits[driver]
		switch {
		case !attachments:
			room[r] = cluster.Amount(name, allocatable[name])
		case limited:
			room[r] = int64(limit)
		default:
			room[r] = UnlimitedAttachments
		}
	}
	return room
}

// CountsAttachments reports whether any dimension is an attachment limit.
func (d Dimensions) CountsAttachments() bool {
	return slices.ContainsFunc(d, func(name corev1.ResourceName) bool {
		_, attachments := AttachmentDriver(name)
		return attachments
	})
}

// Attachments names the resource of which each of a CSI driver's volumes takes one.
func Attachments(driver string) corev1.ResourceName {
	return corev1.ResourceName(attachmentsPrefix + driver)
}

// AttachmentDriver is the inverse of Attachments. It reports false for an ordinary resource.
func AttachmentDriver(name corev1.ResourceName) (string, bool) {
	return strings.CutPrefix(string(name), attachmentsPrefix)
}
