package takeover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// The feature gates without which objects that Karpenter acted on have no effect.
const (
	GateCapacityBuffer = "CapacityBuffer"
	GateNodeOverlay    = "NodeOverlay"
	GateStaticCapacity = "StaticCapacity"
)

const listTimeout = 10 * time.Second

var withoutGate = map[string]string{
	GateCapacityBuffer: "no spare room is kept, and the nodes that hold it go as empty",
	GateNodeOverlay:    "nodes are bought and consolidated at list prices, and without the overlays' capacity",
	GateStaticCapacity: "pools with replicas launch nothing, and their nodes are not replaced",
}

// Gate is a feature gate that the cluster's objects call for.
type Gate struct {
	Name string
	On   bool
	// Sign names one object that calls for it.
	Sign string
}

// EffectIfOff says what happens without the gate.
func (g Gate) EffectIfOff() string { return withoutGate[g.Name] }

// GatesInUse returns, in order of name, the gates that the cluster's objects call for. It needs synced
// caches. A kind that cannot be listed calls for none: the right to list it may come only with the gate.
func GatesInUse(ctx context.Context, api *kube.Cluster, on map[string]bool) []Gate {
	gates, _ := findGates(ctx, api, on)
	return gates
}

// GatesOff returns those of GatesInUse that are off. It fails if a list that would show one has failed
// for a cause that may pass, because the answer decides a takeover.
func GatesOff(ctx context.Context, api *kube.Cluster, on map[string]bool) ([]Gate, error) {
	gates, err := findGates(ctx, api, on)
	return slices.DeleteFunc(gates, func(g Gate) bool { return g.On }), err
}

func findGates(ctx context.Context, api *kube.Cluster, on map[string]bool) (gates []Gate, err error) {
	var errs []error
	listed := func(gate string, err error) bool {
		if err != nil && !on[gate] && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			errs = append(errs, fmt.Errorf("looking for objects that need the feature gate %s: %w", gate, err))
		}
		return err == nil
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	signs, one := map[string]string{}, metav1.ListOptions{Limit: 1}
	note := func(gate, format string, args ...any) {
		if sign := fmt.Sprintf(format, args...); signs[gate] == "" || sign < signs[gate] {
			signs[gate] = sign
		}
	}
	if list, err := api.Karpenter.AutoscalingV1beta1().CapacityBuffers(metav1.NamespaceAll).List(ctx, one); listed(GateCapacityBuffer, err) && len(list.Items) > 0 {
		note(GateCapacityBuffer, "CapacityBuffer %s exists", klog.KObj(&list.Items[0]))
	}
	if list, err := api.Karpenter.KarpenterV1alpha1().NodeOverlays().List(ctx, one); listed(GateNodeOverlay, err) && len(list.Items) > 0 {
		note(GateNodeOverlay, "NodeOverlay %s exists", list.Items[0].Name)
	} else if err != nil && !apierrors.IsNotFound(err) {
		// A claim's mark outlives the overlay, so it counts only where the overlays cannot be seen.
		for _, claim := range api.Cache.Claims() {
			if claim.Annotations[karpv1.AnnotationPriceOverlayApplied] == "true" || claim.Annotations[karpv1.AnnotationCapacityOverlayApplied] == "true" {
				note(GateNodeOverlay, "NodeClaim %s was launched under a NodeOverlay", claim.Name)
			}
		}
	}
	for _, pool := range api.Cache.Pools() {
		if pool.Spec.Replicas != nil {
			note(GateStaticCapacity, "NodePool %s has replicas", pool.Name)
		}
	}
	for _, name := range []string{GateCapacityBuffer, GateNodeOverlay, GateStaticCapacity} {
		if signs[name] != "" {
			gates = append(gates, Gate{Name: name, On: on[name], Sign: signs[name]})
		}
	}
	return gates, errors.Join(errs...)
}

// WarnOfGates logs those that are off.
func WarnOfGates(logger klog.Logger, gates []Gate) {
	for _, g := range gates {
		if !g.On {
			logger.Error(nil, "The cluster uses a feature whose gate is off", "gate", g.Name, "because", g.Sign, "effect", g.EffectIfOff(), "remedy", "set --feature-gates="+g.Name+"=true")
		}
	}
}
