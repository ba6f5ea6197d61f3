package launch

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/batch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

const (
	// maxFleetSize bounds the size of a record, which lists the members.
	maxFleetSize = cloud.MaxFleetSize
	// maxTemplates is EC2's limit for one fleet.
	maxTemplates = 50
	// addressesPerPrefix is the size of a /28.
	addressesPerPrefix = 16
)

// prepareAttempt turns a batch of requests with equal choices, or of one gang's fleet, into an attempt, and records it on
// their claims. It does not call CreateFleet: the first member to complete the attempt does.
func (l *Launcher) prepareAttempt(ctx context.Context, calls []*batch.Call[*request, *attempt]) error {
	client, err := l.Connect(ctx)
	if err != nil {
		return err
	}
	chosen, forGang := calls[0].In.choice, calls[0].In.gang.Fleet != ""
	if forGang {
		if chosen, err = l.commonChoice(calls); err != nil {
			return err
		}
	}
	class := chosen.class
	l.Catalog.Update(func(s *catalog.State) { chosen.candidates = stillAvailable(s, chosen) })
	if len(chosen.candidates) == 0 {
		return errChoiceUnavailable
	}
	fleet, contents, err := buildFleet(chosen)
	if err != nil {
		// The class was validated with fewer labels and taints, so other pools may still be able to use it.
		l.Kube.Events.Event(class.Object, corev1.EventTypeWarning, "UserDataInvalid", fmt.Sprintf("For NodePool %q: %v", chosen.node.pool, err))
		return fmt.Errorf("EC2NodeClass %s: %w", class.Object.Name, err)
	}
	if err := l.Templates.ensureAll(ctx, client, class.Object.Name, contents); err != nil {
		failure := api.Classify(err)
		if failure.Kind != api.AccessDenied && failure.Kind != api.Misconfigured {
			return failure
		}
		l.ClassController.Reject(class.Object.Name, failure)
		return &cloud.ClassNotReadyError{Class: class.Object.Name, Message: failure.Error()}
	}

	claims := make([]*karpv1.NodeClaim, len(calls))
	for i, call := range calls {
		claims[i] = call.In.claim
	}
	a := newAttempt(fleet, chosen, claims)
	if forGang {
		a.requireAll()
	}
	// The subnets are picked and the addresses held in one update, so that the next fleet counts them.
	l.Catalog.Update(func(s *catalog.State) {
		for i, subnet := range fleet.Subnets {
			fleet.Subnets[i] = api.FleetSubnet(s.EmptiestSubnet(class, subnet.Zone))
		}
		// Which zone EC2 will pick is not known yet. The hold moves there once it is.
		for _, id := range a.Members {
			s.Free.Hold(id.addressHolder(), fleet.Subnets[0].ID, a.addresses[id])
		}
		l.attempts.add(a)
	})
	encoded := digest.JSON(a.record)
	// A member that misses its copy of the record is covered by the others'. If all do, complete tries again.
	workqueue.ParallelizeUntil(ctx, len(claims), len(claims), func(i int) {
		_ = reconcile.Safely(func() error { return a.writeRecord(ctx, l.Kube, claims[i], encoded) })
	})
	for _, call := range calls {
		call.Out = a
	}
	return nil
}

// stillAvailable drops the candidates that other fleets have failed to launch while this one's batch was open.
func stillAvailable(s *catalog.State, chosen choice) []candidate {
	return slices.DeleteFunc(slices.Clone(chosen.candidates), func(c candidate) bool {
		return s.Shortages.Blocked(catalog.KeyOf(chosen.class, c.instanceType, c.Offering)) ||
			s.Free.Exhausted(s.EmptiestSubnet(chosen.class, c.Zone).ID)
	})
}

// buildFleet returns the request for a choice, and the contents of its launch templates by name. It
// leaves the count and the subnets' IDs open. It fails only if the user data cannot be rendered.
func buildFleet(chosen choice) (*api.Fleet, map[string]api.Template, error) {
	class := chosen.class
	fleet := &api.Fleet{Placement: chosen.node.Placement, Context: class.Object.Spec.Context}
	var types []*nodeclass.InstanceType
	zonesOf := map[*nodeclass.InstanceType][]string{}
	for _, c := range chosen.candidates {
		if zonesOf[c.instanceType] == nil {
			types = append(types, c.instanceType)
		}
		zonesOf[c.instanceType] = append(zonesOf[c.instanceType], c.Zone)
		if !slices.ContainsFunc(fleet.Subnets, func(s api.FleetSubnet) bool { return s.Zone == c.Zone }) {
			fleet.Subnets = append(fleet.Subnets, api.FleetSubnet{Zone: c.Zone})
		}
	}

	contents := map[string]api.Template{}
	indexOf := map[templateKey]int{} // into fleet.Templates
	for _, t := range types {
		key := templateKeyOf(class, chosen.node, t)
		index, known := indexOf[key]
		if !known {
			content, err := renderTemplate(class, chosen.node, t)
			if err != nil {
				return nil, nil, err
			}
			// Different keys can give the same template, as when the Custom family ignores the kubelet's settings.
			name := content.Name()
			index = slices.IndexFunc(fleet.Templates, func(other api.FleetTemplate) bool { return other.Name == name })
			if index < 0 {
				if len(fleet.Templates) == maxTemplates {
					continue
				}
				index, contents[name] = len(fleet.Templates), content
				fleet.Templates = append(fleet.Templates, api.FleetTemplate{Name: name, Image: t.Image})
			}
			indexOf[key], fleet.Market = index, content.Market
		}
		fleet.Templates[index].Offer(t.Name, zonesOf[t], fleet.Subnets)
	}
	// A reservation leaves EC2 nothing to choose.
	if chosen.hasPriceOverlay() && fleet.CapacityType != offering.Reserved {
		fleet.Priorities = chosen.priorities(fleet.Pools())
	}
	return fleet, contents, nil
}

func newAttempt(fleet *api.Fleet, chosen choice, claims []*karpv1.NodeClaim) *attempt {
	class := chosen.class
	fleet.Count = int32(len(claims))
	a := &attempt{class: class, addresses: map[claimID]int{}, record: record{
		Version: recordVersion, Token: rand.Text(), Fleet: fleet, Tags: class.Tags(chosen.node.pool), EFA: chosen.node.efa,
		Annotations: map[string]string{
			awsv1.AnnotationEC2NodeClassHash:        class.Hash,
			awsv1.AnnotationEC2NodeClassHashVersion: nodeclass.HashVersion,
			nodeclass.AnnotationAddedHash:           class.AddedHash,
			awsv1.AnnotationInstanceProfileName:     class.Profile,
		},
	}}
	if chosen.hasPriceOverlay() {
		a.Annotations[karpv1.AnnotationPriceOverlayApplied] = "true"
	}
	for _, claim := range claims {
		id := claimIDOf(claim)
		a.Members, a.addresses[id] = append(a.Members, id), addressesFor(class, claim)
	}
	return a
}

// addressesFor is how many of its subnet's addresses a node will take, with the pods that are planned for it.
func addressesFor(class *nodeclass.Resolved, claim *karpv1.NodeClaim) int {
	var pods int
	if class.CountPodAddresses {
		pods = int(claim.Spec.Resources.Requests.Pods().Value())
	}
	if prefixes := class.Object.Spec.IPPrefixCount; prefixes != nil && !class.IPv6() {
		pods = max(pods, int(*prefixes)*addressesPerPrefix)
	}
	return 1 + pods
}
