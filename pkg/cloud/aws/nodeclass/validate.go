package nodeclass

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/userdata"
)

const (
	dryRunRefresh = 30 * time.Minute
	// maxUnansweredDryRuns is how many dry runs may go unanswered before launches go ahead without one.
	maxUnansweredDryRuns = 2
)

// validate sets class.resolved if it can, and checks all that can be checked without calling EC2.
// The others are the checks of the class's lookups.
func (c *Controller) validate(class *state, region Region, controlPlane lookup[api.Cluster], others checks) check {
	previous := class.resolved
	class.resolved = nil
	if fault := sizing.CheckKubelet(class.object); fault != nil {
		return failed(fault.Reason, fault.Message)
	}
	if err := validateTags(class.object.Spec.Tags); err != nil {
		return failed("TagValidationFailed", err.Error())
	}
	if result := controlPlane.check("cluster " + c.options.ClusterName); result != passed {
		return result
	}
	if result := checkLookup("instance types", len(region.InstanceTypes) > 0, region.Err); result != passed {
		return result
	}
	for _, conditionType := range slices.Sorted(maps.Keys(others)) {
		if others[conditionType].status != passed.status {
			return waiting("DependenciesNotReady", "waiting for "+conditionType)
		}
	}

	resolved := previous
	inputs := inputsOf(&class.resources, region, controlPlane.value, c.Kube)
	inputs.CustomNetworking = c.ControlPlane.hasCustomNetworking()
	if previous == nil || !reflect.DeepEqual(previous.Inputs, inputs) {
		var err error
		if resolved, err = newResolved(class.object, inputs, c.options); err != nil {
			return failed("InvalidSettings", err.Error())
		}
	}
	class.resolved = resolved

	if !slices.ContainsFunc(resolved.InstanceTypes, func(t InstanceType) bool { return t.Unavailable == "" }) {
		return failed("NoInstanceTypes", "no instance type in the subnets' zones suits the class's images and settings")
	}
	if err := c.Templates.CheckUserData(resolved); err != nil {
		return failed("UserDataInvalid", err.Error())
	}
	if time.Now().Before(region.WaitForPricesUntil) {
		return waiting("AwaitingLookup", "looking up prices")
	}
	return passed
}

// checkReadable fails for a class that has what only a later Karpenter understands.
func checkReadable(object *awsv1.EC2NodeClass) check {
	errs := object.Unread.Errors()
	switch {
	case len(errs) == 0:
		return passed
	case errs[0].Field == "spec.kubelet.maxPods":
		return failed("KubeletExpressionsDisabled", "spec.kubelet.maxPods: must be a whole number; CEL expressions are not supported")
	default:
		return failed("UnsupportedField", errs.ToAggregate().Error())
	}
}

func checkFieldsHonored(object *awsv1.EC2NodeClass) check {
	if ignored := append(object.Unread.Ignored(), userdata.Ignored(object)...); len(ignored) > 0 {
		return failed("FieldsIgnored", strings.Join(ignored, "; "))
	}
	return passed
}

func inputsOf(selected *resources, region Region, controlPlane api.Cluster, client *kube.Client) Inputs {
	inputs := Inputs{
		Region: region.Name, RegionTypes: region.InstanceTypes, Cluster: controlPlane,
		Subnets: selected.subnetList(), PodSubnets: selected.podSubnets.value, Images: selected.images.value,
		PlacementGroup: selected.placementGroup.value, Profile: selected.profile.value,
	}
	for _, group := range selected.securityGroups.value {
		inputs.SecurityGroups = append(inputs.SecurityGroups, group.ID)
	}
	for _, reservation := range selected.reservations.value {
		reservation.Available = 0
		inputs.Reservations = append(inputs.Reservations, reservation)
	}
	if inputs.PlacementGroup.Strategy == api.PlacementCluster {
		for _, claim := range client.Claims() {
			if claim.Labels[awsv1.LabelPlacementGroupID] == inputs.PlacementGroup.ID {
				inputs.PlacementZone = max(inputs.PlacementZone, claim.Labels[corev1.LabelTopologyZone])
			}
		}
	}
	return inputs
}

// dryRun asks EC2 whether it would accept a launch, unless the same Resolved has passed lately.
func (c *Controller) dryRun(ctx context.Context, client *api.Client, class *state) check {
	maxAge := dryRunRefresh
	if class.recheck || class.dryRun.value != class.resolved {
		maxAge = 0
	}
	class.dryRun.refresh(maxAge, func() (*Resolved, error) {
		err := c.DryRunner.DryRun(ctx, client, class.resolved)
		// Repeated dry runs are soon throttled, which does not mean that a refusal has ended.
		last := api.Classify(class.dryRun.err).Kind
		if (last == api.AccessDenied || last == api.Misconfigured) && api.Classify(err).Kind == api.Transient {
			err = class.dryRun.err
		}
		return class.resolved, err
	})
	return checkDryRun(class)
}

func checkDryRun(class *state) check {
	failure := api.Classify(class.dryRun.err)
	// EC2 takes a moment to learn of a launch template or an instance profile that we have just made.
	lagging := failure.Kind == api.TemplateMissing || failure.Kind == api.ProfileUnknown && class.object.Spec.Role != ""
	unanswered := failure.Kind == api.Transient
	switch {
	case class.dryRun.err == nil, (lagging || unanswered) && class.dryRun.known():
		return passed
	case unanswered && class.failures >= maxUnansweredDryRuns:
		// The outage may be confined to the one zone that the dry run tries.
		return passed
	case lagging, unanswered:
		return waiting("DryRunPending", "trying a launch: "+failure.Error())
	case failure.Kind == api.AccessDenied:
		return failed("AccessDenied", "trying a launch: "+failure.Error())
	default:
		return failed("DryRunFailed", "trying a launch: "+failure.Error())
	}
}

// checkPermissions fails if AWS has lately denied any call, whether or not it was made for this class.
func checkPermissions(client *api.Client, options Options) check {
	missing := slices.DeleteFunc(client.MissingPermissions(), func(action string) bool {
		return action == "eks:DescribeCluster" && options.eksOptional()
	})
	if len(missing) > 0 {
		return failed("AccessDenied", "the controller's role lacks "+strings.Join(missing, ", "))
	}
	return passed
}

// ineffectiveSettings describes the settings that cannot be passed to the class's operating system.
func ineffectiveSettings(class *Resolved) string {
	var notes []string
	spec, format := &class.Object.Spec, class.UserDataFormat()
	if format == userdata.Custom && (spec.Kubelet != nil || spec.InstanceStorePolicy != "") {
		notes = append(notes, "with the Custom family, spec.kubelet and spec.instanceStorePolicy only size nodes in plans, and spec.userData must apply them")
	}
	if format == userdata.Bottlerocket && spec.Kubelet != nil && spec.Kubelet.PodsPerCore != nil {
		notes = append(notes, "spec.kubelet.podsPerCore has no effect on Bottlerocket")
	}
	if format == userdata.Windows && spec.InstanceStorePolicy != "" {
		notes = append(notes, "spec.instanceStorePolicy has no effect on Windows")
	}
	if class.IPv6() && spec.IPPrefixCount != nil {
		notes = append(notes, "spec.ipPrefixCount has no effect with IPv6, where the VPC CNI assigns the node's prefix")
	}
	if !api.HasIPv6Metadata(class.Region) && spec.MetadataOptions != nil && spec.MetadataOptions.HTTPProtocolIPv6 == "enabled" {
		notes = append(notes, "spec.metadataOptions.httpProtocolIPv6 has no effect in this region")
	}
	return strings.Join(notes, "; ")
}
