package check

import (
	"cmp"
	"slices"
	"strings"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// Objects are those of Karpenter's kinds, from the cluster or from the user's files.
type Objects struct {
	// Versions are those of karpenter.sh that the API server serves.
	Versions Fact[[]string]
	Pools    Fact[[]karpv1.NodePool]
	Classes  Fact[[]Class]
	Overlays Fact[[]v1alpha1.NodeOverlay]
	Buffers  Fact[[]autoscalingv1beta1.CapacityBuffer]
	// Leftovers name the pools and classes of trial launches, which Pools and Classes leave out.
	Leftovers []string
}

// Class is an EC2NodeClass and what it selects.
type Class struct {
	*awsv1.EC2NodeClass

	Subnets Fact[[]api.Subnet]
	Groups  Fact[[]awsv1.SecurityGroup]
	Images  Fact[api.Images]
	// Role is the name of the nodes' role. It is empty if the class's instance profile is missing or has none.
	Role Fact[string]
}

func (c Class) topic(id ID) Topic { return Topic{id, awsv1.KindEC2NodeClass + " " + c.Name} }

// IsWindows reports whether the class's nodes run Windows.
func IsWindows(class *awsv1.EC2NodeClass) bool {
	return strings.HasPrefix(string(class.Family()), "Windows")
}

// ourPools leaves out the pools of other providers.
func (o *Objects) ourPools() []karpv1.NodePool {
	return slices.DeleteFunc(slices.Clone(o.Pools.Value), func(p karpv1.NodePool) bool { return !p.Spec.Template.Spec.NodeClassRef.IsEC2NodeClass() })
}

func (o *Objects) classOf(pool *karpv1.NodePool) *awsv1.EC2NodeClass {
	for _, class := range o.Classes.Value {
		if class.Name == pool.Spec.Template.Spec.NodeClassRef.Name {
			return class.EC2NodeClass
		}
	}
	return nil
}

// noClasses says why there is no class to judge, if there is none.
func (o *Objects) noClasses() error {
	if o.Classes.Err == nil && len(o.Classes.Value) == 0 {
		return UnknownError{"there is no EC2NodeClass", "give its file with -f"}
	}
	return o.Classes.Err
}

// NodeRoles lists the names of the classes' roles.
func (o *Objects) NodeRoles() (names []string) {
	for _, class := range o.Classes.Value {
		if class.Role.Value != "" && !slices.Contains(names, class.Role.Value) {
			names = append(names, class.Role.Value)
		}
	}
	return names
}

// buysSpot reports whether any pool may buy spot instances, as one does that says nothing of capacity types.
func (o *Objects) buysSpot() bool {
	return o.Pools.Err != nil || slices.ContainsFunc(o.ourPools(), func(pool karpv1.NodePool) bool {
		return cmp.Or(pool.Spec.Template.Labels[karpv1.LabelCapacityType], karpv1.CapacityTypeSpot) == karpv1.CapacityTypeSpot &&
			!slices.ContainsFunc(pool.Spec.Template.Spec.Requirements, func(r karpv1.Requirement) bool {
				return r.Key == karpv1.LabelCapacityType && !requirement.Allows(r, karpv1.CapacityTypeSpot, true)
			})
	})
}

func (o *Objects) gatesInUse() (gates []takeover.Gate) {
	if buffers := o.Buffers.Value; len(buffers) > 0 {
		gates = append(gates, takeover.Gate{Name: takeover.GateCapacityBuffer, Sign: "CapacityBuffer " + buffers[0].Namespace + "/" + buffers[0].Name})
	}
	if overlays := o.Overlays.Value; len(overlays) > 0 {
		gates = append(gates, takeover.Gate{Name: takeover.GateNodeOverlay, Sign: "NodeOverlay " + overlays[0].Name})
	}
	for _, pool := range o.ourPools() {
		if pool.Spec.Replicas != nil {
			return append(gates, takeover.Gate{Name: takeover.GateStaticCapacity, Sign: "NodePool " + pool.Name})
		}
	}
	return gates
}
