package v1

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// The kinds of this group.
const (
	KindNodePool  = "NodePool"
	KindNodeClaim = "NodeClaim"
)

// Labels of nodes and claims.
const (
	LabelNodePool        = Group + "/nodepool"
	LabelCapacityType    = Group + "/capacity-type"
	LabelRegistered      = Group + "/registered"
	LabelInitialized     = Group + "/initialized"
	LabelDoNotSyncTaints = Group + "/do-not-sync-taints"
)

// The values of LabelCapacityType.
const (
	CapacityTypeReserved = "reserved"
	CapacityTypeSpot     = "spot"
	CapacityTypeOnDemand = "on-demand"
)

// ExcludeBalancersValue is the value of corev1.LabelNodeExcludeBalancers on a draining node.
const ExcludeBalancersValue = "karpenter"

// Annotations that users write.
const (
	AnnotationDoNotDisrupt   = Group + "/do-not-disrupt"
	AnnotationDoNotRepair    = Group + "/do-not-repair"
	AnnotationDisruptionCost = Group + "/disruption-cost"
)

// Annotations that controllers write.
const (
	AnnotationNodePoolHash           = Group + "/nodepool-hash"
	AnnotationNodePoolHashVersion    = Group + "/nodepool-hash-version"
	AnnotationRebootPreBootID        = Group + "/reboot-pre-boot-id"
	AnnotationTerminationTimestamp   = Group + "/nodeclaim-termination-timestamp"
	AnnotationRequestedDRADrivers    = Group + "/requested-dra-drivers"
	AnnotationMinValuesRelaxed       = Group + "/nodeclaim-min-values-relaxed"
	AnnotationPriceOverlayApplied    = Group + "/price-overlay-applied"
	AnnotationCapacityOverlayApplied = Group + "/capacity-overlay-applied"
)

// FinalizerTermination holds a Node and its NodeClaim until the instance is gone.
const FinalizerTermination = Group + "/termination"

// The keys of the taints below.
const (
	TaintKeyUnregistered = Group + "/unregistered"
	TaintKeyDisrupted    = Group + "/disrupted"
	TaintKeyRebooting    = Group + "/rebooting"
)

// Taints that mark the stages of a node's life.
var (
	TaintUnregistered = corev1.Taint{Key: TaintKeyUnregistered, Effect: corev1.TaintEffectNoExecute}
	TaintDisrupted    = corev1.Taint{Key: TaintKeyDisrupted, Effect: corev1.TaintEffectNoSchedule}
	TaintRebooting    = corev1.Taint{Key: TaintKeyRebooting, Effect: corev1.TaintEffectNoSchedule}
)

// LabelAliases maps each other name of a well-known label to its canonical key.
var LabelAliases = map[string]string{
	"beta.kubernetes.io/arch":           corev1.LabelArchStable,
	"beta.kubernetes.io/os":             corev1.LabelOSStable,
	corev1.LabelInstanceType:            corev1.LabelInstanceTypeStable,
	corev1.LabelFailureDomainBetaZone:   corev1.LabelTopologyZone,
	corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion,
	awsv1.LabelEBSZone:                  corev1.LabelTopologyZone,
}

var wellKnownLabels = sets.New(
	LabelNodePool,
	LabelCapacityType,
	corev1.LabelArchStable,
	corev1.LabelOSStable,
	corev1.LabelTopologyZone,
	corev1.LabelTopologyRegion,
	corev1.LabelInstanceTypeStable,
	corev1.LabelWindowsBuild,
).Insert(awsv1.WellKnownLabels()...)

// CanonicalLabel returns the key that an alias stands for, and any other key unchanged.
func CanonicalLabel(key string) string {
	if canonical, ok := LabelAliases[key]; ok {
		return canonical
	}
	return key
}

// WellKnownLabels returns the canonical keys of the well-known labels, sorted.
func WellKnownLabels() []string { return sets.List(wellKnownLabels) }

// IsWellKnownLabel reports whether the key, or the one it is an alias of, gets its value from the
// launch itself. A pool allows any value of a well-known label that it does not mention.
func IsWellKnownLabel(key string) bool { return wellKnownLabels.Has(CanonicalLabel(key)) }

// IsRestrictedLabel reports whether the key is one that pools may neither set nor require.
func IsRestrictedLabel(key string) bool {
	if key == corev1.LabelHostname {
		return true
	}
	domain, _, qualified := strings.Cut(key, "/")
	return qualified && !IsWellKnownLabel(key) && (within(domain, Group) || within(domain, awsv1.Group))
}

func within(domain, parent string) bool {
	return domain == parent || strings.HasSuffix(domain, "."+parent)
}

// NodeClassLabel returns the key of the label that holds the name of a node's class, and so marks
// the node as managed: karpenter.k8s.aws/ec2nodeclass, say.
func NodeClassLabel(ref NodeClassReference) string {
	return ref.Group + "/" + strings.ToLower(ref.Kind)
}

// OwnLabels are those that a pool gives every node, whatever is launched: its name, its class's and its template's.
func (p *NodePool) OwnLabels() map[string]string {
	ref := p.Spec.Template.Spec.NodeClassRef
	return labels.Merge(p.Spec.Template.Labels, labels.Set{LabelNodePool: p.Name, NodeClassLabel(ref): ref.Name})
}

// IsEC2NodeClass reports whether the reference is to an EC2NodeClass.
func (r NodeClassReference) IsEC2NodeClass() bool {
	return r.Group == awsv1.Group && r.Kind == awsv1.KindEC2NodeClass
}
