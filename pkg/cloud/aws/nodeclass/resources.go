package nodeclass

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// How often lookups are repeated, where no flag says.
const (
	selectorRefresh  = time.Minute
	podSubnetRefresh = 5 * time.Minute
	profileRefresh   = 15 * time.Minute
)

// reasonAliasOutdated is the reason of an AMIsReady that is True with images for an earlier Kubernetes.
const reasonAliasOutdated = "AliasOutdated"

// resources are the AWS resources that one generation of a class selects, as last looked up.
type resources struct {
	subnets        lookup[[]api.Subnet]
	securityGroups lookup[[]awsv1.SecurityGroup]
	images         lookup[api.Images]
	reservations   lookup[[]api.Reservation]
	placementGroup lookup[api.PlacementGroup]
	profile        lookup[string]
	// podSubnets only lift a limit, so no condition depends on them.
	podSubnets lookup[[]awsv1.Subnet]
}

// lookUp repeats, in parallel, the class's lookups that are due, or all of them if a recheck was
// asked for. Each lookup keeps its own error, so lookUp returns one only for a panic.
func (c *Controller) lookUp(ctx context.Context, client *api.Client, class *state, controlPlane lookup[api.Cluster]) error {
	object, spec, r := class.object, &class.object.Spec, &class.resources
	maxAge := func(usual time.Duration) time.Duration {
		if class.recheck {
			return 0
		}
		return usual
	}
	return inParallel(func() {
		r.subnets.refresh(maxAge(c.options.SubnetRefresh), func() ([]api.Subnet, error) {
			return client.Subnets(ctx, spec.SubnetSelectorTerms)
		})
		if c.options.CountPodAddresses && r.subnets.current() {
			r.podSubnets.refresh(maxAge(max(c.options.SubnetRefresh, podSubnetRefresh)), func() ([]awsv1.Subnet, error) { return client.PodSubnets(ctx, r.subnets.value) })
		}
	}, func() {
		r.securityGroups.refresh(maxAge(c.options.SecurityGroupRefresh), func() ([]awsv1.SecurityGroup, error) {
			return client.SecurityGroups(ctx, spec.SecurityGroupSelectorTerms)
		})
	}, func() {
		family, release, aliased := object.Alias()
		if aliased && !controlPlane.known() {
			// An alias names a different image for each version of Kubernetes.
			r.images.err = controlPlane.err
			return
		}
		r.images.refresh(maxAge(c.options.AMIRefresh), func() (api.Images, error) {
			if aliased {
				return client.AliasImages(ctx, family, release, controlPlane.value.Version)
			}
			return client.SelectedImages(ctx, spec.AMISelectorTerms)
		})
	}, func() {
		r.reservations.refresh(maxAge(selectorRefresh), func() ([]api.Reservation, error) {
			if !c.options.ReservedCapacity {
				return nil, nil
			}
			return client.Reservations(ctx, spec.CapacityReservationSelectorTerms)
		})
	}, func() {
		r.placementGroup.refresh(maxAge(selectorRefresh), func() (api.PlacementGroup, error) {
			if spec.PlacementGroupSelector == nil {
				return api.PlacementGroup{}, nil
			}
			return client.PlacementGroup(ctx, *spec.PlacementGroupSelector)
		})
	}, func() {
		r.profile.refresh(maxAge(profileRefresh), func() (string, error) { return c.profiles.ensure(ctx, client, object) })
	})
}

// inParallel waits for the jobs, and returns their panics as an error.
func inParallel(jobs ...func()) error {
	errs := make([]error, len(jobs))
	var running sync.WaitGroup
	for i, job := range jobs {
		running.Go(func() { errs[i] = reconcile.Safely(func() error { job(); return nil }) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// fallBackOnStatus uses the images and the profile that an earlier process wrote into the class's
// status while SSM or IAM does not answer, so that a restart during their outage stops no launch.
// Such values never count as current, and so never cause drift.
func (r *resources) fallBackOnStatus(object *awsv1.EC2NodeClass) {
	wasReady := func(conditionType string) bool {
		found := condition.Get(object, conditionType)
		return found != nil && found.Status == metav1.ConditionTrue && found.ObservedGeneration == object.Generation
	}
	if wasReady(awsv1.ConditionAMIsReady) {
		r.images.fallBack(api.Images{AMIs: object.Status.AMIs, Partial: true})
	}
	if wasReady(awsv1.ConditionInstanceProfileReady) && object.Status.InstanceProfile != "" {
		r.profile.fallBack(object.Status.InstanceProfile)
	}
}

// failAll gives every lookup the same error, for when AWS cannot be called at all.
func (r *resources) failAll(err error) {
	r.subnets.err, r.securityGroups.err, r.images.err = err, err, err
	r.reservations.err, r.placementGroup.err, r.profile.err = err, err, err
}

// failing reports whether the latest call of any lookup failed.
func (r *resources) failing() bool {
	return errors.Join(r.subnets.err, r.securityGroups.err, r.images.err, r.reservations.err, r.placementGroup.err, r.profile.err) != nil
}

// checks returns every condition that Ready depends on, except ValidationSucceeded. Kubernetes is the cluster's minor version.
func (r *resources) checks(object *awsv1.EC2NodeClass, kubernetes string, options Options) checks {
	reservations := r.reservations.check("capacity reservations")
	if !options.ReservedCapacity && len(object.Spec.CapacityReservationSelectorTerms) > 0 {
		reservations.reason, reservations.message = "GateOff", "spec.capacityReservationSelectorTerms has no effect while the ReservedCapacity gate is off"
	}
	return checks{
		awsv1.ConditionSubnetsReady: r.subnets.check("subnets").
			failIf(len(r.subnets.value) == 0, "SubnetsNotFound", "spec.subnetSelectorTerms matches no subnet"),
		awsv1.ConditionSecurityGroupsReady: r.securityGroups.check("security groups").
			failIf(len(r.securityGroups.value) == 0, "SecurityGroupsNotFound", "spec.securityGroupSelectorTerms matches no security group"),
		awsv1.ConditionAMIsReady: r.checkImages(object, kubernetes),
		awsv1.ConditionPlacementGroupReady: r.placementGroup.check("the placement group").
			failIf(object.Spec.PlacementGroupSelector != nil && r.placementGroup.value.ID == "", "PlacementGroupNotFound", "spec.placementGroupSelector matches no available group"),
		awsv1.ConditionInstanceProfileReady:      r.profile.check("the instance profile"),
		awsv1.ConditionCapacityReservationsReady: reservations,
	}
}

// checkImages passes if there is any image, and then says what is amiss with the others.
func (r *resources) checkImages(object *awsv1.EC2NodeClass, kubernetes string) check {
	images := r.images.value
	result := r.images.check("images").failIf(len(images.AMIs) == 0, "AMINotFound", "spec.amiSelectorTerms matches no available image")
	if result != passed {
		return result
	}
	var notes []string
	if images.EarlierKubernetes != "" {
		result.reason = reasonAliasOutdated
		notes = append(notes, fmt.Sprintf("%s has no images for Kubernetes %s, so nodes launch with those for %s: set the alias in spec.amiSelectorTerms to a family and a release that exist for %[2]s",
			object.Spec.AMISelectorTerms[0].Alias, kubernetes, images.EarlierKubernetes))
	}
	if len(images.Denied) > 0 {
		notes = append(notes, "some instance types have no image, since the controller's role may not read "+strings.Join(images.Denied, ", "))
	}
	if len(images.Unmatched) > 0 {
		notes = append(notes, "no available image was found for "+strings.Join(images.Unmatched, ", "))
	}
	result.message = strings.Join(notes, "; ")
	return result
}

// copyTo writes the known values into a status. The other fields stay as an earlier process left them.
func (r *resources) copyTo(status *awsv1.EC2NodeClassStatus) {
	if r.subnets.known() {
		status.Subnets = r.subnetList()
	}
	if r.securityGroups.known() {
		status.SecurityGroups = slices.Clone(r.securityGroups.value)
	}
	if r.images.known() {
		status.AMIs = slices.Clone(r.images.value.AMIs)
	}
	if r.profile.known() {
		status.InstanceProfile = r.profile.value
	}
	if r.reservations.known() {
		status.CapacityReservations = nil
		for _, reservation := range r.reservations.value {
			status.CapacityReservations = append(status.CapacityReservations, reservation.CapacityReservation)
		}
	}
}

// subnetList returns the subnets without their counts of free addresses.
func (r *resources) subnetList() (subnets []awsv1.Subnet) {
	for _, subnet := range r.subnets.value {
		subnets = append(subnets, subnet.Subnet)
	}
	return subnets
}
