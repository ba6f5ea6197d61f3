package launch

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/userdata"
)

// nodeSettings are what a claim adds to its class's launch templates.
type nodeSettings struct {
	api.Placement
	// pool is the NodePool.
	pool   string
	labels map[string]string
	taints []corev1.Taint
	// efa asks for the instance type's Elastic Fabric Adapters.
	efa bool
}

func nodeSettingsOf(claim *karpv1.NodeClaim, placement api.Placement) nodeSettings {
	efas := claim.Spec.Resources.Requests[awsv1.ResourceEFA]
	node := nodeSettings{
		Placement: placement, pool: claim.Labels[karpv1.LabelNodePool], efa: !efas.IsZero(),
		labels: map[string]string{awsv1.LabelEC2NodeClass: claim.Spec.NodeClassRef.Name},
		taints: slices.Concat(claim.Spec.Taints, claim.Spec.StartupTaints),
	}
	maps.Copy(node.labels, claim.Labels)
	// renderTemplate adds this taint, and a kubelet that is given the same taint twice cannot register.
	node.taints = slices.DeleteFunc(node.taints, func(t corev1.Taint) bool { return t.MatchTaint(&karpv1.TaintUnregistered) })
	for i := range node.taints {
		node.taints[i].TimeAdded = nil // A kubelet refuses to start with it.
	}
	return node
}

func (n nodeSettings) efaCards(t *nodeclass.InstanceType) []int32 {
	if !n.efa {
		return nil
	}
	return t.EFACards
}

// renderTemplate returns the content of the launch template for one instance type.
func renderTemplate(class *nodeclass.Resolved, node nodeSettings, t *nodeclass.InstanceType) (api.Template, error) {
	spec := &class.Object.Spec
	boot := userdata.Node{
		Cluster: class.Cluster.Cluster, Kubelet: kubeletFor(class, t), Labels: maps.Clone(node.labels),
		Taints: append(slices.Clone(node.taints), karpv1.TaintUnregistered),
		RAID0:  usesRAID0(class, t), ImageName: class.ImageName(t.Image), UserData: spec.UserData,
	}
	boot.Labels[karpv1.LabelCapacityType] = string(node.CapacityType)
	// The kubelet registers with the taints. Copying them from the claim again would restore one that an
	// agent has already removed.
	boot.Labels[karpv1.LabelDoNotSyncTaints] = "true"
	data, err := userdata.Render(class.UserDataFormat(), boot)
	if err != nil {
		return api.Template{}, fmt.Errorf("spec.userData: %w", err)
	}
	content := api.Template{
		Class: spec, Family: class.Object.Family(), Image: t.Image, UserData: data,
		Profile: class.Profile, SecurityGroups: class.SecurityGroups, Tags: class.Tags(node.pool),
		Placement: node.Placement, EFACards: node.efaCards(t), Region: class.Region, IPv6: class.IPv6(), AvoidOpenReservations: class.ReservedCapacity,
	}
	if reservation, reserved := class.Reservation(node.Reservation); reserved {
		content.Market = reservation.Market()
	}
	return content, nil
}

// templateKey is everything by which the templates of two instance types can differ. It is much cheaper
// to compute than a template.
type templateKey struct {
	image, kubelet string
	raid0          bool
	efaCards       string
}

func templateKeyOf(class *nodeclass.Resolved, node nodeSettings, t *nodeclass.InstanceType) templateKey {
	return templateKey{t.Image, digest.JSON(class.Sizer.Kubelet(t.Machine)), usesRAID0(class, t), fmt.Sprint(node.efaCards(t))}
}

func usesRAID0(class *nodeclass.Resolved, t *nodeclass.InstanceType) bool {
	return class.Object.Spec.InstanceStorePolicy == awsv1.InstanceStorePolicyRAID0 && t.LocalNVMeGB > 0
}

var setsKubeReserved = regexp.MustCompile(`kubeReserved|kube-reserved`)

// kubeletFor always states the pod limit and kube-reserved, so that a node's size is the one that was
// planned with, whatever its image's defaults are.
func kubeletFor(class *nodeclass.Resolved, t *nodeclass.InstanceType) awsv1.KubeletConfiguration {
	settings, sized := *cmp.Or(class.Object.Spec.Kubelet, &awsv1.KubeletConfiguration{}), class.Sizer.Kubelet(t.Machine)
	reserved := map[string]string{}
	// Our defaults must not override what the class's own user data reserves.
	if !setsKubeReserved.MatchString(class.Object.Spec.UserData) {
		for name, quantity := range sized.KubeReserved {
			reserved[string(name)] = quantity.String()
		}
	}
	maps.Copy(reserved, settings.KubeReserved)
	settings.MaxPods, settings.KubeReserved = &sized.MaxPods, reserved
	return settings
}
