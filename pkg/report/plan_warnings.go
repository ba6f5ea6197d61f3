package report

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// WarningKind is a sort of node that a pool's owner rarely wants without asking for it.
type WarningKind string

// The kinds of warning.
const (
	WarningBurstable       WarningKind = "burstable"
	WarningOldGeneration   WarningKind = "old-generation"
	WarningArm             WarningKind = "arm64"
	WarningSpot            WarningKind = "spot"
	WarningIdleAccelerator WarningKind = "idle-accelerator"
)

// PoolWarning says that a pool buys nodes of a sort that neither it nor their pods ask for.
type PoolWarning struct {
	NodePool string      `json:"nodePool"`
	Kind     WarningKind `json:"kind"`
	Nodes    int         `json:"nodes"`
	Message  string      `json:"message"`
}

// warningRule finds the nodes of one WarningKind.
type warningRule struct {
	kind WarningKind
	// applies reports whether the node would be of the sort, if it were launched as this type.
	applies func(node *planner.Node, as *offering.InstanceType) bool
	// keys are the labels by which a pool or a pod can ask for the sort.
	keys []string
	// what, harm and remedy are the parts of the message.
	what, harm, remedy string
}

var (
	familyKeys = []string{corev1.LabelInstanceTypeStable, corev1.LabelInstanceType, awsv1.LabelInstanceFamily}
	// oldFamilies are the previous generations of the general families, all from before 2019.
	oldFamilies = sets.New("a1", "c1", "c3", "c4", "i2", "m1", "m2", "m3", "m4", "r3", "r4")
)

const requireGeneralCategories = "Require " + awsv1.LabelInstanceCategory + " In [c, m, r]"

var warningRules = []warningRule{{
	kind: WarningBurstable,
	applies: func(_ *planner.Node, as *offering.InstanceType) bool {
		return as.Labels[awsv1.LabelInstanceCategory] == "t"
	},
	keys: append([]string{awsv1.LabelInstanceCategory}, familyKeys...),
	what: "burstable types", harm: "Their price covers at most 40% of their CPUs, and steady use beyond that is throttled or billed extra",
	remedy: requireGeneralCategories,
}, {
	kind: WarningOldGeneration,
	applies: func(_ *planner.Node, as *offering.InstanceType) bool {
		return oldFamilies.Has(as.Labels[awsv1.LabelInstanceFamily])
	},
	keys: append([]string{awsv1.LabelInstanceGeneration}, familyKeys...),
	what: "old generations", harm: "Their CPUs and networks are much slower than those of current types, which a plan does not weigh",
	remedy: "Require " + awsv1.LabelInstanceGeneration + " Gt 4",
}, {
	kind: WarningArm,
	applies: func(_ *planner.Node, as *offering.InstanceType) bool {
		return as.Labels[corev1.LabelArchStable] == "arm64"
	},
	keys: append([]string{corev1.LabelArchStable, "beta." + corev1.LabelArchStable, awsv1.LabelInstanceCPUManufacturer}, familyKeys...),
	what: "arm64 types", harm: "An image that was built only for amd64 does not start there",
	remedy: "Require " + corev1.LabelArchStable + " In [amd64], or name both if your images have both",
}, {
	kind: WarningSpot,
	applies: func(node *planner.Node, _ *offering.InstanceType) bool {
		return node.Offering.CapacityType == offering.Spot && !slices.ContainsFunc(node.Pods, func(share planner.Share) bool {
			_, asks := spotshare.Of(share.Group.Pod)
			return asks
		})
	},
	keys: []string{karpv1.LabelCapacityType},
	what: "spot capacity", harm: "EC2 takes it back at two minutes' notice",
	remedy: "Require " + karpv1.LabelCapacityType + " In [on-demand], or name spot too if that is meant",
}, {
	kind: WarningIdleAccelerator,
	applies: func(node *planner.Node, as *offering.InstanceType) bool {
		return as.Labels[awsv1.LabelInstanceGPUCount]+as.Labels[awsv1.LabelInstanceAcceleratorCount] != "" && acceleratorsUnwanted(node)
	},
	what: "GPUs or other accelerators", harm: "No pod there requests one",
	remedy: "Taint the pool, or have another pool take such pods",
}}

// acceleratorsUnwanted reports whether a node is bought for pods that use no accelerator, and that nothing sends to its pool.
func acceleratorsUnwanted(node *planner.Node) bool {
	if node.Pool.Spec.Replicas != nil || len(node.Pool.Spec.Template.Spec.Taints) > 0 || len(node.Devices) > 0 {
		return false
	}
	for name := range node.Requests {
		if strings.Contains(string(name), "/") && name != awsv1.ResourcePodENI {
			return false
		}
	}
	return !slices.ContainsFunc(node.Pods, func(share planner.Share) bool {
		return slices.ContainsFunc(requirement.Mentioned(share.Group.Pod), func(r karpv1.Requirement) bool {
			return !slices.Contains([]string{corev1.LabelOSStable, corev1.LabelArchStable, corev1.LabelTopologyZone, karpv1.LabelCapacityType}, r.Key)
		})
	})
}

// askedFor reports whether the node's pool or one of its pods has chosen among the values of the rule's keys.
// Ruling some values out is a choice only where that leaves hardly any others.
func (rule *warningRule) askedFor(node *planner.Node) bool {
	chooses := func(r karpv1.Requirement) bool {
		fewValues := r.Key == corev1.LabelArchStable || r.Key == karpv1.LabelCapacityType
		return slices.Contains(rule.keys, r.Key) && r.Operator != corev1.NodeSelectorOpExists && (r.Operator != corev1.NodeSelectorOpNotIn || fewValues)
	}
	own := node.Pool.OwnLabels()
	return slices.ContainsFunc(node.Pool.Spec.Template.Spec.Requirements, chooses) ||
		slices.ContainsFunc(rule.keys, func(key string) bool { return own[key] != "" }) ||
		slices.ContainsFunc(node.Pods, func(share planner.Share) bool {
			return slices.ContainsFunc(requirement.Mentioned(share.Group.Pod), chooses)
		})
}

// poolWarnings judges what the plan buys, and not what a pool allows: most pools allow much that they never buy.
func poolWarnings(in *PlanInput, f *Forecast) (warnings []PoolWarning) {
	for _, pool := range in.Pools {
		var nodes []*planner.Node
		for i := range f.Nodes {
			if f.Nodes[i].Pool.Name == pool.NodePool.Name {
				nodes = append(nodes, &f.Nodes[i])
			}
		}
		types := map[string]*offering.InstanceType{}
		for i := range pool.InstanceTypes {
			types[pool.InstanceTypes[i].Name] = &pool.InstanceTypes[i]
		}
		for i := range warningRules {
			if warning := warningRules[i].check(pool.NodePool.Name, nodes, types); warning.Nodes > 0 {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

func (rule *warningRule) check(pool string, nodes []*planner.Node, types map[string]*offering.InstanceType) PoolWarning {
	warning, verb, example := PoolWarning{NodePool: pool, Kind: rule.kind}, "buys", ""
	for _, node := range nodes {
		as := rule.matchingType(node, types)
		if as == nil || rule.askedFor(node) {
			continue
		}
		if warning.Nodes++; example == "" {
			example = as.Name
		}
		if as != node.InstanceType {
			verb = "may buy"
		}
	}
	warning.Message = fmt.Sprintf("NodePool %s %s %s for %d of its %s, such as %s. %s. %s.",
		warning.NodePool, verb, rule.what, warning.Nodes, counted(len(nodes), "node"), example, rule.harm, rule.remedy)
	return warning
}

// matchingType returns a type of the rule's sort that the node is likely to be launched as, or nil.
// On demand that can only be the planned one. For spot, EC2 chooses among all that the launch offers.
func (rule *warningRule) matchingType(node *planner.Node, types map[string]*offering.InstanceType) *offering.InstanceType {
	if rule.applies(node, node.InstanceType) {
		return node.InstanceType
	}
	if node.Offering.CapacityType == offering.Spot {
		for _, name := range node.InstanceTypes {
			if as := types[name]; as != nil && rule.applies(node, as) {
				return as
			}
		}
	}
	return nil
}
