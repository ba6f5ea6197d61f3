package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// A late label is one that a node has and its claim has not: something has added it after the launch. A planned node
// lacks such labels, so a DaemonSet that selects one would not be counted on it. The pool's nodes show which late labels
// a new node will get. The copy of the DaemonSet that the planner sees then has more terms in its node affinity, which
// select the nodes that are still to get the label. Pending pods are never planned on the strength of a late label.

// nodeKind is a pool's nodes that have accelerators of the same makers, or none.
type nodeKind struct{ pool, gpuMaker, acceleratorMaker string }

// nodesByKind has the registered nodes of all pools, by kind and instance type.
type nodesByKind map[nodeKind]map[string][]*Node

func groupByKind(nodes []*Node) nodesByKind {
	kinds := nodesByKind{}
	for _, n := range nodes {
		if n.Claim == nil || n.Node == nil || n.Claim.Labels[karpv1.LabelNodePool] == "" {
			continue
		}
		labels := n.Claim.Labels
		kind := nodeKind{labels[karpv1.LabelNodePool], labels[awsv1.LabelInstanceGPUManufacturer], labels[awsv1.LabelInstanceAcceleratorManufacturer]}
		if kinds[kind] == nil {
			kinds[kind] = map[string][]*Node{}
		}
		instanceType := labels[corev1.LabelInstanceTypeStable]
		kinds[kind][instanceType] = append(kinds[kind][instanceType], n)
	}
	return kinds
}

// mayNeedLateLabel reports whether the requirement needs a label that neither the launch nor the node's name determines.
func mayNeedLateLabel(r corev1.NodeSelectorRequirement) bool {
	return !allows(r, nil) && !karpv1.IsWellKnownLabel(r.Key) && !karpv1.IsRestrictedLabel(r.Key)
}

func allows(r corev1.NodeSelectorRequirement, labels map[string]string) bool {
	value, present := labels[r.Key]
	return requirement.Allows(karpv1.Requirement{Key: r.Key, Operator: r.Operator, Values: r.Values}, value, present)
}

// describesHardware reports whether the label is one that Node Feature Discovery or NVIDIA's GPU operator derives from the machine.
func describesHardware(key string) bool {
	return strings.HasPrefix(key, "feature.node.kubernetes.io/") || strings.HasPrefix(key, "nvidia.com/")
}

// labelTally counts how the nodes of one kind meet some requirements by late labels.
type labelTally struct {
	// keys are the late labels, and labelled is how many nodes have them.
	keys     sets.Set[string]
	labelled int
	// lead is how many more nodes have them than lack them, and leadOfType is the same for each instance type.
	lead       int
	leadOfType map[string]int
}

func tally(byType map[string][]*Node, required []corev1.NodeSelectorRequirement) labelTally {
	t := labelTally{keys: sets.New[string](), leadOfType: map[string]int{}}
	var late []string
	for instanceType, nodes := range byType {
		lead := 0
		for _, n := range nodes {
			meets := true
			late = late[:0]
			for _, r := range required {
				if _, fromLaunch := n.Claim.Labels[r.Key]; !fromLaunch {
					meets, late = meets && allows(r, n.Node.Labels), append(late, r.Key)
				}
			}
			if meets && len(late) > 0 {
				t.keys.Insert(late...)
				t.labelled++
				lead++
			} else if n.Startup == Ready && n.SinceReady >= NewNodeTime { // A newer node may still get the labels.
				lead--
			}
		}
		t.lead, t.leadOfType[instanceType] = t.lead+lead, lead
	}
	return t
}

// instanceTypes selects the types that will get the labels. A type goes by most of its own nodes, and if it has none
// or they are evenly split, by most of its kind. It returns false if no type will.
func (t labelTally) instanceTypes() (selector []corev1.NodeSelectorRequirement, some bool) {
	usually := t.lead > 0
	var exceptions []string
	for name, lead := range t.leadOfType {
		if name != "" && lead != 0 && lead > 0 != usually {
			exceptions = append(exceptions, name)
		}
	}
	if len(exceptions) == 0 {
		return nil, usually
	}
	slices.Sort(exceptions)
	r := corev1.NodeSelectorRequirement{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpIn, Values: exceptions}
	if usually {
		r.Operator = corev1.NodeSelectorOpNotIn
	}
	return []corev1.NodeSelectorRequirement{r}, true
}

// termsBeforeLabels returns terms that select the nodes which will meet the given one once they have their late labels.
func termsBeforeLabels(term corev1.NodeSelectorTerm, kinds func() nodesByKind) (terms []corev1.NodeSelectorTerm) {
	required := slices.DeleteFunc(slices.Clone(term.MatchExpressions), func(r corev1.NodeSelectorRequirement) bool { return !mayNeedLateLabel(r) })
	if len(required) == 0 {
		return nil
	}
	// Pools that need the same requirements share a term, so that many pools do not make the DaemonSet slow to match.
	shared, pools := map[string][]corev1.NodeSelectorRequirement{}, map[string][]string{}
	labelled, keys := 0, sets.New[string]()
	for kind, byType := range kinds() {
		t := tally(byType, required)
		labelled += t.labelled
		instanceTypes, some := t.instanceTypes()
		if !some {
			continue
		}
		others := slices.DeleteFunc(slices.Clone(term.MatchExpressions), func(r corev1.NodeSelectorRequirement) bool { return t.keys.Has(r.Key) && mayNeedLateLabel(r) })
		for key := range t.keys {
			// Once a node has all the labels, whatever their values, the DaemonSet's own terms decide.
			all := slices.Concat(others, instanceTypes, []corev1.NodeSelectorRequirement{labelIs(key, ""),
				labelIs(awsv1.LabelInstanceGPUManufacturer, kind.gpuMaker), labelIs(awsv1.LabelInstanceAcceleratorManufacturer, kind.acceleratorMaker)})
			id := fmt.Sprintf("%q", all)
			shared[id], pools[id], keys[key] = all, append(pools[id], kind.pool), sets.Empty{}
		}
	}
	// A label that only one node has may have been set by hand, to pin the DaemonSet to that node.
	if labelled < 2 && slices.ContainsFunc(keys.UnsortedList(), func(key string) bool { return !describesHardware(key) }) {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(shared)) {
		slices.Sort(pools[id])
		inPools := corev1.NodeSelectorRequirement{Key: karpv1.LabelNodePool, Operator: corev1.NodeSelectorOpIn, Values: pools[id]}
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: append(shared[id], inPools), MatchFields: term.MatchFields})
	}
	return terms
}

// labelIs requires the value or, if that is empty, that there is no such label.
func labelIs(key, value string) corev1.NodeSelectorRequirement {
	if value == "" {
		return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist}
	}
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
}

// nodeTerms writes a pod's node selector and required node affinity as terms, of which a node must meet one.
func nodeTerms(spec *corev1.PodSpec) (terms []corev1.NodeSelectorTerm) {
	var selector []corev1.NodeSelectorRequirement
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		selector = append(selector, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{spec.NodeSelector[key]}})
	}
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil || spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return []corev1.NodeSelectorTerm{{MatchExpressions: selector}}
	}
	for _, term := range spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		if len(term.MatchExpressions)+len(term.MatchFields) > 0 { // An empty term selects no node.
			terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: slices.Concat(selector, term.MatchExpressions), MatchFields: term.MatchFields})
		}
	}
	return terms
}

// alsoSelecting returns a copy of the DaemonSet that also runs on the nodes that meet one of the terms.
func alsoSelecting(set *appsv1.DaemonSet, terms []corev1.NodeSelectorTerm) *appsv1.DaemonSet {
	widened := *set
	spec := &widened.Spec.Template.Spec
	affinity := cmp.Or(spec.Affinity.DeepCopy(), &corev1.Affinity{})
	affinity.NodeAffinity = cmp.Or(affinity.NodeAffinity, &corev1.NodeAffinity{})
	affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: append(nodeTerms(spec), terms...)}
	spec.NodeSelector, spec.Affinity = nil, affinity
	return &widened
}
