package aws

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
)

// overlay starts a provider that has one overlay, on the offerings that meet the requirements.
func (w *world) overlay(spec v1alpha1.NodeOverlaySpec, requirements ...karpv1.Requirement) {
	for _, r := range requirements {
		spec.Requirements = append(spec.Requirements, v1alpha1.Requirement{Key: r.Key, Operator: r.Operator, Values: r.Values})
	}
	set := overlay.Resolve([]*v1alpha1.NodeOverlay{{ObjectMeta: metav1.ObjectMeta{Name: "deal"}, Spec: spec}}, nil)
	w.overlays = func(claim *karpv1.NodeClaim) *overlay.Layer { return set.Layer(claim.Labels) }
	w.start()
}

func (w *world) layerOf(claim *karpv1.NodeClaim) *overlay.Layer {
	if w.overlays == nil {
		return nil
	}
	return w.overlays(claim)
}

func TestFleetGoesByOverlaidPrices(t *testing.T) {
	withClass(t, func(w *world) {
		w.overlay(v1alpha1.NodeOverlaySpec{PriceAdjustment: new("-90%")}, ofType("m5.xlarge"), inZone(zoneB))
		// The two architectures have a launch template each, so priorities must span templates.
		both := ofType("m6g.large", "m5.large", "m5.xlarge")
		for i, c := range []struct {
			requirements   []karpv1.Requirement
			strategy, want string
		}{
			{[]karpv1.Requirement{both, onDemand}, "prioritized", "m5.xlarge"},
			{[]karpv1.Requirement{both, spot}, "capacity-optimized-prioritized", "m5.xlarge"},
			{[]karpv1.Requirement{both, onDemand, inZone(zoneA)}, "lowest-price", "m6g.large"},
		} {
			claim := w.node(c.requirements...)
			got, overlaid := w.instanceOf(claim), c.want == "m5.xlarge"
			w.check(w.sim.Fleets()[i].Strategy == c.strategy && got.Type == c.want && (got.Zone == zoneB) == overlaid,
				"%s launched %s in %s, want %+v", w.sim.Fleets()[i].Strategy, got.Type, got.Zone, c)
			w.check((claim.Annotations[karpv1.AnnotationPriceOverlayApplied] == "true") == overlaid && claim.Annotations[karpv1.AnnotationCapacityOverlayApplied] == "",
				"the annotations are %v", claim.Annotations)
		}
	})
}

func TestAPrioritizedFleetIsRepeatedAsItWasAfterTheOverlayHasGone(t *testing.T) {
	withClass(t, func(w *world) {
		w.overlay(v1alpha1.NodeOverlaySpec{Price: new("0.01")}, ofType("m5.xlarge"))
		claim := w.claim(ofType("m5.large", "m5.xlarge"), onDemand)
		first := w.launchAll(claim)[0]
		w.must(first.err)
		w.overlays = nil
		w.start()
		again := w.launch(claim)
		w.check(again.Status.ProviderID == first.ProviderID, "got %s and then %s", first.ProviderID, again.Status.ProviderID)
		w.expectInstances(1)
	})
}

func TestOverlaidCapacityIsLaunchedAndRecorded(t *testing.T) {
	const fuse = "smarter-devices/fuse"
	withClass(t, func(w *world) {
		needy := func() *karpv1.NodeClaim {
			claim := w.newClaim(ofType("m5.large", "m5.xlarge"), onDemand)
			claim.Spec.Resources = requests(fuse, "2")
			return w.create(claim)
		}
		w.expectOutcomes(w.launchAll(needy()), map[string]int{"no capacity": 1})
		w.overlay(v1alpha1.NodeOverlaySpec{Capacity: requests(fuse, "3").Requests}, ofType("m5.xlarge"))
		claim := w.launch(needy())
		capacity, allocatable := claim.Status.Capacity[fuse], claim.Status.Allocatable[fuse]
		w.check(claim.Labels[corev1.LabelInstanceTypeStable] == "m5.xlarge" && capacity.Value() == 3 && allocatable.Value() == 3, "got %+v", claim.Status)
		w.check(claim.Annotations[karpv1.AnnotationCapacityOverlayApplied] == "true" && w.sim.Fleets()[0].Strategy == "lowest-price",
			"the annotations are %v, and the strategy %s", claim.Annotations, w.sim.Fleets()[0].Strategy)
	})
}
