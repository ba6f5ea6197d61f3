package device

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Demand is the devices that a pod asks for.
type Demand struct {
	// ID is equal for demands that ask for the same, and share the same claims.
	ID string
	// Shape is equal for demands that ask for the same, whichever claims they share.
	Shape  string
	Claims []Claim
	// Resources are the pod's requests for the extended resources that a DeviceClass names.
	Resources cluster.Resources
	// Missing, if set, says which object that the pod refers to does not exist. The other fields are then incomplete.
	Missing string
	// Selectors is the text of all selectors, those of the classes included, and Constraints that of the other references to attributes.
	Selectors, Constraints string

	requests []request
}

// Claim is one entry of a pod's resourceClaims.
type Claim struct {
	// Name is the entry's.
	Name string
	Spec *resourceapi.ResourceClaimSpec
	// Shared is the ResourceClaim that the entry names. It is nil if each pod gets its own, from a template.
	Shared *resourceapi.ResourceClaim
}

// request is one request of a claim, or one extended resource. Any one of its alternatives will do.
type request struct {
	// asker says who asks, for a message.
	asker string
	// claim is nil for an extended resource.
	claim        *Claim
	alternatives []resourceapi.DeviceSubRequest
}

// MayAsk is a quick test that is false for most pods without a Demand.
func MayAsk(pod *corev1.Pod) bool {
	extended := func(c corev1.Container) bool {
		for name := range c.Resources.Requests {
			if strings.Contains(string(name), "/") {
				return true
			}
		}
		return false
	}
	return len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(pod.Spec.Containers, extended) || slices.ContainsFunc(pod.Spec.InitContainers, extended)
}

// Demand returns nil for a pod that DRA does not concern.
func (v *View) Demand(pod *corev1.Pod) *Demand {
	if len(pod.Spec.ResourceClaims) == 0 && (len(v.Classes) == 0 || !MayAsk(pod)) {
		return nil
	}
	d := &Demand{Resources: cluster.Requests(pod)}
	maps.DeleteFunc(d.Resources, func(name corev1.ResourceName, _ int64) bool { return v.ClassFor(name) == nil })
	for _, entry := range pod.Spec.ResourceClaims {
		claim, missing := v.resolve(pod, entry)
		if missing != "" {
			return &Demand{ID: missing, Missing: missing}
		}
		repeated := claim.Shared != nil && slices.ContainsFunc(d.Claims, func(c Claim) bool { return c.Shared == claim.Shared })
		if claim.Spec != nil && !repeated {
			d.Claims = append(d.Claims, claim)
		}
	}
	if len(d.Claims)+len(d.Resources) == 0 {
		return nil
	}
	v.readRequests(d)
	return d
}

// resolve finds what an entry asks for. A pod's own claim goes before its template, which may have been replaced since.
// The claim has no Spec if the entry needs none.
func (v *View) resolve(pod *corev1.Pod, entry corev1.PodResourceClaim) (claim Claim, missing string) {
	claim.Name = entry.Name
	if name := entry.ResourceClaimName; name != nil {
		if claim.Shared = v.Claim(pod.Namespace, *name); claim.Shared == nil {
			return claim, fmt.Sprintf("its ResourceClaim %s does not exist", *name)
		} else if claim.Shared.DeletionTimestamp != nil {
			return claim, fmt.Sprintf("its ResourceClaim %s is being deleted", *name)
		}
		claim.Spec = &claim.Shared.Spec
		return claim, ""
	}
	for _, status := range pod.Status.ResourceClaimStatuses {
		if status.Name != entry.Name {
			continue
		}
		if status.ResourceClaimName == nil {
			return claim, ""
		}
		if generated := v.Claim(pod.Namespace, *status.ResourceClaimName); generated != nil {
			claim.Spec = &generated.Spec
			return claim, ""
		}
	}
	name := ptr.Deref(entry.ResourceClaimTemplateName, "")
	if v.Inventory != nil {
		if template, err := v.caches.Templates.ResourceClaimTemplates(pod.Namespace).Get(name); err == nil {
			claim.Spec = &template.Spec.Spec
			return claim, ""
		}
	}
	return claim, fmt.Sprintf("its ResourceClaimTemplate %s does not exist", name)
}

// readRequests fills in all that follows from the demand's claims and resources.
func (v *View) readRequests(d *Demand) {
	for i := range d.Claims {
		claim := &d.Claims[i]
		encoded, _ := claim.Spec.Marshal() // Generated code that cannot fail.
		d.Shape += fmt.Sprintf("%q%t%q", claim.Name, claim.Shared != nil, encoded)
		if claim.Shared != nil {
			d.ID += claim.Key() + ","
		}
		for _, r := range claim.Spec.Devices.Requests {
			alternatives := r.FirstAvailable
			if e := r.Exactly; e != nil {
				alternatives = []resourceapi.DeviceSubRequest{{DeviceClassName: e.DeviceClassName, Selectors: e.Selectors,
					AllocationMode: e.AllocationMode, Count: e.Count, Capacity: e.Capacity, DerivedAttributes: e.DerivedAttributes}}
			}
			d.requests = append(d.requests, request{fmt.Sprintf("its claim %s", claim.Name), claim, alternatives})
		}
		for _, c := range claim.Spec.Devices.Constraints {
			d.Constraints += fmt.Sprintln(ptr.Deref(c.MatchAttribute, ""), ptr.Deref(c.DistinctAttribute, ""))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.Resources)) {
		d.Shape += fmt.Sprint(name, "=", d.Resources[name], ",")
		d.requests = append(d.requests, request{asker: fmt.Sprintf("its request for %s", name),
			alternatives: []resourceapi.DeviceSubRequest{{DeviceClassName: v.ClassFor(name).Name, Count: d.Resources[name]}}})
	}
	d.ID += d.Shape
	for _, r := range d.requests {
		for _, a := range r.alternatives {
			class := v.Class(a.DeviceClassName)
			if class == nil {
				d.Missing = fmt.Sprintf("%s needs the DeviceClass %s, which does not exist", r.asker, a.DeviceClassName)
				return
			}
			d.Selectors += fmt.Sprintln(expressions(class.Spec.Selectors), expressions(a.Selectors))
			for _, derived := range a.DerivedAttributes {
				d.Constraints += fmt.Sprintln(derived.Expression)
			}
		}
	}
}

// Key is the namespace/name of a shared claim.
func (c Claim) Key() string { return c.Shared.Namespace + "/" + c.Shared.Name }

// Reach returns where the remote devices that the demand needs can be used: a node must match each selector.
func (v *View) Reach(ctx context.Context, d *Demand) (selectors []*corev1.NodeSelector) {
	remote := candidatesIn(v.Remote())
	for _, r := range d.requests {
		if r.claim != nil && r.claim.Shared != nil && r.claim.Shared.Status.Allocation != nil {
			if allocation := r.claim.Shared.Status.Allocation; allocation.NodeSelector != nil && NodeOf(allocation) == "" {
				selectors = append(selectors, allocation.NodeSelector)
			}
		} else if selector := v.reachOf(ctx, r, remote); selector != nil {
			selectors = append(selectors, selector)
		}
	}
	return selectors
}

// reachOf returns nil if the request can be met anywhere, or by a node's own devices.
func (v *View) reachOf(ctx context.Context, r request, remote []candidate) *corev1.NodeSelector {
	reach := &corev1.NodeSelector{}
	for _, a := range r.alternatives {
		// A selector that fails selects nothing.
		selected, _ := v.narrow(ctx, remote, slices.Concat(v.Class(a.DeviceClassName).Spec.Selectors, a.Selectors))
		if len(selected) == 0 {
			return nil
		}
		var last *corev1.NodeSelector
		for _, c := range selected {
			selector := c.slice.NodeSelector
			if selector == nil {
				selector = c.device.NodeSelector
			}
			if selector == nil {
				return nil
			} else if selector != last {
				reach.NodeSelectorTerms, last = append(reach.NodeSelectorTerms, selector.NodeSelectorTerms...), selector
			}
		}
	}
	return reach
}

// NodeOf names the one node on which an allocation can be used, or returns "". The allocation may be nil.
func NodeOf(allocation *resourceapi.AllocationResult) string {
	if allocation == nil || allocation.NodeSelector == nil || len(allocation.NodeSelector.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, field := range allocation.NodeSelector.NodeSelectorTerms[0].MatchFields {
		if field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
			return field.Values[0]
		}
	}
	return ""
}
